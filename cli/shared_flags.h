#pragma once

#include <vector>

#include "cli/command.h"
#include "cli/credentials.h"
#include "scheduler/engine_options.h"
#include "server/address.h"

namespace winnow {

// Where kernels run.
std::vector<Flag> DeviceFlags(ModelOptions& options);

// Which model to load, and how to run it: for the commands that start an engine.
std::vector<Flag> ModelFlags(EngineOptions& options);

// Those of them that say how to load a model, and not which.
std::vector<Flag> LoadingFlags(ModelOptions& options);

// For the commands that call a server.
Flag ServerFlag(Address& address);
Flag ApiKeyFlag(Credentials& credentials);
Flag TlsFlag(Credentials& credentials);
Flag TlsCaFlag(Credentials& credentials);

// Takes effect as it is read.
Flag LogLevelFlag();

}  // namespace winnow
