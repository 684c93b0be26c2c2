#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "winnow/v1/inference.pb.h"

namespace winnow {

// What is unset here is left to the server.
struct SamplingOptions {
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int> top_k;
  std::optional<double> min_p;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<double> repetition_penalty;
  std::vector<std::string> stop;
  bool ignore_eos = false;

  void ApplyTo(v1::GenerateRequest& request) const;
};

// All but --max-tokens and --temperature, whose defaults are each command's own.
std::vector<Flag> SamplingFlags(SamplingOptions& options);

}  // namespace winnow
