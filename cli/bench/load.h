#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/client.h"
#include "winnow/v1/inference.pb.h"

namespace winnow {

// Greedy requests of random token ids, each of which runs to its full length. A new one starts
// whenever fewer than `concurrency` are open.
struct Workload {
  int requests = 16;
  int concurrency = 16;
  int input_tokens = 128;
  int output_tokens = 128;
  std::optional<int> context_tokens;  // the first of `input_tokens`
  std::optional<v1::Eviction> eviction;
  int seed = 0;
};

// One request as the client saw it. Times are seconds since the run began.
struct RequestTrace {
  double sent = 0;
  std::vector<double> token_times;
  double ended = 0;
  v1::GenerateResponse last;
};

struct LoadTrace {
  std::vector<RequestTrace> requests;
  // Sampled from the server during the run, so a brief peak may be missed.
  uint32_t peak_running = 0;
  uint64_t peak_used_bytes = 0;
};

// Warms the server up with one short request, then runs the workload. Any failure ends it.
absl::StatusOr<LoadTrace> RunLoad(const Client& client, const Workload& workload);

}  // namespace winnow
