#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "model/transformer.h"

namespace winnow {

// KVzap's predictor on the device. It estimates ln(KVzip+) for each new entry.
struct KvZapPredictor {
  // Loads a folder or a hub name in NVIDIA's format. The hub gets only seconds to find one that is
  // `optional`.
  static absl::StatusOr<KvZapPredictor> Load(const std::string& name, const Model& model,
                                             bool optional = false);

  // The predictor that is shipped or published for the model, as a name for Load.
  static std::optional<std::string> DefaultFor(const Model& model);

  EntryPredictor network;
  std::optional<double> default_threshold;
};

}  // namespace winnow
