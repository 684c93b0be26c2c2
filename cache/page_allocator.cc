#include "cache/page_allocator.h"

#include <numeric>

#include "absl/log/check.h"

namespace winnow {

PageAllocator::PageAllocator(int64_t pages) : free_(pages), holders_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::span<const PageId> PageAllocator::Top(int64_t count) const {
  CHECK_LE(count, free());
  return std::span(free_).last(count);
}

void PageAllocator::Share(std::span<const PageId> pages) {
  for (const PageId page : pages) cached_ -= holders_[page].further_users++ < 0 ? 1 : 0;
}

void PageAllocator::Release(std::span<const PageId> pages) {
  for (const PageId page : pages) {
    if (IsShared(page)) {
      cached_ += --holders_[page].further_users < 0 ? 1 : 0;
    } else {
      free_.push_back(page);
    }
  }
  CHECK_GE(used(), 0);
}

void PageAllocator::Keep(std::span<const PageId> pages) {
  for (const PageId page : pages) ++holders_[page].keepers;
}

void PageAllocator::Forget(std::span<const PageId> pages) {
  for (const PageId page : pages) {
    if (--holders_[page].keepers > 0 || IsUsed(page)) continue;
    holders_[page] = {};
    --cached_;
    free_.push_back(page);
  }
}

}  // namespace winnow
