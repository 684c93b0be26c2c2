#pragma once

// Included before every file of a sanitized build. Abseil, Protobuf and gRPC change their types'
// layout when they notice a sanitizer, and their libraries were built without one.

#include "absl/base/config.h"
#include "grpc/support/port_platform.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_LEAK_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
#undef GRPC_ASAN_ENABLED
#undef GRPC_TSAN_ENABLED
