#pragma once

#include <atomic>
#include <cstddef>

#include "absl/status/status.h"

namespace winnow {

// Bounds the memory of the large requests that a front end has yet to tokenize, which the engine's
// queue does not count. Any thread may make a claim.
class Backlog {
 public:
  // One request's share, until it is destroyed. The backlog must outlive it.
  class Claim {
   public:
    explicit Claim(Backlog& backlog) : backlog_(backlog) {}
    Claim(Claim&& other) noexcept;
    ~Claim() { Release(); }

    // RESOURCE_EXHAUSTED if there is no room, and the claim is then released. A small request
    // always has room.
    absl::Status GrowTo(size_t bytes);
    void Release();

   private:
    Backlog& backlog_;
    size_t bytes_ = 0;
  };

 private:
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace winnow
