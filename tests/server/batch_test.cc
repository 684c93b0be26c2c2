#include "server/http/openai/batch.h"

#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/http/openai/api.h"
#include "server/request_limits.h"
#include "tests/server/scripted_engine.h"

namespace winnow {
namespace {

class HttpBatch : public testing::Test {
 protected:
  void Start(bool stream) {
    call_.stream = stream;
    call_.prompts.resize(1);
    batch_ = std::make_unique<Batch>(engine_, call_, /*socket=*/-1);
    ASSERT_TRUE(batch_->Submit().ok());
  }

  void Say(size_t bytes) {
    const std::string mebibyte(1 << 20, 'a');
    for (size_t i = 0; i < bytes >> 20; ++i) ASSERT_TRUE(engine_->Say(0, mebibyte));
  }

  std::shared_ptr<ScriptedEngine> engine_ = std::make_shared<ScriptedEngine>();
  OpenAiCall call_;
  std::unique_ptr<Batch> batch_;
  Telemetry telemetry_ = {.metrics = Metrics("winnow_", "model", {}),
                          .log = RequestLog(LogFormat::kText)};
  OpenAiApi api_{telemetry_};
};

TEST_F(HttpBatch, AReaderThatCatchesUpLosesNothing) {
  Start(/*stream=*/true);
  for (int i = 0; i < 2; ++i) {
    Say(kMaxUnreadBytes * 3 / 4);
    const Batch::News news = batch_->Await();
    EXPECT_FALSE(news.end);
    EXPECT_EQ(news.shares.at(0).text().size(), kMaxUnreadBytes * 3 / 4);
  }
}

TEST_F(HttpBatch, AReaderThatFallsTooFarBehindEndsItsRequest) {
  Start(/*stream=*/true);
  Say(kMaxUnreadBytes * 5 / 4);
  const Batch::News news = batch_->Await();
  EXPECT_TRUE(news.shares.empty());
  ASSERT_TRUE(news.end);
  EXPECT_TRUE(absl::IsResourceExhausted(*news.end));
  EXPECT_THAT(news.end->message(), testing::HasSubstr("64 MiB of unread"));
  batch_.reset();
  EXPECT_FALSE(engine_->Say(0, "a"));
}

TEST_F(HttpBatch, AnAnswerThatIsNotStreamedMayBeLarger) {
  Start(/*stream=*/false);
  Say(kMaxUnreadBytes * 5 / 4);
  engine_->End(0, v1::GenerateResponse());
  const Batch::News news = batch_->Await();
  EXPECT_EQ(news.end, absl::OkStatus());
  EXPECT_EQ(news.shares.at(0).text().size(), kMaxUnreadBytes * 5 / 4);
}

// A fault shows as a wait that never ends.
TEST_F(HttpBatch, FourLargeBodiesAreTokenizedAtOnceAndNoSmallOneWaitsForThem) {
  HttpRequest stalling = {.body = R"({"prompt": "a", "context": "b"})", .discard_body = [] {}};
  stalling.body.resize(kSmallRequestBytes + 1, ' ');
  std::vector<std::future<OpenAiApi::Result>> large;
  for (int i = 0; i < 4; ++i) {
    large.push_back(
        std::async(std::launch::async, [&] { return api_.Complete(engine_, stalling); }));
    engine_->AwaitRequest(i);
  }

  HttpRequest small = stalling;
  small.body.pop_back();
  EXPECT_TRUE(api_.Tokenize(engine_, small).ok());
  auto fifth = std::async(std::launch::async, [&] { return api_.Tokenize(engine_, stalling); });
  EXPECT_EQ(fifth.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);

  engine_->Resume();
  for (int i = 0; i < 4; ++i) engine_->Cancel(i);
  for (auto& reply : large) EXPECT_TRUE(absl::IsCancelled(reply.get().status()));
  EXPECT_TRUE(fifth.get().ok());
}

TEST_F(HttpBatch, NoMorePromptsAreSubmittedAfterOneHasFailed) {
  call_.prompts.resize(2);
  call_.shared.set_context("stall");
  Batch batch(engine_, call_, /*socket=*/-1);
  auto submitted = std::async(std::launch::async, [&] { return batch.Submit(); });
  engine_->AwaitRequest(0);
  engine_->End(0, absl::ResourceExhaustedError("full"));
  engine_->Resume();
  EXPECT_EQ(submitted.get(), absl::ResourceExhaustedError("full"));
  EXPECT_EQ(engine_->requests(), 1);
}

}  // namespace
}  // namespace winnow
