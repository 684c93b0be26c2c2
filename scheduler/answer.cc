#include "scheduler/answer.h"

#include <utility>

#include "compression/registry.h"

namespace winnow {
namespace {

void CopyLogprobs(const LogitsRow& row, v1::TokenLogprob& out) {
  out.set_token_id(row.token);
  out.set_logprob(row.logprob);
  for (const Logprob& likely : row.top) {
    v1::Alternative& alternative = *out.add_top();
    alternative.set_token_id(likely.token);
    alternative.set_logprob(likely.value);
  }
}

}  // namespace

Answer::Answer(const v1::GenerateRequest& message, const ValidRequest& valid,
               Clock::time_point arrival, int64_t seed, const Model& model)
    : arrival_(arrival),
      text_(model.text->tokenizer(), valid.prompt, {message.stop().begin(), message.stop().end()}),
      stop_tokens_(message.stop_token_ids().begin(), message.stop_token_ids().end()),
      max_tokens_(valid.max_length - valid.prompt.tokens.size()) {
  if (!message.ignore_eos()) {
    stop_tokens_.insert(model.config.eos_token_ids.begin(), model.config.eos_token_ids.end());
  }
  totals_.set_request_id(message.request_id());
  totals_.set_seed(seed);
  totals_.mutable_usage()->set_prompt_tokens(valid.prompt.tokens.size());
  v1::CacheReport& cache = *totals_.mutable_cache();
  *cache.mutable_eviction() = valid.eviction;
  cache.mutable_marks()->Add(valid.prompt.marks.begin(), valid.prompt.marks.end());
  cache.set_protected_tokens(ProtectedTokens(valid.eviction, valid.prompt));
}

void Answer::Start() {
  if (!totals_.has_timing()) totals_.mutable_timing()->set_queue_seconds(Elapsed());
}

void Answer::AddPromptLogprob(const LogitsRow& row) {
  CopyLogprobs(row, *share_.add_prompt_logprobs());
}

void Answer::AddToken(const LogitsRow& row) {
  const uint32_t made = totals_.usage().completion_tokens() + 1;
  totals_.mutable_usage()->set_completion_tokens(made);
  if (made == 1) totals_.mutable_timing()->set_first_token_seconds(Elapsed());
  share_.add_token_ids(row.token);
  if (row.wants_logprob) CopyLogprobs(row, *share_.add_logprobs());

  if (made == max_tokens_) Finish(v1::FINISH_REASON_LENGTH);
  if (stop_tokens_.contains(row.token)) {
    Finish(v1::FINISH_REASON_STOP);
  } else {
    AddText(text_.Append(row.token));
  }
}

v1::GenerateResponse Answer::TakeShare() { return std::exchange(share_, {}); }

v1::GenerateResponse Answer::TakeLast() {
  AddText(text_.Finish());
  totals_.mutable_usage()->set_reasoning_tokens(text_.reasoning_tokens());
  totals_.mutable_timing()->set_total_seconds(Elapsed());
  share_.MergeFrom(totals_);
  return TakeShare();
}

void Answer::AddText(const AnswerText::Share& text) {
  if (!text.text.empty()) share_.mutable_text()->append(text.text);
  if (!text.reasoning.empty()) share_.mutable_reasoning()->append(text.reasoning);
  if (text.stopped) Finish(v1::FINISH_REASON_STOP);
}

}  // namespace winnow
