#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/eval/budget.h"
#include "cli/eval/settings.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/eviction_text.h"
#include "tests/cli/responses.h"

namespace winnow::eval {
namespace {

std::string Fitted(std::string_view eviction, double share, Shape shape, const Extent& extent) {
  Setting setting = ParseSetting(eviction).value();
  setting.target = share;
  return FormatEviction(FitBudget(setting, shape, extent));
}

TEST(FitBudget, CountsTheProtectedPrefixTheTailAndHalfEmptyPages) {
  // 64 pages, of which a quarter hold 256 entries. 24 are protected, and 20 follow the context.
  const Extent extent = {.task_end = 24,
                         .context_end = 1000,
                         .prompt_end = 1010,
                         .ends = {1020},
                         .furthest_end = 1200};
  const auto fitted = [&](std::string_view eviction, double share = 0.25) {
    return Fitted(eviction, share, Shape::kContext, extent);
  };
  EXPECT_EQ(fitted("streaming"), "streaming:budget=212,buffer=201");
  EXPECT_EQ(fitted("rkv:buffer=7,protect=none"), "rkv:budget=236,buffer=7,protect=none");
  EXPECT_EQ(fitted("contourkv:allocation=uniform"), "contourkv:budget=212,allocation=uniform");
  EXPECT_EQ(fitted("contourkv+rkv"), "contourkv:budget=204+rkv");
  EXPECT_EQ(fitted("kvzap"), "kvzap:budget=204,window=51,buffer=1280");
  EXPECT_EQ(fitted("kvzap:during_prefill=true"), "kvzap:budget=204,window=51,during_prefill=true");
  // A larger buffer would leave the context uncut.
  EXPECT_EQ(fitted("streaming", 0.9), "streaming:budget=884,buffer=92");
  // It cannot hold so little, and is still a setting that the server takes.
  EXPECT_EQ(fitted("rkv:window=64", 0.01), "rkv:budget=73,buffer=201,window=64");
}

TEST(FitBudget, AllowsForWhatFollowsTheLastCut) {
  const Extent extent = {.prompt_end = 100, .ends = {1020}, .furthest_end = 1100};
  EXPECT_EQ(Fitted("rkv", 0.25, Shape::kGeneration, extent), "rkv:budget=240,buffer=16");
  EXPECT_EQ(Fitted("kvzap", 0.25, Shape::kGeneration, extent),
            "kvzap:budget=240,window=60,buffer=16");
  EXPECT_EQ(Fitted("rkv", 0.25, Shape::kReading, extent), "rkv:budget=244,buffer=16");
}

TEST(CutAfterContext, SeesASecondCutAndALateFirstOne) {
  const auto cut = [](std::string_view eviction) {
    v1::GenerateResponse response = Finished(eviction, /*prompt=*/110, /*completion=*/11, 1);
    response.mutable_cache()->add_marks(100);
    return CutAfterContext(response);
  };
  EXPECT_FALSE(cut("rkv:budget=50,buffer=21"));
  EXPECT_TRUE(cut("rkv:budget=50,buffer=20"));
  EXPECT_TRUE(cut("streaming:budget=50,buffer=60"));
  EXPECT_FALSE(cut("streaming:budget=50,buffer=71"));
  EXPECT_FALSE(cut("contourkv:budget=50"));
  EXPECT_FALSE(cut("none"));
}

TEST(Settings, AreSpreadOverSharesAndLeftOutWhereTheyMeanNothing) {
  std::vector<Setting> given;
  for (const char* text : {"SnapKV", "mine=rkv:window=4", "kvzap:threshold=-3", "none"}) {
    given.push_back(ParseSetting(text).value());
  }
  const auto rows = [&](Shape shape) {
    std::vector<std::string> names;
    for (const Setting& setting :
         SettingsFor(shape, AtShares(given, std::vector{0.5, 0.5, 0.25}))) {
      names.push_back(absl::StrCat(setting.label, " ", setting.target.value_or(0)));
    }
    return names;
  };
  EXPECT_THAT(rows(Shape::kContext),
              testing::ElementsAre("none 0", "kvzap:threshold=-3 0", "snapkv 0.5", "mine 0.5",
                                   "snapkv 0.25", "mine 0.25"));
  EXPECT_THAT(rows(Shape::kGeneration),
              testing::ElementsAre("none 0", "kvzap:threshold=-3 0", "mine 0.5", "mine 0.25"));
  EXPECT_EQ(FormatEviction(SettingsFor(Shape::kReading, given)[0].eviction),
            "rkv:window=4,during_prefill=true");
}

}  // namespace
}  // namespace winnow::eval
