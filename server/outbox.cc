#include "server/outbox.h"

#include <utility>

namespace winnow {

void AppendShare(v1::GenerateResponse share, v1::GenerateResponse& joined) {
  // MergeFrom appends lists, but would overwrite these.
  joined.mutable_text()->append(share.text());
  joined.mutable_reasoning()->append(share.reasoning());
  share.clear_text();
  share.clear_reasoning();
  joined.MergeFrom(share);
}

Outbox::Action Outbox::Add(v1::GenerateResponse share) {
  const absl::MutexLock lock(mutex_);
  Hold(std::move(share));
  return Next();
}

Outbox::Action Outbox::End(absl::StatusOr<v1::GenerateResponse> last) {
  const absl::MutexLock lock(mutex_);
  end_ = last.status();
  if (last.ok()) Hold(*std::move(last));
  return Next();
}

Outbox::Action Outbox::Written() {
  const absl::MutexLock lock(mutex_);
  writing_ = false;
  return Next();
}

void Outbox::Hold(v1::GenerateResponse share) {
  if (unsent_) {
    AppendShare(std::move(share), *unsent_);
  } else {
    unsent_ = std::move(share);
  }
}

Outbox::Action Outbox::Next() {
  if (writing_) return {};
  if (unsent_) {
    writing_ = true;
    Action write = *std::move(unsent_);
    unsent_.reset();
    return write;
  }
  if (end_) return *end_;
  return {};
}

}  // namespace winnow
