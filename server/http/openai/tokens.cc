#include "server/http/openai/tokens.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "model/text/unicode.h"

namespace winnow {
namespace {

// JSON has no infinity; this is OpenAI's stand-in.
float Finite(float logprob) { return std::max(logprob, -9999.0F); }

// As OpenAI spells a token that is not whole characters, so that no two share a name.
std::string TokenName(std::string_view bytes) {
  if (IsUtf8(bytes)) return std::string(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) absl::StrAppendFormat(&name, "\\x%02x", byte);
  return name;
}

int64_t CharactersBegun(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

Json ChatToken(const Engine& engine, uint32_t token, float logprob) {
  const std::string_view bytes = engine.TokenBytes(token);
  return {{"token", TokenName(bytes)},
          {"logprob", Finite(logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

}  // namespace

std::vector<std::string> TokenTexts(const Engine& engine, std::span<const uint32_t> tokens) {
  std::vector<std::string> texts;
  std::string unfinished;
  for (const uint32_t token : tokens) {
    unfinished += engine.TokenBytes(token);
    texts.push_back(TakeCharacters(unfinished, /*last=*/texts.size() + 1 == tokens.size()));
  }
  return texts;
}

Json ChatLogprobs(const Engine& engine, const TokenLogprobs& logprobs) {
  Json content = Json::array();
  for (const v1::TokenLogprob& logprob : logprobs) {
    Json entry = ChatToken(engine, logprob.token_id(), logprob.logprob());
    Json& top = entry["top_logprobs"] = Json::array();
    for (const v1::Alternative& likely : logprob.top()) {
      top.push_back(ChatToken(engine, likely.token_id(), likely.logprob()));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

Json PromptLogprobs(const Engine& engine, const TokenLogprobs& logprobs) {
  Json::array_t positions(1);
  for (const v1::TokenLogprob& logprob : logprobs) {
    Json& position = positions.emplace_back();
    const auto add = [&](uint32_t token, float value, Json rank) {
      position[absl::StrCat(token)] = {{"logprob", Finite(value)},
                                       {"rank", std::move(rank)},
                                       {"decoded_token", TokenName(engine.TokenBytes(token))}};
    };
    add(logprob.token_id(), logprob.logprob(), nullptr);  // its rank is known only among the top
    for (int i = 0; i < logprob.top_size(); ++i) {
      add(logprob.top(i).token_id(), logprob.top(i).logprob(), i + 1);
    }
  }
  return positions;
}

void CompletionLogprobs::AddPrompt(std::span<const uint32_t> tokens, const TokenLogprobs& logprobs,
                                   std::string_view text) {
  AddToken(tokens[0], nullptr);
  if (!text.starts_with(engine_.TokenBytes(tokens[0]))) offset_ = 0;
  // A prompt that outgrew the pool has log-probabilities for its start alone.
  for (int i = 1; i < std::ssize(tokens); ++i) {
    AddToken(tokens[i], i <= logprobs.size() ? &logprobs[i - 1] : nullptr);
  }
  offset_ = CharactersBegun(text);
}

void CompletionLogprobs::Add(const TokenLogprobs& logprobs) {
  for (const v1::TokenLogprob& logprob : logprobs) AddToken(logprob.token_id(), &logprob);
}

Json CompletionLogprobs::Take() {
  return {{"tokens", std::exchange(tokens_, {})},
          {"token_logprobs", std::exchange(token_logprobs_, {})},
          {"top_logprobs", std::exchange(top_logprobs_, {})},
          {"text_offset", std::exchange(text_offset_, {})}};
}

void CompletionLogprobs::AddToken(uint32_t token, const v1::TokenLogprob* logprob) {
  const std::string_view bytes = engine_.TokenBytes(token);
  tokens_.emplace_back(TokenName(bytes));
  text_offset_.emplace_back(offset_);
  offset_ += CharactersBegun(bytes);
  Json& own = token_logprobs_.emplace_back();
  Json& top = top_logprobs_.emplace_back();
  if (logprob == nullptr) return;
  own = Finite(logprob->logprob());
  for (const v1::Alternative& likely : logprob->top()) {
    top[TokenName(engine_.TokenBytes(likely.token_id()))] = Finite(likely.logprob());
  }
  top[TokenName(bytes)] = own;
}

}  // namespace winnow
