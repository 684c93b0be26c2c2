winnow_library(
  plan
  SOURCES forecast.cc planner.cc
  PUBLIC winnow_cache absl::btree
  PRIVATE absl::check)
