// ContourKV (Shi and Gu, "Trust the Mass", arXiv 2608.25230): at each mark, cut the context to a
// budget under one threshold for all cells.
//
// No code is published. The floor of 64 entries, what is spared, the exact total and the treatment
// of later marks are ours.

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "compression/policy_type.h"
#include "compression/reconstruction.h"
#include "model/status.h"

namespace winnow {
namespace {

constexpr int kSinks = 4;
constexpr int kSmallestShare = 64;  // entries a cell, under `keep`
constexpr int kWindowQueries = 64;

absl::Status Resolve(v1::Eviction& eviction, const PolicyAssets& /*assets*/) {
  v1::ContourKv& own = *eviction.mutable_contourkv();
  if (own.has_budget() && own.has_keep()) {
    return absl::InvalidArgumentError("eviction.contourkv takes budget or keep, not both");
  }
  if (!own.has_budget() && !own.has_keep()) own.set_keep(0.25);
  if (!own.has_window()) own.set_window(32);
  if (own.allocation() == v1::ALLOCATION_UNSPECIFIED) own.set_allocation(v1::ALLOCATION_ADAPTIVE);
  if (own.score() == v1::SCORE_UNSPECIFIED) own.set_score(v1::SCORE_RECONSTRUCTION);
  RETURN_IF_ERROR(Require(own.window() >= 0, "contourkv.window", "at least 0", own.window()));
  RETURN_IF_ERROR(Require(v1::Allocation_IsValid(own.allocation()), "contourkv.allocation",
                          "adaptive or uniform", own.allocation()));
  RETURN_IF_ERROR(Require(v1::Score_IsValid(own.score()), "contourkv.score",
                          "reconstruction, reconstruction_plus or window", own.score()));
  return own.has_budget()
             ? Require(own.budget() >= 1, "contourkv.budget", "at least 1", own.budget())
             : Require(own.keep() > 0 && own.keep() <= 1, "contourkv.keep", "in (0, 1]",
                       own.keep());
}

int BudgetFor(const v1::ContourKv& own, int context) {
  // 0.07 * 100 is a little over 7 in binary, and must not round up to 8.
  return own.has_budget() ? own.budget()
                          : std::max<int>(std::ceil(own.keep() * context - 1e-9), kSmallestShare);
}

class ContourKv final : public Policy {
 public:
  ContourKv(const v1::Eviction& eviction, const PolicyScope& scope)
      : by_window_(eviction.contourkv().score() == v1::SCORE_WINDOW) {
    int begin = scope.untouched;
    for (const int mark : scope.prompt.marks) {
      if (BudgetFor(eviction.contourkv(), mark - begin) >= mark - begin) continue;
      AddCut(eviction.contourkv(), scope, begin, mark);
      begin = mark;
    }
  }

  Recording recording() const override {
    return {.recent_queries = by_window_ && !cuts_.empty() ? kWindowQueries : 0};
  }

  std::optional<Cut> NextCut(int last) const override {
    const auto next = std::ranges::upper_bound(cuts_, last, {}, &Cut::position);
    return next == cuts_.end() ? std::nullopt : std::optional(*next);
  }

  void Score(const Cut& cut, const CacheView& cache, Kernels& kernels) const override {
    kernels.ScoreWindow(cache, cut.candidates.span, cut.recent_queries);
  }

 private:
  // Plans the cut of the context [begin, mark).
  void AddCut(const v1::ContourKv& own, const PolicyScope& scope, int begin, int mark) {
    const std::span<const TokenId> context = std::span(scope.prompt.tokens).first(mark);
    const std::vector<TokenId>& prefix = scope.assets.text->frame().prefix;
    const bool has_prefix = begin == 0 && prefix.size() <= context.size() &&
                            std::ranges::equal(prefix, context.first(prefix.size()));
    const int text_begin = has_prefix ? static_cast<int>(prefix.size()) : begin;

    const int budget = BudgetFor(own, mark - begin);
    const int head = cuts_.empty() ? std::min(std::max(text_begin, kSinks) - begin, budget / 4) : 0;
    const int tail = std::min(own.window(), budget / 4);
    Cut cut{.position = mark,
            .candidates = {.span = mark - begin,
                           .spared_first = scope.untouched + head,
                           .spared_last = tail},
            .selection = {.rule = own.allocation() == v1::ALLOCATION_UNIFORM
                                      ? Selection::Rule::kPerCell
                                      : Selection::Rule::kAcrossCells,
                          .quota = budget - head - tail}};
    if (by_window_) {
      cut.scorer = this;
      cut.recent_queries = std::min(kWindowQueries, mark - begin);
    } else {
      const Reconstruction score{.context = context,
                                 .begin = text_begin,
                                 .continues = !cuts_.empty(),
                                 .plus = own.score() == v1::SCORE_RECONSTRUCTION_PLUS};
      cut.replays = replays_.emplace_back(score.Replays(*scope.assets.text));
    }
    cuts_.push_back(cut);
  }

  bool by_window_;
  std::vector<Cut> cuts_;
  std::deque<std::vector<Replay>> replays_;  // the cuts point into these
};

}  // namespace

extern const PolicyType kContourKv{"contourkv", Resolve, MakeOfType<ContourKv>};

}  // namespace winnow
