#include "model/checkpoint/progress.h"

#include <unistd.h>

#include <iostream>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "indicators/progress_bar.hpp"
#include "spdlog/spdlog.h"

namespace winnow {
namespace {

constexpr int64_t kMegabyte = 1'000'000;

}  // namespace

Progress::Progress(std::string name, int64_t total_bytes)
    : name_(std::move(name)), total_bytes_(total_bytes) {
  if (total_bytes < kMegabyte || !isatty(STDERR_FILENO)) return;
  namespace option = indicators::option;
  bar_ = std::make_unique<indicators::ProgressBar>(option::PrefixText{name_ + " "},
                                                   option::BarWidth{20}, option::Stream{std::cerr});
}

Progress::~Progress() {
  if (bar_ && !bar_->is_completed()) std::cerr << '\n';
}

void Progress::Update(int64_t bytes) {
  if (total_bytes_ < kMegabyte) return;  // over before it could be read
  const absl::Time now = absl::Now();
  if (now < next_update_ && bytes < total_bytes_) return;
  next_update_ = now + (bar_ ? absl::Milliseconds(100) : absl::Seconds(10));
  const std::string amount =
      absl::StrFormat("%d of %d MB", bytes / kMegabyte, total_bytes_ / kMegabyte);
  if (bar_) {
    bar_->set_option(indicators::option::PostfixText{amount});
    bar_->set_progress(100 * bytes / total_bytes_);
  } else {
    spdlog::info("Downloading {}: {}", name_, amount);
  }
}

}  // namespace winnow
