#include "model/device.h"

#include <sched.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu_kernels.h"
#include "model/host.h"

namespace winnow {

absl::StatusOr<Device> Device::Open(std::string_view name, std::string_view dtype,
                                    std::optional<int> threads) {
  if (name != "auto" && name != "cpu") {
    return absl::InvalidArgumentError(absl::StrCat(
        "--device ", name, " is not available: this build runs on the CPU; use --device cpu"));
  }
  if (dtype != "auto" && dtype != "bfloat16" && dtype != "float32") {
    return absl::InvalidArgumentError(
        absl::StrCat("--dtype ", dtype, " is not supported; use bfloat16 or float32"));
  }
  Device device{.name = "cpu",
                .dtype = dtype == "float32" ? DType::kFloat32 : DType::kBfloat16,
                .threads = threads.value_or(UsableCores())};
  if (device.threads > CPU_SETSIZE) {
    return absl::InvalidArgumentError(absl::StrCat("--threads must be at most ", CPU_SETSIZE));
  }
  try {
    device.kernels = std::make_unique<CpuKernels>(device.threads);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start ", device.threads, " threads (",
                                                     error.what(), "); lower --threads"));
  }
  return device;
}

PagePool Device::AllocatePool(int64_t pages, int head_dim) const {
  return {.dtype = dtype,
          .head_dim = head_dim,
          .data = kernels->Allocate<std::byte>(pages * PageBytes(head_dim)),
          .positions = kernels->Allocate<int32_t>(pages * kPageEntries),
          .scores = kernels->Allocate<float>(pages * kPageEntries)};
}

}  // namespace winnow
