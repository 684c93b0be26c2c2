// Ragged paged attention, for decode and prefill alike. The query heads that share a cell are rows
// of one small matrix product, so its pages are read once for the whole group.

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/key_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

// Entries for each step of the online softmax. Their keys and values stay in cache for all tiles.
constexpr int kBlockPages = 8;
constexpr int kBlock = kBlockPages * kPageEntries;
// Query rows (tokens times the group) of one task, roughly.
constexpr int kTaskRows = 96;

struct Task {
  const Segment* segment;
  int kv;
  int first_token;
  int tokens;
};

// out[row] = out[row] * rescale[row] + weights[row] times the values of entries [begin, end).
// Meanwhile it fetches the keys of the next block.
template <typename T>
HWY_NOINLINE void AddValues(const Cell& cell, int begin, int end, const Left<T>* weights, int rows,
                            const float* rescale, float* out, size_t out_stride) {
  const int dim = cell.pool.head_dim;
  const int first_page = begin / kPageEntries;
  const int pages = CeilDiv(end - begin, kPageEntries);
  const int last_page = (cell.length() - 1) / kPageEntries;
  const T* values[kBlockPages];
  const T* next_keys[kBlockPages];
  for (int i = 0; i < pages; ++i) {
    values[i] = cell.pool.Values<T>(cell.Page(first_page + i));
    next_keys[i] = cell.pool.Keys<T>(cell.Page(std::min(first_page + kBlockPages + i, last_page)));
  }
  constexpr int kStrip = kLanes * kPack<T>;
  const size_t stride = dim * kPack<T>;
  WithTile(rows, [&](auto tile) HWY_ATTR {
    for (int column = 0; column < dim; column += kTileColumns) {
      tile.Resume(out + column, out_stride, rescale);
      for (int i = 0; i < pages; ++i) {
        const T* strip = values[i] + column * kPack<T>;
        const T* ahead = next_keys[i] + column * kPageEntries;
        const int entries = std::min(kPageEntries, end - begin - i * kPageEntries);
        tile.template Add<T>(weights + i * kPageEntries, kBlock,
                             {{strip, strip + kStrip}, stride, {ahead, ahead + kStrip}, 2 * kStrip},
                             CeilDiv(entries, kPack<T>));
      }
      tile.Save(out + column, out_stride);
    }
  });
}

// A row's running softmax.
struct Softmax {
  float max = -kInfinity;
  float sum = 0;

  // Turns `count` logits, whole vectors of which the first `visible` count, into weights.
  // Returns the factor for what was summed under the old maximum.
  HWY_INLINE float Absorb(float* logits, int visible, int count, float scale) {
    std::fill(logits + visible, logits + count, -kInfinity);
    const float old_max = max;
    max = std::max(max, MaxOf(logits, count));
    const float rescale = max == old_max ? 1 : std::exp((old_max - max) * scale);
    sum = sum * rescale + Exponentiate(logits, count, max, scale, logits);
    return rescale;
  }
};

template <typename T>
void RunTask(const LayerBatch& batch, const Task& task, float* out) {
  const Heads& heads = batch.heads;
  const int group = heads.group();
  const int dim = heads.dim;
  const int rows = task.tokens * group;
  const size_t first_row = task.segment->first_row + task.first_token;
  const Cell cell{batch.pool, task.segment->cells, batch.layer * heads.kv + task.kv};
  const int first_visible = cell.length() - task.segment->rows + task.first_token + 1;
  const auto visible_to = [&](int row) { return first_visible + row / group; };
  const float scale = 1 / std::sqrt(static_cast<float>(dim));

  // No earlier block has fetched the first one's keys.
  for (int page = 0; page < std::min(kBlockPages, CeilDiv(first_visible, kPageEntries)); ++page) {
    const T* keys = batch.pool.Keys<T>(cell.Page(page));
    for (int i = 0; i < kPageEntries * dim; i += 64 / sizeof(T)) hwy::Prefetch(keys + i);
  }

  thread_local Scratch<Left<T>> query_scratch;
  thread_local Scratch<float> sum_scratch;
  thread_local std::vector<Softmax> softmax_scratch;
  const size_t sum_stride = RoundUp(dim, kTileColumns);
  Left<T>* queries = query_scratch.Get(rows * dim);
  float* sums = sum_scratch.Get(rows * sum_stride);
  std::fill_n(sums, rows * sum_stride, 0.0F);
  softmax_scratch.assign(rows, {});
  Softmax* softmax = softmax_scratch.data();
  for (int token = 0; token < task.tokens; ++token) {
    Convert(batch.projected + (first_row + token) * heads.projected_width() + task.kv * group * dim,
            group * dim, queries + token * group * dim);
  }

  HWY_ALIGN float logits[kTileRows * kBlock];
  float rescale[kTileRows];
  const RowTiles tiles(rows);
  for (int begin = 0; begin < visible_to(rows - 1); begin += kBlock) {
    for (int tile = 0; tile < tiles.count(); ++tile) {
      const int first = tiles.First(tile);
      const int tile_rows = tiles.Rows(tile);
      const int end = std::min(begin + kBlock, visible_to(first + tile_rows - 1));
      if (end <= begin) continue;
      const int count = RoundUp(end - begin, kLanes);
      KeyProducts<T>(cell, begin, end, queries + first * dim, tile_rows, logits, kBlock, true);
      for (int i = 0; i < tile_rows; ++i) {
        const int visible = std::clamp(visible_to(first + i) - begin, 0, count);
        rescale[i] = softmax[first + i].Absorb(logits + i * kBlock, visible, count, scale);
      }
      float* tile_sums = sums + first * sum_stride;
      if constexpr (hwy::IsSame<Left<T>, float>()) {
        AddValues<T>(cell, begin, end, logits, tile_rows, rescale, tile_sums, sum_stride);
      } else {
        HWY_ALIGN Left<T> weights[kTileRows * kBlock];
        for (int i = 0; i < tile_rows; ++i) Convert(logits + i * kBlock, count, weights + i * kBlock);
        AddValues<T>(cell, begin, end, weights, tile_rows, rescale, tile_sums, sum_stride);
      }
    }
  }

  for (int row = 0; row < rows; ++row) {
    float* to = out + (first_row + row / group) * heads.query_width() +
                (task.kv * group + row % group) * dim;
    const Floats inverse = Splat(1 / softmax[row].sum);
    for (int i = 0; i < dim; i += kLanes) {
      StoreSome(hn::Mul(Load(sums + row * sum_stride + i), inverse), to + i, dim - i);
    }
  }
}

void Attend(const LayerBatch& batch, float* out, ThreadPool& pool) {
  thread_local std::vector<Task> task_scratch;
  std::vector<Task>& tasks = task_scratch;
  tasks.clear();
  const int task_tokens = std::max(1, kTaskRows / batch.heads.group());
  for (const Segment& segment : batch.segments) {
    for (int kv = 0; kv < batch.heads.kv; ++kv) {
      for (int token = 0; token < segment.rows; token += task_tokens) {
        tasks.push_back({&segment, kv, token, std::min(task_tokens, segment.rows - token)});
      }
    }
  }
  WithElement(batch.pool.dtype, [&]<typename T>(T) {
    pool.Run(tasks.size(), [&](int index) { RunTask<T>(batch, tasks[index], out); });
  });
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {
HWY_EXPORT(Attend);

void CpuKernels::Attend(const LayerBatch& batch, float* out) {
  HWY_DYNAMIC_DISPATCH(Attend)(batch, out, pool_);
}

}  // namespace winnow
#endif
