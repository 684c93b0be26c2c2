file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_library(winnow_cuda STATIC ${sources})
target_include_directories(winnow_cuda PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(winnow_cuda PUBLIC CUDA::cudart)
# With WINNOW_WERROR, a kernel that spills registers on any architecture fails the build.
target_compile_options(
  winnow_cuda PRIVATE --expt-relaxed-constexpr --threads=0 -Xptxas=--warn-on-spills
                      $<$<BOOL:${WINNOW_WERROR}>:--Werror=all-warnings>)
set_target_properties(winnow_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON
                                             UNITY_BUILD_BATCH_SIZE 0)
