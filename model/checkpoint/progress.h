#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/time/time.h"

namespace indicators {
class ProgressBar;
}

namespace winnow {

// Shows a download on standard error: a bar on a terminal, and otherwise an occasional line.
class Progress {
 public:
  Progress(std::string name, int64_t total_bytes);
  ~Progress();

  void Update(int64_t bytes);

 private:
  std::string name_;
  int64_t total_bytes_;
  absl::Time next_update_ = absl::InfinitePast();
  std::unique_ptr<indicators::ProgressBar> bar_;
};

}  // namespace winnow
