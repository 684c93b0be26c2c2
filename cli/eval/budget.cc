#include "cli/eval/budget.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <ranges>

#include "cli/eval/policy_fields.h"
#include "kernels/paged_cache.h"

namespace winnow::eval {
namespace {

constexpr int kUsualBuffer = 128;
constexpr int kUsualKvZapWindow = 128;
constexpr int kUsualSpared = 8;  // no other default window or count of sinks is larger

// Whether cells end up with different lengths, and so with last pages that are half empty.
bool IsRagged(const v1::Eviction& eviction) {
  return eviction.has_kvzap() ||
         (eviction.has_contourkv() && eviction.contourkv().allocation() != v1::ALLOCATION_UNIFORM);
}

// Of cells that hold `entries` and then one of the tails.
double MeanPages(int entries, const std::vector<int>& tails, bool ragged) {
  double pages = 0;
  for (const int tail : tails) {
    const double length = static_cast<double>(entries) + tail;
    pages += ragged ? (length + (kPageEntries - 1) / 2.0) / kPageEntries
                    : std::ceil(length / kPageEntries);
  }
  return pages / tails.size();
}

int ProtectedEnd(const v1::Eviction& eviction, Shape shape, const Extent& extent) {
  if (eviction.protect() == v1::PROTECT_NONE) return 0;
  if (eviction.protect() != v1::PROTECT_PROMPT) return extent.task_end;
  return shape == Shape::kContext ? extent.context_end : extent.prompt_end;
}

// The entries that may have been added since the last cut, when a request ends.
std::vector<int> Tails(Shape shape, const Extent& extent, int buffer) {
  std::vector<int> tails = extent.ends;
  if (shape == Shape::kGeneration) {
    tails.resize(std::clamp(buffer, 1, extent.furthest_end));
    std::iota(tails.begin(), tails.end(), 1);
    return tails;
  }
  for (int& end : tails) end = shape == Shape::kContext ? end - extent.context_end : end % buffer;
  return tails;
}

}  // namespace

v1::Eviction FitBudget(const Setting& setting, Shape shape, const Extent& extent) {
  v1::Eviction eviction = setting.eviction;
  if (!setting.target) return eviction;
  PolicyFields policy(eviction);
  // Cells of one length hold whole pages, so ragged ones aim at the same whole number.
  const int pages =
      static_cast<int>(std::round(*setting.target * MeanPages(0, extent.ends, false)));
  if (shape != Shape::kContext) {
    // Small beside the budget, so that the bytes held hardly swing between cuts.
    policy.Default("buffer", std::clamp(pages / 32 * kPageEntries, kPageEntries, kUsualBuffer));
  }

  const int untouched = ProtectedEnd(eviction, shape, extent);
  const std::vector<int> tails = Tails(shape, extent, policy.Get("buffer").value_or(1));
  const auto fits = [&](int budget) {
    return MeanPages(untouched + budget, tails, IsRagged(eviction)) <= pages;
  };
  const auto budgets = std::views::iota(1, pages * kPageEntries + 1);
  const int largest =
      static_cast<int>(std::ranges::partition_point(budgets, fits) - budgets.begin());
  // Those that cut at marks shrink what they spare. The others refuse a budget that it would fill.
  const int sinks = policy.Get("sinks").value_or(kUsualSpared);
  const int spared =
      policy.CutsAllAlong() ? policy.Get("window").value_or(kUsualSpared) + sinks : 0;
  const int budget = std::max(largest, spared + 1);
  policy.Default("budget", budget);
  if (eviction.has_kvzap()) {
    policy.Default("window", std::min({kUsualKvZapWindow, budget / 4, budget - sinks - 1}));
  }
  if (shape != Shape::kContext || policy.Get("during_prefill") == 1) return eviction;

  // The context is to be cut at its end, and nothing after that.
  if (eviction.has_kvzap()) {
    policy.Default("buffer", (extent.furthest_end / kUsualBuffer + 1) * kUsualBuffer);
  } else {
    const int outlasting = std::max(kUsualBuffer, extent.furthest_end - extent.context_end + 1);
    const int surplus = extent.context_end - untouched - budget;
    policy.Default("buffer", surplus > 0 ? std::min(outlasting, surplus) : outlasting);
  }
  return eviction;
}

bool CutAfterContext(const v1::GenerateResponse& response) {
  const v1::CacheReport& cache = response.cache();
  v1::Eviction eviction = cache.eviction();
  if (!NamesAPolicy(eviction) || eviction.has_kvzap() || cache.marks().empty()) return false;
  const PolicyFields policy(eviction);
  if (!policy.CutsAllAlong()) return false;
  const int64_t buffer = policy.Get("buffer").value_or(0);
  const int64_t first_cut = cache.protected_tokens() + buffer + policy.Get("budget").value_or(0);
  const int64_t context_end = cache.marks(0);
  const int64_t end = response.usage().prompt_tokens() + response.usage().completion_tokens() - 1;
  return end >= (context_end >= first_cut ? context_end + buffer : first_cut);
}

}  // namespace winnow::eval
