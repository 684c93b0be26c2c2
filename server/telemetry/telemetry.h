#pragma once

#include <memory>
#include <string_view>

#include "scheduler/engine.h"
#include "server/telemetry/metrics.h"
#include "server/telemetry/request_log.h"

namespace winnow {

// Where requests are counted and logged, whichever front end they came through.
struct Telemetry {
  // An engine that behaves as `engine`, and reports each request here. `protocol` is a literal.
  std::shared_ptr<Engine> Observe(std::shared_ptr<Engine> engine, std::string_view protocol);

  // Observed engines call this. A front end does for a request that it refuses by itself.
  void ReportEnd(const RequestRecord& record);

  Metrics metrics;
  RequestLog log;
};

}  // namespace winnow
