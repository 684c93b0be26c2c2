#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

// For what CUDA kernels call too.
#ifdef __CUDACC__
#define WINNOW_ANYWHERE __host__ __device__
#else
#define WINNOW_ANYWHERE
#endif

namespace winnow {

enum class DType : uint8_t { kBfloat16, kFloat32 };

constexpr size_t SizeOf(DType dtype) { return dtype == DType::kBfloat16 ? 2 : 4; }

template <typename Integer>
constexpr Integer CeilDiv(Integer a, Integer b) {
  return (a + b - 1) / b;
}

template <typename Integer>
constexpr Integer RoundUp(Integer a, Integer multiple) {
  return CeilDiv(a, multiple) * multiple;
}

// A cell is one (layer, KV head); an entry is one token's key and value in one cell; a page holds
// kPageEntries entries of one cell.
using PageId = int32_t;
inline constexpr int kPageEntries = 16;

// The pool's memory on the device.
//
// A page is its keys, then its values. Each is laid out as the right side of the product that
// attention takes with it, with the P = 4 / sizeof(T) neighbours along the summed axis in one word:
//   keys    [head_dim / P][kPageEntries][P]
//   values  [kPageEntries / P][head_dim][P]
struct PagePool {
  DType dtype = DType::kBfloat16;
  int head_dim = 0;
  std::byte* data = nullptr;     // [pages][page_bytes()]
  int32_t* positions = nullptr;  // [pages][kPageEntries]
  float* scores = nullptr;       // [pages][kPageEntries]

  WINNOW_ANYWHERE size_t page_bytes() const { return 2 * SizeOf(dtype) * kPageEntries * head_dim; }
  // With its entries' positions and scores.
  WINNOW_ANYWHERE size_t stored_page_bytes() const {
    return page_bytes() + kPageEntries * (sizeof(int32_t) + sizeof(float));
  }
  // A pool like this one, of `pages` pages, in as many times stored_page_bytes() of `memory`.
  PagePool LaidOutIn(std::byte* memory, size_t pages) const {
    auto* first_position = reinterpret_cast<int32_t*>(memory + pages * page_bytes());
    return {dtype, head_dim, memory, first_position,
            reinterpret_cast<float*>(first_position + pages * kPageEntries)};
  }

  template <typename T>
  WINNOW_ANYWHERE T* Keys(PageId page) const {
    return reinterpret_cast<T*>(data) + size_t{2} * kPageEntries * head_dim * page;
  }
  template <typename T>
  WINNOW_ANYWHERE T* Values(PageId page) const {
    return Keys<T>(page) + kPageEntries * head_dim;
  }

  // `slot` is an entry's index in the whole pool: see Cells::Slot.
  template <typename T>
  WINNOW_ANYWHERE T& Key(int64_t slot, int dim) const {
    constexpr int kPack = 4 / sizeof(T);
    return Keys<T>(
        slot /
        kPageEntries)[(dim / kPack * kPageEntries + slot % kPageEntries) * kPack + dim % kPack];
  }
  template <typename T>
  WINNOW_ANYWHERE T& Value(int64_t slot, int dim) const {
    constexpr int kPack = 4 / sizeof(T);
    const int entry = slot % kPageEntries;
    return Values<T>(slot / kPageEntries)[(entry / kPack * head_dim + dim) * kPack + entry % kPack];
  }
};

// One request's cells, layer by layer. Each is a list of pages in time order, all full but the
// last.
struct Cells {
  int count = 0;
  const PageId* pages = nullptr;         // [pages of the longest cell][count]
  const int32_t* cut_lengths = nullptr;  // [count], as the last cut left them
  int appended = 0;                      // to every cell since then
  // On a device with memory of its own, its copy of `cut_lengths`, followed by that of `pages`.
  const int32_t* mirror = nullptr;

  WINNOW_ANYWHERE int Length(int cell) const { return cut_lengths[cell] + appended; }
  WINNOW_ANYWHERE PageId Page(int cell, int index) const {
    return pages[static_cast<size_t>(index) * count + cell];
  }
  WINNOW_ANYWHERE int64_t Slot(int cell, int entry) const {
    return int64_t{Page(cell, entry / kPageEntries)} * kPageEntries + entry % kPageEntries;
  }
};

struct PageCopy {
  PageId from = 0;
  PageId to = 0;
};

// The entries of each cell that a cut may drop: of its newest `span`, all but the cell's first
// `spared_first` and last `spared_last`.
struct Candidates {
  int span = 0;
  int spared_first = 0;
  int spared_last = 0;

  WINNOW_ANYWHERE int Begin(int length) const {
    return std::min(std::max(spared_first, length - span), length);
  }
  WINNOW_ANYWHERE int End(int length) const {
    return std::max(Begin(length), length - spared_last);
  }
};

// Which candidates stay. Higher scores win; ties go to the newer entry, then to the lower cell.
struct Selection {
  enum class Rule : uint8_t {
    kPerCell,      // `quota` in each cell
    kAcrossCells,  // `quota` times the number of cells, in all
    kThreshold,    // those that score `threshold` or more
  };
  Rule rule = Rule::kPerCell;
  int quota = 0;
  float threshold = 0;
};

}  // namespace winnow
