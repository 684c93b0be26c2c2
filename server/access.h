#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct ssl_ctx_st;  // OpenSSL's SSL_CTX

namespace winnow {

// A certificate and its private key, which are known to belong together.
struct TlsIdentity {
  // Both are PEM. `chain` starts with the server's own certificate. Errors name the flags.
  static absl::StatusOr<TlsIdentity> Parse(std::string chain, std::string key);

  std::string chain;
  std::string key;
  std::shared_ptr<ssl_ctx_st> context;  // a server's, which holds both
};

// Who may call, and how: the same for both front ends. By default anybody may, in plain text.
struct Access {
  // UNAUTHENTICATED unless this `authorization` header is "Bearer KEY", or there is no key.
  absl::Status CheckKey(std::string_view authorization) const;

  std::string api_key;
  std::optional<TlsIdentity> tls;
};

}  // namespace winnow
