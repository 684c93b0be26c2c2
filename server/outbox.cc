#include "server/outbox.h"

#include <algorithm>
#include <string>
#include <utility>

namespace winnow {

void AppendShare(const v1::GenerateResponse& share, v1::GenerateResponse& joined) {
  // MergeFrom appends lists, but would overwrite these.
  std::string text = std::move(joined.mutable_text()->append(share.text()));
  std::string reasoning = std::move(joined.mutable_reasoning()->append(share.reasoning()));
  joined.MergeFrom(share);
  joined.set_text(std::move(text));
  joined.set_reasoning(std::move(reasoning));
}

void WholeResponse::Add(const v1::GenerateResponse& share) {
  const size_t index = share.index();
  if (index >= samples_.size()) samples_.resize(index + 1);
  AppendShare(share, samples_[index]);
}

v1::GenerateResponse WholeResponse::Take() && {
  if (samples_.size() == 1) return std::move(samples_.front());
  v1::GenerateResponse whole = samples_.front();
  for (v1::GenerateResponse& sample : samples_) *whole.add_samples() = std::move(sample);
  return whole;
}

Outbox::Action Outbox::Add(const v1::GenerateResponse& share) {
  const absl::MutexLock lock(mutex_);
  if (!std::exchange(writing_, true)) return &share;
  Hold(share);
  return {};
}

Outbox::Action Outbox::End(absl::StatusOr<v1::GenerateResponse> last) {
  const absl::MutexLock lock(mutex_);
  end_ = last.status();
  if (last.ok()) Hold(*last);
  return Next();
}

Outbox::Action Outbox::Written() {
  const absl::MutexLock lock(mutex_);
  writing_ = false;
  return Next();
}

void Outbox::Hold(const v1::GenerateResponse& share) {
  const auto earlier = std::ranges::find(unsent_, share.index(), &v1::GenerateResponse::index);
  if (earlier != unsent_.end()) {
    AppendShare(share, *earlier);
  } else {
    unsent_.push_back(share);
  }
}

Outbox::Action Outbox::Next() {
  if (writing_) return {};
  if (!unsent_.empty()) {
    writing_ = true;
    joined_ = std::move(unsent_.front());
    unsent_.pop_front();
    return &joined_;
  }
  if (end_) return *end_;
  return {};
}

}  // namespace winnow
