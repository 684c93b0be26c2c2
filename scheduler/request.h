#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "model/sampler.h"
#include "scheduler/answer.h"
#include "scheduler/plan/sequence.h"
#include "scheduler/served_model.h"
#include "scheduler/validation.h"

namespace winnow {

// A request from acceptance to its end: a sequence, with what the runner needs and its answer.
// Made on any thread; from then on it is the engine thread's.
struct Request : Sequence {
  // Fails if the request is invalid, or if its prompt could never fit `pool`.
  static absl::StatusOr<std::unique_ptr<Request>> Create(const v1::GenerateRequest& message,
                                                         uint64_t id, const ServedModel& served,
                                                         PageAllocator& pool);

  Request(const v1::GenerateRequest& message, const ValidRequest& valid, uint64_t id,
          Answer::Clock::time_point arrival, int64_t seed, const ServedModel& served,
          PageAllocator& pool);

  uint64_t id() const { return rank.serial; }

  // What it holds now. With `cache_details`, this reads the entries' positions from `pool`.
  void ReportCache(const PagePool& pool, v1::CacheReport& report) const;

  Recording recording;
  int prompt_length;
  std::vector<TokenId> tokens;  // the runner appends each one that it samples
  Sampler sampler;
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  int prompt_logprobs_made = 0;
  bool cache_details;
  std::vector<std::byte> swapped;  // its pages and recent queries, while it is swapped out

  Answer answer;
};

}  // namespace winnow
