#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "kernels/bfloat16.h"
#include "kernels/queue.h"

namespace winnow {

// Fills device memory with normal values of bfloat16; read as float32, they are normal too. Zeros
// would flatter a kernel, and keys that are all unlike are R-KV's slowest case.
inline void FillWithNoise(Queue& queue, void* memory, size_t bytes) {
  static const std::vector<uint16_t> noise = [] {
    std::vector<uint16_t> values(2 * size_t{500009});  // a prime, so that no two pages are alike
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (uint16_t& value : values) value = NarrowToBfloat16(normal(random));
    return values;
  }();
  auto* first = static_cast<std::byte*>(memory);
  const size_t period = noise.size() * sizeof(uint16_t);
  size_t done = std::min(bytes, period);
  queue.Upload(noise.data(), done, first);
  while (done < bytes) {
    // A move takes as much scratch as it is long.
    const size_t more = std::min({done, bytes - done, 16 * period});
    queue.Move(first, more, first + done);
    done += more;
  }
  queue.Finish();
}

}  // namespace winnow
