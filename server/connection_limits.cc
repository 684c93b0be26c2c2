#include "server/connection_limits.h"

#include <sys/resource.h>

#include <algorithm>

namespace winnow {

ConnectionLimits ConnectionLimits::FromOpenFiles() {
  constexpr rlim_t kMostConnections = 16384;
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised = {files.rlim_max, files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;
  // An HTTP connection has a doorbell besides its socket, so this leaves an eighth for the rest.
  const rlim_t eighth = files.rlim_cur / 8;
  return {.http = static_cast<int>(std::min(3 * eighth, kMostConnections)),
          .grpc = static_cast<int>(std::min(eighth, kMostConnections))};
}

}  // namespace winnow
