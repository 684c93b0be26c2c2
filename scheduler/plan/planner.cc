#include "scheduler/plan/planner.h"

#include <algorithm>
#include <numeric>

#include "absl/log/check.h"

namespace winnow {
namespace {

using State = Sequence::State;
using MoveKind = Plan::Move::Kind;

int64_t SwapPages(const Sequence& sequence) {
  return sequence.cells.pages() + (sequence.cut ? sequence.record_pages : 0);
}

bool Decoding(const Sequence* sequence) { return sequence->ready() == 1; }

void AddMove(Plan& plan, Plan::Move move) {
  ++move.sequence->steps_in_flight;
  plan.moves.push_back(std::move(move));
}

// The running sequences as a step's admissions see them. Most only decode and need just a count,
// so that an admission does not take longer the more there are.
class Rivals {
 public:
  explicit Rivals(std::span<Sequence* const> running) {
    for (Sequence* sequence : running) Add(*sequence);
  }

  void Add(Sequence& sequence) {
    if (sequence.computed > sequence.prompt_length && sequence.ready() <= 1) {
      decode_tokens_ += sequence.ready();
    } else {
      prefills_.insert(std::ranges::upper_bound(prefills_, sequence.rank, {}, &Sequence::rank),
                       &sequence);
    }
  }

  // By rank.
  std::span<Sequence* const> prefills() const { return prefills_; }

  // Of a step's tokens, those that would go to others first.
  int64_t TokensBefore(const Sequence& sequence) const {
    int64_t taken = decode_tokens_;
    for (const Sequence* other : prefills_) {
      if (other->rank < sequence.rank || Decoding(other)) taken += other->ready();
    }
    return taken;
  }

 private:
  std::vector<Sequence*> prefills_;
  int decode_tokens_ = 0;
};

}  // namespace

Planner::Planner(const Limits& limits, PageAllocator& pool)
    : limits_(limits), pool_(pool), reuse_(pool), free_seats_(limits.seats) {
  CHECK_LE(limits.seats, limits.step_tokens);
  std::iota(free_seats_.rbegin(), free_seats_.rend(), 0);
}

void Planner::Add(Sequence& sequence) {
  CHECK_LE(sequence.kept_queries(), limits_.recent_queries) << "it would wait for ever";
  waiting_.insert(&sequence);
}

void Planner::PlanStep(Plan& plan) {
  plan.Clear();
  for (Sequence* sequence : running_) {
    if (reuse_.Advance(*sequence)) WakeFollowers(*sequence);
  }
  Admit(plan);
  // Decoding sequences get their token first; longer chunks share what is left, by rank.
  int spare_tokens =
      limits_.step_tokens - static_cast<int>(std::ranges::count_if(running_, Decoding));
  // By index, since making room shortens the list.
  for (size_t i = 0; i < running_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    Sequence& sequence = *running_[i];
    const int ready = sequence.ready();
    spare_tokens += ready == 1 ? 1 : 0;
    const int tokens = std::min(ready, spare_tokens);
    if (tokens == 0) continue;
    if (!Prepare(sequence, tokens, plan)) return;
    Schedule(sequence, tokens, plan);
    spare_tokens -= tokens;
  }
}

// Every promise covers the next chunk, so a step that admits preempts nobody.
void Planner::Admit(Plan& plan) {
  short_of_tokens_ = false;
  if (waiting_.empty() || free_seats_.empty()) return;
  int64_t unpromised = pool_.total() - pool_.used() - PromisedPages();
  int64_t spare_words = limits_.table_words;
  for (const Sequence* sequence : running_) spare_words -= sequence->cells.words();
  Rivals rivals(running_);

  // Nothing is admitted past a sequence that waits for pages.
  while (!waiting_.empty() && !free_seats_.empty()) {
    Sequence& sequence = **waiting_.begin();
    const auto [hit, leader, wanted] = reuse_.Advise(sequence, rivals.prefills());
    if (leader) {
      Follow(sequence, *leader, wanted);
      continue;
    }
    const Reuse::InUse in_use = hit ? reuse_.Weigh(sequence, *hit, running_) : Reuse::InUse();
    const int64_t peak =
        (hit ? forecast_.PeakOf(sequence, *hit) : forecast_.PeakOf(sequence)).pages;
    unpromised -= std::min(peak, pool_.total()) - in_use.for_good;
    const int queries = hit && !sequence.CutAfter(hit->moment.epoch) ? 0 : sequence.kept_queries();
    if (unpromised < 0 || queries > limits_.recent_queries - recent_queries_) return;
    spare_words -= hit ? TableWords(hit->cells) : 0;
    if (hit && spare_words < 0 && !running_.empty()) return;
    // A sequence that could not start yet is better left waiting: one that outranks it may come.
    short_of_tokens_ = rivals.TokensBefore(sequence) >= limits_.step_tokens;
    if (short_of_tokens_) return;
    if (hit) reuse_.PickUp(sequence, *hit, in_use.pages - in_use.for_good);
    Seat(sequence, plan);
    rivals.Add(sequence);
  }
}

int64_t Planner::PromisedPages() const {
  int64_t promised = 0;
  for (Sequence* sequence : running_) {
    Sequence::Progress& progress = sequence->progress;
    const Moment now{progress.epoch, sequence->computed / kPageEntries};
    if (sequence->computed >= progress.forecast_holds_until &&
        std::exchange(progress.forecast_at, now) != now) {
      const Forecast::Peak peak = forecast_.PeakOf(*sequence);
      progress.forecast_peak = std::min(peak.pages, pool_.total());
      progress.forecast_holds_until = peak.holds_until;
    }
    promised += std::max<int64_t>(progress.forecast_peak - sequence->cells.pages(), 0) +
                progress.owed_pages;
  }
  return promised;
}

void Planner::Seat(Sequence& sequence, Plan& plan) {
  waiting_.erase(&sequence);
  running_.insert(std::ranges::upper_bound(running_, &sequence, ByRank()), &sequence);
  sequence.state = State::kRunning;
  sequence.seat = free_seats_.back();
  free_seats_.pop_back();
  recent_queries_ += sequence.kept_queries();
  ++counts_.admissions;
  if (sequence.lineage && sequence.preemptions == 0) {
    counts_.reuse_queries += sequence.prompt_length;
    counts_.reuse_hits += sequence.cached_tokens;
  }
  if (!sequence.cells.loaded()) {
    swapped_pages_ -= SwapPages(sequence);
    while (pool_.free() < sequence.cells.pages()) CHECK(reuse_.cache().GiveWay());
    AddMove(plan, {MoveKind::kSwapIn, &sequence, sequence.cells.Load()});
  }
  reuse_.Advance(sequence);
}

void Planner::Follow(Sequence& sequence, Sequence& leader, Moment wanted) {
  waiting_.erase(&sequence);
  ++following_;
  sequence.leader = &leader;
  leader.awaited = leader.followers.empty() ? wanted : std::min(leader.awaited, wanted);
  leader.followers.insert(&sequence);
  reuse_.Advance(leader);
}

void Planner::WakeFollowers(Sequence& leader) {
  for (Sequence* follower : leader.followers) {
    follower->leader = nullptr;
    waiting_.insert(follower);
  }
  following_ -= static_cast<int>(leader.followers.size());
  leader.followers.clear();
}

// Makes the pages that the chunk and its cut will write the sequence's own. Returns false if it
// cannot run in this step; then none of lower rank may.
bool Planner::Prepare(Sequence& sequence, int tokens, Plan& plan) {
  Sequence::Progress& progress = sequence.progress;
  if (progress.tail_borrowed) {
    if (!Unshare(sequence, {}, 0, false, plan)) return false;
    progress.tail_borrowed = false;
  }
  if (const std::optional<Cut>& cut = sequence.cut; cut && !progress.cut_open) {
    const int ahead = cut->position - sequence.computed;
    if (ahead == (cut->replays.empty() ? tokens : 0)) {
      if (!Unshare(sequence, cut->candidates, ahead, progress.foreign_scores, plan)) return false;
      progress.cut_open = true;
      progress.foreign_scores = false;
      progress.owed_pages = 0;
    }
  }
  const int64_t growth = sequence.cells.PagesAfter(tokens) - sequence.cells.pages();
  while (growth > pool_.free()) {
    if (!reuse_.cache().GiveWay() && !PreemptFor(sequence, plan)) return false;
  }
  return true;
}

bool Planner::Unshare(Sequence& sequence, const Candidates& candidates, int ahead, bool all,
                      Plan& plan) {
  if (!sequence.lineage) return true;
  const auto need = [&] { return sequence.cells.PagesToUnshare(candidates, ahead); };
  // A kept state that lets go spares the copy. Others give way for it only if they can make room.
  while (need() > pool_.free()) {
    const std::optional<PagePlace> kept = sequence.cells.FindKeptOnly(candidates, ahead);
    const bool has_room = need() <= pool_.free() + pool_.cached();
    if (kept && reuse_.cache().LetGo(*kept, has_room)) continue;
    if (!reuse_.cache().GiveWay() && !PreemptFor(sequence, plan)) return false;
  }
  int64_t& owed = sequence.progress.owed_pages;
  owed = std::max<int64_t>(owed - need(), 0);
  std::vector<PageCopy> copies = sequence.cells.Unshare(candidates, ahead, all);
  if (!copies.empty()) AddMove(plan, {MoveKind::kCopy, &sequence, {}, std::move(copies)});
  return true;
}

// Returns false if nobody else can be preempted for it now.
bool Planner::PreemptFor(Sequence& sequence, Plan& plan) {
  const Sequence& lowest = *running_.back();
  // A step in flight may be about to return pages.
  if (ending_ > 0 || (lowest.steps_in_flight > 0 && lowest.ready() == 0)) return false;
  if (running_.size() == 1) {
    if (sequence.steps_in_flight == 0) plan.outgrown = &sequence;
    return false;
  }
  PreemptLowest(plan);
  return &lowest != &sequence;
}

bool Planner::SharesMost(const Sequence& sequence) const {
  const Cells cells = sequence.cells.view();
  int64_t shared = 0;
  for (int cell = 0; cell < cells.count; ++cell) {
    shared += LeadingPages(cells, cell, [&](PageId page) { return pool_.HasSeveralUsers(page); });
  }
  return 2 * shared > sequence.cells.pages();
}

void Planner::PreemptLowest(Plan& plan) {
  Sequence& victim = *running_.back();
  running_.pop_back();
  Unseat(victim);
  // Swapping would bring shared pages back as a copy.
  if (swapped_pages_ + SwapPages(victim) <= limits_.swap_pages && !SharesMost(victim)) {
    swapped_pages_ += SwapPages(victim);
    victim.progress.owed_pages = 0;
    AddMove(plan, {MoveKind::kSwapOut, &victim, victim.cells.Unload()});
  } else {
    // It will run again what it cannot pick up, and meet the same cuts.
    victim.cells.Clear();
    victim.computed = victim.replayed = 0;
    victim.progress = {};
    victim.cut = victim.policy->NextCut(0);
    AddMove(plan, {MoveKind::kDiscard, &victim});
  }
  WakeFollowers(victim);
  ++victim.preemptions;
  ++counts_.preemptions;
  victim.state = State::kWaiting;
  waiting_.insert(&victim);
}

void Planner::Schedule(Sequence& sequence, int tokens, Plan& plan) {
  const std::span<const Replay> replays = sequence.due_replays();
  sequence.cells.Append(tokens);
  sequence.peak_pages = std::max(sequence.peak_pages, sequence.cells.pages());
  ++sequence.steps_in_flight;
  const int computed = sequence.computed + (replays.empty() ? tokens : 0);
  const bool samples = replays.empty() && computed == sequence.known;
  const bool pauses =
      replays.empty() && sequence.cut && std::ranges::binary_search(sequence.cut->pauses, computed);
  plan.chunks.push_back({.sequence = &sequence,
                         .seat = sequence.seat,
                         .cells = sequence.cells.view(),
                         .position = sequence.computed + sequence.replayed,
                         .count = tokens,
                         .replay = replays.empty() ? nullptr : replays.data(),
                         .replayed = sequence.replayed,
                         .samples = samples,
                         .pauses = pauses,
                         .after = {computed, sequence.cells.pages(), sequence.peak_pages}});
  if (replays.empty()) {
    sequence.computed = computed;
    sequence.known += samples ? 1 : 0;
  } else if (tokens < sequence.ready()) {
    sequence.replayed += tokens;
  } else {
    sequence.cells.Rewind(sequence.replayed + tokens);
    sequence.replayed = 0;
    sequence.cut->replays = replays.subspan(1);
  }
  if (sequence.cutting()) {
    plan.evictions.push_back(
        {&sequence, sequence.cells.view(), sequence.cells.entries(), *sequence.cut});
  }
}

void Planner::Complete(const Plan& plan, const CutLengths& lengths) {
  for (const Plan::Chunk& chunk : plan.chunks) chunk.sequence->settled = chunk.after;
  for (size_t i = 0; i < plan.evictions.size(); ++i) {
    const Cut& cut = plan.evictions[i].cut;
    Sequence& sequence = *plan.evictions[i].sequence;
    const int64_t kept = std::accumulate(lengths[i].begin(), lengths[i].end(), int64_t{0});
    forecast_.Learn(cut, sequence.cells.view(), sequence.cells.entries() - kept);
    sequence.cells.Shrink(lengths[i]);
    sequence.settled.pages = sequence.cells.pages();
    sequence.progress.ragged |= cut.selection.rule != Selection::Rule::kPerCell;
    sequence.progress.cut_open = false;
    ++sequence.progress.epoch;
    sequence.cut = sequence.policy->NextCut(cut.position);
    if (!sequence.cut) recent_queries_ -= sequence.recording.recent_queries;
  }
  const auto land = [&](const auto& work) {
    for (const auto& item : work) {
      if (--item.sequence->steps_in_flight == 0 && item.sequence->state == State::kEnding) {
        Release(*item.sequence);
      }
    }
  };
  land(plan.moves);
  land(plan.chunks);
}

void Planner::End(Sequence& sequence) {
  if (sequence.state == State::kRunning) {
    std::erase(running_, &sequence);
    WakeFollowers(sequence);
  } else if (sequence.state != State::kWaiting) {
    return;
  } else if (sequence.leader) {
    sequence.leader->followers.erase(&sequence);
    --following_;
  } else {
    waiting_.erase(&sequence);
  }
  sequence.state = State::kEnding;
  ++ending_;
  if (sequence.steps_in_flight == 0) Release(sequence);
}

void Planner::Release(Sequence& sequence) {
  if (sequence.cells.loaded()) {
    reuse_.KeepLast(sequence);
  } else {
    swapped_pages_ -= SwapPages(sequence);
  }
  sequence.cells.Clear();
  Unseat(sequence);
  sequence.state = State::kEnded;
  --ending_;
  CHECK(!running_.empty() || ending_ > 0 || pool_.used() == 0) << "pages leaked";
}

void Planner::Unseat(Sequence& sequence) {
  if (sequence.seat < 0) return;
  free_seats_.push_back(std::exchange(sequence.seat, -1));
  recent_queries_ -= sequence.kept_queries();
}

}  // namespace winnow
