#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "server/request_limits.h"

namespace winnow {

// Reads UTF-8 text from a file or a pipe, dropping a byte order mark and turning CRLF into LF. An
// error starts with the path: the file is missing, empty, not UTF-8, or over `max_bytes`. The
// default leaves room for the rest of a request.
absl::StatusOr<std::string> ReadDocument(const std::string& path,
                                         size_t max_bytes = kMaxRequestBytes / 2);

}  // namespace winnow
