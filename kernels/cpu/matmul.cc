// The matrix product over packed weights.
//
// A matrix is stored as panels of kTileColumns outputs, each [steps][kTileColumns][kPack], so that
// a tile reads one contiguous stream. A gated panel is a strip of the gate and the same strip of
// the up projection.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

// A task's weights stay in the level-2 cache while its rows pass by, beside the next task's.
constexpr size_t kTaskBytes = size_t{128} << 10;
constexpr int kTaskRows = 44 * kTileRows;
// With this few rows, all of them stay in cache instead, and a task is one panel.
constexpr int kCachedRows = 32;

template <typename T>
struct Panels {
  explicit Panels(const Matrix& matrix)
      : width(matrix.gated ? kLanes : kTileColumns),
        count(CeilDiv(matrix.width(), width)),
        steps(CeilDiv(matrix.inputs, kPack<T>)),
        elements(static_cast<size_t>(steps) * kStride) {}

  static constexpr size_t kStride = size_t{kTileColumns} * kPack<T>;

  // Where the weight from `input` lies among those of one output.
  static size_t Offset(int input) { return input / kPack<T> * kStride + input % kPack<T>; }

  int width;  // of a panel's result
  int count;
  int steps;
  size_t elements;
};

// The matrix row behind a column of a panel, or -1 for padding.
int SourceRow(const Matrix& matrix, int panel, int column) {
  const int output = matrix.gated ? panel * kLanes + column % kLanes : panel * kTileColumns + column;
  if (output >= matrix.width()) return -1;
  return matrix.gated && column >= kLanes ? matrix.width() + output : output;
}

template <typename T>
Matrix Pack(const Matrix& host, Arena& arena, ThreadPool& pool) {
  const Panels<T> panels(host);
  auto* data = static_cast<T*>(arena.Allocate(panels.count * panels.elements * sizeof(T)));
  auto* bias = static_cast<float*>(
      host.bias ? arena.Allocate(sizeof(float) * panels.count * kTileColumns) : nullptr);
  pool.Run(panels.count, [&](int panel) {
    for (int column = 0; column < kTileColumns; ++column) {
      const int row = SourceRow(host, panel, column);
      if (row < 0) continue;
      const T* from = static_cast<const T*>(host.data) + static_cast<size_t>(row) * host.inputs;
      T* to = data + panel * panels.elements + column * kPack<T>;
      int input = 0;
      for (; input + kPack<T> <= host.inputs; input += kPack<T>, to += panels.kStride) {
        hwy::CopyBytes<4>(from + input, to);
      }
      if (input < host.inputs) *to = from[input];
      if (bias) bias[panel * kTileColumns + column] = host.bias[row];
    }
  });
  Matrix packed = host;
  packed.data = data;
  packed.bias = bias;
  return packed;
}

Matrix PackMatrix(const Matrix& host, Arena& arena, ThreadPool& pool) {
  return host.dtype == DType::kBfloat16 ? Pack<Bfloat16>(host, arena, pool)
                                        : Pack<float>(host, arena, pool);
}

void Embed(const Matrix& table, std::span<const uint32_t> tokens, float* out, ThreadPool& pool) {
  WithElement(table.dtype, [&]<typename T>(T) {
    const Panels<T> panels(table);
    pool.Run(tokens.size(), [&](int row) {
      const T* from = static_cast<const T*>(table.data) +
                      tokens[row] / kTileColumns * panels.elements +
                      tokens[row] % kTileColumns * kPack<T>;
      float* to = out + static_cast<size_t>(row) * table.inputs;
      for (int i = 0; i < table.inputs; ++i) to[i] = ToFloat(from[panels.Offset(i)]);
    });
  });
}

HWY_INLINE Floats Silu(Floats x) {
  const Floats power = hn::Min(hn::Mul(x, Splat(-std::numbers::log2e_v<float>)), Splat(126));
  return hn::Div(x, hn::Add(Splat(1), Exp2(power)));
}

HWY_INLINE void Write(Floats value, Epilogue epilogue, float* to, int count) {
  StoreSome(epilogue == Epilogue::kAdd ? hn::Add(value, LoadSome(to, count)) : value, to, count);
  if (HWY_UNLIKELY(epilogue == Epilogue::kGelu)) {
    for (int i = 0; i < std::min(count, kLanes); ++i) {
      to[i] *= 0.5F * (1 + std::erf(to[i] / std::numbers::sqrt2_v<float>));
    }
  }
}

// Turns a tile's sums into its part of the result. `out` is the tile's first row.
void Finish(const Matrix& matrix, int panel, const float* sums, int rows, Epilogue epilogue,
            float* out) {
  const int width = matrix.width();
  const int column = panel * (matrix.gated ? kLanes : kTileColumns);
  const int count = width - column;
  const float* bias = matrix.bias ? matrix.bias + panel * kTileColumns : nullptr;
  out += column;
  for (int row = 0; row < rows; ++row, sums += kTileColumns, out += width) {
    const Floats first = bias ? hn::Add(Load(sums), Load(bias)) : Load(sums);
    const Floats second =
        bias ? hn::Add(Load(sums + kLanes), Load(bias + kLanes)) : Load(sums + kLanes);
    if (matrix.gated) {
      Write(hn::Mul(Silu(first), second), epilogue, out, count);
    } else {
      Write(first, epilogue, out, count);
      if (count > kLanes) Write(second, epilogue, out + kLanes, count - kLanes);
    }
  }
}

template <typename T>
HWY_NOINLINE void PanelProduct(const Left<T>* left, int rows, const T* panel, int steps,
                               const T* ahead, size_t ahead_stride, float* sums) {
  constexpr int kStrip = kLanes * kPack<T>;
  WithTile(rows, [&](auto tile) HWY_ATTR {
    tile.Clear();
    tile.template Add<T>(left, steps * kPack<T>,
                         {{panel, panel + kStrip}, 2 * kStrip, {ahead, ahead + kStrip}, ahead_stride},
                         steps);
    tile.Save(sums, kTileColumns);
  });
}

// The input as the tiles read it: in their type, and in whole steps.
template <typename T>
const Left<T>* PrepareInput(const float* in, int rows, int inputs, ThreadPool& pool) {
  const int padded = RoundUp(inputs, kPack<T>);
  if constexpr (hwy::IsSame<Left<T>, float>()) {
    if (padded == inputs) return in;
  }
  thread_local Scratch<Left<T>> scratch;
  Left<T>* prepared = scratch.Get(static_cast<size_t>(rows) * padded);
  pool.Run(CeilDiv(rows, kCachedRows), [&](int task) HWY_ATTR {
    for (size_t row = task * kCachedRows; row < std::min<size_t>(rows, (task + 1) * kCachedRows);
         ++row) {
      prepared[(row + 1) * padded - 1] = FromFloat<Left<T>>(0);
      Convert(in + row * inputs, inputs, prepared + row * padded);
    }
  });
  return prepared;
}

template <typename T>
void MultiplyAs(const Matrix& matrix, const float* in, int rows, Epilogue epilogue, float* out,
                ThreadPool& pool) {
  const Panels<T> panels(matrix);
  const Left<T>* left = PrepareInput<T>(in, rows, matrix.inputs, pool);
  const int most_panels = std::min<int>(kTaskBytes / (panels.elements * sizeof(T)),
                                        panels.count / (8 * pool.threads()));
  const int task_panels = rows <= kCachedRows ? 1 : std::max(most_panels, 1);
  const int groups = CeilDiv(panels.count, task_panels);
  const int blocks = CeilDiv(rows, kTaskRows);

  pool.Run(blocks * groups, [&](int task) HWY_ATTR {
    const int first_row = rows * (task / groups) / blocks;
    const RowTiles tiles(rows * (task / groups + 1) / blocks - first_row);
    const int first_panel = task % groups * task_panels;
    const int end_panel = std::min(first_panel + task_panels, panels.count);
    const T* weights = static_cast<const T*>(matrix.data);

    // The next task's weights arrive at an even pace, while all of this task's tiles run.
    const T* ahead = weights + end_panel * panels.elements;
    const size_t ahead_stride = CeilDiv<size_t>(panels.kStride, tiles.count());

    HWY_ALIGN float sums[kTileRows * kTileColumns];
    for (int tile = 0; tile < tiles.count(); ++tile) {
      const size_t row = first_row + tiles.First(tile);
      const int tile_rows = tiles.Rows(tile);
      for (int panel = first_panel; panel < end_panel; ++panel) {
        PanelProduct<T>(left + row * panels.steps * kPack<T>, tile_rows,
                        weights + panel * panels.elements, panels.steps, ahead, ahead_stride, sums);
        ahead += panels.steps * ahead_stride;
        Finish(matrix, panel, sums, tile_rows, epilogue, out + row * matrix.width());
      }
    }
  });
}

void Multiply(const Matrix& matrix, const float* in, int rows, Epilogue epilogue, float* out,
              ThreadPool& pool) {
  WithElement(matrix.dtype,
              [&]<typename T>(T) { MultiplyAs<T>(matrix, in, rows, epilogue, out, pool); });
}

std::string TargetName() { return hwy::TargetName(HWY_TARGET) + std::string(kPairDot ? "+BF16" : ""); }

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {
HWY_EXPORT(PackMatrix);
HWY_EXPORT(Embed);
HWY_EXPORT(Multiply);
HWY_EXPORT(TargetName);

std::string CpuKernels::Name() const { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

Matrix CpuKernels::PackMatrix(const Matrix& host) {
  return HWY_DYNAMIC_DISPATCH(PackMatrix)(host, arena_, pool_);
}

void CpuKernels::Embed(const Matrix& table, std::span<const uint32_t> tokens, float* out) {
  HWY_DYNAMIC_DISPATCH(Embed)(table, tokens, out, pool_);
}

void CpuKernels::Multiply(const Matrix& matrix, const float* in, int rows, Epilogue epilogue,
                          float* out) {
  HWY_DYNAMIC_DISPATCH(Multiply)(matrix, in, rows, epilogue, out, pool_);
}

}  // namespace winnow
#endif
