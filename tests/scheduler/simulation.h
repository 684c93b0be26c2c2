#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "scheduler/plan/planner.h"

namespace winnow {

// Cuts every `period` positions from `first`, after its replays.
class FakePolicy final : public Policy {
 public:
  FakePolicy(int first, int period, Selection selection, const std::vector<int>& replays = {})
      : first_(first), period_(period), selection_(selection) {
    for (const int length : replays) replays_.push_back({std::vector<TokenId>(length)});
  }

  std::optional<Cut> NextCut(int last) const override {
    if (last > 0 && period_ == 0) return std::nullopt;
    const int position = last == 0 ? first_ : last + period_;
    return Cut{
        position, {.span = position, .spared_first = 1, .spared_last = 2}, selection_, replays_};
  }

 private:
  int first_;
  int period_;
  Selection selection_;
  std::vector<Replay> replays_;
};

// A planner and a fake runner. The runner's pool holds a tag for each entry, and a token is a hash
// of all that its request can see: a lost, stale or foreign entry changes the answer.
class Simulation {
 public:
  static constexpr int kCells = 3;

  struct Job : Sequence {
    using Sequence::Sequence;
    int stop_after = 1 << 30;  // tokens, as if the next were an end of sequence
    std::vector<uint64_t> answer;
    bool outgrew = false;
    int admitted_at = -1;
    std::vector<uint64_t> swapped;
  };

  // Results are read `lag` steps late.
  Simulation(int64_t pages, const Planner::Limits& limits, size_t lag = 0)
      : limits_(limits),
        lag_(lag),
        pool_(pages),
        planner_(limits, pool_),
        tags_(pages * kPageEntries) {}

  Job& Add(int prompt, int max_tokens, std::unique_ptr<Policy> policy = std::make_unique<Policy>(),
           int priority = 0) {
    Job& job = jobs_.emplace_back(Rank::Of(steps_, priority, jobs_.size()), prompt,
                                  prompt + max_tokens, std::move(policy), kCells, pool_);
    job.stop_after = max_tokens;
    job.record_pages = prompt % 3;
    planner_.Add(job);
    return job;
  }

  void Step() {
    InFlight& step = in_flight_.emplace_back();
    planner_.PlanStep(step.plan);
    Run(step);
    if (auto* outgrown = static_cast<Job*>(step.plan.outgrown)) {
      outgrown->outgrew = true;
      planner_.End(*outgrown);
    }
    peak_running_ = std::max(peak_running_, planner_.running());
    EXPECT_LE(planner_.running(), limits_.seats);
    EXPECT_LE(planner_.swapped_pages(), limits_.swap_pages);
    if (in_flight_.size() > lag_) Collect();
    ++steps_;
  }

  // Fails the test if the jobs do not all end, or leave anything behind.
  void RunToEnd() {
    const auto ended = [](const Job& job) { return job.state == Sequence::State::kEnded; };
    while (!std::ranges::all_of(jobs_, ended)) {
      ASSERT_LT(steps_, 200000) << "no progress";
      Step();
    }
    EXPECT_EQ(pool_.used(), 0);
    EXPECT_EQ(planner_.swapped_pages(), 0);
  }

  Planner& planner() { return planner_; }
  int steps() const { return steps_; }
  int peak_running() const { return peak_running_; }

 private:
  struct InFlight {
    Plan plan;
    CutLengths lengths;
    std::vector<std::pair<Job*, uint64_t>> tokens;
  };

  static uint64_t Mix(uint64_t a, uint64_t b) {
    const uint64_t product = (a ^ (b + 0x9E3779B97F4A7C15)) * 0xD6E8FEB86659FD93;
    return product ^ (product >> 29);
  }

  void Run(InFlight& step) {
    const Plan& plan = step.plan;
    EXPECT_TRUE(plan.swaps_out.empty() || plan.swaps_in.empty());
    for (const Plan::Transfer& out : plan.swaps_out) {
      std::vector<uint64_t>& swapped = static_cast<Job*>(out.sequence)->swapped;
      swapped.clear();
      for (const PageId page : out.pages) {
        std::copy_n(&tags_[page * kPageEntries], kPageEntries, std::back_inserter(swapped));
      }
    }
    for (const Plan::Transfer& in : plan.swaps_in) {
      const std::vector<uint64_t>& swapped = static_cast<Job*>(in.sequence)->swapped;
      ASSERT_EQ(swapped.size(), in.pages.size() * kPageEntries);
      for (size_t i = 0; i < swapped.size(); ++i) {
        tags_[in.pages[i / kPageEntries] * kPageEntries + i % kPageEntries] = swapped[i];
      }
    }
    int tokens = 0;
    std::map<int, Sequence*> seats;
    for (const Plan::Chunk& chunk : plan.chunks) {
      EXPECT_TRUE(seats.emplace(chunk.seat, chunk.sequence).second) << "two chunks share a seat";
      tokens += chunk.count;
      Store(chunk);
    }
    EXPECT_LE(tokens, limits_.step_tokens);
    for (const Plan::Chunk& chunk : plan.chunks) {
      if (chunk.samples)
        step.tokens.emplace_back(static_cast<Job*>(chunk.sequence), HashOf(chunk.cells));
    }
    for (const Plan::Eviction& eviction : plan.evictions) step.lengths.push_back(Evict(eviction));
  }

  void Store(const Plan::Chunk& chunk) {
    Job& job = *static_cast<Job*>(chunk.sequence);
    if (job.admitted_at < 0) job.admitted_at = steps_;
    for (int cell = 0; cell < kCells; ++cell) {
      for (int i = 0; i < chunk.count; ++i) {
        const int entry = chunk.cells.Length(cell) - chunk.count + i;
        const uint64_t previous =
            entry > 0 ? tags_.at(chunk.cells.Slot(cell, entry - 1)) : job.max_length + cell;
        tags_.at(chunk.cells.Slot(cell, entry)) =
            Mix(previous, 2 * (chunk.position + i) + (chunk.replay ? 1 : 0));
      }
    }
  }

  uint64_t HashOf(const Cells& cells) const {
    uint64_t hash = 0;
    for (int cell = 0; cell < kCells; ++cell) {
      for (int i = 0; i < cells.Length(cell); ++i) hash = Mix(hash, tags_[cells.Slot(cell, i)]);
    }
    return hash;
  }

  // Across cells, the first gives its quota to the last. A threshold keeps that share of entries.
  std::vector<int32_t> Evict(const Plan::Eviction& eviction) {
    const auto& [position, candidates, selection, replays, scorer] = eviction.cut;
    std::vector<int32_t> lengths;
    for (int cell = 0; cell < kCells; ++cell) {
      const int length = eviction.cells.Length(cell);
      const int quota =
          selection.quota * (selection.rule == Selection::Rule::kAcrossCells ? cell : 1);
      int kept = candidates.Begin(length);
      for (int i = kept; i < length; ++i) {
        const uint64_t tag = tags_[eviction.cells.Slot(cell, i)];
        const bool stays = selection.rule == Selection::Rule::kThreshold
                               ? Mix(tag, position) % 100 < 100 * selection.threshold
                               : i >= candidates.End(length) - quota;
        if (stays || i >= candidates.End(length)) tags_[eviction.cells.Slot(cell, kept++)] = tag;
      }
      lengths.push_back(kept);
    }
    return lengths;
  }

  void Collect() {
    const InFlight& step = in_flight_.front();
    planner_.Complete(step.plan, step.lengths);
    for (const auto& [job, token] : step.tokens) {
      if (job->state >= Sequence::State::kEnding) continue;  // a token past its end
      job->answer.push_back(token);
      if (std::ssize(job->answer) == job->stop_after) planner_.End(*job);
    }
    in_flight_.pop_front();
  }

  Planner::Limits limits_;
  size_t lag_;
  PageAllocator pool_;
  Planner planner_;
  std::vector<uint64_t> tags_;
  std::deque<Job> jobs_;
  std::deque<InFlight> in_flight_;
  int steps_ = 0;
  int peak_running_ = 0;
};

}  // namespace winnow
