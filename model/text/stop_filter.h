#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace winnow {

// Passes a stream of text on, up to the first stop string to be completed. Its work grows with the
// text and the number of stop strings, not with their length.
class StopFilter {
 public:
  // Empty strings are ignored.
  explicit StopFilter(std::vector<std::string> stop);

  // Returns the text that can no longer be part of a stop string; with `last`, all that is left.
  std::string Pass(std::string_view text, bool last);
  bool stopped() const { return stopped_; }

 private:
  // Knuth, Morris and Pratt's matcher.
  struct Matcher {
    std::string stop;
    std::vector<size_t> fallback;  // [i]: the longest proper border of stop[0..i]
    size_t matched = 0;

    size_t Next(size_t state, char byte) const;
  };

  std::vector<Matcher> matchers_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace winnow
