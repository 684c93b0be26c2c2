#include "model/text/tokenizer_steps.h"

#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "model/status.h"
#include "model/text/unicode.h"

namespace winnow {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMaxIds = 1 << 22;
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The file spells each byte as one printable character: itself if it is one, else from U+0100 on.
constexpr auto kByteOfCharacter = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0, moved = 256; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : moved++] = byte;
  }
  return bytes;
}();

std::optional<std::string> SpelledBytes(std::string_view spelling) {
  std::string bytes;
  for (size_t position = 0; position < spelling.size();) {
    const size_t character = NextCharacter(spelling, position);
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) return {};
    bytes.push_back(static_cast<char>(kByteOfCharacter[character]));
  }
  return bytes;
}

template <typename... Words>
absl::Status Unsupported(const Words&... what) {
  return absl::InvalidArgumentError(absl::StrCat(what..., " is not supported"));
}

std::string_view Text(const Json& value) { return value.get_ref<const std::string&>(); }

bool IsSet(const Json& object, const char* option) {
  const Json value = object.value(option, Json());
  return !value.is_null() && value != false && value != 0 &&
         !(value.is_string() && Text(value).empty());
}

// A stage is absent, one step, or a Sequence that lists its steps under `list`.
std::vector<Json> StepsOf(const Json& root, const char* stage, const char* list) {
  const Json step = root.value(stage, Json());
  if (step.is_null()) return {};
  if (Text(step.at("type")) == "Sequence") return step.at(list).get<std::vector<Json>>();
  return {step};
}

absl::Status ReadNormalizer(const Json& root, TokenizerSteps& steps) {
  for (const Json& step : StepsOf(root, "normalizer", "normalizers")) {
    if (Text(step.at("type")) != "NFC")
      return Unsupported("the normalizer ", Text(step.at("type")));
    steps.nfc = true;
  }
  return absl::OkStatus();
}

// Empty for a step that does not split.
absl::StatusOr<std::string_view> PatternOf(const Json& step) {
  const std::string_view type = Text(step.at("type"));
  if (type == "ByteLevel") {
    if (IsSet(step, "add_prefix_space")) return Unsupported("ByteLevel with add_prefix_space");
    return step.value("use_regex", true) ? kGpt2Pattern : "";
  }
  if (type == "Digits") return IsSet(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
  if (type != "Split") return Unsupported("the pre-tokenizer ", type);
  const std::string_view behavior = Text(step.at("behavior"));
  if (behavior != "Isolated") return Unsupported("Split with the behavior ", behavior);
  if (!step.at("pattern").contains("Regex")) return Unsupported("Split without a Regex");
  return Text(step.at("pattern").at("Regex"));
}

absl::Status ReadPreTokenizer(const Json& root, TokenizerSteps& steps) {
  bool byte_level = false;
  for (const Json& step : StepsOf(root, "pre_tokenizer", "pretokenizers")) {
    if (byte_level) return Unsupported("a pre-tokenizer after ByteLevel");
    byte_level = Text(step.at("type")) == "ByteLevel";
    ASSIGN_OR_RETURN(const std::string_view pattern, PatternOf(step));
    if (pattern.empty()) continue;
    ASSIGN_OR_RETURN(Splitter splitter, Splitter::Compile(pattern));
    steps.splitters.push_back(std::move(splitter));
  }
  return byte_level ? absl::OkStatus() : Unsupported("a pre-tokenizer without ByteLevel");
}

absl::Status CheckDecoder(const Json& root) {
  for (const Json& step : StepsOf(root, "decoder", "decoders")) {
    const std::string_view type = Text(step.at("type"));
    if (type != "ByteLevel") return Unsupported("the decoder ", type);
  }
  return absl::OkStatus();
}

absl::StatusOr<TokenId> DefineToken(const Json& number, std::string bytes, TokenizerSteps& steps) {
  const auto id = number.get<int64_t>();
  if (id < 0 || id >= kMaxIds) return Unsupported("the token id ", id);
  if (id >= std::ssize(steps.bytes)) steps.bytes.resize(id + 1);
  steps.bytes[id] = std::move(bytes);
  return static_cast<TokenId>(id);
}

absl::Status ReadModel(const Json& model, TokenizerSteps& steps) {
  const std::string type = model.value("type", "BPE");
  if (type != "BPE") return Unsupported("the model ", type);
  for (const char* option :
       {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (IsSet(model, option)) return Unsupported("BPE with ", option);
  }
  const auto& vocabulary = model.at("vocab").get_ref<const Json::object_t&>();
  const Json& merges = model.at("merges");
  steps.bpe = Bpe(IsSet(model, "ignore_merges"));
  steps.bpe.Reserve(vocabulary.size(), merges.size());
  for (const auto& [spelling, number] : vocabulary) {
    const std::optional<std::string> bytes = SpelledBytes(spelling);
    ASSIGN_OR_RETURN(const TokenId id, DefineToken(number, bytes.value_or(spelling), steps));
    if (bytes) steps.bpe.AddToken(*bytes, id);
  }
  if (IsSet(model, "unk_token") && !steps.bpe.HasEveryByte()) {
    return Unsupported("BPE with an unk_token for missing bytes");
  }
  for (const Json& merge : merges) {
    using Sides = std::pair<std::string_view, std::string_view>;
    const Sides sides = merge.is_string() ? Sides(absl::StrSplit(Text(merge), ' '))
                                          : Sides(Text(merge.at(0)), Text(merge.at(1)));
    const std::optional<std::string> left = SpelledBytes(sides.first);
    const std::optional<std::string> right = SpelledBytes(sides.second);
    if (!left || !right || !steps.bpe.AddMerge(*left, *right)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the merge ", merge.dump(), " needs a token that is not in the vocabulary"));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadAddedTokens(const Json& root, TokenizerSteps& steps) {
  for (const Json& token : root.value("added_tokens", Json::array())) {
    const std::string content(Text(token.at("content")));
    for (const char* option : {"single_word", "lstrip", "rstrip"}) {
      if (IsSet(token, option)) return Unsupported("the added token ", content, " with ", option);
    }
    ASSIGN_OR_RETURN(const TokenId id,
                     DefineToken(token.at("id"), SpelledBytes(content).value_or(content), steps));
    if (IsSet(token, "special")) steps.special.insert(id);
    if (!IsSet(token, "normalized")) {
      steps.added_before_nfc.Add(content, id);
    } else {
      steps.added_after_nfc.Add(steps.nfc ? NfcText(content).text() : content, id);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadPostProcessor(const Json& root, TokenizerSteps& steps) {
  for (const Json& step : StepsOf(root, "post_processor", "processors")) {
    const std::string_view type = Text(step.at("type"));
    if (type == "ByteLevel") continue;  // It only moves offsets.
    if (type != "TemplateProcessing") return Unsupported("the post-processor ", type);
    bool after_text = false;
    for (const Json& piece : step.at("single")) {
      if (after_text) return Unsupported("a post-processor that adds tokens after the text");
      after_text = piece.contains("Sequence");
      if (after_text) continue;
      const std::string_view name = Text(piece.at("SpecialToken").at("id"));
      for (const Json& id : step.at("special_tokens").at(name).at("ids")) {
        if (id < 0 || id >= steps.bytes.size()) return Unsupported("the BOS id ", id.dump());
        steps.bos.push_back(id.get<TokenId>());
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenizerSteps> ReadTokenizerSteps(std::string_view json) {
  try {
    const Json root = Json::parse(json);
    TokenizerSteps steps;
    RETURN_IF_ERROR(ReadNormalizer(root, steps));
    RETURN_IF_ERROR(ReadPreTokenizer(root, steps));
    RETURN_IF_ERROR(CheckDecoder(root));
    RETURN_IF_ERROR(ReadModel(root.at("model"), steps));
    RETURN_IF_ERROR(ReadAddedTokens(root, steps));
    RETURN_IF_ERROR(ReadPostProcessor(root, steps));
    return steps;
  } catch (const Json::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat("it is malformed: ", error.what()));
  }
}

}  // namespace winnow
