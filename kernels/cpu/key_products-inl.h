// Included once for each instruction set.
#if defined(WINNOW_KEY_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_KEY_PRODUCTS_INL_H_
#undef WINNOW_KEY_PRODUCTS_INL_H_
#else
#define WINNOW_KEY_PRODUCTS_INL_H_
#endif

#include "kernels/cpu/tile-inl.h"
#include "kernels/paged_cache.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

// One cell of one request.
struct Cell {
  const PagePool& pool;
  const Cells& cells;
  int index;

  int length() const { return cells.Length(index); }
  PageId Page(int page) const { return cells.Page(index, page); }
  int64_t Slot(int entry) const { return cells.Slot(index, entry); }
};

// KeyProducts works in whole pages and tiles, so it may write this far outside a row's columns.
inline constexpr int kKeyMargin = 2 * kPageEntries;

// out[row][entry - begin] = left[row] · key[entry], for entries [begin, end) of the cell and at
// most kTileRows rows. With `prefetch_values`, the same pages' values are fetched meanwhile.
template <typename T>
HWY_NOINLINE void KeyProducts(const Cell& cell, int begin, int end, const Left<T>* left, int rows,
                              float* out, size_t out_stride, bool prefetch_values = false) {
  const int dim = cell.pool.head_dim;
  const int last_page = (end - 1) / kPageEntries;
  const size_t stride = kPageEntries * kPack<T>;
  const int ahead = prefetch_values ? kPageEntries * dim : 0;
  const auto strip_at = [&](int entry) {
    return cell.pool.Keys<T>(cell.Page(std::min(entry / kPageEntries, last_page))) +
           entry % kPageEntries * kPack<T>;
  };
  WithTile(rows, [&](auto tile) HWY_ATTR {
    for (int entry = begin / kPageEntries * kPageEntries; entry < end; entry += kTileColumns) {
      const T* first = strip_at(entry);
      const T* second = kLanes < kPageEntries ? first + kLanes * kPack<T> : strip_at(entry + kLanes);
      tile.Clear();
      tile.template Add<T>(left, dim, {{first, second}, stride, {first + ahead, second + ahead}, stride},
                           dim / kPack<T>);
      tile.Save(out + (entry - begin), out_stride);
    }
  });
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
