#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compression/training/assessment.h"
#include "model/model.h"

namespace winnow {

enum class PredictorKind : uint8_t { kLinear, kMlp };

constexpr std::string_view NameOf(PredictorKind kind) {
  return kind == PredictorKind::kMlp ? "mlp" : "linear";
}

struct TrainingOptions {
  std::filesystem::path out;
  std::vector<PredictorKind> kinds = {PredictorKind::kLinear};
  int positions = 500;  // at most, from each text
  // The default threshold is the highest whose trial stays within this.
  double max_divergence = 0.02;
  std::function<void(std::string_view stage, int done, int total)> progress;
};

struct TrainingReport {
  PredictorKind kind = PredictorKind::kLinear;
  int texts = 0;
  int positions = 0;
  int held_out_texts = 0;
  double squared_correlation = 0;
  std::vector<Assessment::Trial> trials;
  Assessment::Trial chosen;
};

// Fails unless a predictor can be written to `out` without replacing anything but another.
absl::Status PrepareOutput(const std::filesystem::path& out);

// Fits KVzap's predictor of each kind to at least two texts, less those that it holds out. Writes
// the one that correlates best on those, in NVIDIA's format. Its report comes first.
absl::StatusOr<std::vector<TrainingReport>> TrainKvZap(
    const Model& model, const std::vector<std::vector<TokenId>>& texts,
    const TrainingOptions& options);

}  // namespace winnow
