#include "scheduler/capacity.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"

namespace winnow {
namespace {

constexpr int64_t kLargestDefault = int64_t{4} << 30;
// For activations, scratch, requests and the libraries.
constexpr int64_t kReserve = int64_t{400} << 20;

}  // namespace

absl::StatusOr<Capacity> Capacity::Choose(const EngineOptions& options, const ModelConfig& config,
                                          int64_t page_bytes, int64_t available_bytes) {
  const int max_model_len = options.max_model_len.value_or(config.max_positions);
  if (max_model_len < 2 || max_model_len > config.max_positions) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--max-model-len must be from 2 to the model's %d, not %d; to go further, "
                        "turn YaRN on with "
                        "--hf-overrides",
                        config.max_positions, max_model_len));
  }

  // Each entry also has a position and a score.
  const int64_t stored_page_bytes = page_bytes + kPageEntries * (sizeof(int32_t) + sizeof(float));
  const int64_t room_pages = std::max<int64_t>(available_bytes - kReserve, 0) / stored_page_bytes;
  const int64_t default_pages = kLargestDefault / page_bytes;
  const int64_t room_for_pool =
      std::max(room_pages / 2, room_pages - options.swap.value_or(kLargestDefault) / page_bytes);
  const int64_t pool_pages =
      options.kv_cache ? *options.kv_cache / page_bytes : std::min(default_pages, room_for_pool);
  if (pool_pages < config.cells()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a pool of %d KiB is too small: this model's first %d tokens take %d KiB; %s",
        options.kv_cache.value_or(pool_pages * page_bytes) >> 10, kPageEntries,
        config.cells() * page_bytes >> 10, options.kv_cache ? "raise --kv-cache" : "add memory"));
  }
  if (pool_pages >
      std::min<int64_t>(available_bytes / stored_page_bytes, std::numeric_limits<PageId>::max())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a pool of %d MiB does not fit the %d MiB of memory that is left; lower --kv-cache",
        pool_pages * page_bytes >> 20, available_bytes >> 20));
  }
  const int64_t swap_pages =
      options.swap
          ? *options.swap / page_bytes
          : std::clamp<int64_t>(room_pages - pool_pages, 0, std::min(pool_pages, default_pages));

  // No step can be longer than the pool.
  const int step_tokens =
      std::min<int64_t>(options.max_num_batched_tokens, pool_pages / config.cells() * kPageEntries);
  return Capacity{.max_model_len = max_model_len,
                  .page_bytes = page_bytes,
                  .pool_pages = pool_pages,
                  .planner = {.step_tokens = step_tokens,
                              .seats = std::min(options.max_num_seqs, step_tokens),
                              .swap_pages = swap_pages}};
}

}  // namespace winnow
