#pragma once

namespace winnow {

struct MachineLimits {
  double bytes_per_second = 0;  // read from main memory
  double flops_per_second = 0;  // in registers, by the instruction that the matrix product uses
};

// The best of several short runs on `threads` threads. It takes about a second.
MachineLimits MeasureMachineLimits(int threads, bool bfloat16);

}  // namespace winnow
