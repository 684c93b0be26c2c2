#include "model/checkpoint/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace winnow {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float Round(double value) { return static_cast<float>(value); }

// PyTorch divides a number by a tensor as a product with the tensor's reciprocal.
float Divide(double number, float tensor) { return 1 / tensor * Round(number); }

float PositionsPerRadian(int pair, int head_dim, double theta) {
  return std::pow(Round(theta), Round(2 * pair) / Round(head_dim));
}

double YarnAttentionFactor(const YarnScaling& scaling) {
  if (scaling.attention_factor != 0) return scaling.attention_factor;
  const auto magnitude = [&](double mscale) { return 0.1 * mscale * std::log(scaling.factor) + 1; };
  if (scaling.mscale == 0 || scaling.mscale_all_dim == 0) return magnitude(1);
  return magnitude(scaling.mscale) / magnitude(scaling.mscale_all_dim);
}

}  // namespace

Rope PlainRope(int head_dim, double theta) {
  Rope rope;
  for (int pair = 0; pair < head_dim / 2; ++pair) {
    rope.inverse_frequencies.push_back(1 / PositionsPerRadian(pair, head_dim, theta));
  }
  return rope;
}

Rope Llama3Rope(int head_dim, double theta, const Llama3Scaling& scaling) {
  const double low = scaling.low_frequency_factor;
  const double high = scaling.high_frequency_factor;
  const float factor = Round(scaling.factor);
  Rope rope = PlainRope(head_dim, theta);
  for (float& frequency : rope.inverse_frequencies) {
    const float wavelength = Divide(kTurn, frequency);
    if (wavelength > Round(scaling.original_positions / low)) {
      frequency /= factor;
    } else if (wavelength >= Round(scaling.original_positions / high)) {
      const float turns = Divide(scaling.original_positions, wavelength);
      const float unscaled = (turns - Round(low)) / Round(high - low);
      frequency = (1 - unscaled) * frequency / factor + unscaled * frequency;
    }
  }
  return rope;
}

Rope YarnRope(int head_dim, double theta, const YarnScaling& scaling) {
  // The pair that makes so many turns over the original positions.
  const auto pair_making = [&](double turns) {
    return head_dim * std::log(scaling.original_positions / (turns * kTurn)) /
           (2 * std::log(theta));
  };
  double low = pair_making(scaling.beta_fast);
  double high = pair_making(scaling.beta_slow);
  if (scaling.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, head_dim - 1.0);
  if (low == high) high += 0.001;

  Rope rope{.scale = Round(YarnAttentionFactor(scaling))};
  for (int pair = 0; pair < head_dim / 2; ++pair) {
    const float period = PositionsPerRadian(pair, head_dim, theta);
    const float ramp = (Round(pair) - Round(low)) / Round(high - low);
    const float unscaled = 1 - std::clamp(ramp, 0.0f, 1.0f);
    rope.inverse_frequencies.push_back(1 / (Round(scaling.factor) * period) * (1 - unscaled) +
                                       1 / period * unscaled);
  }
  return rope;
}

}  // namespace winnow
