#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/container/btree_set.h"
#include "cache/page_allocator.h"
#include "scheduler/plan/forecast.h"
#include "scheduler/plan/plan.h"
#include "scheduler/plan/reuse.h"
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
    // Of all running sequences together; at least as many as any one keeps.
    int recent_queries = std::numeric_limits<int>::max();
    // Of their tables, which a GPU mirrors. Only requests that share pages can reach it.
    int64_t table_words = std::numeric_limits<int64_t>::max();
  };

  // Since the start.
  struct Counts {
    int64_t admissions = 0;
    int64_t preemptions = 0;
    int64_t reuse_queries = 0;  // tokens
    int64_t reuse_hits = 0;
  };

  Planner(const Limits& limits, PageAllocator& pool);

  // The sequence must live until its state is kEnded.
  void Add(Sequence& sequence);

  // Ends a sequence in any state. Its pages return once no step in flight uses them.
  void End(Sequence& sequence);

  void PlanStep(Plan& plan);

  // Plans must be completed in order, each after the tokens that it sampled have been appended.
  void Complete(const Plan& plan, const CutLengths& lengths);

  // Forgets every kept state.
  void ClearCache() { reuse_.cache().Clear(); }

  std::span<Sequence* const> running() const { return running_; }
  int waiting() const { return static_cast<int>(waiting_.size()) + following_; }
  // Those that wait, less the ones with a seat to come: only a leader or the step's size holds
  // them.
  int queued() const {
    const int soon = short_of_tokens_ ? waiting() : following_;
    return waiting() - std::min(soon, static_cast<int>(free_seats_.size()));
  }
  int64_t swapped_pages() const { return swapped_pages_; }
  // To running sequences, beyond what they hold.
  int64_t PromisedPages() const;
  const Counts& counts() const { return counts_; }
  const PrefixCache& cache() { return reuse_.cache(); }

 private:
  struct ByRank {
    bool operator()(const Sequence* a, const Sequence* b) const { return a->rank < b->rank; }
  };

  void Admit(Plan& plan);
  void Seat(Sequence& sequence, Plan& plan);
  void Follow(Sequence& sequence, Sequence& leader, Moment wanted);
  void WakeFollowers(Sequence& leader);

  bool Prepare(Sequence& sequence, int tokens, Plan& plan);
  bool Unshare(Sequence& sequence, const Candidates& candidates, int ahead, bool all, Plan& plan);
  bool PreemptFor(Sequence& sequence, Plan& plan);
  bool SharesMost(const Sequence& sequence) const;
  void PreemptLowest(Plan& plan);
  void Schedule(Sequence& sequence, int tokens, Plan& plan);
  void Unseat(Sequence& sequence);
  void Release(Sequence& sequence);

  Limits limits_;
  PageAllocator& pool_;
  Forecast forecast_;
  Reuse reuse_;
  absl::btree_set<Sequence*, ByRank> waiting_;  // followers aside
  std::vector<Sequence*> running_;              // by rank
  std::vector<int> free_seats_;
  int following_ = 0;
  bool short_of_tokens_ = false;
  int ending_ = 0;
  int recent_queries_ = 0;
  int64_t swapped_pages_ = 0;
  Counts counts_;
};

}  // namespace winnow
