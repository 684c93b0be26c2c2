#include <algorithm>
#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>

#include "absl/strings/str_format.h"
#include "cli/bench/load.h"
#include "cli/bench/report.h"
#include "cli/bench/results.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/shared_flags.h"
#include "kernels/cpu/machine_limits.h"
#include "model/status.h"

namespace winnow {
namespace {

struct BenchOptions {
  Address server;
  Workload workload;
  std::optional<int> concurrency;
  bool json = false;
};

absl::Status Bench(const BenchOptions& options) {
  Workload workload = options.workload;
  workload.concurrency =
      std::min(options.concurrency.value_or(workload.requests), workload.requests);
  if (workload.context_tokens >= workload.input_tokens) {
    return absl::InvalidArgumentError(
        "--context-tokens counts the first of the --input-tokens, so it must be fewer");
  }
  const Client client(options.server);
  ASSIGN_OR_RETURN(const v1::GetServerInfoResponse server, client.Info());
  if (int64_t{workload.input_tokens} + workload.output_tokens > server.limits().max_model_len()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--input-tokens and --output-tokens must add up to at most %d, the server's "
        "max_model_len",
        server.limits().max_model_len()));
  }

  std::optional<MachineLimits> machine;
  if (server.device() == "cpu" && options.server.IsThisMachine()) {
    machine =
        MeasureMachineLimits(static_cast<int>(server.threads()), server.dtype() == "bfloat16");
  }
  ASSIGN_OR_RETURN(const LoadTrace trace, RunLoad(client, workload));
  BenchResults results = ResultsOf(trace);
  if (machine) results.limit = LimitOf(trace, workload.concurrency, server, *machine);
  std::cout << (options.json ? JsonReport : TextReport)(server, workload, results);
  return absl::OkStatus();
}

}  // namespace

Command BenchCommand() {
  const auto options = std::make_shared<BenchOptions>();
  Workload& workload = options->workload;
  return {
      .name = "bench",
      .summary = "Load a server, and compare its speed with the limit of the machine.",
      .examples =
          "  winnow bench --requests 1 --input-tokens 64 --output-tokens 256\n"
          "  winnow bench --input-tokens 64 --output-tokens 1900 --eviction "
          "rkv:budget=160,buffer=64\n"
          "  winnow bench --input-tokens 2016 --context-tokens 2000 --eviction contourkv --json",
      .flags =
          {
              ServerFlag(options->server),
              {"--requests", Integer(workload.requests, 1), "How many to send."},
              {"--concurrency", Integer(options->concurrency, 1),
               "How many are open at a time. Default: all."},
              {"--input-tokens", Integer(workload.input_tokens, 1),
               "Random tokens in each prompt."},
              {"--output-tokens", Integer(workload.output_tokens, 1), "Tokens in each answer."},
              {"--context-tokens", Integer(workload.context_tokens, 1),
               "Name this many of a prompt's first tokens as its context."},
              {"--eviction", EvictionSetting(workload.eviction),
               "Such as rkv:budget=512, or none. Default: the server's."},
              {"--seed", Integer(workload.seed, 0), "Of the prompts."},
              {"--json", Switch(options->json), "Print the report as JSON."},
          },
      .run = [options] { return Bench(*options); }};
}

}  // namespace winnow
