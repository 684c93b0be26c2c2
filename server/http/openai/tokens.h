#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "scheduler/engine.h"
#include "server/http/json.h"

namespace winnow {

using TokenLogprobs = google::protobuf::RepeatedPtrField<v1::TokenLogprob>;

// Each token's share of the text. A character that spans tokens goes to the one that completes it.
std::vector<std::string> TokenTexts(const Engine& engine, std::span<const uint32_t> tokens);

// A chat's `logprobs`.
Json ChatLogprobs(const Engine& engine, const TokenLogprobs& logprobs);

// vLLM's `prompt_logprobs`: null, and then for each token an object keyed by token ids.
Json PromptLogprobs(const Engine& engine, const TokenLogprobs& logprobs);

// A completion's `logprobs`, built share by share.
class CompletionLogprobs {
 public:
  explicit CompletionLogprobs(const Engine& engine) : engine_(engine) {}

  // `text` is what is echoed, which may lack the first token, a BOS.
  void AddPrompt(std::span<const uint32_t> tokens, const TokenLogprobs& logprobs,
                 std::string_view text);
  void Add(const TokenLogprobs& logprobs);
  // What was added since the last call. Offsets go on counting.
  Json Take();

 private:
  void AddToken(uint32_t token, const v1::TokenLogprob* logprob);

  const Engine& engine_;
  int64_t offset_ = 0;  // in characters
  Json::array_t tokens_;
  Json::array_t token_logprobs_;
  Json::array_t top_logprobs_;
  Json::array_t text_offset_;
};

}  // namespace winnow
