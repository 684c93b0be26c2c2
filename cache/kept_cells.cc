#include "cache/kept_cells.h"

#include <algorithm>

namespace winnow {

KeptCells::KeptCells(const Cells& cells, PageAllocator& allocator)
    : allocator_(allocator),
      pages_(cells.pages, cells.pages + TableWords(cells)),
      cut_lengths_(cells.cut_lengths, cells.cut_lengths + cells.count),
      appended_(cells.appended) {
  allocator_.Keep(ListPages(cells));
}

KeptCells::~KeptCells() { allocator_.Forget(ListPages(view(appended_))); }

bool KeptCells::Holds(const PagePlace& place) const {
  const Cells cells = view(appended_);
  return place.index < PagesOf(cells, place.cell) &&
         cells.Page(place.cell, place.index) == place.page;
}

bool KeptCells::AllUsed() const {
  const Cells cells = view(appended_);
  for (int cell = 0; cell < cells.count; ++cell) {
    const int pages = PagesOf(cells, cell);
    if (pages > 0 && !allocator_.IsUsed(cells.Page(cell, pages - 1))) return false;
  }
  return true;
}

size_t TableWords(const Cells& cells) {
  const int longest = *std::max_element(cells.cut_lengths, cells.cut_lengths + cells.count);
  return static_cast<size_t>(CeilDiv(longest + cells.appended, kPageEntries)) * cells.count;
}

std::vector<PageId> ListPages(const Cells& cells) {
  const size_t words = TableWords(cells);
  std::vector<PageId> pages;
  pages.reserve(words);
  for (int row = 0; static_cast<size_t>(row) * cells.count < words; ++row) {
    for (int cell = 0; cell < cells.count; ++cell) {
      if (row * kPageEntries < cells.Length(cell)) pages.push_back(cells.Page(cell, row));
    }
  }
  return pages;
}

}  // namespace winnow
