#pragma once

#include <deque>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace winnow {

// Runs tasks on its own threads, first come first served. Destroying it runs those that remain.
class WorkQueue {
 public:
  using Task = absl::AnyInvocable<void()>;

  explicit WorkQueue(int threads);
  ~WorkQueue();

  void Add(Task task);

 private:
  // Waits for a task; returns an empty one when it is time to stop.
  Task Take();

  absl::Mutex mutex_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;  // last, so that they are joined first
};

}  // namespace winnow
