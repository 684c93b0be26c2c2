#include "model/text/stop_filter.h"

#include <algorithm>
#include <utility>

namespace winnow {

size_t StopFilter::Matcher::Next(size_t state, char byte) const {
  while (state > 0 && stop[state] != byte) state = fallback[state - 1];
  return stop[state] == byte ? state + 1 : 0;
}

StopFilter::StopFilter(std::vector<std::string> stop) {
  for (std::string& text : stop) {
    if (text.empty()) continue;
    Matcher& matcher = matchers_.emplace_back(Matcher{.stop = std::move(text)});
    matcher.fallback.resize(matcher.stop.size());
    for (size_t i = 1; i < matcher.stop.size(); ++i) {
      matcher.fallback[i] = matcher.Next(matcher.fallback[i - 1], matcher.stop[i]);
    }
  }
}

std::string StopFilter::Pass(std::string_view text, bool last) {
  if (stopped_) return {};
  for (const char byte : text) {
    held_.push_back(byte);
    size_t completed = 0;
    for (Matcher& matcher : matchers_) {
      matcher.matched = matcher.Next(matcher.matched, byte);
      if (matcher.matched == matcher.stop.size()) completed = std::max(completed, matcher.matched);
    }
    if (completed > 0) {
      stopped_ = true;
      held_.resize(held_.size() - completed);
      return std::exchange(held_, {});
    }
  }
  size_t hold = 0;
  for (Matcher& matcher : matchers_) {
    if (last) matcher.matched = 0;
    hold = std::max(hold, matcher.matched);
  }
  std::string passed = held_.substr(0, held_.size() - hold);
  held_.erase(0, passed.size());
  return passed;
}

}  // namespace winnow
