winnow_library(
  plan
  SOURCES forecast.cc lineage.cc planner.cc prefix_cache.cc reuse.cc
  PUBLIC winnow_cache absl::btree absl::flat_hash_set
  PRIVATE absl::check)
set_target_properties(winnow_plan PROPERTIES UNITY_BUILD ON)
