add_subdirectory(plan)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
winnow_library(
  scheduler
  SOURCES ${sources}
  PUBLIC winnow_compression winnow_plan absl::time
  PRIVATE absl::check absl::cleanup absl::random_random absl::synchronization spdlog::spdlog)
target_compile_definitions(winnow_scheduler PRIVATE WINNOW_VERSION="${PROJECT_VERSION}")
set_target_properties(winnow_scheduler PROPERTIES UNITY_BUILD ON)
