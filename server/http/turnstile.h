#pragma once

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"

namespace winnow {

// Lets a few threads in at a time. (libstdc++'s counting_semaphore can miss a wake-up.)
class Turnstile {
 public:
  explicit Turnstile(int places) : places_(places) {}

  // If `needed`, waits for a place, and holds it while the result lives.
  [[nodiscard]] auto EnterIf(bool needed) {
    if (needed) {
      const auto vacant = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return places_ > 0; };
      const absl::MutexLock lock(mutex_, absl::Condition(&vacant));
      --places_;
    }
    return absl::Cleanup([this, needed] {
      if (!needed) return;
      const absl::MutexLock lock(mutex_);
      ++places_;
    });
  }

 private:
  absl::Mutex mutex_;
  int places_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace winnow
