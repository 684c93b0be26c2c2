#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compression/training/assessment.h"
#include "model/model.h"

namespace winnow {

struct TrainingOptions {
  std::filesystem::path out;
  bool mlp = false;
  int positions = 500;  // at most, from each text
  // The default threshold is the highest whose trial stays within this.
  double max_divergence = 0.02;
  std::function<void(std::string_view stage, int done, int total)> progress;
};

struct TrainingReport {
  int texts = 0;
  int positions = 0;
  int held_out_texts = 0;
  double squared_correlation = 0;
  std::vector<Assessment::Trial> trials;
  Assessment::Trial chosen;
};

// Fails unless a predictor can be written to `out` without replacing anything but another.
absl::Status PrepareOutput(const std::filesystem::path& out);

// Fits KVzap's predictor to at least two texts, less those that it holds out, and writes it in
// NVIDIA's format.
absl::StatusOr<TrainingReport> TrainKvZap(const Model& model,
                                          const std::vector<std::vector<TokenId>>& texts,
                                          const TrainingOptions& options);

}  // namespace winnow
