#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace winnow {

// For code that must build with nothing but a compiler.

inline float WidenBfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest even.
inline uint16_t NarrowToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace winnow
