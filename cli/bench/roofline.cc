#include "cli/bench/roofline.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace winnow {
namespace {

// KVzap thins the cache all along: towards its budget, or else by a steady share.
std::vector<double> ThinnedLengths(const v1::KvZap& policy, int prompt, int steps, double last) {
  std::vector<double> lengths(steps);
  for (int step = 0; step < steps; ++step) {
    const double uncut = prompt + step + 1;
    lengths[step] = policy.has_budget() ? last : last * uncut / (prompt + steps);
  }
  return lengths;
}

// The other policies leave a fixed part, and a tail that grows by an entry a step. R-KV and
// Streaming cut the tail back to their budget; the report's last length then gives the fixed part.
std::vector<double> SawtoothLengths(const v1::CacheReport& cache, int prompt, int steps,
                                    double last) {
  double budget = std::numeric_limits<double>::infinity();
  double buffer = 0;
  const auto take = [&](const auto& policy) {
    budget = policy.budget();
    buffer = policy.buffer();
  };
  if (cache.eviction().has_rkv()) take(cache.eviction().rkv());
  if (cache.eviction().has_streaming()) take(cache.eviction().streaming());

  const bool cuts_at_marks = cache.eviction().has_contourkv() || cache.eviction().has_compactor();
  const bool compressed = cuts_at_marks && !cache.marks().empty();
  double tail = prompt;
  tail -= compressed ? *cache.marks().rbegin() : cache.protected_tokens();
  std::vector<double> lengths(steps);
  for (double& length : lengths) {
    if (tail >= budget + buffer) tail = budget;
    length = ++tail;
  }
  const double fixed = std::max(last - tail, 0.0);
  for (double& length : lengths) length += fixed;
  return lengths;
}

double LayerWeights(const v1::ModelShape& shape) {
  const double attention = 2.0 * (shape.heads() + shape.kv_heads()) * shape.head_dim();
  return (attention + 3.0 * shape.intermediate_size()) * shape.hidden_size() * shape.layers();
}

}  // namespace

RequestWork WorkOf(const v1::GenerateResponse& response, double bytes_per_token) {
  const v1::CacheReport& cache = response.cache();
  const int prompt = static_cast<int>(response.usage().prompt_tokens());
  const int steps = std::max(static_cast<int>(response.usage().completion_tokens()) - 1, 0);
  const double last = static_cast<double>(cache.bytes()) / bytes_per_token;
  RequestWork work = {prompt, cache.eviction().has_kvzap()
                                  ? ThinnedLengths(cache.eviction().kvzap(), prompt, steps, last)
                                  : SawtoothLengths(cache, prompt, steps, last)};
  work.cached_tokens = static_cast<int>(response.usage().cached_tokens());
  // Reports count whole pages, but no cache is longer than its tokens.
  double uncut = prompt;
  for (double& length : work.cache_lengths) length = std::min(length, ++uncut);
  return work;
}

Roofline::Roofline(const v1::GetServerInfoResponse& server, const MachineLimits& machine)
    : machine_(machine),
      step_tokens_(server.limits().max_num_batched_tokens()),
      layer_weights_(LayerWeights(server.shape())),
      head_weights_(static_cast<double>(server.shape().vocab_size()) *
                    server.shape().hidden_size()),
      weight_bytes_(server.dtype() == "float32" ? 4 : 2),
      entry_bytes_(static_cast<double>(server.pool().bytes_per_token())),
      attention_flops_(4.0 * server.shape().layers() * server.shape().heads() *
                       server.shape().head_dim()) {}

Roofline::Seconds Roofline::Time(std::span<const RequestWork> requests, int concurrency) const {
  Seconds seconds;
  while (!requests.empty()) {
    const auto wave = requests.first(std::min<size_t>(concurrency, requests.size()));
    seconds.prefill += PrefillSeconds(wave);
    seconds.decode += DecodeSeconds(wave);
    requests = requests.subspan(wave.size());
  }
  return seconds;
}

// Only a prompt's last token needs the output matrix.
double Roofline::PrefillSeconds(std::span<const RequestWork> wave) const {
  double tokens = 0;
  double flops = 0;
  for (const RequestWork& request : wave) {
    const double length = request.prompt_tokens - request.cached_tokens;
    tokens += length;
    flops += 2 * (layer_weights_ * length + head_weights_) +
             attention_flops_ * length * (request.cached_tokens + (length + 1) / 2);
  }
  const double steps = std::ceil(tokens / step_tokens_);
  return Cost((steps * layer_weights_ + head_weights_) * weight_bytes_ + tokens * entry_bytes_,
              flops);
}

double Roofline::DecodeSeconds(std::span<const RequestWork> wave) const {
  const double weights = layer_weights_ + head_weights_;
  double seconds = 0;
  for (size_t step = 0;; ++step) {
    int batch = 0;
    double entries = 0;
    for (const RequestWork& request : wave) {
      if (step >= request.cache_lengths.size()) continue;
      ++batch;
      entries += request.cache_lengths[step];
    }
    if (batch == 0) return seconds;
    seconds += Cost(weights * weight_bytes_ + entries * entry_bytes_,
                    2 * weights * batch + entries * attention_flops_);
  }
}

double Roofline::Cost(double bytes, double flops) const {
  return std::max(bytes / machine_.bytes_per_second, flops / machine_.flops_per_second);
}

}  // namespace winnow
