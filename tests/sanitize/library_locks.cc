// Abseil and gRPC were built without ThreadSanitizer, which therefore cannot see how they order
// threads. These definitions take the place of theirs: they call them, and say what happened.

#include <dlfcn.h>

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "grpc/grpc.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

// The library's own function, whose mangled name has Abseil's namespace between these parts.
template <typename Function>
Function* Original(const char* before, const char* after) {
  const std::string version = absl::StrCat("lts_", ABSL_LTS_RELEASE_VERSION);
  const std::string name = absl::StrCat(before, "4absl", version.size(), version, after);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name.c_str()));
}

// Calls `wait`, which returns with the lock held. Meanwhile, whichever thread unlocks evaluates the
// condition, and holds the lock for that.
template <typename Wait>
bool Watch(absl::Mutex* mutex, const absl::Condition& condition, const Wait& wait) {
  const auto under_lock = [mutex, &condition] {
    __tsan_acquire(mutex);
    const bool holds = condition.Eval();
    __tsan_release(mutex);
    return holds;
  };
  const absl::Condition watched(&under_lock);
  __tsan_release(mutex);
  const bool holds = wait(watched);
  __tsan_acquire(mutex);
  return holds;
}

}  // namespace

namespace absl {

using synchronization_internal::KernelTimeout;

void Mutex::lock() {
  static auto* const kOriginal = Original<void(Mutex*)>("_ZN", "5Mutex4lockEv");
  kOriginal(this);
  __tsan_acquire(this);
}

void Mutex::unlock() {
  static auto* const kOriginal = Original<void(Mutex*)>("_ZN", "5Mutex6unlockEv");
  __tsan_release(this);
  kOriginal(this);
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static auto* const kOriginal = Original<bool(Mutex*, const Condition&, KernelTimeout)>(
      "_ZN", "5Mutex11AwaitCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutE");
  return Watch(this, cond, [&](const Condition& watched) { return kOriginal(this, watched, t); });
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static auto* const kOriginal = Original<bool(Mutex*, const Condition&, KernelTimeout, bool)>(
      "_ZN",
      "5Mutex14LockWhenCommonERKNS0_9ConditionENS0_24synchronization_internal13KernelTimeoutEb");
  return Watch(this, cond,
               [&](const Condition& watched) { return kOriginal(this, watched, t, write); });
}

void Notification::Notify() {
  static auto* const kOriginal = Original<void(Notification*)>("_ZN", "12Notification6NotifyEv");
  __tsan_release(this);
  kOriginal(this);
}

void Notification::WaitForNotification() const {
  static auto* const kOriginal =
      Original<void(const Notification*)>("_ZNK", "12Notification19WaitForNotificationEv");
  kOriginal(this);
  __tsan_acquire(const_cast<Notification*>(this));
}

}  // namespace absl

// A batch of a call's operations is started, then completes, and then is plucked.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const kOriginal =
      reinterpret_cast<decltype(&grpc_call_start_batch)>(dlsym(RTLD_NEXT, __func__));
  __tsan_release(tag);
  return kOriginal(call, ops, nops, tag, reserved);
}

// NOLINTBEGIN(readability-identifier-naming)
struct grpc_cq_completion;
void grpc_cq_end_op(grpc_completion_queue* queue, void* tag, absl::Status error,
                    void (*done)(void*, grpc_cq_completion*), void* argument,
                    grpc_cq_completion* storage, bool internal) {
  static auto* const kOriginal =
      Original<decltype(grpc_cq_end_op)>("_Z14grpc_cq_end_opP21grpc_completion_queuePvN",
                                         "6StatusEPFvS1_P18grpc_cq_completionES1_S6_b");
  __tsan_acquire(tag);
  __tsan_release(tag);
  kOriginal(queue, tag, std::move(error), done, argument, storage, internal);
}
// NOLINTEND(readability-identifier-naming)

grpc_event grpc_completion_queue_pluck(grpc_completion_queue* cq, void* tag, gpr_timespec deadline,
                                       void* reserved) {
  static auto* const kOriginal =
      reinterpret_cast<decltype(&grpc_completion_queue_pluck)>(dlsym(RTLD_NEXT, __func__));
  const grpc_event event = kOriginal(cq, tag, deadline, reserved);
  __tsan_acquire(tag);
  return event;
}
