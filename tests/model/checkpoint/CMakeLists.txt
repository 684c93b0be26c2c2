winnow_test(checkpoint SOURCES config_test.cc safetensors_test.cc LIBRARIES winnow_checkpoint)

add_executable(hub_probe hub_probe.cc)
target_link_libraries(hub_probe PRIVATE winnow_checkpoint spdlog::spdlog)
