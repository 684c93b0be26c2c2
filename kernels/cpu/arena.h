#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace winnow {

// Zeroed memory on huge pages, freed all at once. It becomes resident only when touched.
class Arena {
 public:
  // Each block is aligned to this, and may be read this far past either end.
  static constexpr size_t kMargin = 128;

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Throws std::bad_alloc.
  void* Allocate(size_t bytes);

 private:
  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_;
};

}  // namespace winnow
