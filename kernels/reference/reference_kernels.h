#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "kernels/host_kernels.h"

namespace winnow {

// The plain twin of every kernel: scalar loops in double precision, written to be read. It is what
// the other implementations are compared with, and far too slow to serve.
class ReferenceKernels final : public HostKernels {
 public:
  std::string Name() const override { return "reference"; }
  using Kernels::Allocate;
  void* Allocate(size_t bytes) override { return blocks_.emplace_back(bytes).data(); }

  // forward.cc
  Matrix PackMatrix(const Matrix& host) override;
  void Embed(const Matrix& table, std::span<const uint32_t> tokens, float* out) override;
  void Multiply(const Matrix& matrix, const float* in, int rows, Epilogue epilogue,
                float* out) override;
  void RmsNorm(const float* in, int rows, int width, const float* weight, float epsilon,
               float* out) override;
  void RotateAndStore(const LayerBatch& batch, const StoreArgs& args) override;
  void Attend(const LayerBatch& batch, float* out) override;
  void ReadLogits(std::span<LogitsRow> rows, int width, int drawable) override;

  // eviction.cc
  void ScoreRkv(const CacheView& cache, int span, int window, float mix_lambda) override;
  void ScoreWindow(const CacheView& cache, int span, int queries) override;
  void ScoreReconstruction(const LayerBatch& batch, const Segment& segment,
                           const ReconstructionArgs& args) override;
  void Evict(const CacheView& cache, const Candidates& candidates, const Selection& selection,
             std::span<int32_t> lengths) override;

 private:
  std::deque<std::vector<std::byte>> blocks_;
};

}  // namespace winnow
