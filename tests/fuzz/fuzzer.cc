// libFuzzer's entry points. It leaves flags with two dashes alone, so --target=NAME picks a parser.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>

#include "tests/fuzz/targets.h"

namespace {

const winnow::fuzz::Target* chosen = nullptr;

}  // namespace

// Abseil's and protobuf's headers poison memory that their uninstrumented libraries then reuse.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const char* flag : std::span(*argv, *argc)) {
    for (const winnow::fuzz::Target& target : winnow::fuzz::kTargets) {
      if (flag == "--target=" + std::string(target.name)) chosen = &target;
    }
  }
  if (chosen != nullptr) return 0;
  std::fputs("give --target=NAME, where NAME is a folder in tests/fuzz/seeds\n", stderr);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->check({reinterpret_cast<const char*>(data), size});
  return 0;
}
