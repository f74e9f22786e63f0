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

/// Covers each run with vectors of up to `Most` lanes; the last overlaps the one before.
template <std::size_t Most, class From, class To>
void copy_runs(const From* from, const OffsetList& lines, const OffsetList& depth, To* to, int64_t pitch) {
  const hn::CappedTag<To, Most> tag;
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(tag));
  std::int16_t vectors[OffsetList::capacity], singles[OffsetList::capacity];
  int64_t vector_count = 0;
  int64_t single_count = 0;
  for (int64_t run = 0, begin = 0; run < lines.runs; begin = lines.run_ends[run++]) {
    const int64_t end = lines.run_ends[run];
    if (end - begin < width) {
      for (int64_t j = begin; j < end; ++j) singles[single_count++] = static_cast<std::int16_t>(j);
      continue;
    }
    for (int64_t j = begin; j < end; j += width) {
      vectors[vector_count++] = static_cast<std::int16_t>(std::min(j, end - width));
    }
  }
  constexpr int64_t rows_ahead = 8;
  for (int64_t k = 0; k < depth.count; ++k, to += pitch) {
    const From* row = from + depth.offsets[k];
    // The hardware prefetcher misses short runs that lie far apart.
    const From* ahead = from + depth.offsets[std::min(k + rows_ahead, depth.count - 1)];
    for (int64_t n = 0; n < vector_count; ++n) {
      const int64_t offset = lines.offsets[vectors[n]];
      __builtin_prefetch(ahead + offset);
      hn::StoreU(load_as(tag, row + offset), tag, to + vectors[n]);
    }
    for (int64_t n = 0; n < single_count; ++n) to[singles[n]] = row[lines.offsets[singles[n]]];
  }
}

/// Only the f64 sums of f32 elements need the squares, for their error bound.
template <class From, class To>
constexpr bool sums_squares = sizeof(From) < sizeof(To);

/// One square of as many lines and depths as a vector has lanes. Returns the sums of squares.
template <class Tag, class From, class To>
HWY_INLINE hn::Vec<Tag> transpose(Tag tag, const From* const* lines, int64_t offset, To* to, int64_t pitch) {
  constexpr auto width = static_cast<int64_t>(hn::MaxLanes(tag));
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

/// A run of the depth that is shorter than a vector. It goes in squares of four, if it can.
template <class From, class To>
HWY_INLINE void transpose_short(const From* const* lines, int64_t offset, int64_t length, To* to,
                                int64_t pitch) {
  constexpr int64_t width = lanes_of<To>;
  if constexpr (width > 4) {
    if (length >= 4) {
      for (int64_t k = 0; k < length; k += 4) {
        const int64_t start = std::min(k, length - 4);
        for (int64_t i = 0; i < width; i += 4) {
          transpose(hn::CappedTag<To, 4>(), lines + i, offset + start, to + start * pitch + i, pitch);
        }
      }
      return;
    }
  }
  for (int64_t k = 0; k < length; ++k) {
    for (int64_t i = 0; i < width; ++i) to[k * pitch + i] = lines[i][offset + k];
  }
}

template <class From, class To>
bool transpose_runs(const From* from, const OffsetList& lines, const OffsetList& depth, To* to, int64_t pitch,
                    To* squares) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  bool squared = sums_squares<From, To> && squares != nullptr;
  for (int64_t j = 0; j < lines.count; j += width) {
    auto total = hn::Zero(tag);
    const From* sources[width];
    for (int64_t i = 0; i < width; ++i) sources[i] = from + lines.offsets[std::min(j + i, lines.count - 1)];
    const int64_t ahead = lines.offsets[std::min(j + width, lines.count - 1)] - lines.offsets[j];
    for (int64_t run = 0, begin = 0; run < depth.runs; begin = depth.run_ends[run++]) {
      const int64_t end = depth.run_ends[run];
      if (end - begin < width) {
        transpose_short(sources, depth.offsets[begin], end - begin, to + begin * pitch + j, pitch);
        squared = false;
        continue;
      }
      for (int64_t k = begin; k < end; k += width) {
        const int64_t start = std::min(k, end - width);
        const int64_t offset = depth.offsets[start];
        HALFULP_UNROLLED for (int64_t i = 0; i < width; ++i) __builtin_prefetch(sources[i] + offset + ahead);
        total = total + transpose(tag, sources, offset, to + start * pitch + j, pitch);
      }
    }
    if (squared) hn::StoreU(total + hn::LoadU(tag, squares + j), tag, squares + j);
  }
  return squared;
}

/// Whether the runs, but for a cut one at each end, are about `width` long or more.
bool fill_vectors(const OffsetList& places, int64_t width) {
  return places.count >= width &&
         (places.runs <= 2 ||
          places.run_ends[places.runs - 2] - places.run_ends[0] >= (places.runs - 2) * width);
}

template <class From, class To>
bool pack(const From* from, const OffsetList& lines, const OffsetList& depth, To* to, int64_t pitch,
          To* squares) {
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
  } else if (fill_vectors(lines, std::max<int64_t>(width, 4))) {
    copy_runs<width>(from, lines, depth, to, pitch);
  } else if (count > 1 &&
             (fill_vectors(depth, width) || (fill_vectors(depth, 4) && !fill_vectors(lines, 4)))) {
    return transpose_runs(from, lines, depth, to, pitch, squares);
  } else if (fill_vectors(lines, 4)) {
    (fill_vectors(lines, 8)
         ? copy_runs<std::min<int64_t>(width, 8), From, To>
         : copy_runs<std::min<int64_t>(width, 4), From, To>)(from, lines, depth, to, pitch);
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
