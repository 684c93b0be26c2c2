#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/btree_set.h"
#include "cache/page_allocator.h"
#include "scheduler/plan/forecast.h"
#include "scheduler/plan/plan.h"
#include "scheduler/plan/sequence.h"

namespace winnow {

// Continuous batching: decides what each step runs, whom to admit and whom to preempt. It touches
// no tensor. A step may be planned before the one before it is completed. For one thread.
class Planner {
 public:
  struct Limits {
    int step_tokens = 0;
    int seats = 0;  // at most `step_tokens`, so that every running sequence has its token
    int64_t swap_pages = 0;
  };

  Planner(const Limits& limits, PageAllocator& pool);

  // The sequence must live until its state is kEnded.
  void Add(Sequence& sequence) { waiting_.insert(&sequence); }

  // Ends a sequence in any state. Its pages return once no step in flight uses them.
  void End(Sequence& sequence);

  void PlanStep(Plan& plan);

  // Plans must be completed in order.
  void Complete(const Plan& plan, const CutLengths& lengths);

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int64_t swapped_pages() const { return swapped_pages_; }

 private:
  struct ByRank {
    bool operator()(const Sequence* a, const Sequence* b) const { return a->rank < b->rank; }
  };

  bool MakeRoom(Sequence& sequence, int tokens, Plan& plan);
  void PreemptLowest(Plan& plan);
  void Admit(Plan& plan);
  bool HasTokensFor(const Sequence& sequence) const;
  void Schedule(Sequence& sequence, int tokens, Plan& plan);
  int64_t Promise(const Sequence& sequence) const;
  void Unseat(Sequence& sequence);
  void Release(Sequence& sequence);

  Limits limits_;
  PageAllocator& pool_;
  Forecast forecast_;
  absl::btree_set<Sequence*, ByRank> waiting_;
  std::vector<Sequence*> running_;  // by rank
  std::vector<int> free_seats_;
  int ending_ = 0;
  int64_t swapped_pages_ = 0;
};

}  // namespace winnow
