#include "scheduler/plan/prefix_cache.h"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace winnow {

bool PrefixCache::Order::operator()(const Probe& a, const Probe& b) const {
  if (a.epoch != b.epoch || a.scored != b.scored) {
    return std::tie(a.epoch, a.scored) < std::tie(b.epoch, b.scored);
  }
  return std::ranges::lexicographical_compare(a.words, b.words);
}

void PrefixCache::Keep(const Lineage& lineage, Moment moment, const Cells& cells, bool ragged,
                       bool spare) {
  if (moment.position < kLeastTokens) return;
  const Probe probe{moment.epoch, lineage.scored(), lineage.WordsUntil(moment)};
  const auto next = states_.lower_bound(probe);
  if (next != states_.end() && Agreement(next->first, probe) == std::ssize(probe.words)) {
    // It holds all that this one would. If it holds far more, it is no spare.
    if (!spare || IsMostOf(*next, std::ssize(probe.words))) Requeue(*next, spare);
    return;
  }
  const auto added = states_.try_emplace(
      next, Key{probe.epoch, probe.scored, {probe.words.begin(), probe.words.end()}}, cells, pool_,
      ragged);
  added->second.place = others_.insert(others_.end(), &*added);
  Requeue(*added, spare);
  words_ += WordsOf(*added);

  if (added != states_.begin() && !spare) {
    Entry& before = *std::prev(added);
    if (Agreement(before.first, probe) == std::ssize(before.first.words)) Forget(before);
  }
  Trim(added);
}

// Each state lists all its pages, so many questions on one document could crowd out every other.
void PrefixCache::Trim(std::map<Key, State, Order>::iterator newest) {
  const auto forget_if_alike = [&](Entry& other) {
    if (words_ <= most_words()) return;
    const int64_t shared = Agreement(other.first, newest->first);
    if (4 * shared > 3 * std::ssize(other.first.words)) Forget(other);
  };
  if (newest != states_.begin()) forget_if_alike(*std::prev(newest));
  if (std::next(newest) != states_.end()) forget_if_alike(*std::next(newest));
  while (words_ > most_words()) Forget(*(spares_.empty() ? others_ : spares_).front());
}

std::optional<PrefixCache::Hit> PrefixCache::Find(const Lineage& lineage) {
  for (int index = static_cast<int>(lineage.epochs().size()) - 1; index >= 0; --index) {
    const Lineage::Epoch& epoch = lineage.epochs()[index];
    if (epoch.last_entry < epoch.start) continue;
    Entry* best = nullptr;
    int agreed = epoch.offset - 1;
    for (const bool scored : {false, true}) {
      if (lineage.scored() && !scored) continue;
      const Probe probe{index, scored, lineage.WordsUntil({index, epoch.last_entry})};
      const auto consider = [&](Entry& entry) {
        if (const int words = Agreement(entry.first, probe); words > agreed) {
          std::tie(best, agreed) = std::pair(&entry, words);
        }
      };
      const auto next = states_.lower_bound(probe);
      if (next != states_.end()) consider(*next);
      if (next != states_.begin()) consider(*std::prev(next));
    }
    const int appended = agreed - epoch.offset;
    if (!best || epoch.start + appended < kLeastTokens) continue;
    return Hit{{index, epoch.start + appended},
               best->second.cells.view(appended),
               best->second.ragged,
               best,
               agreed};
  }
  return std::nullopt;
}

void PrefixCache::Touch(const Hit& hit) {
  if (IsMostOf(*hit.entry, hit.words)) Requeue(*hit.entry, false);
}

bool PrefixCache::GiveWay() {
  if (pool_.cached() == 0) return false;
  for (std::list<Entry*>* queue : {&spares_, &others_}) {
    for (size_t left = queue->size(); left > 0; --left) {
      Entry& oldest = *queue->front();
      if (!oldest.second.cells.AllUsed()) {
        Forget(oldest);
        return true;
      }
      Requeue(oldest, oldest.second.spare);
    }
  }
  return false;
}

bool PrefixCache::LetGo(const PagePlace& place, bool only_spare) {
  const auto holds = [&](const Entry* entry) { return entry->second.cells.Holds(place); };
  const auto forget_from = [&](std::list<Entry*>& queue) {
    const auto holder = std::ranges::find_if(queue, holds);
    if (holder == queue.end()) return false;
    Forget(**holder);
    return true;
  };
  return forget_from(spares_) || (!only_spare && forget_from(others_));
}

void PrefixCache::Clear() {
  while (!states_.empty()) Forget(*states_.begin());
}

int PrefixCache::Agreement(const Key& key, const Probe& probe) {
  const bool alike = key.epoch == probe.epoch && key.scored == probe.scored;
  return alike ? CommonWords(key.words, probe.words) : 0;
}

bool PrefixCache::IsMostOf(const Entry& entry, int64_t words) {
  return 2 * words >= std::ssize(entry.first.words);
}

int64_t PrefixCache::WordsOf(const Entry& entry) {
  constexpr int64_t kOverhead = 64;  // the nodes and the allocator's own
  return kOverhead + std::ssize(entry.first.words) + entry.second.cells.words();
}

void PrefixCache::Requeue(Entry& entry, bool spare) {
  State& state = entry.second;
  std::list<Entry*>& from = QueueOf(state);
  state.spare = spare;
  QueueOf(state).splice(QueueOf(state).end(), from, state.place);
}

void PrefixCache::Forget(Entry& entry) {
  words_ -= WordsOf(entry);
  QueueOf(entry.second).erase(entry.second.place);
  states_.erase(states_.find(entry.first));
}

}  // namespace winnow
