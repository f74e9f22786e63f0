#include "kernels/sums/contract/tiles.hpp"

#include <algorithm>
#include <array>

#include "kernels/dispatch.hpp"
#include "kernels/sums/pack.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/contract/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

/// A tile of this many rows by three vectors fills the registers, which number 32 or 16.
constexpr int64_t tile_rows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;

template <class Element, int64_t Rows, int64_t Vectors>
HWY_NOINLINE void multiply_tile(const Element* left, const Element* right, int64_t depth, Element* sums,
                                int64_t pitch, bool first, Prefetches& prefetches) {
  const hn::ScalableTag<Element> tag;
  constexpr int64_t width = lanes_of<Element>;
  hn::Vec<decltype(tag)> tile[Rows][Vectors];
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      __builtin_prefetch(sums + i * pitch + j * width);
      tile[i][j] = hn::Set(tag, -0.0);  // the sum of no terms that keeps the sign of any zero
    }
  }
  const std::byte* const* next = prefetches.next;
  const std::byte* const* const end = next + std::min(prefetches.per_tile, prefetches.end - next);
  const Element* next_tile = left + Rows * row_step<Element>;
  for (const Element* const last = left + depth; left < last;) {
    if (next < end) {
      __builtin_prefetch(*next, 0, 2);
      __builtin_prefetch(*next++ + 64, 0, 2);
    }
    // Unrolled, GCC moves the sums from register to register.
    const Element* const stop = std::min(left + Prefetches::depth_between, last);
    do {
      if (Rows > 1) __builtin_prefetch(next_tile);
      next_tile += ceil_div(Rows * row_step<Element>, most_depth);
      hn::Vec<decltype(tag)> columns[Vectors];
      HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) columns[j] = hn::Load(tag, right + j * width);
      HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
        const auto row = hn::Set(tag, left[i * row_step<Element>]);
        HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) tile[i][j] =
            hn::MulAdd(row, columns[j], tile[i][j]);
      }
      right += strip_lines<Element>;
    } while (++left < stop);
  }
  prefetches.next = next;
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    HALFULP_UNROLLED for (int64_t j = 0; j < Vectors; ++j) {
      Element* sum = sums + i * pitch + j * width;
      hn::Store(first ? tile[i][j] : tile[i][j] + hn::Load(tag, sum), tag, sum);
    }
  }
}

/// One or two rows that are left over are cheaper alone than in a tile.
constexpr int64_t rows_in_tiles(int64_t rows) {
  return rows % tile_rows <= 2 ? rows - rows % tile_rows : rows;
}

template <class Element, int64_t Rows>
constexpr std::array tile_of_width{multiply_tile<Element, Rows, 1>, multiply_tile<Element, Rows, 2>,
                                   multiply_tile<Element, Rows, 3>};

/// Columns that would leave most of a vector idle. Vectors run along the depth.
template <class Element>
void multiply_lines(const Panel<Element>& left, const Panel<Element>& right, Element* sums, int64_t pitch,
                    bool first) {
  const hn::ScalableTag<Element> tag;
  constexpr int64_t width = lanes_of<Element>;
  const int64_t whole = left.depth / width * width;
  for (int64_t i = 0; i < left.lines; i += 8) {
    const Element* rows = left.data + i * row_step<Element>;
    for (int64_t j = 0; j < right.lines; ++j) {
      const Element* column = right.data + j * row_step<Element>;
      hn::Vec<decltype(tag)> totals[8];
      HALFULP_UNROLLED for (int64_t row = 0; row < 8; ++row) totals[row] = hn::Set(tag, -0.0);
      for (int64_t k = 0; k < whole; k += width) {
        HALFULP_UNROLLED for (int64_t row = 0; row < 8; ++row) totals[row] = hn::MulAdd(
            hn::Load(tag, rows + row * row_step<Element> + k), hn::Load(tag, column + k), totals[row]);
      }
      HALFULP_UNROLLED for (int64_t row = 0; row < 8; ++row) {
        Element total = total_of(totals[row]);
        for (int64_t k = whole; k < left.depth; ++k) total += rows[row * row_step<Element> + k] * column[k];
        Element& sum = sums[(i + row) * pitch + j];
        sum = first ? total : total + sum;
      }
    }
  }
}

template <class Element>
void multiply(const Panel<Element>& left, const Panel<Element>& right, Element* sums, int64_t pitch,
              bool first, Prefetches& prefetches) {
  if (right.line_step != 1) return multiply_lines(left, right, sums, pitch, first);
  constexpr int64_t width = lanes_of<Element>;
  int64_t j = 0;
  for (int64_t rest = ceil_div(right.lines, width); rest > 0;) {
    const int64_t vectors = rest == 4 ? 2 : std::min<int64_t>(rest, 3);
    for (int64_t i = 0; i < left.lines;) {
      const bool whole = i < rows_in_tiles(left.lines);
      const auto tile = (whole ? tile_of_width<Element, tile_rows> : tile_of_width<Element, 1>)[vectors - 1];
      tile(left.data + i * row_step<Element>, right.data + j, left.depth, sums + i * pitch + j, pitch, first,
           prefetches);
      i += whole ? tile_rows : 1;
    }
    j += vectors * width;
    rest -= vectors;
  }
}

template <class Element>
bool finish_row(const Element* sums, const Element* addend, int64_t count, Element* out) {
  const hn::ScalableTag<Element> tag;
  auto nans = hn::FirstN(tag, 0);
  int64_t j = 0;
  for (; j + lanes_of<Element> <= count; j += lanes_of<Element>) {
    const auto sum = hn::Load(tag, sums + j);
    nans = hn::Or(nans, hn::IsNaN(sum));
    hn::StoreU(addend == nullptr ? sum : sum + hn::Load(tag, addend + j), tag, out + j);
  }
  bool has_nan = !hn::AllFalse(tag, nans);
  for (; j < count; ++j) {
    has_nan = has_nan || __builtin_isnan(sums[j]);
    out[j] = addend == nullptr ? sums[j] : sums[j] + addend[j];
  }
  return has_nan;
}

/// Let n = `compensated_depth`, u = 2^-53 and s = 4n * max|a| * max|b|. The running sum h starts at s, so it
/// stays within a factor 1.3 of s, and the difference d between two of its values is exact (Sterbenz). Then
/// a*b + d is exactly what the step lost, at most 1.3us. Rounding those, and summing them in l, errs by less
/// than n^2 u^2 s. `exact.cpp` adds up this bound over the chunks of the depth.
template <int64_t Rows>
HWY_NOINLINE void compensate_tile(const double* left, int64_t left_pitch, const double* right, int64_t pitch,
                                  int64_t depth, const double* left_sizes, Reals right_sizes, double* high,
                                  double* low, bool first) {
  Reals start[Rows], h[Rows], l[Rows];
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    h[i] = start[i] =
        hn::Max(all(left_sizes[i]) * right_sizes, all(least_product)) * all(4 * compensated_depth);
    l[i] = hn::Zero(reals);
  }
  for (int64_t k = 0; k < depth; ++k, left += left_pitch, right += pitch) {
    if (Rows > 1) __builtin_prefetch(left + Rows);
    const Reals b = load(right);
    HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
      const Reals a = all(left[i]);
      const Reals next = fused(a, b, h[i]);
      l[i] = l[i] + fused(a, b, h[i] - next);
      h[i] = next;
    }
  }
  HALFULP_UNROLLED for (int64_t i = 0; i < Rows; ++i) {
    Reals sum = h[i] - start[i];
    if (!first) l[i] = load(low + i * pitch) + (l[i] + add_exactly(sum, load(high + i * pitch)));
    store(sum, high + i * pitch);
    store(l[i], low + i * pitch);
  }
}

void multiply_compensated(const Panel<double>& left, const Panel<double>& right, const double* left_sizes,
                          const double* right_sizes, const Undecided* wanted, double* high, double* low,
                          bool first) {
  for (int64_t j = 0; j < right.lines; j += lanes) {
    for (int64_t i = 0; i < left.lines;) {
      const int64_t rows = i < rows_in_tiles(left.lines) ? tile_rows : 1;
      uint64_t needed = 0;
      for (int64_t row = i; row < std::min(i + rows, left.lines); ++row)
        needed |= wanted[row].bits_at(j, lanes);
      if (needed != 0) {
        const auto tile = rows == 1 ? compensate_tile<1> : compensate_tile<tile_rows>;
        tile(left.data + i, left.pitch, right.data + j, right.pitch, left.depth, left_sizes + i,
             load(right_sizes + j), high + i * right.pitch + j, low + i * right.pitch + j, first);
      }
      i += rows;
    }
  }
}

}  // namespace

const TileLoops& tile_table() {
  static constexpr TileLoops table{
      tile_rows * 3 * sizeof(Reals), multiply<float>, multiply<double>, finish_row<float>, finish_row<double>,
      multiply_compensated};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const TileLoops& tiles(Kernels kernels) { return HALFULP_DISPATCH(kernels, tile_table)(); }

}  // namespace halfulp::kernels::sums
#endif
