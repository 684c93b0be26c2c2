#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "cache/cell_table.h"
#include "compression/policy.h"

namespace winnow {

// Orders requests: lower runs first. It never changes, so none starves and no two can preempt each
// other for ever.
struct Rank {
  // Priority shifts the arrival time, by a minute for ±1 and never by ten. Lower is sooner.
  static Rank Of(double arrival_seconds, int priority, uint64_t serial);

  double seconds = 0;
  uint64_t serial = 0;

  auto operator<=>(const Rank&) const = default;
};

// A request as the planner sees it: a few lengths, with
//   computed <= known <= max_length.
// Only the planner changes it.
struct Sequence {
  enum class State : uint8_t {
    kWaiting,
    kRunning,
    kEnding,  // a step that it is part of has not been completed
    kEnded,   // it holds nothing, and may be destroyed
  };

  Sequence(Rank rank, int prompt_length, int max_length, std::unique_ptr<Policy> policy,
           int cell_count, PageAllocator& allocator)
      : rank(rank),
        max_length(max_length),
        policy(std::move(policy)),
        known(prompt_length),
        cells(cell_count, allocator),
        cut(this->policy->NextCut(0)) {}

  // The replays that must run before it goes on.
  std::span<const Replay> due_replays() const {
    return cut && cut->position == computed ? cut->replays : std::span<const Replay>();
  }

  // How many tokens it could run now, in one chunk.
  int ready() const {
    if (!due_replays().empty()) return static_cast<int>(due_replays()[0].tokens.size()) - replayed;
    // An answer's last token is never run.
    if (known == max_length) return 0;
    return std::min(known, cut ? cut->position : known) - computed;
  }

  // It has run its cut's position and replays, and sits out until the new lengths are read.
  bool cutting() const { return cut && cut->position == computed && cut->replays.empty(); }

  Rank rank;
  int max_length;  // the prompt and the longest answer
  std::unique_ptr<const Policy> policy;
  int64_t record_pages = 0;  // the room that its recent queries take in swap

  State state = State::kWaiting;
  int known;         // tokens, counting one that a planned step will sample
  int computed = 0;  // tokens, counting those of planned steps
  CellTable cells;   // not loaded while it is swapped out
  bool ragged = false;
  std::optional<Cut> cut;  // the next, less the replays that have run
  int replayed = 0;        // tokens of the first of those that are left
  int seat = -1;           // while it runs, its index among those that may run at once
  int steps_in_flight = 0;

  int64_t peak_pages = 0;
  int preemptions = 0;
};

inline Rank Rank::Of(double arrival_seconds, int priority, uint64_t serial) {
  const double weight = priority;
  return {arrival_seconds + 600 * weight / (std::max(weight, -weight) + 9), serial};
}

}  // namespace winnow
