#include "server/gate.h"

namespace winnow {

void Gate::Open(Engine& engine) {
  const absl::MutexLock lock(mutex_);
  engine_ = &engine;
}

void Gate::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
}

absl::StatusOr<Gate::Pass> Gate::Enter() {
  const absl::MutexLock lock(mutex_);
  if (closed_) return absl::UnavailableError("the server is draining and takes no new calls");
  if (engine_ == nullptr) {
    return absl::UnavailableError("the server is still loading its model; try again shortly");
  }
  ++inside_;
  return Pass(engine_, [this](Engine* /*engine*/) {
    const absl::MutexLock leaving(mutex_);
    --inside_;
  });
}

void Gate::AwaitEmpty(absl::Time deadline) {
  const auto empty = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return inside_ == 0; };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithDeadline(absl::Condition(&empty), deadline);
}

}  // namespace winnow
