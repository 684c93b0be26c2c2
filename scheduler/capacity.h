#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "model/checkpoint/config.h"
#include "scheduler/engine_options.h"
#include "scheduler/plan/planner.h"

namespace winnow {

// The sizes that an engine fixes at start-up.
struct Capacity {
  // `available_bytes` is the memory that is left once the weights are loaded.
  static absl::StatusOr<Capacity> Choose(const EngineOptions& options, const ModelConfig& config,
                                         int64_t page_bytes, int64_t available_bytes);

  int max_model_len = 0;
  int64_t page_bytes = 0;
  int64_t pool_pages = 0;
  Planner::Limits planner;
};

}  // namespace winnow
