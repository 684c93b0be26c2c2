// Puts the emulation where a CUDA build has LibTorch's GPU.

#include "kernels/cuda/cuda_kernels.h"
#include "model/cuda/gpu.h"
#include "tests/kernels/cuda/plain_libraries.h"

namespace winnow {

gpu::Obstacle ProbeGpu(int device) { return gpu::ProbeCard(device); }

std::unique_ptr<Kernels> OpenGpu(const gpu::Options& options) {
  return gpu::MakePlainKernels(options);
}

// While queued work runs, the emulation's memory is the host's, so LibTorch's CPU half can use it.
void RunOnGpu(Kernels& kernels, const std::function<void(std::optional<int>)>& work) {
  emulation::RunInQueue(static_cast<gpu::CudaKernels&>(kernels).stream(),
                        [&] { work(std::nullopt); });
}

}  // namespace winnow
