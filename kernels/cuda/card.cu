#include "kernels/cuda/card.h"

#include "kernels/cuda/cuda_kernels.h"

namespace winnow::gpu {
namespace {

std::string VersionText(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace

Obstacle ProbeCard(int device) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return {"no NVIDIA driver is loaded; install one, or give the container a GPU"};
  }
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return {"the NVIDIA driver supports CUDA " + VersionText(driver) + ", and this build needs " +
                VersionText(CUDART_VERSION) + "; update the driver",
            true};
  }
  if (error == cudaErrorNoDevice) return {"no GPU is visible; check CUDA_VISIBLE_DEVICES"};
  if (error != cudaSuccess) {
    return {std::string("CUDA cannot start: ") + cudaGetErrorString(error), true};
  }
  if (device >= count) {
    return {"there is no GPU " + std::to_string(device) +
                "; the last is cuda:" + std::to_string(count - 1),
            true};
  }
  cudaDeviceProp card{};
  Check(cudaGetDeviceProperties(&card, device));
  if (card.major < 8) {
    return {std::string("the ") + card.name + " has compute capability " +
                std::to_string(card.major) + "." + std::to_string(card.minor) +
                ", and bfloat16 needs 8.0 (Ampere) or later",
            true};
  }
  if (card.memoryPoolsSupported == 0) {
    return {std::string("the ") + card.name +
                " has no CUDA memory pools; use a whole card, or a vGPU with unified memory",
            true};
  }
  return {};
}

std::unique_ptr<Kernels> MakeKernels(const Options& options, std::unique_ptr<Libraries> libraries) {
  return std::make_unique<CudaKernels>(options, std::move(libraries));
}

}  // namespace winnow::gpu
