add_subdirectory(plan)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
winnow_library(
  scheduler
  SOURCES ${sources}
  PUBLIC winnow_compression winnow_plan absl::time
  PRIVATE absl::check absl::random_random absl::synchronization spdlog::spdlog)
set_property(SOURCE served_model.cc PROPERTY COMPILE_DEFINITIONS WINNOW_VERSION="${PROJECT_VERSION}")
