#include "kernels/sums/pack.hpp"

#include <algorithm>

#include <boost/container/static_vector.hpp>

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
    for (int64_t n = 0; n < single_count; ++n) to[singles[n]] = value_of(row[lines.offsets[singles[n]]]);
  }
}

/// Only the f64 sums of narrow elements need the squares, for their error bound.
template <class From, class To>
constexpr bool sums_squares = sizeof(From) < sizeof(To) && sizeof(To) == 8;

/// All the lines are one run, of whole vectors.
template <class From, class To>
bool copy_run(const From* from, int64_t count, const OffsetList& depth, To* to, int64_t pitch,
              double* squares) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  for (int64_t k = 0, end = depth.count; k < end; ++k, to += pitch) {
    const From* row = from + depth.offsets[k];
    const From* ahead = from + depth.offsets[std::min(k + 4, end - 1)];
    auto even = hn::Zero(tag);
    auto odd = even;
    const auto copy = [&](int64_t j, hn::Vec<decltype(tag)>& total) HWY_ATTR {
      const auto x = load_as(tag, row + j);
      hn::StoreU(x, tag, to + j);
      if (sums_squares<From, To>) total = hn::MulAdd(x, x, total);
    };
    int64_t j = 0;
    for (; j + width < count; j += 2 * width) {
      __builtin_prefetch(ahead + j);
      if (2 * width * sizeof(From) > 64) __builtin_prefetch(ahead + j + width);
      copy(j, even);
      copy(j + width, odd);
    }
    if (j < count) copy(j, even);
    if constexpr (sums_squares<From, To>) {
      if (squares != nullptr) squares[k] += total_of(even + odd);
    }
  }
  return sums_squares<From, To> && squares != nullptr;
}

/// The lines of one vector, as pieces of runs. Piece p is in the lanes from `first_lane[p]` on of the vector
/// at `offset[p]`. Where the offsets ascend, each such vector lies between the first line and the last.
struct Pieces {
  static constexpr int64_t most = 4;

  /// The count is past `most` if there are too many, or if the offsets do not ascend.
  Pieces(const int64_t* lines, int64_t width) {
    std::fill_n(offset, most, lines[0]);
    std::fill_n(first_lane, most, width);
    for (int64_t lane = 1; lane < width && count <= most; ++lane) {
      if (lines[lane] == lines[lane - 1] + 1) continue;
      if (lines[lane] <= lines[lane - 1]) count = most;
      if (count < most) {
        offset[count] = lines[lane] - lane;
        first_lane[count] = lane;
      }
      ++count;
    }
  }

  int64_t count = 1;
  int64_t offset[most], first_lane[most];
};

/// Copies a few neighbouring vectors over the whole depth. The squares leave out `skipped` lanes of the
/// first.
template <int64_t Vectors, int64_t PieceCount, class From, class To>
void copy_vectors(const From* from, const Pieces* pieces, const OffsetList& depth, To* to, int64_t pitch,
                  double* squares, int64_t skipped) {
  const hn::ScalableTag<To> tag;
  constexpr int64_t width = lanes_of<To>;
  const From* starts[Vectors][PieceCount];
  hn::Mask<decltype(tag)> before[Vectors][PieceCount];
  hn::Vec<decltype(tag)> totals[Vectors];
  HALFULP_UNROLLED for (int64_t v = 0; v < Vectors; ++v) {
    totals[v] = hn::Zero(tag);
    HALFULP_UNROLLED for (int64_t p = 0; p < PieceCount; ++p) {
      starts[v][p] = from + pieces[v].offset[p];
      before[v][p] = hn::FirstN(tag, pieces[v].first_lane[p]);
    }
  }
  for (int64_t k = 0, end = depth.count; k < end; ++k, to += pitch) {
    const int64_t offset = depth.offsets[k];
    HALFULP_UNROLLED for (int64_t v = 0; v < Vectors; ++v) {
      auto x = load_as(tag, starts[v][0] + offset);
      HALFULP_UNROLLED for (int64_t p = 1; p < PieceCount; ++p) x =
          hn::IfThenElse(before[v][p], x, load_as(tag, starts[v][p] + offset));
      hn::StoreU(x, tag, to + v * width);
      if (sums_squares<From, To>) totals[v] = hn::MulAdd(x, x, totals[v]);
    }
  }
  if constexpr (sums_squares<From, To>) {
    if (squares == nullptr) return;
    totals[0] = hn::IfThenZeroElse(hn::FirstN(tag, skipped), totals[0]);
    HALFULP_UNROLLED for (int64_t v = 0; v < Vectors; ++v)
        store(load(squares + v * width) + totals[v], squares + v * width);
  }
}

/// For up to `strip_lines`, and at least a vector of them. The last vector overlaps the one before. Fails,
/// with nothing done, if the runs are too short.
template <class From, class To>
bool copy_strip(const From* from, const OffsetList& lines, const OffsetList& depth, To* to, int64_t pitch,
                double* squares) {
  constexpr int64_t width = lanes_of<To>;
  boost::container::static_vector<Pieces, strip_lines<To> / width> vectors;
  for (int64_t j = 0; j < lines.count; j += width) {
    if (vectors.emplace_back(lines.offsets + std::min(j, lines.count - width), width).count > Pieces::most)
      return false;
  }
  for (int64_t j = 0; j < lines.count;) {
    const Pieces* first = &vectors[j / width];
    const bool three =
        j + 3 * width <= lines.count && first[0].count == 1 && first[1].count == 1 && first[2].count == 1;
    const auto copy = three               ? copy_vectors<3, 1, From, To>
                      : first->count == 1 ? copy_vectors<1, 1, From, To>
                      : first->count == 2 ? copy_vectors<1, 2, From, To>
                                          : copy_vectors<1, Pieces::most, From, To>;
    const int64_t start = std::min(j, lines.count - width);
    copy(from, first, depth, to + start, pitch, squares == nullptr ? nullptr : squares + start, j - start);
    j += three ? 3 * width : width;
  }
  return true;
}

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
  // In a chain of its own, which does not stall the next square.
  auto total = rows[0] * rows[0];
  HALFULP_UNROLLED for (int64_t i = 1; i < width; ++i) total = hn::MulAdd(rows[i], rows[i], total);
  return total;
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
    for (int64_t i = 0; i < width; ++i) to[k * pitch + i] = value_of(lines[i][offset + k]);
  }
}

template <class From, class To>
bool transpose_runs(const From* from, const OffsetList& lines, const OffsetList& depth, To* to, int64_t pitch,
                    double* squares) {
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
    if constexpr (sums_squares<From, To>) {
      if (squared) store(total + load(squares + j), squares + j);
    }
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
bool pack(const std::byte* bytes, const OffsetList& lines, const OffsetList& depth, To* to, int64_t pitch,
          Squares squares) {
  const auto* from = reinterpret_cast<const From*>(bytes);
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
      const auto value = hn::Set(tag, value_of(from[depth.offsets[k] + lines.offsets[0]]));
      for (int64_t j = 0; j < count; j += width) hn::StoreU(value, tag, to + k * pitch + j);
    }
  } else if (count >= width && count <= strip_lines<To> &&
             (width > Pieces::most || lines.runs * 4 <= count + 4) &&
             copy_strip(from, lines, depth, to, pitch, squares.of_lines)) {
    return sums_squares<From, To> && squares.of_lines != nullptr;
  } else if (lines.runs == 1 && count % width == 0) {
    return copy_run(from + lines.offsets[0], count, depth, to, pitch, squares.of_depths);
  } else if (fill_vectors(lines, std::max<int64_t>(width, 4))) {
    copy_runs<width>(from, lines, depth, to, pitch);
  } else if (count > 1 &&
             (fill_vectors(depth, width) || (fill_vectors(depth, 4) && !fill_vectors(lines, 4)))) {
    return transpose_runs(from, lines, depth, to, pitch, squares.of_lines);
  } else if (fill_vectors(lines, 4)) {
    (fill_vectors(lines, 8)
         ? copy_runs<std::min<int64_t>(width, 8), From, To>
         : copy_runs<std::min<int64_t>(width, 4), From, To>)(from, lines, depth, to, pitch);
  } else {
    for (int64_t k = 0; k < depth.count; ++k, to += pitch) {
      const From* row = from + depth.offsets[k];
      for (int64_t j = 0; j < count; ++j) to[j] = value_of(row[lines.offsets[j]]);
    }
  }
  return false;
}

/// Null from f64 to f32.
template <class To>
Pack<To> packer_of(DType dtype) {
  return with_element(dtype, []<class From>(From) -> Pack<To> {
    if constexpr (sizeof(From) <= sizeof(To)) return pack<From, To>;
    return nullptr;
  });
}

}  // namespace

const Packers& packer_table() {
  static constexpr Packers table{packer_of<float>, packer_of<double>};
  return table;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

const Packers& packers(Kernels kernels) { return HALFULP_DISPATCH(kernels, packer_table)(); }

}  // namespace halfulp::kernels::sums
#endif
