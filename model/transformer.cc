#include "model/transformer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace winnow {

void Batch::Add(std::span<const uint32_t> tokens, Segment segment, int outputs, Observer observer) {
  segment.first_row = static_cast<int>(tokens_.size());
  segment.rows = static_cast<int>(tokens.size());
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  segments_.push_back(segment);
  outputs_.push_back(outputs);
  observers_.push_back(std::move(observer));
}

void Batch::Clear() {
  tokens_.clear();
  segments_.clear();
  outputs_.clear();
  observers_.clear();
}

Transformer::Transformer(const ModelConfig& config, const Weights& weights,
                         const EntryPredictor* predictor, Kernels& kernels, int max_rows)
    : config_(config),
      weights_(weights),
      predictor_(predictor),
      kernels_(kernels),
      heads_{config.heads, config.kv_heads, config.head_dim} {
  const auto buffer = [&](size_t width) { return kernels.Allocate<float>(width * max_rows); };
  residual_ = buffer(config.hidden_size);
  normed_ = buffer(config.hidden_size);
  projected_ = buffer(heads_.projected_width());
  attended_ = buffer(heads_.query_width());
  inner_ = buffer(
      std::max(config.intermediate_size, predictor ? predictor->layers[0].hidden.outputs : 0));
  rotations_ = buffer(config.head_dim);
  predictions_ = buffer(config.kv_heads);
  logits_ = kernels.Allocate<float>(size_t{kLogitRows} * config.vocab_size);
}

void Transformer::Forward(const Batch& batch, const PagePool& pool) {
  const int hidden = config_.hidden_size;
  const float epsilon = config_.norm_epsilon;
  const bool predicted = std::ranges::any_of(batch.segments_, &Segment::predicted);
  int rows = static_cast<int>(batch.tokens_.size());
  PrepareRotations(batch);
  kernels_.Embed(weights_.embedding, batch.tokens_, residual_);

  for (int index = 0; index < config_.layers; ++index) {
    const Weights::Layer& layer = weights_.layers[index];
    LayerBatch view{pool, heads_, index, batch.segments_, projected_};
    kernels_.RmsNorm(residual_, rows, hidden, layer.input_norm, epsilon, normed_);
    kernels_.Multiply(layer.projection, normed_, rows, Epilogue::kStore, projected_);
    if (predicted) Predict(index, rows);
    kernels_.RotateAndStore(view,
                            {rotations_, layer.query_norm, layer.key_norm, epsilon, predictions_});
    for (size_t i = 0; i < batch.segments_.size(); ++i) {
      if (const Batch::Observer& observe = batch.observers_[i]) {
        observe({kernels_, layer, view, batch.segments_[i], normed_, hidden});
      }
    }
    // Every entry now exists, so the rest of the last layer matters only to the logits.
    if (index == config_.layers - 1) {
      rows = KeepOutputRows(batch);
      view.segments = output_segments_;
      if (rows == 0) return;
    }
    kernels_.Attend(view, attended_);
    kernels_.Multiply(layer.output, attended_, rows, Epilogue::kAdd, residual_);
    kernels_.RmsNorm(residual_, rows, hidden, layer.mlp_norm, epsilon, normed_);
    kernels_.Multiply(layer.gate_and_up, normed_, rows, Epilogue::kStore, inner_);
    kernels_.Multiply(layer.down, inner_, rows, Epilogue::kAdd, residual_);
  }
  kernels_.RmsNorm(residual_, rows, hidden, weights_.final_norm, epsilon, normed_);
}

float* Transformer::Logits(int first_output, int rows) {
  kernels_.Multiply(weights_.head,
                    normed_ + static_cast<size_t>(first_output) * config_.hidden_size, rows,
                    Epilogue::kStore, logits_);
  return logits_;
}

void Transformer::PrepareRotations(const Batch& batch) {
  const Rope& rope = config_.rope;
  const int half = heads_.dim / 2;
  host_rotations_.resize(batch.tokens_.size() * heads_.dim);
  float* row = host_rotations_.data();
  for (const Segment& segment : batch.segments_) {
    for (int i = 0; i < segment.rows; ++i, row += heads_.dim) {
      for (int pair = 0; pair < half; ++pair) {
        // In float32, as the models were trained: the rounding shows at long positions.
        const float angle =
            static_cast<float>(segment.position + i) * rope.inverse_frequencies[pair];
        row[pair] = std::cos(angle) * rope.scale;
        row[half + pair] = std::sin(angle) * rope.scale;
      }
    }
  }
  kernels_.Copy(host_rotations_.data(), host_rotations_.size() * sizeof(float), rotations_);
}

void Transformer::Predict(int layer, int rows) {
  const auto& [hidden, output] = predictor_->layers[layer];
  if (hidden.data) kernels_.Multiply(hidden, normed_, rows, Epilogue::kGelu, inner_);
  kernels_.Multiply(output, hidden.data ? inner_ : normed_, rows, Epilogue::kStore, predictions_);
}

int Transformer::KeepOutputRows(const Batch& batch) {
  output_segments_.clear();
  int kept = 0;
  for (size_t i = 0; i < batch.segments_.size(); ++i) {
    Segment segment = batch.segments_[i];
    const int outputs = batch.outputs_[i];
    const int from = segment.first_row + segment.rows - outputs;
    const auto move = [&](float* buffer, size_t width) {
      kernels_.Copy(buffer + from * width, outputs * width * sizeof(float), buffer + kept * width);
    };
    if (from != kept) {
      move(residual_, config_.hidden_size);
      move(projected_, heads_.projected_width());
    }
    segment.first_row = kept;
    segment.rows = outputs;
    output_segments_.push_back(segment);
    kept += outputs;
  }
  return kept;
}

}  // namespace winnow
