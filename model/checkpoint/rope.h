#pragma once

#include "model/checkpoint/config.h"

// Rotary frequencies, rounded to float32 wherever transformers rounds them: positions multiply any
// difference by up to 100,000.

namespace winnow {

struct Llama3Scaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int original_positions = 0;
};

struct YarnScaling {
  double factor = 1;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  int original_positions = 0;
  double attention_factor = 0;  // 0 derives it from the factor and the two below
  double mscale = 0;
  double mscale_all_dim = 0;
};

Rope PlainRope(int head_dim, double theta);
Rope Llama3Rope(int head_dim, double theta, const Llama3Scaling& scaling);
Rope YarnRope(int head_dim, double theta, const YarnScaling& scaling);

}  // namespace winnow
