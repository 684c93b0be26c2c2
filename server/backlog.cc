#include "server/backlog.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/request_limits.h"

namespace winnow {

Backlog::Claim::Claim(Claim&& other) noexcept
    : backlog_(other.backlog_), bytes_(std::exchange(other.bytes_, 0)) {}

absl::Status Backlog::Claim::GrowTo(size_t bytes) {
  if (bytes <= kSmallRequestBytes) return absl::OkStatus();
  const size_t more = bytes - std::exchange(bytes_, bytes);
  if ((backlog_.bytes_ += more) <= kMaxBacklogBytes) return absl::OkStatus();
  Release();
  return absl::ResourceExhaustedError(
      absl::StrCat("too many large requests await tokenizing: the limit is ",
                   kMaxBacklogBytes >> 20, " MiB of them; try again shortly"));
}

void Backlog::Claim::Release() { backlog_.bytes_ -= std::exchange(bytes_, 0); }

}  // namespace winnow
