#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/kernels.h"

namespace winnow {

// Where a model runs, and in what precision.
struct Device {
  // Takes the values of --device, --dtype and --threads.
  static absl::StatusOr<Device> Open(std::string_view name, std::string_view dtype,
                                     std::optional<int> threads);

  std::string name;
  DType dtype = DType::kBfloat16;
  int threads = 1;
  std::unique_ptr<Kernels> kernels;

  std::string_view dtype_name() const { return dtype == DType::kFloat32 ? "float32" : "bfloat16"; }
  size_t PageBytes(int head_dim) const { return PagePool{dtype, head_dim}.page_bytes(); }
  PagePool AllocatePool(int64_t pages, int head_dim) const;
};

}  // namespace winnow
