#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "kernels/cuda/card.h"

namespace winnow {

// The linker picks what defines these: torch_gpu.cc in a CUDA build, and no_gpu.cc in any other.

gpu::Obstacle ProbeGpu(int device);

// The card must have passed its probe.
std::unique_ptr<Kernels> OpenGpu(const gpu::Options& options);

// Calls `work`, and gives the LibTorch operations in it their place in the order of `kernels`,
// which OpenGpu made. It is told which card has the memory; none, if that is the emulation's.
void RunOnGpu(Kernels& kernels, const std::function<void(std::optional<int> gpu)>& work);

}  // namespace winnow
