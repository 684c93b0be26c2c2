#include "server/http/origin.h"

#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace winnow {
namespace {

// The header may lack a port.
Address FromHostHeader(const std::string& host) {
  return Address::Parse(host).value_or(Address{.host = host});
}

bool IsSameOrigin(const OriginHeaders& headers) {
  // The browser's own verdict also holds behind a proxy that changes Host.
  if (!headers.site.empty()) return headers.site == "same-origin";
  return absl::EndsWithIgnoreCase(headers.origin, absl::StrCat("://", headers.host));
}

}  // namespace

absl::Status CheckOrigin(const OriginHeaders& headers, const Address& listening) {
  if (headers.origin.empty() && headers.site.empty()) return absl::OkStatus();
  if (!IsSameOrigin(headers)) {
    return absl::PermissionDeniedError("a web page of another origin may not call this server");
  }
  // A site can point its own name at 127.0.0.1, and so become the same origin.
  if (listening.IsLoopback() && !FromHostHeader(headers.host).IsLoopback()) {
    return absl::PermissionDeniedError(
        "a web page may call this server only as localhost, unless --host opens it to the network");
  }
  return absl::OkStatus();
}

}  // namespace winnow
