winnow_library(
  cache
  SOURCES cell_table.cc page_allocator.cc
  PRIVATE absl::check)
