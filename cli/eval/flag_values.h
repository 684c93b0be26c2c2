#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/eval/metrics.h"
#include "cli/eval/settings.h"
#include "cli/values.h"
#include "google/protobuf/struct.pb.h"

// The values of eval's own flags. Those that fill a list may be repeated.
namespace winnow::eval {

Value TaskNames(std::vector<std::string>& target);  // separated by commas; or `all`
Value Shares(std::vector<double>& target);          // likewise
Value Settings(std::vector<Setting>& target);  // `all` gives one with that label, and no policy
Value MetricName(std::optional<Metric>& target);
Value LossLimit(double& target);
Value JsonObject(std::optional<google::protobuf::Struct>& target);

}  // namespace winnow::eval
