#pragma once

#include <cstdint>
#include <vector>

#include "cache/page_allocator.h"
#include "kernels/paged_cache.h"

namespace winnow {

// Whoever holds a page holds it at the same place.
struct PagePlace {
  int cell = 0;
  int index = 0;
  PageId page = 0;
};

// A request's cells as they once stood. It holds their pages, so none of those entries changes;
// the request may go on appending to its last pages.
class KeptCells {
 public:
  KeptCells(const Cells& cells, PageAllocator& allocator);
  KeptCells(const KeptCells&) = delete;
  KeptCells& operator=(const KeptCells&) = delete;
  ~KeptCells();

  // With only the first `appended` of the entries since the last cut.
  Cells view(int appended) const {
    return {static_cast<int>(cut_lengths_.size()), pages_.data(), cut_lengths_.data(), appended};
  }
  bool Holds(const PagePlace& place) const;
  // Whether requests use every one of its pages.
  bool AllUsed() const;
  int64_t words() const { return static_cast<int64_t>(pages_.size() + cut_lengths_.size()); }

 private:
  PageAllocator& allocator_;
  std::vector<PageId> pages_;
  std::vector<int32_t> cut_lengths_;
  int appended_;
};

inline int PagesOf(const Cells& cells, int cell) {
  return CeilDiv(cells.Length(cell), kPageEntries);
}

// The size of `cells.pages`.
size_t TableWords(const Cells& cells);

// The pages that hold entries, row by row.
std::vector<PageId> ListPages(const Cells& cells);

// How many of a cell's pages pass `test`, where those that do come first. Holders share a cell from
// its start, so its used pages come first, and so do its shared ones.
template <typename Test>
int LeadingPages(const Cells& cells, int cell, const Test& test) {
  int low = 0;
  for (int high = PagesOf(cells, cell); low < high;) {
    const int middle = (low + high) / 2;
    test(cells.Page(cell, middle)) ? low = middle + 1 : high = middle;
  }
  return low;
}

}  // namespace winnow
