#include "cache/cell_table.h"

#include <algorithm>
#include <numeric>

#include "absl/log/check.h"

namespace winnow {
namespace {

int Spare(int length) { return RoundUp(length, kPageEntries) - length; }

}  // namespace

CellTable::CellTable(int cells, PageAllocator& allocator)
    : allocator_(allocator), by_spare_(cells) {
  SetLengths(std::vector<int32_t>(cells));
}

void CellTable::Append(int entries) {
  CHECK(loaded_);
  const int64_t needed = PagesAfter(entries) - pages();
  appended_ += entries;
  if (appended_ <= reserved_) return;
  pages_.resize(static_cast<size_t>(CeilDiv(longest_ + appended_, kPageEntries)) * cells());
  allocator_.Take(needed, [&](std::span<const PageId> fresh) {
    auto next = fresh.rbegin();
    for (; reserved_ < appended_; ++reserved_) {
      const int spare = reserved_ % kPageEntries;
      for (int i = spare_below_[spare]; i < spare_below_[spare + 1]; ++i) {
        const int cell = by_spare_[i];
        PageAt(cell, (cut_lengths_[cell] + reserved_) / kPageEntries) = *next++;
      }
    }
  });
}

void CellTable::Shrink(std::span<const int32_t> lengths) {
  CHECK(loaded_);
  std::vector<PageId> freed;
  for (int cell = 0; cell < cells(); ++cell) {
    CHECK_LE(lengths[cell], view().Length(cell));
    for (int index = CeilDiv(lengths[cell], kPageEntries); index < CellPages(cell); ++index) {
      freed.push_back(PageAt(cell, index));
    }
  }
  allocator_.Release(freed);
  SetLengths(lengths);
}

std::vector<PageId> CellTable::Unload() {
  std::vector<PageId> held;
  if (!loaded_) return held;
  held.reserve(pages());
  for (int cell = 0; cell < cells(); ++cell) {
    for (int index = 0; index < CellPages(cell); ++index) held.push_back(PageAt(cell, index));
  }
  // An empty table may be destroyed on any thread.
  if (!held.empty()) allocator_.Release(held);
  loaded_ = false;
  return held;
}

std::vector<PageId> CellTable::Load() {
  CHECK(!loaded_);
  std::vector<PageId> held;
  allocator_.Take(pages(),
                  [&](std::span<const PageId> fresh) { held.assign(fresh.begin(), fresh.end()); });
  auto next = held.begin();
  for (int cell = 0; cell < cells(); ++cell) {
    for (int index = 0; index < CellPages(cell); ++index) PageAt(cell, index) = *next++;
  }
  loaded_ = true;
  return held;
}

void CellTable::Clear() {
  Unload();
  SetLengths(std::vector<int32_t>(cells()));
  loaded_ = true;
}

void CellTable::SetLengths(std::span<const int32_t> lengths) {
  cut_lengths_.assign(lengths.begin(), lengths.end());
  appended_ = reserved_ = 0;
  longest_ = std::ranges::max(lengths);
  cut_entries_ = cut_pages_ = 0;
  spare_below_.fill(0);
  for (const int length : lengths) {
    cut_entries_ += length;
    cut_pages_ += CeilDiv(length, kPageEntries);
    ++spare_below_[Spare(length) + 1];
  }
  std::partial_sum(spare_below_.begin(), spare_below_.end(), spare_below_.begin());
  auto next = spare_below_;
  for (int cell = 0; cell < cells(); ++cell) by_spare_[next[Spare(lengths[cell])]++] = cell;
}

}  // namespace winnow
