#include "scheduler/plan/planner.h"

#include <algorithm>
#include <numeric>

#include "absl/log/check.h"

namespace winnow {
namespace {

using State = Sequence::State;

int64_t SwapPages(const Sequence& sequence) {
  return sequence.cells.pages() + sequence.record_pages;
}

bool Decoding(const Sequence* sequence) { return sequence->ready() == 1; }

}  // namespace

Planner::Planner(const Limits& limits, PageAllocator& pool)
    : limits_(limits), pool_(pool), free_seats_(limits.seats) {
  CHECK_LE(limits.seats, limits.step_tokens);
  std::iota(free_seats_.rbegin(), free_seats_.rend(), 0);
}

void Planner::PlanStep(Plan& plan) {
  plan.Clear();
  Admit(plan);
  // Decoding sequences get their token first; longer chunks share what is left, by rank.
  int spare_tokens =
      limits_.step_tokens - static_cast<int>(std::ranges::count_if(running_, Decoding));
  // By index, since making room shortens the list.
  for (size_t i = 0; i < running_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    Sequence& sequence = *running_[i];
    spare_tokens += Decoding(&sequence) ? 1 : 0;
    const int tokens = std::min(sequence.ready(), spare_tokens);
    if (tokens == 0) continue;
    if (!MakeRoom(sequence, tokens, plan)) return;
    Schedule(sequence, tokens, plan);
    spare_tokens -= tokens;
  }
}

// Returns false if the sequence cannot run in this step; then none of lower rank may.
bool Planner::MakeRoom(Sequence& sequence, int tokens, Plan& plan) {
  while (sequence.cells.PagesAfter(tokens) - sequence.cells.pages() > pool_.free()) {
    const Sequence& lowest = *running_.back();
    // A step in flight is about to return pages.
    if (ending_ > 0 || lowest.cutting()) return false;
    if (running_.size() == 1) {
      if (sequence.steps_in_flight == 0) plan.outgrown = &sequence;
      return false;
    }
    PreemptLowest(plan);
    if (&lowest == &sequence) return false;
  }
  return true;
}

void Planner::PreemptLowest(Plan& plan) {
  Sequence& victim = *running_.back();
  running_.pop_back();
  if (swapped_pages_ + SwapPages(victim) <= limits_.swap_pages) {
    swapped_pages_ += SwapPages(victim);
    plan.swaps_out.push_back({&victim, victim.seat, victim.cells.Unload()});
    ++victim.steps_in_flight;
  } else {
    // It will run its tokens again, and meet the same cuts.
    victim.cells.Clear();
    victim.computed = victim.replayed = 0;
    victim.ragged = false;
    victim.cut = victim.policy->NextCut(0);
  }
  Unseat(victim);
  ++victim.preemptions;
  victim.state = State::kWaiting;
  waiting_.insert(&victim);
}

// Every promise covers the next chunk, so a step that admits preempts nobody.
void Planner::Admit(Plan& plan) {
  if (waiting_.empty() || free_seats_.empty()) return;
  int64_t unpromised = pool_.free();
  for (const Sequence* sequence : running_)
    unpromised -= Promise(*sequence) - sequence->cells.pages();

  // Nothing is admitted past a sequence that waits for pages.
  while (!waiting_.empty() && !free_seats_.empty()) {
    Sequence& sequence = **waiting_.begin();
    unpromised -= Promise(sequence);
    if (unpromised < 0 || !HasTokensFor(sequence)) return;
    waiting_.erase(waiting_.begin());
    running_.insert(std::ranges::upper_bound(running_, &sequence, ByRank()), &sequence);
    sequence.state = State::kRunning;
    sequence.seat = free_seats_.back();
    free_seats_.pop_back();
    if (!sequence.cells.loaded()) {
      swapped_pages_ -= SwapPages(sequence);
      plan.swaps_in.push_back({&sequence, sequence.seat, sequence.cells.Load()});
      ++sequence.steps_in_flight;
    }
  }
}

// A sequence that could not start yet is better left waiting: one that outranks it may come.
bool Planner::HasTokensFor(const Sequence& sequence) const {
  int64_t taken = 0;
  for (const Sequence* other : running_) {
    if (other->rank < sequence.rank || Decoding(other)) taken += other->ready();
  }
  return taken < limits_.step_tokens;
}

int64_t Planner::Promise(const Sequence& sequence) const {
  return std::min(forecast_.PeakPages(sequence), pool_.total());
}

void Planner::Schedule(Sequence& sequence, int tokens, Plan& plan) {
  const std::span<const Replay> replays = sequence.due_replays();
  sequence.cells.Append(tokens);
  sequence.peak_pages = std::max(sequence.peak_pages, sequence.cells.pages());
  ++sequence.steps_in_flight;
  const bool samples = replays.empty() && sequence.computed + tokens == sequence.known;
  plan.chunks.push_back({.sequence = &sequence,
                         .seat = sequence.seat,
                         .cells = sequence.cells.view(),
                         .position = sequence.computed + sequence.replayed,
                         .count = tokens,
                         .replay = replays.empty() ? nullptr : replays.data(),
                         .replayed = sequence.replayed,
                         .samples = samples});
  if (replays.empty()) {
    sequence.computed += tokens;
    sequence.known += samples ? 1 : 0;
  } else if (tokens < sequence.ready()) {
    sequence.replayed += tokens;
  } else {
    sequence.cells.Rewind(sequence.replayed + tokens);
    sequence.replayed = 0;
    sequence.cut->replays = replays.subspan(1);
  }
  if (sequence.cutting()) {
    plan.evictions.push_back({&sequence, sequence.seat, sequence.cells.view(), *sequence.cut});
  }
}

void Planner::Complete(const Plan& plan, const CutLengths& lengths) {
  for (size_t i = 0; i < plan.evictions.size(); ++i) {
    const Cut& cut = plan.evictions[i].cut;
    Sequence& sequence = *plan.evictions[i].sequence;
    const int64_t kept = std::accumulate(lengths[i].begin(), lengths[i].end(), int64_t{0});
    forecast_.Learn(cut, sequence.cells.view(), sequence.cells.entries() - kept);
    sequence.cells.Shrink(lengths[i]);
    sequence.ragged |= cut.selection.rule != Selection::Rule::kPerCell;
    sequence.cut = sequence.policy->NextCut(cut.position);
  }
  const auto land = [&](const auto& work) {
    for (const auto& item : work) {
      if (--item.sequence->steps_in_flight == 0 && item.sequence->state == State::kEnding) {
        Release(*item.sequence);
      }
    }
  };
  land(plan.swaps_out);
  land(plan.swaps_in);
  land(plan.chunks);
}

void Planner::End(Sequence& sequence) {
  if (sequence.state == State::kWaiting) {
    waiting_.erase(&sequence);
  } else if (sequence.state == State::kRunning) {
    std::erase(running_, &sequence);
  } else {
    return;
  }
  sequence.state = State::kEnding;
  ++ending_;
  if (sequence.steps_in_flight == 0) Release(sequence);
}

void Planner::Release(Sequence& sequence) {
  if (!sequence.cells.loaded()) swapped_pages_ -= SwapPages(sequence);
  sequence.cells.Clear();
  Unseat(sequence);
  sequence.state = State::kEnded;
  --ending_;
  CHECK(!running_.empty() || ending_ > 0 || pool_.used() == 0) << "pages leaked";
}

void Planner::Unseat(Sequence& sequence) {
  if (sequence.seat >= 0) free_seats_.push_back(sequence.seat);
  sequence.seat = -1;
}

}  // namespace winnow
