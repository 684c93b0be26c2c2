#pragma once

#include <cstdint>
#include <vector>

#include "cache/cell_table.h"
#include "kernels/queue.h"

namespace winnow {

// A device's copy of one CellTable. While the table only grows, just its new pages are sent.
class TableMirror {
 public:
  // Returns what Cells::mirror must be. It is right once `patches` have been applied.
  const int32_t* Update(const CellTable& table, Queue& queue, std::vector<Queue::Patch>& patches);

 private:
  Queue::Lease memory_;
  size_t capacity_ = 0;  // words
  CellTable::Version version_;
};

}  // namespace winnow
