#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/paged_cache.h"

namespace winnow {

// Hands out the pool's pages and counts their holders. A page is *used* while a request holds it,
// *cached* while only kept states do, and otherwise free. For the engine's thread alone.
class PageAllocator {
 public:
  explicit PageAllocator(int64_t pages);

  int64_t total() const { return static_cast<int64_t>(holders_.size()); }
  int64_t free() const { return static_cast<int64_t>(free_.size()); }
  int64_t cached() const { return cached_; }
  int64_t used() const { return total() - free() - cached(); }

  // Of a page that is not free.
  bool IsUsed(PageId page) const { return holders_[page].further_users >= 0; }
  bool HasSeveralUsers(PageId page) const { return holders_[page].further_users > 0; }
  // Of a used page: whether it has another holder, so that its entries must not change.
  bool IsShared(PageId page) const {
    return holders_[page].further_users > 0 || holders_[page].keepers > 0;
  }

  // Takes `count` pages for a request, at most free(), and calls `place` with them.
  template <typename Function>
  void Take(int64_t count, const Function& place) {
    place(Top(count));
    free_.resize(free_.size() - count);
  }

  // Add a request to each page's holders, or drop one.
  void Share(std::span<const PageId> pages);
  void Release(std::span<const PageId> pages);

  // The same for a kept state. Keep takes used pages.
  void Keep(std::span<const PageId> pages);
  void Forget(std::span<const PageId> pages);

 private:
  // All zero for a free page too, so that taking one writes nothing here.
  struct Holders {
    int32_t further_users = 0;  // beyond the first; -1 for a cached page
    int32_t keepers = 0;
  };

  std::span<const PageId> Top(int64_t count) const;

  // A stack, so that the same few pages come again and stay in the processor's caches.
  std::vector<PageId> free_;
  std::vector<Holders> holders_;
  int64_t cached_ = 0;
};

}  // namespace winnow
