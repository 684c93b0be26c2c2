#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "cli/eval/built_in.h"
#include "cli/eval/prose.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace winnow::eval {
namespace {

// A token is four bytes.
BuiltInOptions WithLength(int length) {
  return {.length = length,
          .tokenize = [](std::string_view text) -> absl::StatusOr<std::vector<uint32_t>> {
            return std::vector<uint32_t>(text.size() / 4);
          }};
}

TEST(BuiltIn, AContextHasItsLengthAndEachAnswerOnce) {
  for (const std::string_view name : {"needle", "needles", "values", "variables"}) {
    for (const int length : {kLeastLength, 5000}) {
      const Sample sample = BuiltInTask(name, WithLength(length)).make(0).value();
      EXPECT_EQ(sample.context.size() / 4, length) << name;
      for (const Question& question : sample.questions) {
        for (const std::string& answer : question.answers) {
          EXPECT_THAT(sample.context, testing::HasSubstr(answer));
          EXPECT_EQ(sample.context.find(answer), sample.context.rfind(answer));
          EXPECT_THAT(question.text, testing::Not(testing::HasSubstr(answer)));
        }
      }
    }
  }
}

TEST(BuiltIn, FactsLieAtEveryDepth) {
  const Sample sample = BuiltInTask("needles", WithLength(8000)).make(0).value();
  std::vector<size_t> depths;
  for (const Question& question : sample.questions) {
    depths.push_back(sample.context.find(question.answers[0]));
  }
  std::ranges::sort(depths);
  for (size_t i = 0; i < depths.size(); ++i) EXPECT_NEAR(depths[i], 4000 * i + 2000, 2400);
}

TEST(BuiltIn, TheSeedAndTheIndexDecideASample) {
  const auto context = [](int seed, int index) {
    BuiltInOptions options = WithLength(300);
    options.seed = seed;
    return BuiltInTask("needle", options).make(index)->context;
  };
  EXPECT_EQ(context(1, 2), context(1, 2));
  EXPECT_NE(context(1, 2), context(1, 3));
  EXPECT_NE(context(1, 2), context(2, 2));
}

TEST(BuiltIn, AReportGrowsToTheLengthWithDistinctFacts) {
  const Sample sample = BuiltInTask("report", WithLength(8000)).make(0).value();
  const Question& question = sample.questions[0];
  EXPECT_NEAR(question.text.size() / 4.0 + *sample.answer_tokens, 7900, 100);
  const absl::flat_hash_set<std::string> facts(question.answers.begin(), question.answers.end());
  EXPECT_GT(facts.size(), 100);
  EXPECT_EQ(facts.size(), question.answers.size());
}

TEST(BuiltIn, TheUsersProseIsNeverRepeated) {
  BuiltInOptions options = WithLength(300);
  options.text = std::string(400, 'x');
  for (const std::string_view name : {"needle", "reading"}) {
    EXPECT_THAT(BuiltInTask(name, options).make(0).status().message(),
                testing::HasSubstr("--text"));
  }
}

TEST(Prose, IsUnwrappedAndCutBetweenCharacters) {
  EXPECT_EQ(Unwrap("\n  One\ttwo\n three.\n \n\nFour.\n"), "One two three.\n\nFour.");
  EXPECT_EQ(Excerpt("One. Two. Three.", 6, 100), "Three.\n\nOne. Two. ");
  EXPECT_EQ(Excerpt("ééé", 3, 3), "é");
}

}  // namespace
}  // namespace winnow::eval
