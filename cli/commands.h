#pragma once

#include "cli/command.h"

namespace winnow {

// Each is defined in the file of its name.
Command ServeCommand();
Command DemoCommand();
Command GenerateCommand();
Command BenchCommand();
Command EvalCommand();
Command SelftestCommand();
Command TrainKvZapCommand();

}  // namespace winnow
