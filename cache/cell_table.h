#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/kept_cells.h"
#include "cache/page_allocator.h"
#include "kernels/paged_cache.h"

namespace winnow {

// One request's cells: their lengths, and the pages that it holds for them.
//
// Between cuts all cells grow together, so a step changes one counter, and touches only the cells
// whose last page is full.
class CellTable {
 public:
  struct Version {
    uint64_t layout = 0;  // changes with all but Append and Rewind
    int reserved = 0;
  };

  CellTable(int cells, PageAllocator& allocator);
  CellTable(const CellTable&) = delete;
  CellTable& operator=(const CellTable&) = delete;
  ~CellTable() { Unload(); }

  // Valid until the table next changes.
  Cells view() const { return {cells(), pages_.data(), cut_lengths_.data(), appended_}; }

  int cells() const { return static_cast<int>(cut_lengths_.size()); }
  int64_t entries() const { return cut_entries_ + int64_t{appended_} * cells(); }
  // Loaded or not.
  int64_t pages() const { return PagesAt(reserved_); }
  bool loaded() const { return loaded_; }
  // What pages() would be after Append(entries).
  int64_t PagesAfter(int entries) const {
    return PagesAt(std::max(appended_ + entries, reserved_));
  }

  // Adds as many entries to every cell. The allocator must have the pages.
  void Append(int entries);
  // Takes the newest back from every cell, but keeps their pages for the next Append.
  void Rewind(int entries) { appended_ -= entries; }
  // Adopts the lengths that a cut left, and frees the pages past them.
  void Shrink(std::span<const int32_t> lengths);

  // An empty table becomes `cells`, and shares their pages. It must not append to them until it has
  // called Unshare({}, 0).
  void Adopt(const Cells& cells);
  // Replaces with fresh pages those shared ones that a cut among `candidates` may write, once
  // `ahead` more entries have been appended. Returns the copies to make; with `all`, a page that
  // needs none is listed as its own copy.
  std::vector<PageCopy> Unshare(const Candidates& candidates, int ahead, bool all = false);
  // How many pages that would take.
  int64_t PagesToUnshare(const Candidates& candidates, int ahead) const;
  // One of them that no other request holds, and that so needs no copy if the cache lets it go.
  std::optional<PagePlace> FindKeptOnly(const Candidates& candidates, int ahead) const;

  Version version() const { return {layout_, reserved_}; }
  size_t words() const { return pages_.size(); }
  // Calls `visit` with the index in view().pages of each page added since `version`, which must be
  // of the present layout.
  template <typename Visit>
  void ForEachSince(Version version, const Visit& visit) const {
    for (int appended = version.reserved; appended < reserved_; ++appended) {
      const int spare = appended % kPageEntries;
      for (int i = spare_below_[spare]; i < spare_below_[spare + 1]; ++i) {
        const int cell = by_spare_[i];
        visit(static_cast<size_t>((cut_lengths_[cell] + appended) / kPageEntries) * cells() + cell);
      }
    }
  }

  // Frees all pages but remembers the lengths. Returns the pages, cell by cell.
  std::vector<PageId> Unload();
  // Takes pages for those lengths again, and returns them in the same order.
  std::vector<PageId> Load();
  // Frees all pages and forgets all entries.
  void Clear();

 private:
  int64_t PagesAt(int appended) const {
    return cut_pages_ + int64_t{appended / kPageEntries} * cells() +
           spare_below_[appended % kPageEntries];
  }
  int CellPages(int cell) const { return CeilDiv(cut_lengths_[cell] + reserved_, kPageEntries); }
  PageId& PageAt(int cell, int index) {
    return pages_[static_cast<size_t>(index) * cells() + cell];
  }
  void SetLengths(std::span<const int32_t> lengths);
  // The indices of a cell's shared pages that Unshare replaces, as [first, end).
  std::pair<int, int> SharedRange(int cell, const Candidates& candidates, int ahead) const;

  PageAllocator& allocator_;
  bool loaded_ = true;
  uint64_t layout_ = 0;
  std::vector<PageId> pages_;  // see Cells
  std::vector<int32_t> cut_lengths_;
  int appended_ = 0;
  int reserved_ = 0;  // the most that `appended_` has been since the cut; it has pages

  // Derived from cut_lengths_. A cell's spare is the free room in its last page.
  int64_t cut_entries_ = 0;
  int64_t cut_pages_ = 0;
  int longest_ = 0;
  std::vector<int> by_spare_;                        // the cells, least spare first
  std::array<int, kPageEntries + 1> spare_below_{};  // how many cells have less than the index
};

}  // namespace winnow
