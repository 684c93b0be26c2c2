#pragma once

#include <string>

#include "absl/status/status.h"
#include "server/address.h"

namespace winnow {

// A request's headers, each empty if it is absent.
struct OriginHeaders {
  std::string host;
  std::string origin;
  std::string site;  // Sec-Fetch-Site
};

// Any web page can make its visitor's browser POST to any server. This is PERMISSION_DENIED for a
// page that did not come from the server at `listening`. Clients other than browsers pass.
absl::Status CheckOrigin(const OriginHeaders& headers, const Address& listening);

}  // namespace winnow
