#include "cli/summary.h"

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/values.h"

namespace winnow {
namespace {

// What a policy needs before it cuts: so many tokens beyond those protected.
std::string WhyUnreached(const v1::GenerateResponse& response, int64_t needed,
                         const std::string& limit) {
  const int64_t cached =
      response.usage().prompt_tokens() + response.usage().completion_tokens() - 1;
  const int64_t exposed = cached - response.cache().protected_tokens();
  if (cached < needed) return absl::StrCat(cached, " tokens never reached ", limit);
  if (exposed < needed) {
    return absl::StrCat(response.cache().protected_tokens(), " of the ", cached,
                        " tokens are protected (see `protect`), and the rest never reached ",
                        limit);
  }
  return "";
}

template <typename Policy>
std::string WhyUnderBudget(const v1::GenerateResponse& response, const Policy& policy) {
  return WhyUnreached(
      response, int64_t{policy.budget()} + policy.buffer(),
      absl::StrCat("the budget of ", policy.budget(), " plus the buffer of ", policy.buffer()));
}

std::string WhyKvZapKeptAll(const v1::GenerateResponse& response, const v1::KvZap& policy) {
  if (policy.has_budget()) return WhyUnderBudget(response, policy);
  std::string unreached =
      WhyUnreached(response, int64_t{policy.window()} + policy.sinks() + 1,
                   absl::StrCat("past the window of ", policy.window(), ", which always stays"));
  if (!unreached.empty()) return unreached;
  return absl::StrCat("no cut found a page's worth of entries under the threshold of ",
                      policy.threshold());
}

std::string WhyContextIsWhole(const v1::CacheReport& cache, const std::string& policy) {
  const int64_t context = cache.marks().empty() ? 0 : *cache.marks().rbegin();
  if (context <= cache.protected_tokens()) {
    return policy +
           " compresses a context, and here there is none that is not protected (give one with "
           "--context)";
  }
  return absl::StrCat("the context's ", context - cache.protected_tokens(), " tokens fit ", policy,
                      "'s budget");
}

std::string WhyNothingWasEvicted(const v1::GenerateResponse& response) {
  const v1::Eviction& eviction = response.cache().eviction();
  if (eviction.ByteSizeLong() == 0) {
    return "no policy was chosen (try --eviction rkv:budget=96,buffer=32)";
  }
  std::vector<std::string> reasons;
  if (eviction.has_compactor()) reasons.push_back(WhyContextIsWhole(response.cache(), "Compactor"));
  if (eviction.has_contourkv()) reasons.push_back(WhyContextIsWhole(response.cache(), "ContourKV"));
  if (eviction.has_kvzap()) reasons.push_back(WhyKvZapKeptAll(response, eviction.kvzap()));
  if (eviction.has_rkv()) reasons.push_back(WhyUnderBudget(response, eviction.rkv()));
  if (eviction.has_streaming()) reasons.push_back(WhyUnderBudget(response, eviction.streaming()));
  std::erase(reasons, "");
  if (reasons.empty()) return "no cut freed a whole page";
  return absl::StrJoin(reasons, "; ");
}

std::string Speed(const v1::GenerateResponse& response) {
  const uint32_t tokens = response.usage().completion_tokens();
  const v1::Timing& timing = response.timing();
  const double decoding = timing.total_seconds() - timing.first_token_seconds();
  if (tokens < 2 || decoding <= 0) {
    return absl::StrFormat("%d token%s in %.2f s", tokens, tokens == 1 ? "" : "s",
                           timing.total_seconds());
  }
  return absl::StrFormat("%d tokens at %.1f tokens/s, the first after %.2f s", tokens,
                         (tokens - 1) / decoding, timing.first_token_seconds());
}

}  // namespace

std::string Summarize(const v1::GenerateResponse& response) {
  const v1::CacheReport& cache = response.cache();
  const uint64_t saved =
      cache.full_bytes() > cache.bytes() ? cache.full_bytes() - cache.bytes() : 0;
  const double share =
      saved == 0 ? 0 : static_cast<double>(saved) / static_cast<double>(cache.full_bytes());
  std::string line =
      absl::StrFormat("Cache: %s held, %s saved (%.0f%%). %s.", FormatSize(cache.bytes()),
                      FormatSize(saved), 100 * share, Speed(response));
  if (response.finish_reason() == v1::FINISH_REASON_CACHE_FULL) {
    line += " The answer was cut short: it outgrew the server's whole pool (--kv-cache).";
  }
  if (saved == 0)
    absl::StrAppend(&line, " Nothing was evicted: ", WhyNothingWasEvicted(response), ".");
  return line;
}

}  // namespace winnow
