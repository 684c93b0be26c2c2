#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "cache/cell_table.h"
#include "compression/policy.h"
#include "scheduler/plan/lineage.h"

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

// What a sequence held once a step was done.
struct Footprint {
  int computed = 0;
  int64_t pages = 0;
  int64_t peak_pages = 0;
};

// A request as the planner sees it: a few lengths, with
//   computed <= known <= max_length.
// Once it is added, only the planner changes it, but for `tokens`, `lockstep` and `lineage`.
struct Sequence {
  enum class State : uint8_t {
    kWaiting,
    kRunning,
    kEnding,  // a step that it is part of has not been completed
    kEnded,   // it holds nothing, and may be destroyed
  };

  // What belongs to its present cells, and starts over with them.
  struct Progress {
    int epoch = 0;  // cuts done
    bool ragged = false;
    bool cut_open = false;        // the next cut's pages are its own, and may have been written
    bool tail_borrowed = false;   // its last pages are another's, and it may not append to them
    bool foreign_scores = false;  // its entries may carry another policy's scores
    int64_t owed_pages = 0;       // promised to it for copies of shared pages
    Moment kept;                  // the latest that the prefix cache was given
    int settled_keep = -1;        // the epoch whose last keep is done
    std::optional<int> stop;      // its next chunk ends here, for the state to be kept
    int64_t forecast_peak = 0;    // pages, renewed after each cut and each page's worth of tokens
    std::optional<Moment> forecast_at;
    int forecast_holds_until = 0;  // before this position, renewing it would change nothing
  };

  Sequence(Rank rank, std::vector<TokenId> prompt, int max_length, std::unique_ptr<Policy> policy,
           int cell_count, PageAllocator& allocator)
      : rank(rank),
        prompt_length(static_cast<int>(prompt.size())),
        max_length(max_length),
        policy(std::move(policy)),
        recording(this->policy->recording()),
        tokens(std::move(prompt)),
        known(prompt_length),
        cells(cell_count, allocator),
        cut(this->policy->NextCut(0)) {}

  Moment moment() const { return {progress.epoch, computed}; }

  // The cut that ends one of the lineage's epochs.
  std::optional<Cut> CutAfter(int epoch) const {
    return policy->NextCut(lineage->epochs()[epoch].start);
  }

  // The replays that must run before it goes on.
  std::span<const Replay> due_replays() const {
    return cut && cut->position == computed ? cut->replays : std::span<const Replay>();
  }

  // The pages that this many tokens take with nothing evicted.
  int64_t FullPages(int count) const {
    return int64_t{cells.cells()} * CeilDiv(count, kPageEntries);
  }

  int kept_queries() const { return cut ? recording.recent_queries : 0; }
  // Whether its entries have scores before the cut that reads them.
  bool carries_scores() const { return recording.predictions || (cut && !cut->pauses.empty()); }

  // How many tokens it could run now, in one chunk.
  int ready() const {
    if (!due_replays().empty()) return static_cast<int>(due_replays()[0].tokens.size()) - replayed;
    // An answer's last token is never run.
    if (known == max_length || (lockstep && std::ssize(tokens) < known)) return 0;
    const int stop = cut ? cut->StopAfter(computed) : known;
    return std::min({known, stop, progress.stop.value_or(known)}) - computed;
  }

  // It has run its cut's position and replays, and sits out until the new lengths are read.
  bool cutting() const { return cut && cut->position == computed && cut->replays.empty(); }

  Rank rank;
  int prompt_length;
  int max_length;  // the prompt and the longest answer
  std::unique_ptr<const Policy> policy;
  Recording recording;
  int64_t record_pages = 0;        // the room that its kept queries take in swap, if it has a cut
  std::optional<Lineage> lineage;  // without one, it neither reuses nor leaves anything
  std::vector<TokenId> tokens;     // the prompt, and the answer as far as the host has read it
  bool lockstep = false;           // it runs no token that the host has not read

  State state = State::kWaiting;
  int known;         // tokens, counting one that a planned step will sample
  int computed = 0;  // tokens, counting those of planned steps
  CellTable cells;   // not loaded while it is swapped out
  Progress progress;
  std::optional<Cut> cut;  // the next, less the replays that have run
  int replayed = 0;        // tokens of the first of those that are left
  int seat = -1;           // while it runs, its index among those that may run at once
  int steps_in_flight = 0;

  Sequence* leader = nullptr;                // it waits for that one to compute their common prefix
  absl::flat_hash_set<Sequence*> followers;  // those that wait for this one
  Moment awaited;                            // the earliest that one of them wants

  Footprint settled;  // as of its last completed step
  int64_t peak_pages = 0;
  int preemptions = 0;
  int cached_tokens = 0;
};

inline Rank Rank::Of(double arrival_seconds, int priority, uint64_t serial) {
  const double weight = priority;
  return {arrival_seconds + 600 * weight / (std::abs(weight) + 9), serial};
}

}  // namespace winnow
