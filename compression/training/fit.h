#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace winnow {

// A linear module on the host.
struct Linear {
  int outputs = 0;
  int inputs = 0;
  std::vector<float> weight;  // [outputs][inputs]
  std::vector<float> bias;
};

// Fits one regression for each layer, from examples that come a text at a time. Its memory does
// not grow with their number.
class Fit {
 public:
  struct Shape {
    int layers = 0;
    int inputs = 0;
    int outputs = 0;
  };

  // Ridge regression with α = 1 and an intercept, from running sums.
  static std::unique_ptr<Fit> Ridge(const Shape& shape, int threads);
  // Two modules with a GELU between them. The examples wait in files under `scratch`.
  static std::unique_ptr<Fit> Mlp(const Shape& shape, int threads,
                                  const std::filesystem::path& scratch);

  virtual ~Fit() = default;

  // inputs [examples][shape.inputs], targets [examples][shape.outputs].
  virtual absl::Status Add(int layer, std::span<const float> inputs,
                           std::span<const float> targets) = 0;

  // The layer's modules, in order.
  virtual std::vector<Linear> Solve(int layer) = 0;
};

}  // namespace winnow
