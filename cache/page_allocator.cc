#include "cache/page_allocator.h"

#include <numeric>

#include "absl/log/check.h"

namespace winnow {

PageAllocator::PageAllocator(int64_t pages) : free_(pages), other_holders_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::span<const PageId> PageAllocator::Top(int64_t count) const {
  CHECK_LE(count, free());
  return std::span(free_).last(count);
}

void PageAllocator::Share(std::span<const PageId> pages) {
  for (const PageId page : pages) ++other_holders_[page];
}

void PageAllocator::Release(std::span<const PageId> pages) {
  for (const PageId page : pages) {
    if (other_holders_[page] > 0) {
      --other_holders_[page];
    } else {
      free_.push_back(page);
    }
  }
  CHECK_LE(free(), total());
}

}  // namespace winnow
