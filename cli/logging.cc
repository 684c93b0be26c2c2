#include "cli/logging.h"

#include <string>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace winnow {
namespace {

class LibraryLog final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    logger_->debug("{}: {}", entry.source_basename(), entry.text_message());
  }

 private:
  // Its own reference, because gRPC's threads may log while the process exits.
  std::shared_ptr<spdlog::logger> logger_ = spdlog::default_logger();
};

}  // namespace

void StartLogging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("winnow"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");

  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  static absl::NoDestructor<LibraryLog> library_log;
  absl::AddLogSink(library_log.get());
}

absl::Status SetLogLevel(std::string_view level) {
  const std::string name = absl::AsciiStrToLower(level);
  const spdlog::level::level_enum found = spdlog::level::from_str(name);
  // spdlog reads any unknown name as `off`.
  if (found == spdlog::level::off && name != "off") {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", level, "' is not a level; choose from trace, debug, info, warning, error, off"));
  }
  spdlog::set_level(found);
  return absl::OkStatus();
}

}  // namespace winnow
