#pragma once

#include <cstdint>

namespace winnow {

// What the engine has accepted of one call's prompts. A place in the queue for the first lets the
// others in, and the limit on log-probabilities holds for their sum.
struct BatchTally {
  int prompts = 0;
  int64_t logprobs = 0;
};

}  // namespace winnow
