// The plain products of a block. One side of a chunk is packed whole, in the second-level cache. The other is
// packed a little at a time, just before its tiles, and never leaves the first.
#include "kernels/sums/contract/block.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// The rows that are packed at a time.
constexpr int64_t band_rows = 16;

/// Whether an array may be too large to have stayed in a core's own cache.
bool is_large(int64_t elements, int64_t size, bool is_fresh) {
  return elements > (is_fresh ? 1 << 20 : 1 << 18) / size;
}

double* from_line(double* squares, int64_t line) { return squares == nullptr ? nullptr : squares + line; }

}  // namespace

template <class Element>
void Block<Element>::look_ahead(int64_t begin, Lookahead& lookahead) const {
  const bool is_last = begin + step >= depth;
  if (!is_last || next != nullptr) {
    const BlockJob& job = is_last ? *next : *this;
    const int64_t from = is_last ? 0 : begin + step;
    const auto add = [&](const PackedOperand<Element>& side, int64_t first, int64_t count, bool is_fresh) {
      const Matrix& matrix = side.matrix;
      if (!is_large(matrix.tensor.size(), matrix.element_size(), is_fresh)) return;
      const OffsetList depths(matrix.depth, from, std::min(step, depth - from));
      const std::byte* start = matrix.element(matrix.batch.at(job.batch));
      if (!is_last) return lookahead.add(start, matrix.element_size(), side.places, depths);
      lookahead.add(start, matrix.element_size(), OffsetList(matrix.lines, first, count), depths);
    };
    add(right, job.first_column, job.columns, of.presence.has_value());
    add(left, job.first_row, job.rows, false);
  }
  if (is_last &&
      is_large(of.result.batch.count() * of.result.depth.count() * of.result.lines.count(), size, false))
    lookahead.add(result + result_start_ * size, size, result_rows_, result_columns);
}

template <class Element>
Panel<Element> Block<Element>::pack_along(const PackedOperand<Element>& side, int64_t first, int64_t count,
                                          const OffsetList& depths, Element* to, double* squares) const {
  const Panel<Element> band{to, count, depths.count, 1, row_step<Element>};
  std::fill(to + count * band.line_step, to + round_up(count, 8) * band.line_step, 0);
  squares = from_line(squares, first);
  [[maybe_unused]] const bool squared =
      pack(side.matrix, side.offset, depths, OffsetList(side.places, first, count), to, band.line_step,
           {.of_depths = squares});
  if constexpr (sizeof(Element) == 8) {
    if (squares != nullptr && !squared) measures.add_squares(band, squares);
  }
  return band;
}

template <class Element>
Panel<Element> Block<Element>::pack_strip(int64_t first, const OffsetList& depths, Element* to,
                                          double* squares) const {
  constexpr int64_t per_line = strip_lines<Element> / 3;
  // A few columns past the last whole cache line, as of a 7 by 7 image, go along the depth, if that is long.
  const int64_t odd = columns % per_line <= per_line / 4 && depths.count >= 64 ? columns % per_line : 0;
  const int64_t rest = columns - odd - first;
  if (rest == 0) return pack_along(right, first, odd, depths, to, squares);
  // A strip of one cache line would use the registers poorly, so the last two share their four.
  const int64_t count = ceil_div(rest, per_line) == 4 ? 2 * per_line : std::min(rest, strip_lines<Element>);
  const Panel<Element> strip{to, count, depths.count, strip_lines<Element>};
  squares = from_line(squares, first);
  [[maybe_unused]] const bool squared = pack(of.right, right.offset, OffsetList(right.places, first, count),
                                             depths, to, strip.pitch, {.of_lines = squares});
  if constexpr (sizeof(Element) == 8) {
    if (squares != nullptr && !squared) measures.add_squares(strip, squares);
  }
  return strip;
}

template <class Element>
void Block<Element>::multiply_chunk(int64_t begin, Element* to, bool first, double* row_squares,
                                    double* column_squares) {
  const int64_t count = std::min(step, depth - begin);
  const OffsetList left_depths(of.left.depth, begin, count);
  const OffsetList right_depths(of.right.depth, begin, count);
  const int64_t tiles = ceil_div(rows * columns * static_cast<int64_t>(sizeof(Element)), loops.tile_bytes);
  Lookahead lookahead(tiles, count);
  look_ahead(begin, lookahead);
  Prefetches prefetches = lookahead.prefetches();
  const auto multiply = [&](const Panel<Element>& band, const Panel<Element>& strip, Element* corner) {
    if constexpr (sizeof(Element) == 4) {
      loops.multiply_floats(band, strip, corner, pitch, first, prefetches);
    } else {
      loops.multiply(band, strip, corner, pitch, first, prefetches);
    }
  };

  if (columns > most_strips * strip_lines<Element>) {
    for (int64_t i = 0; i < rows; i += band_rows) {
      pack_along(left, i, std::min(band_rows, rows - i), left_depths, &left.memory[i * row_step<Element>],
                 row_squares);
    }
    for (int64_t j = 0; j < columns;) {
      const Panel<Element> strip = pack_strip(j, right_depths, right.memory.data(), column_squares);
      multiply({left.memory.data(), rows, count, 1, row_step<Element>}, strip, to + j);
      j += strip.lines;
    }
    return;
  }
  Panel<Element> strips[most_strips + 1];
  for (int64_t j = 0, n = 0; j < columns; j += strips[n++].lines)
    strips[n] =
        pack_strip(j, right_depths, &right.memory[n * strip_lines<Element> * most_depth], column_squares);
  for (int64_t i = 0; i < rows; i += band_rows) {
    const Panel<Element> band =
        pack_along(left, i, std::min(band_rows, rows - i), left_depths, left.memory.data(), row_squares);
    for (int64_t j = 0, n = 0; j < columns; j += strips[n++].lines)
      multiply(band, strips[n], to + i * pitch + j);
  }
}

template class Block<float>;
template class Block<double>;

}  // namespace halfulp::kernels::sums
