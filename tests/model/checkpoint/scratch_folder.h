#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace winnow {

// Gives each test an empty folder.
class ScratchFolderTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "winnow-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void Write(std::string_view name, std::string_view contents) const {
    std::ofstream(folder_ / name, std::ios::binary) << contents;
  }

  std::filesystem::path folder_;
};

template <typename T>
void ExpectRefused(const absl::StatusOr<T>& result, std::string_view words) {
  const std::string message(result.status().message());
  EXPECT_THAT(message, testing::HasSubstr(words));
  EXPECT_THAT(message, testing::Not(testing::HasSubstr("\n")));
}

}  // namespace winnow
