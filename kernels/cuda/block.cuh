#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

#include "kernels/cuda/intrinsics.cuh"

// What the threads of a warp or a block do together. Blocks are whole warps, in one dimension.
namespace winnow::gpu {

using Bf16 = uint16_t;            // its bits
using Wide = unsigned long long;  // NOLINT(google-runtime-int): the type that atomics take

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;
inline constexpr float kLog2E = 1.44269504088896341F;

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Threads() { return static_cast<int>(blockDim.x); }
__device__ inline int Lane() { return Thread() % kWarp; }
__device__ inline int Warp() { return Thread() / kWarp; }
__device__ inline int Warps() { return Threads() / kWarp; }
__device__ inline int BlockX() { return static_cast<int>(blockIdx.x); }
__device__ inline int BlockY() { return static_cast<int>(blockIdx.y); }
__device__ inline int BlocksX() { return static_cast<int>(gridDim.x); }

// Calls `function` with each of [0, count), spread over the grid.
template <typename Function>
__device__ void AcrossGrid(size_t count, const Function& function) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride)
    function(i);
}

__device__ inline float Low(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float High(uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }
__device__ inline Bf16 Narrow(float value) { return static_cast<Bf16>(PackBfloat16(value, 0)); }

// An integer that is ordered as the floats are, with -0 equal to 0.
__device__ inline uint32_t Ordered(float value) {
  const uint32_t bits = __float_as_uint(value == 0 ? 0.0F : value);
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};
struct Min {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return b < a ? b : a;
  }
};

// Over the lanes that differ only in the bits from kFirst up to below kEnd. All get the result.
template <int kFirst = 1, int kEnd = kWarp, typename T, typename Op>
__device__ T WarpReduce(T value, Op op) {
#pragma unroll
  for (int bit = kFirst; bit < kEnd; bit *= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  return value;
}

// All threads get the result. It is also a barrier.
template <typename T, typename Op>
__device__ T BlockReduce(T value, Op op) {
  __shared__ T of_warps[kWarp];
  value = WarpReduce(value, op);
  if (Lane() == 0) of_warps[Warp()] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < Warps(); ++warp) value = op(value, of_warps[warp]);
  __syncthreads();
  return value;
}

struct Scan {
  int before;  // the sum over the threads before this one
  int total;
};

// It is also a barrier.
__device__ inline Scan BlockScan(int value) {
  __shared__ int of_warps[kWarp];
  int through = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, through, distance);
    if (Lane() >= distance) through += earlier;
  }
  if (Lane() == kWarp - 1) of_warps[Warp()] = through;
  __syncthreads();
  Scan scan{through - value, 0};
  for (int warp = 0; warp < Warps(); ++warp) {
    if (warp < Warp()) scan.before += of_warps[warp];
    scan.total += of_warps[warp];
  }
  __syncthreads();
  return scan;
}

}  // namespace winnow::gpu
