#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "kernels/paged_cache.h"
#include "kernels/queue.h"

namespace winnow {

// A weight matrix, in whatever layout the Kernels that packed it reads fastest.
struct Matrix {
  DType dtype = DType::kBfloat16;
  int outputs = 0;
  int inputs = 0;
  // It stacks a gate on an up projection, and its product is silu(gate) * up: half as wide.
  bool gated = false;
  const void* data = nullptr;
  const float* bias = nullptr;  // [outputs], or null; packing moves it into `data`

  WINNOW_ANYWHERE int width() const { return gated ? outputs / 2 : outputs; }
};

enum class Epilogue : uint8_t { kStore, kAdd, kGelu };

struct Heads {
  int queries = 0;
  int kv = 0;
  int dim = 0;

  WINNOW_ANYWHERE int group() const { return queries / kv; }
  WINNOW_ANYWHERE int query_width() const { return queries * dim; }
  // A projected row is its queries, then its keys, then its values.
  WINNOW_ANYWHERE int projected_width() const { return (queries + 2 * kv) * dim; }
};

// A request's newest `count` queries after RoPE, in the pool's type. Position p's are in row
// p % count, as [layers][query_width].
struct RecentQueries {
  std::byte* data = nullptr;
  int count = 0;
  size_t row_stride = 0;  // bytes

  template <typename T>
  WINNOW_ANYWHERE T* At(int position, int layer, const Heads& heads) const {
    return reinterpret_cast<T*>(data + position % count * row_stride) + layer * heads.query_width();
  }
};

// Consecutive rows of a batch that belong to one request. They are its cells' newest entries.
struct Segment {
  Cells cells;
  int first_row = 0;
  int rows = 0;
  int position = 0;        // of the first row
  RecentQueries recent;    // count 0: none are kept
  bool predicted = false;  // new entries take the predictor's scores; otherwise 0
};

// One layer of a batch.
struct LayerBatch {
  PagePool pool;
  Heads heads;
  int layer = 0;
  std::span<const Segment> segments;
  float* projected = nullptr;  // [rows][projected_width]
};

// In place of a token, kDrawnToken + i stands for one that the host has not seen: see FeedTokens.
inline constexpr uint32_t kDrawnToken = uint32_t{1} << 31;

struct Frequencies {
  const float* inverse = nullptr;  // [count]
  int count = 0;                   // half of a head
  float scale = 1;                 // of the cosines and sines
};

struct StoreArgs {
  const float* rotations = nullptr;   // [rows][dim]: the cosines, then the sines
  const float* query_norm = nullptr;  // [dim], or null
  const float* key_norm = nullptr;    // [dim], or null
  float norm_epsilon = 0;
  const float* predictions = nullptr;  // [rows][kv]
};

// One request's cache, between steps.
struct CacheView {
  PagePool pool;
  Heads heads;
  Cells cells;
  RecentQueries recent;
  int position = 0;  // tokens processed
};

// The rows of one segment that repeat a chunk of the context, in one layer.
struct ReconstructionArgs {
  int replayed = 0;        // the replay's own entries so far, this segment's included
  int chunk_distance = 0;  // from the chunk's first entry to the replay's first
  int chunk_entries = 0;
  // For KVzip+; both null for KVzip.
  const float* output_gram = nullptr;  // [queries][dim][dim]: WᵀW of each head's block of o_proj
  const float* inputs = nullptr;       // [rows][input_width]: the batch after input_layernorm
  int input_width = 0;
};
// The first entries of a cell take part in every chunk's softmax.
inline constexpr int kReconstructionSinks = 4;

struct TokenCount {
  uint32_t token = 0;
  int32_t count = 0;  // in the answer; 0 for a token of the prompt alone
};

struct SamplingRule {
  float temperature = 1;  // 0 is greedy
  float top_p = 1;
  int top_k = 0;  // 0 is off
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
};

struct Logprob {
  uint32_t token = 0;
  float value = 0;
};

// What to read from one row of logits.
struct LogitsRow {
  float* logits = nullptr;  // overwritten
  // If set, `token` is drawn by this rule; otherwise it is given.
  const SamplingRule* rule = nullptr;
  std::span<const TokenCount> seen;  // for the penalties
  double uniform = 0;                // in [0, 1)
  bool wants_logprob = false;
  std::span<Logprob> top;  // out, if `wants_logprob`: the likeliest tokens, best first
  // If set, `token` is also written here, on the device; 0 if the logits are not finite.
  uint32_t* drawn = nullptr;
  bool follows_drawn = false;  // `drawn` holds the answer's last token, which `seen` lacks

  uint32_t token = 0;
  float logprob = 0;   // out, if `wants_logprob`
  bool finite = true;  // out: false if the logits were not, and nothing else was set
};

// What a preempted request takes to the host's memory.
struct SwapSet {
  PagePool pool;
  std::span<const PageId> pages;
  std::span<std::byte> extra;  // on the device
};

// A SwapSet's contents, on the host. It must not outlive the Kernels that made it.
class Parcel {
 public:
  virtual ~Parcel() = default;
};

// Everything that runs on a device. Pointers are the device's, and spans the host's unless they say
// otherwise; cells have both. Activations are float32, in rows without padding.
class Kernels : public Queue {
 public:
  virtual std::string Name() const = 0;

  // Announces the segments of the calls that follow. Of `rows`, those past the last segment are
  // padding: they store nothing, and their results mean nothing.
  virtual void Bind(const Heads& heads, std::span<const Segment> segments, int rows) = 0;

  // Replaces each kDrawnToken + i among the device's `tokens` with drawn[i].
  virtual void FeedTokens(std::span<uint32_t> tokens, const uint32_t* drawn) = 0;
  // Writes StoreArgs::rotations.
  virtual void ComputeRotations(std::span<const Segment> segments, const Frequencies& frequencies,
                                float* out) = 0;

  // `host.data` is row-major [outputs][inputs], and `host.bias` is on the host too.
  virtual Matrix PackMatrix(const Matrix& host) = 0;
  // out[i] = row tokens[i] of `table`. The tokens are on the device.
  virtual void Embed(const Matrix& table, std::span<const uint32_t> tokens, float* out) = 0;
  // out [rows][width] from in [rows][inputs] times the transposed matrix.
  virtual void Multiply(const Matrix& matrix, const float* in, int rows, Epilogue epilogue,
                        float* out) = 0;
  virtual void RmsNorm(const float* in, int rows, int width, const float* weight, float epsilon,
                       float* out) = 0;

  // Norms and rotates the queries and keys in place, and writes the rows' entries and recent
  // queries.
  virtual void RotateAndStore(const LayerBatch& batch, const StoreArgs& args) = 0;
  // Causal attention of each segment's rows over its cells: out [rows][query_width].
  virtual void Attend(const LayerBatch& batch, float* out) = 0;

  // R-KV's score, among each cell's newest `span` entries, for all but the last `window`.
  virtual void ScoreRkv(const CacheView& cache, int span, int window, float mix_lambda) = 0;
  // The smoothed mean attention of the last `queries` queries, for the newest `span` entries.
  virtual void ScoreWindow(const CacheView& cache, int span, int queries) = 0;
  // Raises each of the chunk's scores to the largest weight that a row of `segment` gives it.
  virtual void ScoreReconstruction(const LayerBatch& batch, const Segment& segment,
                                   const ReconstructionArgs& args) = 0;

  // Drops the candidates that `selection` does not keep, and packs the survivors in time order.
  // Writes each cell's new length to the host's `lengths`.
  virtual void Evict(const CacheView& cache, const Candidates& candidates,
                     const Selection& selection, std::span<int32_t> lengths) = 0;

  // No page may be written by one copy and named by another. Unless `with_scores`, each
  // destination's scores become 0, even if it is its own source.
  virtual void CopyPages(const PagePool& pool, std::span<const PageCopy> copies,
                         bool with_scores) = 0;
  // Sets memory aside for parcels, where that is slow to come by.
  virtual void ReserveSwap(size_t /*bytes*/) {}
  virtual std::unique_ptr<Parcel> SwapOut(const SwapSet& set) = 0;
  // `set` must be as large as the one that was swapped out.
  virtual void SwapIn(std::unique_ptr<Parcel> parcel, const SwapSet& set) = 0;
  // For each position, writes how many of the cells hold it.
  virtual void CountHolders(const PagePool& pool, const Cells& cells,
                            std::span<int32_t> holders) = 0;

  // Rows have `width` logits, of which only the first `drawable` may be drawn.
  virtual void ReadLogits(std::span<LogitsRow> rows, int width, int drawable) = 0;
};

}  // namespace winnow
