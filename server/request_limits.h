#pragma once

namespace winnow {

// The largest request that a server reads: some sixteen million tokens of prose.
inline constexpr int kMaxRequestBytes = 64 << 20;

}  // namespace winnow
