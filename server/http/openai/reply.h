#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "scheduler/engine.h"
#include "server/http/json.h"
#include "server/http/openai/batch.h"
#include "server/http/openai/call.h"
#include "server/http/openai/tokens.h"

namespace winnow {

// Writes a batch's shares as OpenAI's objects. Its arguments must outlive it.
class Reply {
 public:
  Reply(const Engine& engine, const OpenAiCall& call, const Batch& batch);

  // Takes every choice's whole answer.
  Json Whole(Batch::Shares shares);

  // Server-sent events: a chunk for each share and, at the end, the usage or the error and [DONE].
  std::string Events(Batch::News news);

 private:
  // How much of a choice has been written.
  struct Progress {
    CompletionLogprobs logprobs;
    bool begun = false;
    int tool_calls = 0;
  };

  Json Envelope(Json::array_t choices) const;
  Json Choice(int index, v1::GenerateResponse& share);
  Json ChatMessage(const v1::GenerateResponse& share, Progress& progress) const;
  void AddCompletion(int prompt, const v1::GenerateResponse& share, Progress& progress,
                     Json& choice) const;
  std::string EchoedText(int prompt) const;
  void CountUsage(int index, const v1::GenerateResponse& share);
  Json Usage() const;

  const Engine& engine_;
  const OpenAiCall& call_;
  const Batch& batch_;
  const int64_t created_;
  std::map<int, Progress> progress_;
  Json first_report_;  // of choice 0

  int64_t prompt_tokens_ = 0;
  int64_t completion_tokens_ = 0;
  int64_t reasoning_tokens_ = 0;
  int64_t cached_tokens_ = 0;
};

}  // namespace winnow
