#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "winnow/v1/eviction.pb.h"

namespace winnow {

// Each member is the flag of `winnow serve` with the same name.
struct EngineOptions {
  std::string model = "HuggingFaceTB/SmolLM2-360M-Instruct";
  std::string revision = "main";
  std::string served_model_name;             // empty: `model`
  std::string default_chat_template_kwargs;  // empty, or a JSON object
  std::string hf_overrides;                  // empty, or a JSON object
  bool dummy_weights = false;

  std::string device = "auto";
  std::string dtype = "auto";
  std::optional<int> threads;       // unset: the cores that this process may use
  std::optional<int64_t> kv_cache;  // bytes; unset: from free memory
  std::optional<int64_t> swap;      // bytes; unset: the pool's size, at most 4 GiB

  v1::Eviction eviction;
  bool lock_eviction = false;
  std::string kvzap;  // empty: a shipped or published predictor, if the model has one

  std::optional<int> max_model_len;  // unset: the model's
  int max_num_batched_tokens = 512;
  int max_num_seqs = 64;
  int max_waiting = 1024;
};

}  // namespace winnow
