#pragma once

#include <cstdint>
#include <vector>

#include "compression/policy.h"
#include "scheduler/plan/sequence.h"

namespace winnow {

// One step's work, which the runner does in this order. The views of cells hold until the planner
// is next called; the rest holds until the step is completed.
struct Plan {
  // A page that one move leaves may be filled by a later one.
  struct Move {
    enum class Kind : uint8_t { kSwapOut, kSwapIn, kDiscard, kCopy };

    Kind kind;
    Sequence* sequence;
    std::vector<PageId> pages;     // of a swap
    std::vector<PageCopy> copies;  // with scores only if the sequence carries_scores()
  };

  struct Chunk {
    Sequence* sequence;
    int seat;
    Cells cells;  // with this chunk's entries
    int position;
    int count;
    const Replay* replay;  // null for the sequence's own tokens
    int replayed;          // tokens of `replay` before this chunk
    bool samples;
    bool pauses;  // it ends at one of the next cut's pauses
    Footprint after;
  };

  struct Eviction {
    Sequence* sequence;
    Cells cells;
    int64_t entries;  // before it
    Cut cut;
  };

  bool empty() const { return moves.empty() && chunks.empty(); }

  void Clear() {
    moves.clear();
    chunks.clear();
    evictions.clear();
    outgrown = nullptr;
  }

  std::vector<Move> moves;
  std::vector<Chunk> chunks;
  std::vector<Eviction> evictions;

  // It has the whole pool and needs more. The caller must end it.
  Sequence* outgrown = nullptr;
};

// For each of a plan's evictions, the lengths that it left.
using CutLengths = std::vector<std::vector<int32_t>>;

}  // namespace winnow
