#pragma once

#include <cstdint>
#include <vector>

#include "compression/policy.h"
#include "scheduler/plan/sequence.h"

namespace winnow {

// One step's work, which the runner does in this order. The views of cells hold until the planner
// is next called; the rest holds until the step is completed.
struct Plan {
  struct Transfer {
    Sequence* sequence;
    int seat;
    std::vector<PageId> pages;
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
  };

  struct Eviction {
    Sequence* sequence;
    int seat;
    Cells cells;
    Cut cut;
  };

  bool empty() const { return swaps_out.empty() && chunks.empty() && swaps_in.empty(); }

  void Clear() {
    swaps_out.clear();
    swaps_in.clear();
    chunks.clear();
    evictions.clear();
    outgrown = nullptr;
  }

  std::vector<Transfer> swaps_out;
  std::vector<Transfer> swaps_in;
  std::vector<Chunk> chunks;
  std::vector<Eviction> evictions;

  // It has the whole pool and needs more. The caller must end it.
  Sequence* outgrown = nullptr;
};

// For each of a plan's evictions, the lengths that it left.
using CutLengths = std::vector<std::vector<int32_t>>;

}  // namespace winnow
