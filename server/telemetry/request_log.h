#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "winnow/v1/inference.pb.h"

// NOLINTBEGIN(readability-identifier-naming)
namespace spdlog {
class logger;
namespace details {
class thread_pool;
}  // namespace details
}  // namespace spdlog
// NOLINTEND(readability-identifier-naming)

namespace winnow {

enum class LogFormat : uint8_t { kText, kJson };

// Makes every later line of the process's log a JSON object.
void LogAsJson();

// What is logged of a request. It has no error message, because one may quote the request's text.
struct RequestRecord {
  std::string_view protocol;
  std::string id;
  absl::StatusCode code = absl::StatusCode::kOk;
  int prompt_tokens = 0;
  int completion_tokens = 0;  // of all samples
  double first_token_seconds = 0;
  double total_seconds = 0;
  std::vector<v1::FinishReason> finishes;  // in the order that the samples finished
  v1::GenerateResponse totals;             // `usage`, `timing` and `cache` of the first to finish
};

// Writes to the process's log from a thread of its own, since a reader of the log that stalls must
// not stall the engine; the oldest lines are then dropped. Any thread may call Write.
class RequestLog {
 public:
  // `format` must be the process's. While this lives, no line of winnow's own waits for its reader;
  // no other thread may log while it is made or destroyed.
  explicit RequestLog(LogFormat format);
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  ~RequestLog();

  void Write(const RequestRecord& record) const;

 private:
  LogFormat format_;
  std::shared_ptr<spdlog::details::thread_pool> writer_;
  std::shared_ptr<spdlog::logger> logger_;
  std::shared_ptr<spdlog::logger> blocking_default_;
};

}  // namespace winnow
