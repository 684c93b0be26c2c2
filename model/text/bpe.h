#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "model/text/tokenizer.h"

namespace winnow {

// Byte-pair encoding of words, each in time n log n. Once filled, any thread may call Encode.
class Bpe {
 public:
  // With `ignore_merges`, a word that is in the vocabulary is one token whatever the merges say.
  explicit Bpe(bool ignore_merges = false) : ignore_merges_(ignore_merges) {}

  void Reserve(size_t tokens, size_t merges);
  // No two tokens may share an id.
  void AddToken(std::string_view bytes, TokenId id);
  // Merges come after the tokens, the most urgent first. False if a side or the sum is no token.
  bool AddMerge(std::string_view left, std::string_view right);
  bool HasEveryByte() const;

  // Appends the tokens of `words`, which are parts of `text`. Bytes with no token are dropped.
  void Encode(std::string_view text, std::span<const std::string_view> words,
              std::vector<PlacedToken>& tokens) const;

 private:
  struct Merge {
    uint32_t rank = 0;
    TokenId result = 0;
  };
  struct Symbol;
  struct Candidate;

  void MergeAll(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const;

  bool ignore_merges_;
  absl::flat_hash_map<std::string, TokenId> ids_;
  std::array<std::optional<TokenId>, 256> byte_ids_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  uint32_t next_rank_ = 0;
};

}  // namespace winnow
