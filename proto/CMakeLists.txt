# Messages and stubs are apart, so that nothing below server/ links gRPC.
set(generated ${CMAKE_CURRENT_BINARY_DIR})

add_library(winnow_messages STATIC winnow/v1/eviction.proto winnow/v1/inference.proto)
protobuf_generate(TARGET winnow_messages IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(winnow_messages SYSTEM PUBLIC ${generated})
target_link_libraries(winnow_messages PUBLIC protobuf::libprotobuf)

add_library(winnow_stubs STATIC winnow/v1/inference.proto)
protobuf_generate(
  TARGET winnow_stubs
  LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(winnow_stubs PUBLIC winnow_messages gRPC::grpc++)
