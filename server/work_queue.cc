#include "server/work_queue.h"

#include <utility>

namespace winnow {

WorkQueue::WorkQueue(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (Task task = Take()) task();
    });
  }
}

WorkQueue::~WorkQueue() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void WorkQueue::Add(Task task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
}

WorkQueue::Task WorkQueue::Take() {
  const auto ready = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !tasks_.empty();
  };
  const absl::MutexLock lock(mutex_, absl::Condition(&ready));
  if (tasks_.empty()) return nullptr;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace winnow
