#include "kernels/sums/pack.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/pack.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

template <class From, class To>
void copy_runs(const From* from, const Places& lines, const Places& depth, To* to, int64_t pitch) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  constexpr int64_t rows_ahead = 8;

  for (int64_t k = 0; k < depth.count; ++k, to += pitch) {
    const From* row = from + depth.offsets[k];
    // The hardware is slow to see a pattern in short runs that lie far apart.
    const int64_t ahead = depth.offsets[std::min(k + rows_ahead, depth.count - 1)] - depth.offsets[k];
    for (int64_t run = 0, begin = 0; run < lines.runs; begin = lines.run_ends[run++]) {
      const From* source = row + lines.offsets[begin];
      const int64_t length = lines.run_ends[run] - begin;
      if (length < width) {
        for (int64_t i = 0; i < length; ++i) to[begin + i] = source[i];
        continue;
      }
      for (int64_t i = 0; i < length - width; i += width) {
        __builtin_prefetch(source + ahead + i);
        hn::StoreU(load_as(tag, source + i), tag, to + begin + i);
      }
      __builtin_prefetch(source + ahead + length - 1);
      hn::StoreU(load_as(tag, source + length - width), tag, to + begin + length - width);
    }
  }
}

/// Only widened elements have a use for their squares.
template <class From, class To>
constexpr bool sums_squares = sizeof(From) < sizeof(To);

/// One square of as many lines and depths as a vector has lanes. Returns the sums of squares.
template <class From, class To>
HWY_INLINE hn::Vec<hn::ScalableTag<To>> transpose(const From* const* lines, int64_t offset, To* to,
                                                  int64_t pitch) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  hn::Vec<decltype(tag)> rows[width];
  HALFULP_UNROLLED for (int64_t i = 0; i < width; ++i) rows[i] = load_as(tag, lines[i] + offset);
#if HWY_TARGET != HWY_SCALAR
  // Each round moves the lowest bit of an element's (row, lane) number to the top.
  HALFULP_UNROLLED for (int64_t round = 1; round < width; round *= 2) {
    hn::Vec<decltype(tag)> next[width];
    HALFULP_UNROLLED for (int64_t i = 0; i < width / 2; ++i) {
      next[i] = hn::ConcatEven(tag, rows[2 * i + 1], rows[2 * i]);
      next[i + width / 2] = hn::ConcatOdd(tag, rows[2 * i + 1], rows[2 * i]);
    }
    HALFULP_UNROLLED for (int64_t i = 0; i < width; ++i) rows[i] = next[i];
  }
#endif
  HALFULP_UNROLLED for (int64_t i = 0; i < width; ++i) hn::StoreU(rows[i], tag, to + i * pitch);
  if (!sums_squares<From, To>) return hn::Zero(tag);
  // As a tree, since a chain would stall the next square.
  HALFULP_UNROLLED for (int64_t i = 0; i < width; ++i) rows[i] = rows[i] * rows[i];
  HALFULP_UNROLLED for (int64_t half = width / 2; half > 0; half /= 2) {
    HALFULP_UNROLLED for (int64_t i = 0; i < half; ++i) rows[i] = rows[i] + rows[i + half];
  }
  return rows[0];
}

template <class From, class To>
void transpose_runs(const From* from, const Places& lines, const Places& depth, To* to, int64_t pitch,
                    To* squares) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  for (int64_t j = 0; j < lines.count; j += width) {
    auto total = hn::Zero(tag);
    const From* sources[width];
    for (int64_t i = 0; i < width; ++i) sources[i] = from + lines.offsets[std::min(j + i, lines.count - 1)];
    // The next lines are most often as far apart as these.
    const int64_t ahead = (lines.offsets[1] - lines.offsets[0]) * width;
    for (int64_t run = 0, begin = 0; run < depth.runs; begin = depth.run_ends[run++]) {
      const int64_t end = depth.run_ends[run];
      if (end - begin < width) {
        for (int64_t k = begin; k < end; ++k) {
          for (int64_t i = 0; i < width; ++i) to[k * pitch + j + i] = sources[i][depth.offsets[k]];
          const auto row = hn::LoadU(tag, to + k * pitch + j);
          if (sums_squares<From, To>) total = hn::MulAdd(row, row, total);
        }
        continue;
      }
      for (int64_t k = begin; k < end; k += width) {
        const int64_t start = std::min(k, end - width);
        const int64_t offset = depth.offsets[start];
        HALFULP_UNROLLED for (int64_t i = 0; i < width; ++i) __builtin_prefetch(sources[i] + offset + ahead);
        total = total + transpose(sources, offset, to + start * pitch + j, pitch);
      }
    }
    if (sums_squares<From, To> && squares != nullptr)
      hn::StoreU(total + hn::LoadU(tag, squares + j), tag, squares + j);
  }
}

template <class From, class To>
bool pack(const From* from, const Places& lines, const Places& depth, To* to, int64_t pitch, To* squares) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  constexpr int64_t per_line = 64 / sizeof(To);
  const int64_t count = lines.count;
  if (count % per_line != 0) {
    To* last_line = to + count / per_line * per_line;
    for (int64_t k = 0; k < depth.count; ++k) {
      for (int64_t j = 0; j < per_line; j += width) hn::StoreU(hn::Zero(tag), tag, last_line + k * pitch + j);
    }
  }
  if (lines.repeated) {
    for (int64_t k = 0; k < depth.count; ++k) {
      const auto value = hn::Set(tag, from[depth.offsets[k] + lines.offsets[0]]);
      for (int64_t j = 0; j < count; j += width) hn::StoreU(value, tag, to + k * pitch + j);
    }
  } else if (lines.runs * std::max<int64_t>(width, 4) <= count) {
    copy_runs(from, lines, depth, to, pitch);
  } else if (depth.runs * width * 4 <= depth.count * 5 && count > 1) {
    transpose_runs(from, lines, depth, to, pitch, squares);
    return sums_squares<From, To>;
  } else {
    for (int64_t k = 0; k < depth.count; ++k, to += pitch) {
      const From* row = from + depth.offsets[k];
      for (int64_t j = 0; j < count; ++j) to[j] = row[lines.offsets[j]];
    }
  }
  return false;
}

}  // namespace

const Packers& packer_table() {
  static constexpr Packers table{pack<float, float>, pack<float, double>, pack<double, double>};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const Packers& packers(Kernels kernels) { return HALFULP_DISPATCH(kernels, packer_table)(); }

}  // namespace halfulp::kernels::sums
#endif
