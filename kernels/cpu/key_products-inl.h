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

// Spreads the prefetching of a few pages' keys, or of their values, over the tiles that run before
// those are needed. Pages lie anywhere in the pool, so the processor cannot guess them.
class PagePrefetcher {
 public:
  static constexpr int kPages = 8;
  enum class Half : uint8_t { kKeys, kValues };

  // For the cell's pages from `first_page` on.
  PagePrefetcher(const Cell& cell, int first_page, Half half)
      : half_bytes_(cell.pool.page_bytes() / 2),
        count_(std::min(kPages, CeilDiv(cell.length(), kPageEntries) - first_page)) {
    const std::byte* first = cell.pool.data + (half == Half::kValues ? half_bytes_ : 0);
    for (int i = 0; i < RoundUp(count_, 2); ++i) {
      pages_[i] = first + cell.Page(first_page + std::min(i, count_ - 1)) * 2 * half_bytes_;
    }
  }

  // As much as `steps` steps over a right side of T read themselves.
  template <typename T>
  HWY_INLINE Ahead Take(int steps) {
    constexpr size_t kStride = kDepth * kLanes * sizeof(T);
    if (next_ >= count_) return Ahead::Nothing();
    const Ahead ahead{pages_[next_] + offset_, pages_[next_ + 1] + offset_, kStride};
    offset_ += steps * kStride;
    if (offset_ >= half_bytes_) {
      offset_ = 0;
      next_ += 2;
    }
    return ahead;
  }

  void TakeRest() {
    for (; next_ < count_; next_ += 2, offset_ = 0) {
      for (; offset_ < half_bytes_; offset_ += 64) {
        hwy::Prefetch(pages_[next_] + offset_);
        hwy::Prefetch(pages_[next_ + 1] + offset_);
      }
    }
  }

 private:
  size_t half_bytes_ = 0;
  int count_ = 0;
  int next_ = 0;
  size_t offset_ = 0;
  const std::byte* pages_[kPages] = {};
};

// KeyProducts works in whole pages and tiles, so it may write this far outside a row's columns.
inline constexpr int kKeyMargin = 2 * kPageEntries;

// out[row][entry - begin] = left[row] · key[entry], for entries [begin, end) of the cell and at
// most kTileRows rows.
template <typename T>
HWY_NOINLINE HWY_FLATTEN void KeyProducts(const Cell& cell, int begin, int end, const Left<T>* left,
                                          int rows, float* out, size_t out_stride,
                                          PagePrefetcher* prefetcher = nullptr) {
  const int dim = cell.pool.head_dim;
  const int last_page = (end - 1) / kPageEntries;
  const size_t stride = kPageEntries * kPack<T>;
  const int steps = dim / kDepth;
  const auto strip_at = [&](int entry) {
    return cell.pool.Keys<T>(cell.Page(std::min(entry / kPageEntries, last_page))) +
           entry % kPageEntries * kPack<T>;
  };
  WithTile(rows, [&](auto tile) HWY_ATTR {
    for (int entry = begin / kPageEntries * kPageEntries; entry < end; entry += kTileColumns) {
      const T* first = strip_at(entry);
      const T* second =
          kLanes < kPageEntries ? first + kLanes * kPack<T> : strip_at(entry + kLanes);
      tile.Clear();
      tile.template Add<T>(left, dim, {first, second, stride}, steps,
                           prefetcher ? prefetcher->Take<T>(steps) : Ahead::Nothing());
      tile.Save(out + (entry - begin), out_stride);
    }
  });
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
