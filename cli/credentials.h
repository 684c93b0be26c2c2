#pragma once

#include <string>

namespace winnow {

// What a client needs to be let in, and to trust its server.
struct Credentials {
  std::string api_key;
  bool tls = false;
  std::string trusted;  // certificates in PEM, in place of the system's; implies `tls`

  bool wants_tls() const { return tls || !trusted.empty(); }
};

}  // namespace winnow
