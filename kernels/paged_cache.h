#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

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

  size_t page_bytes() const { return 2 * SizeOf(dtype) * kPageEntries * head_dim; }

  template <typename T>
  T* Keys(PageId page) const {
    return reinterpret_cast<T*>(data) + size_t{2} * kPageEntries * head_dim * page;
  }
  template <typename T>
  T* Values(PageId page) const {
    return Keys<T>(page) + kPageEntries * head_dim;
  }

  // `slot` is an entry's index in the whole pool: see Cells::Slot.
  template <typename T>
  T& Key(int64_t slot, int dim) const {
    constexpr int kPack = 4 / sizeof(T);
    return Keys<T>(
        slot /
        kPageEntries)[(dim / kPack * kPageEntries + slot % kPageEntries) * kPack + dim % kPack];
  }
  template <typename T>
  T& Value(int64_t slot, int dim) const {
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

  int Length(int cell) const { return cut_lengths[cell] + appended; }
  PageId Page(int cell, int index) const {
    return pages[static_cast<size_t>(index) * count + cell];
  }
  int64_t Slot(int cell, int entry) const {
    return int64_t{Page(cell, entry / kPageEntries)} * kPageEntries + entry % kPageEntries;
  }
};

// The entries of each cell that a cut may drop: of its newest `span`, all but the cell's first
// `spared_first` and last `spared_last`.
struct Candidates {
  int span = 0;
  int spared_first = 0;
  int spared_last = 0;

  int Begin(int length) const { return std::min(std::max(spared_first, length - span), length); }
  int End(int length) const { return std::max(Begin(length), length - spared_last); }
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
