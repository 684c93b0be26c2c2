find_package(benchmark CONFIG REQUIRED)

add_executable(kernels_bench kernels_bench.cc)
target_link_libraries(kernels_bench PRIVATE winnow_kernels benchmark::benchmark_main)

add_executable(step_bench step_bench.cc)
target_link_libraries(step_bench PRIVATE winnow_scheduler spdlog::spdlog)

add_executable(scale_bench scale_bench.cc)
target_link_libraries(scale_bench PRIVATE winnow_scheduler spdlog::spdlog)
target_compile_definitions(scale_bench
                           PRIVATE WINNOW_PROSE="${PROJECT_SOURCE_DIR}/docs/examples/report.txt")
