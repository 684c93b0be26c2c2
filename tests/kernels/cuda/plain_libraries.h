#pragma once

#include <memory>

#include "kernels/cuda/card.h"

namespace winnow::gpu {

// The CUDA kernels with plain loops in LibTorch's place: for the emulation, and for a host that has
// nvcc alone.
std::unique_ptr<Kernels> MakePlainKernels(const Options& options);

}  // namespace winnow::gpu
