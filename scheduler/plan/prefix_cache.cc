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
    return Requeue(*next, spare);  // it holds all that this one would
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
  while (words_ > most_words()) GiveWay();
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
               best};
  }
  return std::nullopt;
}

bool PrefixCache::GiveWay() {
  if (states_.empty()) return false;
  Forget(*(spares_.empty() ? others_ : spares_).front());
  return true;
}

int PrefixCache::Agreement(const Key& key, const Probe& probe) {
  const bool alike = key.epoch == probe.epoch && key.scored == probe.scored;
  return alike ? CommonWords(key.words, probe.words) : 0;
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
