#include "model/text/tokenizer.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "model/checkpoint/file_io.h"
#include "model/status.h"
#include "model/text/tokenizer_steps.h"
#include "model/text/unicode.h"

namespace winnow {
namespace {

using Tokens = std::vector<PlacedToken>;
using StaysText = Tokenizer::StaysText;

// Each stage appends the tokens of its own text, placed within that text.

// Emits the added tokens, and has `encode_gap(begin, gap)` encode what lies between them.
absl::Status EncodeAround(const AddedTokens& added, std::string_view text, StaysText stays_text,
                          absl::FunctionRef<absl::Status(size_t, std::string_view)> encode_gap,
                          Tokens& tokens) {
  size_t done = 0;
  const auto encode_up_to = [&](size_t end) {
    if (end == done) return absl::OkStatus();
    const size_t first = tokens.size();
    RETURN_IF_ERROR(encode_gap(done, text.substr(done, end - done)));
    for (PlacedToken& token : std::span(tokens).subspan(first)) token.end += done;
    return absl::OkStatus();
  };
  for (auto match = added.Find(text, 0); match; match = added.Find(text, match->end)) {
    if (stays_text(match->id, match->begin, match->end)) continue;
    RETURN_IF_ERROR(encode_up_to(match->begin));
    tokens.push_back({match->id, match->end});
    done = match->end;
  }
  return encode_up_to(text.size());
}

absl::Status EncodeNormalized(const TokenizerSteps& steps, std::string_view text,
                              StaysText stays_text, Tokens& tokens) {
  const auto encode_words = [&](size_t /*begin*/, std::string_view gap) {
    std::vector<std::string_view> words = {gap};
    for (const Splitter& splitter : steps.splitters) {
      ASSIGN_OR_RETURN(words, splitter.Split(words));
    }
    steps.bpe.Encode(gap, words, tokens);
    return absl::OkStatus();
  };
  return EncodeAround(steps.added_after_nfc, text, stays_text, encode_words, tokens);
}

absl::Status NormalizeAndEncode(const TokenizerSteps& steps, std::string_view text,
                                StaysText stays_text, Tokens& tokens) {
  if (!steps.nfc) return EncodeNormalized(steps, text, stays_text, tokens);
  const NfcText nfc(text);
  const auto stays_text_in_nfc = [&](TokenId id, size_t begin, size_t end) {
    return stays_text(id, nfc.OriginalOffset(begin), nfc.OriginalOffset(end));
  };
  const size_t first = tokens.size();
  RETURN_IF_ERROR(EncodeNormalized(steps, nfc.text(), stays_text_in_nfc, tokens));
  for (PlacedToken& token : std::span(tokens).subspan(first)) {
    token.end = nfc.OriginalOffset(token.end);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TokenId>> Ids(const absl::StatusOr<Tokens>& tokens) {
  if (!tokens.ok()) return tokens.status();
  std::vector<TokenId> ids;
  ids.reserve(tokens->size());
  for (const PlacedToken& token : *tokens) ids.push_back(token.id);
  return ids;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const MappedFile json, MapFile(file));
  absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer = FromJson(json.text());
  if (tokenizer.ok()) return tokenizer;
  return absl::InvalidArgumentError(
      absl::StrCat(file.string(), ": ", tokenizer.status().message(),
                   "; fetch the file again, or use a checkpoint with a byte-level BPE tokenizer"));
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::FromJson(std::string_view json) {
  ASSIGN_OR_RETURN(TokenizerSteps steps, ReadTokenizerSteps(json));
  return absl::WrapUnique(new Tokenizer(std::make_unique<TokenizerSteps>(std::move(steps))));
}

Tokenizer::Tokenizer(std::unique_ptr<const TokenizerSteps> steps) : steps_(std::move(steps)) {}
Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<TokenId>> Tokenizer::EncodeText(std::string_view text) const {
  return Ids(Encode(text, [this](TokenId id, size_t, size_t) { return IsSpecial(id); }));
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::EncodeWithSpecials(std::string_view text) const {
  return Ids(Encode(text, [](TokenId, size_t, size_t) { return false; }));
}

absl::StatusOr<Tokens> Tokenizer::Encode(std::string_view text, StaysText stays_text) const {
  if (!IsUtf8(text)) return absl::InvalidArgumentError("the text is not UTF-8");
  Tokens tokens;
  const auto encode_gap = [&](size_t offset, std::string_view gap) {
    const auto stays_text_in_gap = [&](TokenId id, size_t begin, size_t end) {
      return stays_text(id, offset + begin, offset + end);
    };
    return NormalizeAndEncode(*steps_, gap, stays_text_in_gap, tokens);
  };
  RETURN_IF_ERROR(EncodeAround(steps_->added_before_nfc, text, stays_text, encode_gap, tokens));
  return tokens;
}

std::span<const TokenId> Tokenizer::bos() const { return steps_->bos; }

std::string_view Tokenizer::Bytes(TokenId id) const {
  return id < steps_->bytes.size() ? steps_->bytes[id] : std::string_view();
}

bool Tokenizer::IsSpecial(TokenId id) const { return steps_->special.contains(id); }

int Tokenizer::size() const { return static_cast<int>(steps_->bytes.size()); }

}  // namespace winnow
