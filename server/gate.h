#pragma once

#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "scheduler/engine.h"

namespace winnow {

// Lets calls reach the engine between loading and draining, and counts those inside. Any thread may
// call any method.
class Gate {
 public:
  // A call is inside until the last copy of its pass is gone. The gate must outlive them.
  using Pass = std::shared_ptr<Engine>;

  void Open(Engine& engine);
  void Close();

  // UNAVAILABLE unless the gate is open.
  absl::StatusOr<Pass> Enter();

  void AwaitEmpty(absl::Time deadline);

 private:
  absl::Mutex mutex_;
  Engine* engine_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  int inside_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace winnow
