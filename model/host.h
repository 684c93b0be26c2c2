#pragma once

#include <cstdint>
#include <filesystem>

namespace winnow {

// What this process may use of the machine, within its control group's limits. `root` holds the
// `proc` and `sys` folders.

int UsableCores(const std::filesystem::path& root = "/");

// Bytes that could still be taken without swapping or being killed.
int64_t AvailableMemory(const std::filesystem::path& root = "/");

}  // namespace winnow
