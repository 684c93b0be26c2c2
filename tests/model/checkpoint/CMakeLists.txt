add_executable(hub_probe hub_probe.cc)
target_link_libraries(hub_probe PRIVATE winnow_checkpoint spdlog::spdlog)
