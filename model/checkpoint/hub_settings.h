#pragma once

#include <filesystem>
#include <string>

#include "absl/time/time.h"

namespace winnow {

// What the environment says about the hub, read as huggingface_hub reads it.
struct HubSettings {
  static HubSettings FromEnvironment();

  std::filesystem::path cache;
  std::string endpoint;   // with no final slash
  std::string token;      // may be empty
  std::string ca_bundle;  // empty for libcurl's own
  bool offline = false;
  absl::Duration lookup_timeout;  // for an answer about a file
  absl::Duration stall_timeout;   // for a download that makes no progress
};

}  // namespace winnow
