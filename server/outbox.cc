#include "server/outbox.h"

#include <algorithm>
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

void WholeResponse::Add(v1::GenerateResponse share) {
  const size_t index = share.index();
  if (index >= samples_.size()) samples_.resize(index + 1);
  AppendShare(std::move(share), samples_[index]);
}

v1::GenerateResponse WholeResponse::Take() && {
  if (samples_.size() == 1) return std::move(samples_.front());
  v1::GenerateResponse whole = samples_.front();
  for (v1::GenerateResponse& sample : samples_) *whole.add_samples() = std::move(sample);
  return whole;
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
  const auto earlier = std::ranges::find(unsent_, share.index(), &v1::GenerateResponse::index);
  if (earlier != unsent_.end()) {
    AppendShare(std::move(share), *earlier);
  } else {
    unsent_.push_back(std::move(share));
  }
}

Outbox::Action Outbox::Next() {
  if (writing_) return {};
  if (!unsent_.empty()) {
    writing_ = true;
    Action write = std::move(unsent_.front());
    unsent_.pop_front();
    return write;
  }
  if (end_) return *end_;
  return {};
}

}  // namespace winnow
