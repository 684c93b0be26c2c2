winnow_library(
  http
  SOURCES doorbell.cc errors.cc field.cc http_server.cc json.cc listener.cc origin.cc
          openai/api.cc openai/batch.cc openai/call.cc openai/chat.cc openai/field_names.cc
          openai/reply.cc openai/tokens.cc
  PUBLIC winnow_front_end winnow_telemetry
  PRIVATE winnow_eviction_text winnow_text absl::cleanup absl::cord absl::random_random
          nlohmann_json::nlohmann_json spdlog::spdlog)
set_target_properties(winnow_http PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The header alone: its CMake target would turn on TLS and compression, which are not used. An idle
# connection need not wake often to check for a stop, since stopping shuts its socket.
target_include_directories(winnow_http SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
set_source_files_properties(
  listener.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
             COMPILE_DEFINITIONS
             "CPPHTTPLIB_LISTEN_BACKLOG=4096;CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND=5000000")
