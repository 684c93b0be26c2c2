#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compression/policy_type.h"

// The schedule of ContourKV and Compactor: at each mark, the tokens since the last one that cut are
// a context, which is cut to its own budget. Their messages give that as `budget` or as `keep`.
namespace winnow {

struct MarkedContext {
  int begin;
  int mark;
  int budget;  // entries a cell, fewer than it has

  int length() const { return mark - begin; }
  // What is always kept at one end must leave room for the rest.
  int Spared(int wanted) const { return std::clamp(wanted, 0, budget / 4); }
};

template <typename Message>
absl::Status ResolveKeepOrBudget(Message& own, std::string_view name) {
  if (own.has_budget() && own.has_keep()) {
    return absl::InvalidArgumentError(
        absl::StrCat("eviction.", name, " takes budget or keep, not both"));
  }
  if (own.has_budget()) {
    return Require(own.budget() >= 1, absl::StrCat(name, ".budget"), "at least 1", own.budget());
  }
  if (!own.has_keep()) own.set_keep(0.25);
  return Require(own.keep() > 0 && own.keep() <= 1, absl::StrCat(name, ".keep"), "in (0, 1]",
                 own.keep());
}

template <typename Message>
std::vector<MarkedContext> ContextsToCut(const Message& own, const PolicyScope& scope) {
  constexpr int kSmallestShare = 64;  // entries a cell, under `keep`
  std::vector<MarkedContext> contexts;
  int begin = scope.untouched;
  for (const int mark : scope.prompt.marks) {
    // 0.07 * 100 is a little over 7 in binary, and must not round up to 8.
    const int share = std::ceil(own.keep() * (mark - begin) - 1e-9);
    const int budget = own.has_budget() ? own.budget() : std::max(share, kSmallestShare);
    if (budget >= mark - begin) continue;
    contexts.push_back({begin, mark, budget});
    begin = mark;
  }
  return contexts;
}

// Of cuts in order, the first after the one at `last`.
inline std::optional<Cut> FirstCutAfter(std::span<const Cut> cuts, int last) {
  const auto next = std::ranges::upper_bound(cuts, last, {}, &Cut::position);
  return next == cuts.end() ? std::nullopt : std::optional(*next);
}

}  // namespace winnow
