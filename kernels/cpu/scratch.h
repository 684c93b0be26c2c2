#pragma once

#include <cstddef>

#include "hwy/aligned_allocator.h"

namespace winnow {

// A kernel's working memory, declared `thread_local`. It only grows, so steady decoding allocates
// nothing, and no input is too large for it.
template <typename T>
class Scratch {
 public:
  // Vector loops may run this many elements past what they asked for.
  static constexpr size_t kSlack = 64;

  // The contents are unspecified.
  T* Get(size_t count) {
    if (count + kSlack > memory_.size()) memory_.resize(count + kSlack);
    return memory_.data();
  }

 private:
  hwy::AlignedVector<T> memory_;
};

}  // namespace winnow
