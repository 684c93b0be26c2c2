// Abseil's library was built without ThreadSanitizer, which therefore cannot see its locks. These
// definitions take the place of the library's, for gRPC too: they call them, and say what happened.

#include <dlfcn.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void __tsan_acquire(const void* address);
extern "C" void __tsan_release(const void* address);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

// The library's own function, whose mangled name has Abseil's namespace between these parts.
template <typename Function>
Function* Original(const char* before, const char* after) {
  const std::string version = absl::StrCat("lts_", ABSL_LTS_RELEASE_VERSION);
  const std::string name = absl::StrCat(before, "4absl", version.size(), version, after);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name.c_str()));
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
  // Whichever thread unlocks evaluates the condition, and holds the lock meanwhile.
  const auto under_lock = [this, &cond] {
    __tsan_acquire(this);
    const bool holds = cond.Eval();
    __tsan_release(this);
    return holds;
  };
  const Condition watched(&under_lock);
  __tsan_release(this);
  const bool holds = kOriginal(this, watched, t);
  __tsan_acquire(this);
  return holds;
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
  __tsan_acquire(this);
}

}  // namespace absl
