#include "cli/bench/roofline.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/cli/responses.h"

namespace winnow {
namespace {

using ::testing::ElementsAre;

// SmolLM2-360M has 361,821,120 parameters: these, and 65 norms of 960.
constexpr double kHead = 49'152.0 * 960;
constexpr double kWeights = 361'821'120 - 65 * 960;
constexpr double kLayers = kWeights - kHead;
// A multiply and an add, for keys and for values, in 32 layers of 15 heads of 64.
constexpr double kAttention = 2 * 2 * 32 * 15 * 64;

// With these, seconds count bytes alone, or arithmetic alone.
constexpr MachineLimits kBytes = {.bytes_per_second = 1, .flops_per_second = 1e30};
constexpr MachineLimits kFlops = {.bytes_per_second = 1e30, .flops_per_second = 1};

Roofline::Seconds Time(const MachineLimits& machine, const std::vector<RequestWork>& requests,
                       int concurrency, const char* dtype = "bfloat16") {
  v1::GetServerInfoResponse server;
  v1::ModelShape& shape = *server.mutable_shape();
  shape.set_layers(32);
  shape.set_hidden_size(960);
  shape.set_heads(15);
  shape.set_kv_heads(5);
  shape.set_head_dim(64);
  shape.set_intermediate_size(2560);
  shape.set_vocab_size(49'152);
  server.set_dtype(dtype);
  server.mutable_pool()->set_bytes_per_token(kBytesPerToken);
  server.mutable_limits()->set_max_num_batched_tokens(512);
  return Roofline(server, machine).Time(requests, concurrency);
}

TEST(Roofline, ADecodeStepReadsTheWeightsOnceAndEveryCache) {
  const std::vector<RequestWork> requests = {{1, {100}}, {1, {300}}};
  EXPECT_EQ(Time(kBytes, requests, 2).decode, 2 * kWeights + 400 * kBytesPerToken);
  EXPECT_EQ(Time(kBytes, requests, 1).decode, 2 * 2 * kWeights + 400 * kBytesPerToken);
  EXPECT_EQ(Time(kBytes, requests, 2, "float32").decode, 4 * kWeights + 400 * kBytesPerToken);
  EXPECT_EQ(Time(kFlops, requests, 2).decode, 2 * 2 * kWeights + 400 * kAttention);
}

TEST(Roofline, PrefillIsCausalAndNeedsOneRowOfLogits) {
  const std::vector<RequestWork> request = {{1025, {}}};
  EXPECT_EQ(Time(kFlops, request, 1).prefill,
            2 * (1025 * kLayers + kHead) + 1025.0 * 513 * kAttention);
  EXPECT_EQ(Time(kBytes, request, 1).prefill, 2 * (3 * kLayers + kHead) + 1025 * kBytesPerToken);
  EXPECT_EQ(Time(kBytes, request, 1).decode, 0);
}

TEST(Roofline, EachStepHasItsOwnBottleneck) {
  // A step of four requests waits for arithmetic, and the step of one that follows for memory.
  const MachineLimits machine = {.bytes_per_second = 2 * kWeights,
                                 .flops_per_second = 4 * kWeights};
  EXPECT_EQ(Time(machine, {{1, {0, 0}}, {1, {0}}, {1, {0}}, {1, {0}}}, 4).decode, 2 + 1);
}

TEST(Roofline, TheLastWaveMayBeSmaller) {
  EXPECT_EQ(Time(kBytes, std::vector<RequestWork>(5, {1, {0}}), 2).decode, 3 * 2 * kWeights);
}

std::vector<double> Lengths(const v1::GenerateResponse& response) {
  return WorkOf(response, kBytesPerToken).cache_lengths;
}

TEST(WorkOf, AFullCacheGrowsByItsTokensNotItsPages) {
  EXPECT_THAT(Lengths(Finished("none", 10, 4, 16)), ElementsAre(11, 12, 13));
  EXPECT_THAT(Lengths(Finished("none", 10, 1, 16)), ElementsAre());
  EXPECT_THAT(Lengths(Finished("none", 10, 0, 16)), ElementsAre());
}

TEST(WorkOf, ABudgetMakesASawtooth) {
  EXPECT_THAT(Lengths(Finished("rkv:budget=10,buffer=3", 9, 9, 11)),
              ElementsAre(10, 11, 12, 13, 11, 12, 13, 11));
  v1::GenerateResponse response = Finished("streaming:budget=10,buffer=2", 100, 4, 61);
  response.mutable_cache()->set_protected_tokens(50);
  EXPECT_THAT(Lengths(response), ElementsAre(61, 62, 61));
}

TEST(WorkOf, ACompressedContextIsShortFromTheFirstStep) {
  v1::GenerateResponse alone = Finished("contourkv", 1004, 4, 257);
  alone.mutable_cache()->add_marks(1000);
  EXPECT_THAT(Lengths(alone), ElementsAre(255, 256, 257));
  v1::GenerateResponse both = Finished("contourkv+rkv:budget=4,buffer=2", 1004, 4, 255);
  both.mutable_cache()->add_marks(1000);
  EXPECT_THAT(Lengths(both), ElementsAre(255, 256, 255));
}

TEST(WorkOf, KvZapKeepsAShareOrABudget) {
  EXPECT_THAT(Lengths(Finished("kvzap:threshold=-3", 97, 4, 25)), ElementsAre(24.5, 24.75, 25));
  EXPECT_THAT(Lengths(Finished("kvzap:budget=12", 10, 5, 12)), ElementsAre(11, 12, 12, 12));
}

}  // namespace
}  // namespace winnow
