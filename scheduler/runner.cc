#include "scheduler/runner.h"

#include <algorithm>
#include <optional>

namespace winnow {
namespace {

Request& RequestOf(Sequence* sequence) { return static_cast<Request&>(*sequence); }

}  // namespace

Runner::Runner(const ServedModel& served)
    : model_(served.model),
      kernels_(*model_.device.kernels),
      transformer_(model_.config, model_.weights,
                   served.predictor ? &served.predictor->network : nullptr, kernels_,
                   served.capacity.planner.step_tokens),
      pool_(model_.device.AllocatePool(served.capacity.pool_pages, model_.config.head_dim)),
      position_bytes_(SizeOf(pool_.dtype) * model_.config.layers *
                      transformer_.heads().query_width()),
      seats_(served.capacity.planner.seats),
      recent_(
          kernels_.Allocate<std::byte>(position_bytes_ * seats_ * Recording::kMostRecentQueries)),
      alternatives_(static_cast<size_t>(served.capacity.planner.step_tokens) * kMaxLogprobs) {}

void Runner::Submit(const Plan& plan) {
  for (const Plan::Transfer& transfer : plan.swaps_out) SwapOut(transfer);
  for (const Plan::Transfer& transfer : plan.swaps_in) SwapIn(transfer);

  batch_.Clear();
  results_.rows.clear();
  results_.owners.clear();
  results_.lengths.clear();
  for (const Plan::Chunk& chunk : plan.chunks) AddToBatch(chunk);
  if (!plan.chunks.empty()) transformer_.Forward(batch_, pool_);
  ReadOutputs();
  for (const Plan::Eviction& eviction : plan.evictions) Evict(eviction);
}

RecentQueries Runner::RecentOf(const Request& request, int seat) const {
  return {recent_ + position_bytes_ * seat, request.recording.recent_queries,
          position_bytes_ * seats_};
}

template <typename Visit>
void Runner::ForEachSwapped(const Plan::Transfer& transfer, const Visit& visit) const {
  for (const size_t page : transfer.pages) {
    visit(pool_.data + page * pool_.page_bytes(), pool_.page_bytes());
    visit(pool_.positions + page * kPageEntries, kPageEntries * sizeof(int32_t));
    visit(pool_.scores + page * kPageEntries, kPageEntries * sizeof(float));
  }
  const RecentQueries recent = RecentOf(RequestOf(transfer.sequence), transfer.seat);
  for (int row = 0; row < recent.count; ++row) {
    visit(recent.data + row * recent.row_stride, position_bytes_);
  }
}

void Runner::SwapOut(const Plan::Transfer& transfer) {
  std::vector<std::byte>& swapped = RequestOf(transfer.sequence).swapped;
  size_t offset = 0;
  ForEachSwapped(transfer, [&](const void*, size_t bytes) { offset += bytes; });
  swapped.resize(std::exchange(offset, 0));
  ForEachSwapped(transfer, [&](const void* from, size_t bytes) {
    kernels_.Copy(from, bytes, &swapped[std::exchange(offset, offset + bytes)]);
  });
}

void Runner::SwapIn(const Plan::Transfer& transfer) {
  const std::vector<std::byte> swapped = std::move(RequestOf(transfer.sequence).swapped);
  size_t offset = 0;
  ForEachSwapped(transfer, [&](void* to, size_t bytes) {
    kernels_.Copy(&swapped[std::exchange(offset, offset + bytes)], bytes, to);
  });
}

void Runner::AddToBatch(const Plan::Chunk& chunk) {
  const Request& request = RequestOf(chunk.sequence);
  Segment segment{.cells = chunk.cells, .position = chunk.position};
  if (const Replay* replay = chunk.replay) {
    batch_.Add(std::span(replay->tokens).subspan(chunk.replayed, chunk.count), segment, 0,
               [replay, replayed = chunk.replayed + chunk.count](const LayerView& layer) {
                 replay->observe(layer, replayed);
               });
    return;
  }
  segment.recent = RecentOf(request, chunk.seat);
  segment.predicted = request.recording.predictions;
  batch_.Add(std::span(request.tokens).subspan(chunk.position, chunk.count), segment,
             AddOutputs(chunk));
}

// Returns how many of the chunk's last rows need logits.
int Runner::AddOutputs(const Plan::Chunk& chunk) {
  Request& request = RequestOf(chunk.sequence);
  const size_t before = results_.rows.size();
  const auto add = [&](LogitsRow row, std::optional<int> alternatives) {
    row.wants_logprob = alternatives.has_value();
    row.top = std::span(alternatives_)
                  .subspan(results_.rows.size() * kMaxLogprobs, alternatives.value_or(0));
    results_.rows.push_back(row);
    results_.owners.push_back(&request);
  };
  // Tokens that run again after a preemption have theirs already.
  const int end = std::min(chunk.position + chunk.count, request.prompt_length - 1);
  while (request.prompt_logprobs && request.prompt_logprobs_made < end) {
    add({.token = request.tokens[++request.prompt_logprobs_made]}, request.prompt_logprobs);
  }
  if (chunk.samples) add(request.sampler.Next(), request.logprobs);
  return static_cast<int>(results_.rows.size() - before);
}

void Runner::ReadOutputs() {
  const int vocabulary = model_.config.vocab_size;
  const int outputs = static_cast<int>(results_.rows.size());
  for (int first = 0; first < outputs; first += Transformer::kLogitRows) {
    const int count = std::min(Transformer::kLogitRows, outputs - first);
    const std::span<LogitsRow> rows = std::span(results_.rows).subspan(first, count);
    float* logits = transformer_.Logits(first, count);
    for (LogitsRow& row : rows) row.logits = std::exchange(logits, logits + vocabulary);
    kernels_.ReadLogits(rows, vocabulary, model_.drawable_tokens);
  }
  for (int i = 0; i < outputs; ++i) {
    if (!results_.rows[i].rule) continue;
    results_.owners[i]->tokens.push_back(results_.rows[i].token);
    results_.owners[i]->sampler.Accept(results_.rows[i].token);
  }
}

void Runner::Evict(const Plan::Eviction& eviction) {
  const Cut& cut = eviction.cut;
  const CacheView cache{pool_, transformer_.heads(), eviction.cells,
                        RecentOf(RequestOf(eviction.sequence), eviction.seat), cut.position};
  if (cut.scorer) cut.scorer->Score(cut, cache, kernels_);
  kernels_.Evict(cache, cut.candidates, cut.selection,
                 results_.lengths.emplace_back(cache.cells.count));
}

}  // namespace winnow
