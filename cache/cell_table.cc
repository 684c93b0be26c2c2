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
  const Version before = version();
  reserved_ = appended_;
  allocator_.Take(needed, [&](std::span<const PageId> fresh) {
    auto next = fresh.rbegin();
    ForEachSince(before, [&](size_t word) { pages_[word] = *next++; });
  });
}

void CellTable::Adopt(const Cells& cells) {
  CHECK(loaded_ && pages() == 0);
  SetLengths({cells.cut_lengths, cut_lengths_.size()});
  appended_ = reserved_ = cells.appended;
  pages_.assign(cells.pages, cells.pages + TableWords(cells));
  allocator_.Share(ListPages(cells));
}

std::pair<int, int> CellTable::SharedRange(int cell, const Candidates& candidates,
                                           int ahead) const {
  const auto shared = [&](PageId page) { return allocator_.IsShared(page); };
  const int first = candidates.Begin(view().Length(cell) + ahead) / kPageEntries;
  if (first >= PagesOf(view(), cell) || !shared(view().Page(cell, first))) return {first, first};
  return {first, LeadingPages(view(), cell, shared)};
}

int64_t CellTable::PagesToUnshare(const Candidates& candidates, int ahead) const {
  int64_t count = 0;
  for (int cell = 0; cell < cells(); ++cell) {
    const auto [first, end] = SharedRange(cell, candidates, ahead);
    count += end - first;
  }
  return count;
}

std::optional<PagePlace> CellTable::FindKeptOnly(const Candidates& candidates, int ahead) const {
  for (int cell = 0; cell < cells(); ++cell) {
    const auto [first, end] = SharedRange(cell, candidates, ahead);
    if (first == end) continue;
    const PagePlace last{cell, end - 1, view().Page(cell, end - 1)};
    if (!allocator_.HasSeveralUsers(last.page)) return last;
  }
  return std::nullopt;
}

std::vector<PageCopy> CellTable::Unshare(const Candidates& candidates, int ahead, bool all) {
  std::vector<PageCopy> copies;
  std::vector<PageId> left;
  for (int cell = 0; cell < cells(); ++cell) {
    auto [index, end] = SharedRange(cell, candidates, ahead);
    allocator_.Take(end - index, [&, &index = index](std::span<const PageId> fresh) {
      for (const PageId page : fresh) {
        left.push_back(std::exchange(PageAt(cell, index++), page));
        copies.push_back({left.back(), page});
      }
    });
    for (; all && index < PagesOf(view(), cell); ++index) {
      copies.push_back({PageAt(cell, index), PageAt(cell, index)});
    }
  }
  allocator_.Release(left);
  layout_ += left.empty() ? 0 : 1;
  return copies;
}

void CellTable::Shrink(std::span<const int32_t> lengths) {
  CHECK(loaded_);
  std::vector<PageId> freed;
  freed.reserve(pages());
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
  ++layout_;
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
  ++layout_;
  longest_ = std::ranges::max(lengths);
  pages_.resize(static_cast<size_t>(CeilDiv(longest_, kPageEntries)) * cells());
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
