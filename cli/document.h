#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace winnow {

// Reads UTF-8 text from a file or a pipe, dropping a byte order mark and turning CRLF into LF. An
// error starts with the path: the file is missing, empty, not UTF-8, or more than a request holds.
absl::StatusOr<std::string> ReadDocument(const std::string& path);

}  // namespace winnow
