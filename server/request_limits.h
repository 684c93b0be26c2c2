#pragma once

#include <cstddef>

namespace winnow {

// The largest request that a server reads: some sixteen million tokens of prose.
inline constexpr int kMaxRequestBytes = 64 << 20;

// A request up to this size is read and tokenized in a few milliseconds.
inline constexpr size_t kSmallRequestBytes = 16 << 10;

// Of the larger ones that one front end has yet to tokenize.
inline constexpr size_t kMaxBacklogBytes = size_t{4} * kMaxRequestBytes;

}  // namespace winnow
