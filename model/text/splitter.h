#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace winnow {

// Cuts text at both ends of every match of a regular expression. Any thread may call Split.
class Splitter {
 public:
  // The pattern is in Oniguruma's dialect, as in tokenizer.json.
  static absl::StatusOr<Splitter> Compile(std::string_view pattern);

  // Each piece must be valid UTF-8, and is matched on its own.
  absl::StatusOr<std::vector<std::string_view>> Split(
      const std::vector<std::string_view>& pieces) const;

 private:
  explicit Splitter(pcre2_real_code_8* code);

  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
};

}  // namespace winnow
