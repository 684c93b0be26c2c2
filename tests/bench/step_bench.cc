// What a step costs the host: the real step loop over a device that does nothing. The model has
// Qwen3-8B's 288 cells, and each request runs under R-KV, one more waiting for pages.

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "scheduler/samples.h"
#include "scheduler/step_loop.h"
#include "spdlog/spdlog.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

// NOLINTBEGIN(cppcoreguidelines-no-malloc)
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)

namespace winnow {
namespace {

using Clock = std::chrono::steady_clock;
Clock::time_point tables_sent;  // in the last step

// It stages what it is sent, as a GPU's queue must, and computes nothing.
class IdleKernels final : public Kernels {
 public:
  std::string Name() const override { return "idle"; }
  bool IsHost() const override { return false; }
  void* Allocate(size_t) override { return staged_.data(); }
  Lease Borrow(size_t) override { return {Lease(), staged_.data()}; }
  void Upload(const void* host, size_t bytes, void*) override {
    std::copy_n(static_cast<const std::byte*>(host), std::min(bytes, staged_.size()),
                staged_.data());
  }
  void Apply(std::span<const Patch> all) override {
    Upload(all.data(), all.size_bytes(), nullptr);
    tables_sent = Clock::now();
  }
  void Download(const void*, size_t, void*) override {}
  void Move(const void*, size_t, void*) override {}
  Ticket Mark() override { return 0; }
  void Await(Ticket) override {}
  void Time(const std::function<void()>& work, double&) override { work(); }
  void Bind(const Heads&, std::span<const Segment> segments, int) override {
    Upload(segments.data(), segments.size_bytes(), nullptr);
  }
  void FeedTokens(std::span<uint32_t>, const uint32_t*) override {}
  void ComputeRotations(std::span<const Segment>, const Frequencies&, float*) override {}
  Matrix PackMatrix(const Matrix& host) override { return host; }
  void Embed(const Matrix&, std::span<const uint32_t>, float*) override {}
  void Multiply(const Matrix&, const float*, int, Epilogue, float*) override {}
  void RmsNorm(const float*, int, int, const float*, float, float*) override {}
  void RotateAndStore(const LayerBatch&, const StoreArgs&) override {}
  void Attend(const LayerBatch&, float*) override {}
  void ScoreRkv(const CacheView&, int, int, float) override {}
  void ScoreWindow(const CacheView&, int, int) override {}
  void ScoreReconstruction(const LayerBatch&, const Segment&, const ReconstructionArgs&) override {}
  void Evict(const CacheView&, const Candidates& candidates, const Selection& selection,
             std::span<int32_t> lengths) override {
    std::ranges::fill(lengths, selection.quota + candidates.spared_last);
  }
  void CopyPages(const PagePool&, std::span<const PageCopy>, bool) override {}
  std::unique_ptr<Parcel> SwapOut(const SwapSet&) override { return nullptr; }
  void SwapIn(std::unique_ptr<Parcel>, const SwapSet&) override {}
  void CountHolders(const PagePool&, const Cells&, std::span<int32_t>) override {}
  void ReadLogits(std::span<LogitsRow> rows, int, int) override {
    for (LogitsRow& row : rows) row.token = 'a';
  }

 private:
  std::vector<std::byte> staged_ = std::vector<std::byte>(size_t{16} << 20);
};

class Deaf final : public Listener {
  void OnShare(const v1::GenerateResponse&) override {}
  void OnEnd(absl::StatusOr<v1::GenerateResponse>) override {}
};

Model LoadShape() {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / "winnow-step-bench";
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "config.json") << R"({
    "architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "num_hidden_layers": 36,
    "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "hidden_size": 8,
    "intermediate_size": 8, "vocab_size": 300, "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6, "rope_theta": 1e6})";
  Model model = Model::Load({.model = folder, .dummy_weights = true, .device = "cpu"}).value();
  std::filesystem::remove_all(folder);
  model.device.kernels = std::make_unique<IdleKernels>();
  return model;
}

void Measure(ServedModel& served, int requests) {
  constexpr int kStepTokens = 4096;
  constexpr int kPeakEntries = 1024 + 128;
  const Model& model = served.model;
  served.transformer = std::make_unique<Transformer>(model.config, model.weights, nullptr,
                                                     *model.device.kernels, kStepTokens, requests);
  served.capacity = {model.config.max_positions,
                     8192,
                     int64_t{requests} * model.config.cells() * kPeakEntries / kPageEntries,
                     {kStepTokens, requests + 1}};
  PageAllocator pool(served.capacity.pool_pages);
  StepLoop loop(served, pool);
  for (int i = 0; i <= requests; ++i) {
    v1::GenerateRequest request;
    for (int j = 0; j < 1000 + i % 128; ++j) request.add_token_ids(j % 2 == 0 ? i % 256 : i / 256);
    request.mutable_eviction()->mutable_rkv();
    loop.Add(std::move(CreateSamples(request, i, served, pool).value()[0]),
             std::make_shared<Deaf>());
  }

  constexpr int kSettling = 600;
  constexpr int kSteps = 512;
  std::chrono::duration<double, std::micro> planning{};
  std::chrono::duration<double, std::micro> whole{};
  EngineStats stats;
  int cuts = 0;
  served.on_eviction = [&](std::string_view, int64_t, double) { ++cuts; };
  int64_t allocated = 0;
  for (int step = -kSettling; step < kSteps; ++step) {
    if (step == 0) planning = whole = {}, allocated = allocations, cuts = 0;
    const Clock::time_point start = Clock::now();
    loop.PlanStep();
    loop.Measure(stats);
    loop.RunStep();
    planning += tables_sent - start;
    whole += Clock::now() - start;
  }
  std::cout << absl::StreamFormat(
      "%3d running: %5.1f us a step, %5.1f of them to plan and mirror; %d allocations for %d "
      "tokens and %d cuts\n",
      stats.running, whole.count() / kSteps, planning.count() / kSteps, allocations - allocated,
      kSteps * requests, cuts);
}

}  // namespace
}  // namespace winnow

int main() {
  spdlog::set_level(spdlog::level::err);
  winnow::ServedModel served{.model = winnow::LoadShape(), .max_waiting = 1024, .overlap = true};
  for (const int requests : {1, 64, 512}) winnow::Measure(served, requests);
}
