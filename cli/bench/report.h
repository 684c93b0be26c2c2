#pragma once

#include <string>

#include "cli/bench/load.h"
#include "cli/bench/results.h"

namespace winnow {

std::string TextReport(const Target& target, const Workload& workload, const BenchResults& results);

// The same facts, in seconds and bytes. What was not measured is null.
std::string JsonReport(const Target& target, const Workload& workload, const BenchResults& results);

}  // namespace winnow
