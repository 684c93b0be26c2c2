#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace winnow {

// Sends the log to standard error. What gRPC and protobuf log shows only at the debug level.
void StartLogging();

absl::Status SetLogLevel(std::string_view level);

}  // namespace winnow
