#pragma once

#include <cstdint>
#include <functional>

namespace winnow {

// One call's prompts on their way into the engine, which must outlive it. The first takes places in
// the queue for them all, and the limit on log-probabilities holds for their sum.
struct BatchTally {
  explicit BatchTally(int prompts = 1) : prompts(prompts) {}
  BatchTally(const BatchTally&) = delete;
  BatchTally& operator=(const BatchTally&) = delete;
  ~BatchTally() {
    if (give_back && accepted < prompts) give_back(prompts - accepted);
  }

  const int prompts;  // all with the same `n`
  int accepted = 0;
  int64_t logprobs = 0;
  std::function<void(int prompts)> give_back;  // the places of those that never came
};

}  // namespace winnow
