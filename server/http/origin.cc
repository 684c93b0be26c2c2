#include "server/http/origin.h"

#include <arpa/inet.h>

#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace winnow {
namespace {

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return host.starts_with("127.");
  return host == "::1" || host == "localhost" || host.ends_with(".localhost");
}

std::string WithoutPort(const std::string& host) {
  const absl::StatusOr<Address> address = Address::Parse(host);
  return address.ok() ? address->host : Address{.host = host}.BareHost();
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
  if (IsLoopback(listening.BareHost()) && !IsLoopback(WithoutPort(headers.host))) {
    return absl::PermissionDeniedError(
        "a web page may call this server only as localhost, unless --host opens it to the network");
  }
  return absl::OkStatus();
}

}  // namespace winnow
