#pragma once

#include <algorithm>

#include "compression/policy_type.h"

namespace winnow {

// The schedule of R-KV and Streaming: once a cell has `budget + buffer` entries beyond the
// untouched ones, it is cut to `budget` at the next cut point. Those are the end of a named
// context, the end of the prompt, every decode step and, with `during_prefill`, every multiple of
// `buffer`.
class BudgetSchedule {
 public:
  struct Due {
    int position;
    int entries;  // in each cell, beyond the untouched ones
  };

  template <typename Message>
  static void FillDefaults(Message& message) {
    if (!message.has_budget()) message.set_budget(1024);
    if (!message.has_buffer()) message.set_buffer(128);
    if (!message.has_during_prefill()) message.set_during_prefill(false);
  }

  template <typename Message>
  BudgetSchedule(const Message& message, const PolicyScope& scope)
      : budget_(Capped(message.budget())),
        buffer_(Capped(message.buffer())),
        during_prefill_(message.during_prefill()),
        untouched_(scope.untouched),
        context_end_(scope.prompt.context_end),
        prompt_end_(static_cast<int>(scope.prompt.tokens.size())) {}

  int budget() const { return budget_; }

  Due Next(int last_cut) const {
    // Where a cell last held exactly the budget.
    const int at_budget = std::max(last_cut, untouched_ + budget_);
    const int earliest = at_budget + buffer_;
    int position = std::max(earliest, prompt_end_);
    if (context_end_ >= earliest) position = context_end_;
    if (during_prefill_) position = std::min(position, RoundUp(earliest, buffer_));
    return {position, budget_ + position - at_budget};
  }

 private:
  int budget_;
  int buffer_;
  bool during_prefill_;
  int untouched_;
  int context_end_;
  int prompt_end_;
};

}  // namespace winnow
