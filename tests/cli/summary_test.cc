#include "cli/summary.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/cli/responses.h"

namespace winnow {
namespace {

using ::testing::HasSubstr;

TEST(Summarize, ShowsBytesAndSpeed) {
  v1::GenerateResponse response = Finished("rkv:budget=256", 924, 101, 256);
  response.mutable_timing()->set_first_token_seconds(1.5);
  response.mutable_timing()->set_total_seconds(5.5);
  EXPECT_EQ(Summarize(response),
            "Cache: 10.0 MiB held, 30.0 MiB saved (75%). 101 tokens at 25.0 tokens/s, the first "
            "after 1.50 s.");
  response.set_finish_reason(v1::FINISH_REASON_CACHE_FULL);
  EXPECT_THAT(Summarize(response), HasSubstr("--kv-cache"));
}

TEST(Summarize, SaysWhyNothingWasEvicted) {
  const auto why = [](const char* eviction, int protected_tokens = 0, int mark = 90) {
    v1::GenerateResponse response = Finished(eviction, 100, 1, 100);
    response.mutable_cache()->set_protected_tokens(protected_tokens);
    response.mutable_cache()->add_marks(mark);
    return Summarize(response);
  };
  EXPECT_THAT(why("none"), HasSubstr("Nothing was evicted: no policy"));
  EXPECT_THAT(why("rkv:budget=90,buffer=11"),
              HasSubstr("100 tokens never reached the budget of 90 plus the buffer of 11"));
  EXPECT_THAT(why("streaming:budget=32,buffer=8", 70), HasSubstr("70 of the 100 tokens are prot"));
  EXPECT_THAT(why("rkv:budget=99,buffer=1"), HasSubstr("whole page"));
  EXPECT_THAT(why("contourkv:budget=512", 20), HasSubstr("context's 70 tokens fit"));
  EXPECT_THAT(why("compactor:budget=512", 20), HasSubstr("fit Compactor's budget"));
  EXPECT_THAT(why("contourkv", 95, 20), HasSubstr("--context"));
  EXPECT_THAT(why("kvzap:threshold=-9,window=128"), HasSubstr("window of 128"));
  EXPECT_THAT(why("kvzap:threshold=-9,window=16"), HasSubstr("threshold of -9"));
}

}  // namespace
}  // namespace winnow
