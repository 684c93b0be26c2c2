#include <cerrno>
#include <csignal>
#include <cstdint>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/shared_flags.h"
#include "cli/stop_signals.h"
#include "model/status.h"
#include "scheduler/engine.h"
#include "server/eviction_text.h"
#include "server/grpc_server.h"
#include "spdlog/spdlog.h"

namespace winnow {
namespace {

struct ServeOptions {
  EngineOptions engine;
  std::optional<v1::Eviction> eviction;
  Address grpc;
  int http_port = 8000;
  absl::Duration drain_timeout = absl::Seconds(30);
};

std::string CommandToTry(Address address, bool may_evict) {
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::" || address.host == "[::]") address.host = "::1";
  std::string command = absl::StrFormat("%s generate", program_invocation_name);
  if (address.ToString() != Address().ToString()) {
    // Some shells take an IPv6 address's brackets for a pattern.
    const char* quote = address.ToString().starts_with('[') ? "'" : "";
    absl::StrAppendFormat(&command, " --server %s%s%s", quote, address.ToString(), quote);
  }
  if (may_evict) command += " --eviction rkv:budget=96,buffer=32";
  return command + " --max-tokens 400 \"Tell me a long story about a lighthouse.\"";
}

void Announce(const v1::GetServerInfoResponse& info, const Address& address, bool locked) {
  const v1::Pool& pool = info.pool();
  std::cout << absl::StrFormat(
                   "winnow is serving %s at grpc://%s with a pool of %d tokens (%s)\n"
                   "  Device:   %s, %s, %s kernels, %d threads\n"
                   "  Eviction: %s %s\n"
                   "  Try:      %s\n",
                   info.model(), address.ToString(), pool.total_bytes() / pool.bytes_per_token(),
                   FormatSize(pool.total_bytes()), info.device(), info.dtype(), info.kernels(),
                   info.threads(), FormatEviction(info.default_eviction()),
                   locked ? "for every request"
                          : "by default; on offer: " + absl::StrJoin(info.policies(), ", "),
                   CommandToTry(address, !locked))
            << std::flush;
}

absl::Status Serve(ServeOptions options) {
  ExitOnStopSignal();
  std::signal(SIGPIPE, SIG_IGN);  // a log reader that leaves must not end the server
  options.engine.eviction = options.eviction.value_or(v1::Eviction());

  ASSIGN_OR_RETURN(const std::unique_ptr<GrpcServer> server, GrpcServer::Listen(options.grpc));
  ASSIGN_OR_RETURN(const std::shared_ptr<Engine> engine, Engine::Load(options.engine));
  CatchOneStopSignal();
  server->Serve(engine);
  Announce(engine->Info(), server->address(), options.engine.lock_eviction);

  AwaitStopSignal();
  spdlog::info("draining for at most {}; a second signal stops at once",
               absl::FormatDuration(options.drain_timeout));
  server->Drain(options.drain_timeout);
  return absl::OkStatus();
}

}  // namespace

Command ServeCommand() {
  const auto options = std::make_shared<ServeOptions>();
  EngineOptions& engine = options->engine;
  std::vector<Flag> flags = ModelFlags(engine);
  flags.insert(
      flags.end(),
      {
          {"--max-num-seqs", Integer(engine.max_num_seqs, 1),
           "The most requests that run at once."},
          {"--max-waiting", Integer(engine.max_waiting, 0),
           "The most requests that wait; more get RESOURCE_EXHAUSTED."},
          {"--eviction", EvictionSetting(options->eviction),
           "For requests that name none, such as rkv:budget=512. Default: none."},
          {"--lock-eviction", Switch(engine.lock_eviction),
           "Refuse requests that name another eviction."},
          {"--served-model-name", Text(engine.served_model_name),
           "What requests call the model. Default: --model."},
          {"--host", Text(options->grpc.host), "The address to listen on; 0.0.0.0 or :: for all."},
          {"--grpc-port", Integer(options->grpc.port, 0, UINT16_MAX), "0 picks a free one."},
          {"--http-port,--port", Integer(options->http_port, 0, UINT16_MAX),
           "Accepted, but there is no HTTP listener yet."},
          {"--drain-timeout", Seconds(options->drain_timeout),
           "How long requests get to finish after SIGTERM or SIGINT."},
          LogLevelFlag(),
      });
  return {.name = "serve",
          .summary = "Serve a model over gRPC.",
          .examples =
              "  winnow serve\n"
              "  winnow serve ./my-model --kv-cache 2GiB --host 0.0.0.0\n"
              "  winnow serve --eviction rkv:budget=512 --lock-eviction",
          .flags = std::move(flags),
          .reads_environment = true,
          .run = [options] { return Serve(*options); }};
}

}  // namespace winnow
