#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"

namespace winnow {

// Reads a file that holds one JSON object. A missing file is NOT_FOUND; every error names the path.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& file);

}  // namespace winnow
