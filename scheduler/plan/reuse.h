#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "scheduler/plan/prefix_cache.h"
#include "scheduler/plan/sequence.h"

namespace winnow {

// The planner's dealings with the prefix cache: what to keep and when, what a waiting sequence may
// pick up, and whom it should wait for. Sequences without a lineage take no part.
class Reuse {
 public:
  // What a waiting sequence should do. With neither member set, it starts from nothing.
  struct Advice {
    std::optional<PrefixCache::Hit> hit;
    // It will soon have computed more for both, by the moment `wanted`.
    Sequence* leader = nullptr;
    Moment wanted;
  };

  // Of a hit's pages, those that other sequences use already.
  struct InUse {
    int64_t pages = 0;
    int64_t for_good = 0;  // that nobody is known to need a copy of
  };

  explicit Reuse(PageAllocator& pool) : pool_(pool), cache_(pool) {}

  // Keeps a running sequence's state if that is due, and sets where its next chunk must stop.
  // Returns whether it has reached what a follower waits for.
  bool Advance(Sequence& sequence);
  // Keeps what a sequence has at its end, its answer included.
  void KeepLast(Sequence& sequence);

  Advice Advise(const Sequence& sequence, std::span<Sequence* const> running);
  InUse Weigh(const Sequence& sequence, const PrefixCache::Hit& hit,
              std::span<Sequence* const> running) const;
  void PickUp(Sequence& sequence, const PrefixCache::Hit& hit, int64_t owed_pages);

  PrefixCache& cache() { return cache_; }

 private:
  void Keep(Sequence& sequence, bool spare);

  PageAllocator& pool_;
  PrefixCache cache_;
};

}  // namespace winnow
