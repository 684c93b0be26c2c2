winnow_library(
  cache
  SOURCES cell_table.cc kept_cells.cc page_allocator.cc table_mirror.cc
  PRIVATE absl::check)
set_target_properties(winnow_cache PROPERTIES UNITY_BUILD ON)
