#include "server/http/openai/reply.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "server/http/errors.h"

namespace winnow {
namespace {

Json FinishName(v1::FinishReason reason) {
  switch (reason) {
    case v1::FINISH_REASON_UNSPECIFIED:
      return nullptr;
    case v1::FINISH_REASON_STOP:
      return "stop";
    case v1::FINISH_REASON_TOOL_CALLS:
      return "tool_calls";
    default:
      return "length";
  }
}

// The fields that OpenAI lacks. Empty before a choice's last share.
Json Report(const v1::GenerateResponse& share) {
  if (share.finish_reason() == v1::FINISH_REASON_UNSPECIFIED) return Json::object();
  return {
      {"seed", share.seed()}, {"timing", ToJson(share.timing())}, {"cache", ToJson(share.cache())}};
}

void DropAnswer(v1::GenerateResponse& share) {
  share.clear_text();
  share.clear_token_ids();
  share.clear_logprobs();
  share.set_finish_reason(v1::FINISH_REASON_LENGTH);
}

Json::array_t TokenList(std::span<const uint32_t> tokens) { return {tokens.begin(), tokens.end()}; }

std::string Event(std::string_view data) { return absl::StrCat("data: ", data, "\n\n"); }

}  // namespace

Reply::Reply(const Engine& engine, const OpenAiCall& call, const Batch& batch)
    : engine_(engine), call_(call), batch_(batch), created_(absl::ToUnixSeconds(absl::Now())) {
  for (int prompt = 0; prompt < std::ssize(call.prompts); ++prompt) {
    prompt_tokens_ += batch.prompt_tokens(prompt).size();
  }
}

Json Reply::Whole(Batch::Shares shares) {
  Json::array_t choices;
  for (auto& [index, share] : shares) {
    choices.push_back(Choice(index, share));
    if (shares.size() > 1) choices.back().update(Report(share));
  }
  Json whole = Envelope(std::move(choices));
  whole["usage"] = Usage();
  whole.update(first_report_);
  // vLLM has a chat's at the top.
  for (const char* name : {"prompt_logprobs", "prompt_token_ids"}) {
    if (call_.endpoint != Endpoint::kChat || !whole["choices"][0].contains(name)) continue;
    Json value = whole["choices"][0][name];
    whole[name] = std::move(value);
  }
  return whole;
}

std::string Reply::Events(Batch::News news) {
  std::string events;
  for (auto& [index, share] : news.shares) {
    Json::array_t choices;
    choices.push_back(Choice(index, share));
    Json chunk = Envelope(std::move(choices));
    if (call_.continuous_usage) chunk["usage"] = Usage();
    chunk.update(Report(share));
    events += Event(Dump(chunk));
  }
  if (!news.end) return events;
  if (!news.end->ok()) {
    events += Event(ErrorResponse(*news.end).body);
  } else if (call_.include_usage) {
    Json chunk = Envelope({});
    chunk["usage"] = Usage();
    chunk.update(first_report_);
    events += Event(Dump(chunk));
  }
  return events + Event("[DONE]");
}

Json Reply::Envelope(Json::array_t choices) const {
  const bool chat = call_.endpoint == Endpoint::kChat;
  const char* chat_object = call_.stream ? "chat.completion.chunk" : "chat.completion";
  return {{"id", absl::StrCat(chat ? "chatcmpl-" : "cmpl-", call_.shared.request_id())},
          {"object", chat ? chat_object : "text_completion"},
          {"created", created_},
          {"model", call_.model},
          {"choices", std::move(choices)}};
}

Json Reply::Choice(int index, v1::GenerateResponse& share) {
  if (call_.echo_only) DropAnswer(share);
  CountUsage(index, share);
  if (index == 0) first_report_ = Report(share);
  const int prompt = index / call_.samples();
  Progress& progress =
      progress_.try_emplace(index, Progress{CompletionLogprobs(engine_)}).first->second;

  Json choice = {{"index", index}};
  if (call_.endpoint == Endpoint::kChat) {
    choice[call_.stream ? "delta" : "message"] = ChatMessage(share, progress);
    choice["logprobs"] =
        call_.shared.has_logprobs() ? ChatLogprobs(engine_, share.logprobs()) : Json();
  } else {
    AddCompletion(prompt, share, progress, choice);
  }
  choice["finish_reason"] = FinishName(share.finish_reason());
  if (call_.return_token_ids) choice["token_ids"] = TokenList(share.token_ids());
  if (std::exchange(progress.begun, true)) return choice;

  if (call_.return_token_ids) choice["prompt_token_ids"] = TokenList(batch_.prompt_tokens(prompt));
  if (call_.lists_prompt_logprobs) {
    choice["prompt_logprobs"] = PromptLogprobs(engine_, share.prompt_logprobs());
  }
  return choice;
}

Json Reply::ChatMessage(const v1::GenerateResponse& share, Progress& progress) const {
  Json::array_t calls;
  for (const v1::ToolCall& call : share.tool_calls()) {
    if (progress.tool_calls > 0 && !call_.parallel_tool_calls) break;
    calls.push_back({{"id", call.id()},
                     {"type", "function"},
                     {"function", {{"name", call.name()}, {"arguments", call.arguments()}}}});
    if (call_.stream) calls.back()["index"] = progress.tool_calls;
    ++progress.tool_calls;
  }

  Json message = Json::object();
  if (!progress.begun) message["role"] = "assistant";
  // Some clients take any `content` in a delta for the end of the thinking.
  const bool thinks = !share.reasoning().empty();
  const bool textless = share.text().empty() && (!calls.empty() || (call_.stream && thinks));
  message["content"] = textless ? Json() : Json(share.text());
  if (thinks || !call_.stream) {
    const Json reasoning = thinks ? Json(share.reasoning()) : Json();
    message["reasoning"] = reasoning;
    message["reasoning_content"] = reasoning;
  }
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  return message;
}

void Reply::AddCompletion(int prompt, const v1::GenerateResponse& share, Progress& progress,
                          Json& choice) const {
  const bool echoes = call_.echo && !progress.begun;
  const std::string echoed = echoes ? EchoedText(prompt) : "";
  choice["text"] = echoed + share.text();
  choice["logprobs"] = nullptr;
  if (!call_.shared.has_logprobs()) return;
  if (echoes) {
    progress.logprobs.AddPrompt(batch_.prompt_tokens(prompt), share.prompt_logprobs(), echoed);
  }
  progress.logprobs.Add(share.logprobs());
  choice["logprobs"] = progress.logprobs.Take();
}

std::string Reply::EchoedText(int prompt) const {
  const v1::GenerateRequest& given = call_.prompts[prompt];
  if (given.has_prompt()) return call_.shared.context() + given.prompt();
  return absl::StrJoin(TokenTexts(engine_, batch_.prompt_tokens(prompt)), "");
}

void Reply::CountUsage(int index, const v1::GenerateResponse& share) {
  completion_tokens_ += share.token_ids_size();
  reasoning_tokens_ += share.usage().reasoning_tokens();
  // A prompt counts once, however many samples share it.
  if (index % call_.samples() == 0) cached_tokens_ += share.usage().cached_tokens();
}

Json Reply::Usage() const {
  return {{"prompt_tokens", prompt_tokens_},
          {"completion_tokens", completion_tokens_},
          {"total_tokens", prompt_tokens_ + completion_tokens_},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}},
          {"completion_tokens_details", {{"reasoning_tokens", reasoning_tokens_}}}};
}

}  // namespace winnow
