#include "scheduler/request.h"

#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "compression/registry.h"
#include "model/status.h"
#include "scheduler/plan/forecast.h"

namespace winnow {
namespace {

// Small enough to pass through JSON's doubles unchanged.
int64_t FreshSeed() {
  thread_local absl::BitGen random;
  return absl::Uniform<int64_t>(random, 0, int64_t{1} << 53);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Request>> Request::Create(const v1::GenerateRequest& message,
                                                         uint64_t id, const ServedModel& served,
                                                         PageAllocator& pool) {
  const Answer::Clock::time_point arrival = Answer::Clock::now();
  ASSIGN_OR_RETURN(const ValidRequest valid, Validate(message, served));
  auto request = std::make_unique<Request>(
      message, valid, id, arrival, message.has_seed() ? message.seed() : FreshSeed(), served, pool);

  const int64_t needed = Forecast::LeastPromptPages(*request);
  if (needed <= pool.total()) return request;
  const auto as_tokens = [&](int64_t pages) {
    return pages * kPageEntries / request->cells.cells();
  };
  return absl::InvalidArgumentError(absl::StrFormat(
      "the prompt%s is too long for the pool: its %d tokens need room for %d, and the pool holds "
      "%d; raise --kv-cache, or use rkv, kvzap or streaming with a budget and during_prefill",
      message.has_context() ? " with its context" : "", request->prompt_length, as_tokens(needed),
      as_tokens(pool.total())));
}

Request::Request(const v1::GenerateRequest& message, const ValidRequest& valid, uint64_t id,
                 Answer::Clock::time_point arrival, int64_t seed, const ServedModel& served,
                 PageAllocator& pool)
    : Sequence(Rank::Of(std::chrono::duration<double>(arrival.time_since_epoch()).count(),
                        message.priority(), id),
               valid.prompt.tokens.size(), valid.max_length,
               MakePolicy(valid.eviction, valid.prompt, served.assets()),
               served.model.config.cells(), pool),
      recording(policy->recording()),
      prompt_length(known),
      tokens(valid.prompt.tokens),
      sampler(valid.sampling, seed, tokens),
      logprobs(message.has_logprobs() ? std::optional(message.logprobs()) : std::nullopt),
      prompt_logprobs(message.has_prompt_logprobs() ? std::optional(message.prompt_logprobs())
                                                    : std::nullopt),
      cache_details(message.cache_details()),
      answer(message, valid, arrival, seed, served.model) {
  // A page has room for 2 * kPageEntries vectors.
  const ModelConfig& config = served.model.config;
  record_pages = CeilDiv(recording.recent_queries * config.layers * config.heads, 2 * kPageEntries);
}

void Request::ReportCache(const PagePool& pool, v1::CacheReport& report) const {
  report.set_bytes(cells.pages() * pool.page_bytes());
  report.set_peak_bytes(peak_pages * pool.page_bytes());
  report.set_full_bytes(pool.page_bytes() * cells.cells() * CeilDiv(computed, kPageEntries));
  report.set_preemptions(preemptions);
  if (!cache_details) return;

  const Cells view = cells.view();
  std::vector<int> holders(computed);
  for (int cell = 0; cell < view.count; ++cell) {
    // A request that outgrew the pool may have stopped in mid-replay.
    const int length = view.Length(cell) - replayed;
    report.add_entries(length);
    for (int entry = 0; entry < length; ++entry) ++holders[pool.positions[view.Slot(cell, entry)]];
  }
  for (const int count : holders) report.add_retention(static_cast<float>(count) / view.count);
}

}  // namespace winnow
