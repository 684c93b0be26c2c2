#include "cli/sampling_flags.h"

namespace winnow {

void SamplingOptions::ApplyTo(v1::GenerateRequest& request) const {
  if (max_tokens) request.set_max_tokens(*max_tokens);
  if (temperature) request.set_temperature(*temperature);
  if (top_p) request.set_top_p(*top_p);
  if (top_k) request.set_top_k(*top_k);
  if (min_p) request.set_min_p(*min_p);
  if (presence_penalty) request.set_presence_penalty(*presence_penalty);
  if (frequency_penalty) request.set_frequency_penalty(*frequency_penalty);
  if (repetition_penalty) request.set_repetition_penalty(*repetition_penalty);
  request.mutable_stop()->Assign(stop.begin(), stop.end());
  request.set_ignore_eos(ignore_eos);
}

std::vector<Flag> SamplingFlags(SamplingOptions& options) {
  return {
      {"--top-p", Number(options.top_p), "Sample within this much probability."},
      {"--top-k", Integer(options.top_k, -1), "Sample among this many tokens; 0 for all."},
      {"--min-p", Number(options.min_p), "Skip tokens under this share of the likeliest."},
      {"--presence-penalty", Number(options.presence_penalty),
       "Subtracted from the logit of a token that the answer has."},
      {"--frequency-penalty", Number(options.frequency_penalty),
       "Subtracted for each time that the answer has it."},
      {"--repetition-penalty", Number(options.repetition_penalty),
       "Above 1, discourages the tokens of the prompt and the answer."},
      {"--stop", Texts(options.stop), "End the answer at this text. May be repeated."},
      {"--ignore-eos", Switch(options.ignore_eos), "Go on past the end of the answer."},
  };
}

}  // namespace winnow
