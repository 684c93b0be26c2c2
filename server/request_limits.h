#pragma once

#include <cstddef>

namespace winnow {

// The largest request that a server reads: some sixteen million tokens of prose.
inline constexpr int kMaxRequestBytes = 64 << 20;

// A request up to this size is read and tokenized in a few milliseconds.
inline constexpr size_t kSmallRequestBytes = 16 << 10;

// Reading and tokenizing a larger one take many times its size, so a front end does few at once.
inline constexpr int kLargeRequestsAtOnce = 4;

// Of the larger ones that one front end has yet to tokenize.
inline constexpr size_t kMaxBacklogBytes = size_t{4} * kMaxRequestBytes;

// Of all that gRPC holds: mostly messages that are still arriving, and its port's backlog.
inline constexpr size_t kMaxGrpcBufferBytes = 4 * kMaxBacklogBytes;

// Of a stream's shares that await their reader, as gRPC would send them: some 280,000 tokens with
// 20 alternatives each, which take five times as much in memory.
inline constexpr size_t kMaxUnreadBytes = 64 << 20;

}  // namespace winnow
