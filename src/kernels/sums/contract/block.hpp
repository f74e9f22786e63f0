#pragma once

#include <algorithm>

#include "kernels/sums/contract/contraction.hpp"
#include "kernels/sums/contract/tiles.hpp"
#include "kernels/sums/pack.hpp"
#include "kernels/sums/scratch.hpp"

namespace halfulp::kernels::sums {

/// A rectangle of the result whose sums fit a core's own cache.
struct BlockJob {
  const Contraction& of;
  const Context& context;
  DType dtype;
  std::byte* result;
  std::int64_t batch, first_row, rows, first_column, columns;
  std::optional<DType> narrowed_to;  ///< see `KernelCall`
};

/// Correctly rounded, through as many tiers as it needs.
void compute_exactly(const BlockJob& job);
/// For `fast` floats, and for integers. Fails if there is a NaN that may be padding times an infinity.
bool compute_plainly(const BlockJob& job);

/// One operand's lines of a block, packed a chunk of the depth at a time.
template <class Element>
struct PackedOperand {
  PackedOperand(const Matrix& of, std::int64_t batch, std::int64_t first, std::int64_t count,
                std::int64_t step)
      : matrix(of),
        offset(of.batch.at(batch)),
        places(of.lines, first, count),
        memory(pitch_for(count, sizeof(Element)) * step),
        panel{memory.data(), count, 0, pitch_for(count, sizeof(Element))} {}

  /// Returns whether it has added to `squares`, as `Pack` may.
  bool pack(const Packers& packer, std::int64_t begin, std::int64_t depth, Element* squares = nullptr) {
    panel.depth = depth;
    return packer(matrix, offset, places, OffsetList(matrix.depth, begin, depth), panel.data, panel.pitch,
                  squares);
  }
  void read(std::int64_t line, std::int64_t begin, std::int64_t count, double* to) const {
    matrix.read(offset + places.offsets[line], begin, count, to);
  }

  const Matrix& matrix;
  std::int64_t offset;
  OffsetList places;
  Scratch<Element> memory;
  Panel<Element> panel;
};

/// Where a block's operands and results lie, and room for its sums in `Element` arithmetic.
template <class Element>
class Block : public BlockJob {
 public:
  explicit Block(const BlockJob& job)
      : BlockJob(job),
        size(static_cast<std::int64_t>(size_of(dtype))),
        pack(packers(context.kernels)),
        loops(tiles(context.kernels)),
        depth(of.left.depth.count()),
        step(std::clamp<std::int64_t>(depth, 1, most_depth<Element>)),
        left(of.left, batch, first_row, rows, step),
        right(of.right, batch, first_column, columns, step),
        pitch(right.panel.pitch),
        sums(round_up(rows, 8) * pitch),
        result_columns(of.result.lines, first_column, columns),
        result_start_(of.result.batch.at(batch)),
        result_rows_(of.result.depth, first_row, rows),
        addend_start_(of.addend ? of.addend->batch.at(batch) : 0),
        addend_rows_(addend_layout().depth, first_row, of.addend ? rows : 0),
        addend_columns_(addend_layout().lines, first_column, of.addend ? columns : 0),
        addend_row_(pitch) {}

  /// Packs both sides for each chunk of the depth, and calls `visit` with the chunk's start.
  template <class Visit>
  void each_chunk(const Visit& visit) {
    for (std::int64_t begin = 0; begin < depth; begin += step) {
      left.pack(pack, begin, std::min(step, depth - begin));
      right.pack(pack, begin, std::min(step, depth - begin));
      visit(begin);
    }
  }

  /// Adds the products of the chunk at `begin` to `to`, and each line's sum of squares to the squares if
  /// given.
  void multiply_chunk(std::int64_t begin, Element* to, bool first, Element* row_squares = nullptr,
                      Element* column_squares = nullptr) {
    const std::int64_t count = std::min(step, depth - begin);
    const auto multiply = [&](const Panel<Element>& strip, Element* sums_of_strip) {
      if constexpr (sizeof(Element) == 4) {
        loops.multiply_floats(strip, right.panel, sums_of_strip, first);
      } else {
        loops.multiply(strip, right.panel, sums_of_strip, first);
      }
    };
    pack_and_square(right, begin, count, column_squares);
    if (columns > 64 || rows < 16 || of.left.depth.run_length() < 16) {
      pack_and_square(left, begin, count, row_squares);
      return multiply(left.panel, to);
    }
    // For so few columns, transposing the left side costs more than it saves. It passes through the
    // first-level cache as it is.
    const OffsetList depths(of.left.depth, begin, count);
    const std::int64_t line_step = pitch_for(count, sizeof(Element));
    constexpr std::int64_t height = 16;
    const Scratch<Element> memory(height * line_step);
    for (std::int64_t i = 0; i < rows; i += height) {
      const Panel<Element> strip{memory.data(), std::min(height, rows - i), count, 1, line_step};
      pack(of.left, left.offset, depths, OffsetList(left.places.offsets + i, strip.lines), strip.data,
           line_step);
      std::fill(strip.data + strip.lines * line_step, strip.data + round_up(strip.lines, 8) * line_step, 0);
      prefetch_rows(i + height, std::min(rows, i + 2 * height), depths);
      add_squares(strip, row_squares == nullptr ? nullptr : row_squares + i);
      multiply(strip, to + i * pitch);
    }
  }

  void add_squares(const Panel<Element>& panel, Element* squares) const {
    if constexpr (sizeof(Element) == 8) {
      if (squares != nullptr) loops.add_squares(panel, squares);
    }
  }

  void pack_and_square(PackedOperand<Element>& side, std::int64_t begin, std::int64_t count,
                       Element* squares) const {
    if (!side.pack(pack, begin, count, squares)) add_squares(side.panel, squares);
  }

  std::byte* result_row(std::int64_t i) const {
    return result + (result_start_ + result_rows_.offsets[i]) * size;
  }
  std::byte* result_at(std::int64_t i, std::int64_t j) const {
    return result_row(i) + result_columns.offsets[j] * size;
  }

  /// Null if there is no addend. It lasts until the next call.
  const Element* addend_row(std::int64_t i) {
    if (!of.addend) return nullptr;
    const std::int64_t offset = addend_start_ + addend_rows_.offsets[i];
    if (offset != addend_offset_) {
      pack(*of.addend, 0, addend_columns_, OffsetList(&offset, 1), addend_row_.data(), pitch);
      addend_offset_ = offset;
    }
    return addend_row_.data();
  }

  const std::int64_t size;  ///< of a result, in bytes
  const Packers& pack;
  const TileLoops& loops;
  const std::int64_t depth, step;
  PackedOperand<Element> left, right;
  const std::int64_t pitch;
  const Scratch<Element> sums;
  const OffsetList result_columns;

 private:
  /// The hardware prefetcher misses short runs that lie far apart.
  void prefetch_rows(std::int64_t begin, std::int64_t end, const OffsetList& depths) const {
    const std::int64_t per_line = of.left.is_wide() ? 8 : 16;
    for (std::int64_t i = begin; i < end; ++i) {
      for (std::int64_t k = 0; k < depths.count; k += per_line) {
        __builtin_prefetch(of.left.element(left.offset + left.places.offsets[i] + depths.offsets[k]), 0, 2);
      }
    }
  }

  const Layout& addend_layout() const { return of.addend ? *of.addend : of.result; }

  const std::int64_t result_start_;
  const OffsetList result_rows_;
  const std::int64_t addend_start_;
  const OffsetList addend_rows_, addend_columns_;
  const Scratch<Element> addend_row_;
  std::optional<std::int64_t> addend_offset_;
};

/// The infinities among a sum's terms. A NaN counts as both.
struct Infinities {
  bool above = false, below = false;
};
/// Those among the products of each element of the block, row by row.
void find_infinities(Block<double>& block, Infinities* kinds);

/// The last tier, for the elements that are still undecided in each row.
void accumulate_undecided(Block<double>& block, const Undecided* open);

}  // namespace halfulp::kernels::sums
