#include "kernels/cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "kernels/paged_cache.h"

namespace winnow {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSmallestMapping = size_t{256} << 20;

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

void* Arena::Allocate(size_t bytes) {
  const size_t needed = RoundUp(bytes, kMargin);
  if (needed + kMargin > unused_.size()) {
    const size_t size = RoundUp(std::max(needed + kHugePage, kSmallestMapping), kHugePage);
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    madvise(start, size, MADV_HUGEPAGE);
    unused_ = mappings_.emplace_back(static_cast<std::byte*>(start), size).subspan(kMargin);
  }
  void* block = unused_.data();
  unused_ = unused_.subspan(needed);
  return block;
}

}  // namespace winnow
