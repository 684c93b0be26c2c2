#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/paged_cache.h"

namespace winnow {

// Hands out the pool's pages and counts their holders. For the engine's thread alone.
class PageAllocator {
 public:
  explicit PageAllocator(int64_t pages);

  int64_t total() const { return static_cast<int64_t>(other_holders_.size()); }
  int64_t free() const { return static_cast<int64_t>(free_.size()); }
  int64_t used() const { return total() - free(); }

  // Takes `count` pages, at most free(), and calls `place` with them.
  template <typename Function>
  void Take(int64_t count, const Function& place) {
    place(Top(count));
    free_.resize(free_.size() - count);
  }

  // Adds a holder to each page. A page with several must not be written.
  void Share(std::span<const PageId> pages);

  // Drops a holder from each page; those left with none are free.
  void Release(std::span<const PageId> pages);

 private:
  std::span<const PageId> Top(int64_t count) const;

  // A stack, so that a lightly loaded server keeps to the same few pages and the rest of the pool
  // never becomes resident.
  std::vector<PageId> free_;
  // Beyond the first, so that taking a page writes nothing here.
  std::vector<uint32_t> other_holders_;
};

}  // namespace winnow
