#include <unistd.h>

#include <cstdlib>

#include "model/cuda/gpu.h"

namespace winnow {

gpu::Obstacle ProbeGpu(int /*device*/) {
  return {"this build has no CUDA; make one with `./dev build --cuda`",
          access("/dev/nvidiactl", F_OK) == 0};
}

std::unique_ptr<Kernels> OpenGpu(const gpu::Options& /*options*/) { return nullptr; }

void RunOnGpu(Kernels& /*kernels*/, const std::function<void(std::optional<int>)>& /*work*/) {
  std::abort();  // OpenGpu has made none
}

}  // namespace winnow
