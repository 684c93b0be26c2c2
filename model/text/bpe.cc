#include "model/text/bpe.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "absl/strings/str_cat.h"

namespace winnow {
namespace {

constexpr TokenId kMergedAway = std::numeric_limits<TokenId>::max();

}  // namespace

// A node of the word's linked list, whose ends are -1 and the number of nodes.
struct Bpe::Symbol {
  PlacedToken token;
  int previous = 0;
  int next = 0;
};

// A merge of the symbol at `left` with its successor. It is stale once either has changed.
struct Bpe::Candidate {
  uint32_t rank = 0;
  int left = 0;
  TokenId left_id = 0;
  TokenId right_id = 0;
  TokenId result = 0;

  uint64_t order() const { return uint64_t{rank} << 32 | static_cast<uint32_t>(left); }
};

void Bpe::Reserve(size_t tokens, size_t merges) {
  ids_.reserve(tokens);
  merges_.reserve(merges);
}

void Bpe::AddToken(std::string_view bytes, TokenId id) {
  ids_.emplace(bytes, id);
  if (bytes.size() == 1) byte_ids_[static_cast<uint8_t>(bytes[0])] = id;
}

bool Bpe::AddMerge(std::string_view left, std::string_view right) {
  const auto first = ids_.find(left);
  const auto second = ids_.find(right);
  const auto sum = ids_.find(absl::StrCat(left, right));
  if (first == ids_.end() || second == ids_.end() || sum == ids_.end()) return false;
  merges_[{first->second, second->second}] = {.rank = next_rank_++, .result = sum->second};
  return true;
}

bool Bpe::HasEveryByte() const {
  return std::ranges::all_of(byte_ids_, [](const auto& id) { return id.has_value(); });
}

void Bpe::Encode(std::string_view text, std::span<const std::string_view> words,
                 std::vector<PlacedToken>& tokens) const {
  std::vector<Symbol> symbols;
  std::vector<Candidate> heap;
  for (const std::string_view word : words) {
    size_t end = word.data() - text.data();
    if (const auto whole = ignore_merges_ ? ids_.find(word) : ids_.end(); whole != ids_.end()) {
      tokens.push_back({whole->second, end + word.size()});
      continue;
    }
    symbols.clear();
    for (const char byte : word) {
      ++end;
      const int index = static_cast<int>(symbols.size());
      if (const std::optional<TokenId> id = byte_ids_[static_cast<uint8_t>(byte)]) {
        symbols.push_back({.token = {*id, end}, .previous = index - 1, .next = index + 1});
      }
    }
    MergeAll(symbols, heap);
    for (size_t i = 0; i < symbols.size(); i = symbols[i].next) tokens.push_back(symbols[i].token);
  }
}

void Bpe::MergeAll(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const {
  const int size = static_cast<int>(symbols.size());
  const auto consider = [&](int left) {
    if (left < 0 || symbols[left].next == size) return;
    const TokenId left_id = symbols[left].token.id;
    const TokenId right_id = symbols[symbols[left].next].token.id;
    const auto merge = merges_.find(std::pair(left_id, right_id));
    if (merge == merges_.end()) return;
    heap.push_back({merge->second.rank, left, left_id, right_id, merge->second.result});
    std::ranges::push_heap(heap, std::greater(), &Candidate::order);
  };
  for (int left = 0; left < size; ++left) consider(left);

  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater(), &Candidate::order);
    const Candidate best = heap.back();
    heap.pop_back();
    Symbol& left = symbols[best.left];
    if (left.token.id != best.left_id) continue;
    Symbol& right = symbols[left.next];
    if (right.token.id != best.right_id) continue;

    left.token = {best.result, right.token.end};
    left.next = right.next;
    right.token.id = kMergedAway;
    if (left.next < size) symbols[left.next].previous = best.left;
    consider(left.previous);
    consider(best.left);
  }
}

}  // namespace winnow
