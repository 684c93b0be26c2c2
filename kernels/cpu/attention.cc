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
constexpr int kBlockPages = PagePrefetcher::kPages;
constexpr int kBlock = kBlockPages * kPageEntries;
// Query rows (tokens times the group) of one task, roughly.
constexpr int kTaskRows = 96;

// With this many tiles, widening a block once costs less than widening it in each.
constexpr int kTilesToWiden = 3;

struct Task {
  const Segment* segment;
  int kv;
  int first_token;
  int tokens;

  Cell cell(const LayerBatch& batch) const {
    return {batch.pool, segment->cells, batch.layer * batch.heads.kv + kv};
  }
};

// out[row] = out[row] * rescale[row] + weights[row] times the values of entries [begin, end).
template <typename T>
HWY_NOINLINE void AddValues(const Cell& cell, int begin, int end, const Left<T>* weights, int rows,
                            const float* rescale, float* out, size_t out_stride,
                            PagePrefetcher& prefetcher) {
  const int dim = cell.pool.head_dim;
  const int pages = CeilDiv(end - begin, kPageEntries);
  const T* values[kBlockPages];
  for (int i = 0; i < pages; ++i)
    values[i] = cell.pool.Values<T>(cell.Page(begin / kPageEntries + i));
  const size_t stride = dim * kPack<T>;
  WithTile(rows, [&](auto tile) HWY_ATTR {
    for (int column = 0; column < dim; column += kTileColumns) {
      tile.Resume(out + column, out_stride, rescale);
      for (int i = 0; i < pages; ++i) {
        const T* strip = values[i] + column * kPack<T>;
        const int steps = CeilDiv(std::min(kPageEntries, end - begin - i * kPageEntries), kDepth);
        tile.template Add<T>(weights + i * kPageEntries, kBlock,
                             {strip, strip + kLanes * kPack<T>, stride}, steps,
                             prefetcher.Take<T>(kPageEntries / kDepth));
      }
      tile.Save(out + column, out_stride);
    }
  });
}

// A float32 copy of one block of a bfloat16 cell, as a cell of its own.
class WidenedBlock {
 public:
  WidenedBlock(const Cell& from, int begin, int end) : length_(end - begin) {
    const int dim = from.pool.head_dim;
    thread_local Scratch<float> scratch;
    pool_ = {DType::kFloat32, dim, reinterpret_cast<std::byte*>(scratch.Get(2 * kBlock * dim))};
    for (int page = 0; page < CeilDiv(length_, kPageEntries); ++page) {
      const PageId source = from.Page(begin / kPageEntries + page);
      Widen(from.pool.Keys<Bfloat16>(source), dim, kPageEntries, pool_.Keys<float>(page));
      Widen(from.pool.Values<Bfloat16>(source), kPageEntries, dim, pool_.Values<float>(page));
    }
  }

  Cell cell() const { return {pool_, cells_, 0}; }

 private:
  static constexpr PageId kPageIds[kBlockPages] = {0, 1, 2, 3, 4, 5, 6, 7};

  // From [depth / 2][width][2] to [depth][width].
  static void Widen(const Bfloat16* from, int depth, int width, float* to) {
    const hn::Repartition<Bfloat16, FloatTag> pairs;
    for (int row = 0; row < depth; row += 2, from += 2 * width, to += 2 * width) {
      for (int i = 0; i < width; i += kLanes) {
        const auto both = hn::LoadU(pairs, from + 2 * i);
        StoreSome(hn::PromoteEvenTo(kFloats, both), to + i, width - i);
        StoreSome(hn::PromoteOddTo(kFloats, both), to + width + i, width - i);
      }
    }
  }

  int32_t length_;
  PagePool pool_;
  Cells cells_{1, kPageIds, &length_};
};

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

// One task's rows, on their way through the blocks of its cell.
template <typename T>
class Rows {
 public:
  Rows(const LayerBatch& batch, const Task& task)
      : heads_(batch.heads),
        group_(heads_.group()),
        count_(task.tokens * group_),
        first_visible_(task.cell(batch).length() - task.segment->rows + task.first_token + 1),
        first_token_(task.segment->first_row + task.first_token),
        first_column_(task.kv * group_ * heads_.dim),
        sum_stride_(RoundUp(heads_.dim, kTileColumns)) {
    thread_local Scratch<Left<T>> queries;
    thread_local Scratch<float> sums;
    thread_local Scratch<Softmax> softmax;
    queries_ = queries.Get(count_ * heads_.dim);
    sums_ = sums.Get(count_ * sum_stride_);
    softmax_ = softmax.Get(count_);
    std::fill_n(sums_, count_ * sum_stride_, 0.0F);
    std::fill_n(softmax_, count_, Softmax());
    for (int token = 0; token < task.tokens; ++token) {
      Convert(batch.projected + (first_token_ + token) * heads_.projected_width() + first_column_,
              group_ * heads_.dim, queries_ + token * group_ * heads_.dim);
    }
  }

  int tiles() const { return RowTiles(count_).count(); }
  // How many entries the last row sees.
  int end() const { return Visible(count_ - 1); }

  // Attends to the block from entry `begin`, which `cell` holds from entry `offset`.
  template <typename Stored>
  void Absorb(int begin, const Cell& cell, int offset, PagePrefetcher& prefetcher) {
    const float scale = 1 / std::sqrt(static_cast<float>(heads_.dim));
    HWY_ALIGN float logits[kTileRows * kBlock];
    float rescale[kTileRows];
    const RowTiles tiles(count_);
    for (int tile = 0; tile < tiles.count(); ++tile) {
      const int first = tiles.First(tile);
      const int rows = tiles.Rows(tile);
      const int entries = std::min(kBlock, Visible(first + rows - 1) - begin);
      if (entries <= 0) continue;
      const int padded = RoundUp(entries, kLanes);
      KeyProducts<Stored>(cell, offset, offset + entries, queries_ + first * heads_.dim, rows,
                          logits, kBlock, &prefetcher);
      for (int i = 0; i < rows; ++i) {
        const int visible = std::clamp(Visible(first + i) - begin, 0, padded);
        rescale[i] = softmax_[first + i].Absorb(logits + i * kBlock, visible, padded, scale);
      }
      const auto add_values = [&](const Left<T>* weights) {
        AddValues<Stored>(cell, offset, offset + entries, weights, rows, rescale,
                          sums_ + first * sum_stride_, sum_stride_, prefetcher);
      };
      if constexpr (hwy::IsSame<Left<T>, float>()) {
        add_values(logits);
      } else {
        HWY_ALIGN Left<T> weights[kTileRows * kBlock];
        for (int i = 0; i < rows; ++i) Convert(logits + i * kBlock, padded, weights + i * kBlock);
        add_values(weights);
      }
    }
  }

  void Write(float* out) const {
    for (int row = 0; row < count_; ++row) {
      float* to = out + (first_token_ + row / group_) * heads_.query_width() + first_column_ +
                  row % group_ * heads_.dim;
      const Floats inverse = Splat(1 / softmax_[row].sum);
      for (int i = 0; i < heads_.dim; i += kLanes) {
        StoreSome(hn::Mul(Load(sums_ + row * sum_stride_ + i), inverse), to + i, heads_.dim - i);
      }
    }
  }

 private:
  int Visible(int row) const { return first_visible_ + row / group_; }

  Heads heads_;
  int group_;
  int count_;
  int first_visible_;
  size_t first_token_;
  int first_column_;
  size_t sum_stride_;
  Left<T>* queries_;
  float* sums_;
  Softmax* softmax_;
};

// `next` is what this thread will probably run after it.
template <typename T>
void RunTask(const LayerBatch& batch, const Task& task, const Task& next, float* out) {
  const Cell cell = task.cell(batch);
  Rows<T> rows(batch, task);
  for (int begin = 0; begin < rows.end(); begin += kBlock) {
    const int end = std::min(begin + kBlock, rows.end());
    PagePrefetcher prefetcher = end < rows.end() ? PagePrefetcher(cell, end / kPageEntries)
                                                 : PagePrefetcher(next.cell(batch), 0);
    if constexpr (!hwy::IsSame<Left<T>, T>()) {
      if (rows.tiles() >= kTilesToWiden) {
        rows.template Absorb<float>(begin, WidenedBlock(cell, begin, end).cell(), 0, prefetcher);
        continue;
      }
    }
    rows.template Absorb<T>(begin, cell, begin, prefetcher);
    prefetcher.TakeRest();
  }
  rows.Write(out);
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
    pool.Run(tasks.size(), [&](int index) {
      RunTask<T>(batch, tasks[index], tasks[(index + 1) % tasks.size()], out);
    });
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
