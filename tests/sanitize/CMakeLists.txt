# Always compiled, so that it is linted and follows Abseil's changes.
add_library(abseil_locks OBJECT abseil_locks.cc)
target_link_libraries(abseil_locks PUBLIC winnow_options absl::strings absl::synchronization)

set(programs winnow planner_test scheduler_test server_test)
add_custom_target(sanitized DEPENDS ${programs})
if(WINNOW_SANITIZE STREQUAL thread)
  foreach(program ${programs})
    target_link_libraries(${program} PRIVATE abseil_locks)
  endforeach()
endif()
