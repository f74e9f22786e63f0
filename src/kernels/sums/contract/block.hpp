#pragma once

#include <algorithm>

#include "kernels/sums/contract/contraction.hpp"
#include "kernels/sums/contract/lookahead.hpp"
#include "kernels/sums/contract/measures.hpp"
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
  const BlockJob* next = nullptr;  ///< which this thread will most likely take
};

/// Correctly rounded, through as many tiers as it needs.
void compute_exactly(const BlockJob& job);
/// For `fast` floats, and for integers. Fails if there is a NaN that may be padding times an infinity.
bool compute_plainly(const BlockJob& job);

/// One operand's lines of a block, packed a chunk of the depth at a time.
template <class Element>
struct PackedOperand {
  /// The memory has room for at least `least` elements.
  PackedOperand(const Matrix& of, std::int64_t batch, std::int64_t first, std::int64_t count,
                std::int64_t step, std::int64_t least = 0)
      : matrix(of),
        offset(of.batch.at(batch)),
        places(of.lines, first, count),
        memory(std::max(pitch_for(count, sizeof(Element)) * step, least)),
        panel{memory.data(), count, 0, pitch_for(count, sizeof(Element))} {}

  /// Returns whether it has added to `squares`, as `Pack` may.
  bool pack(const Packers& packer, std::int64_t begin, std::int64_t depth, double* squares = nullptr) {
    panel.depth = depth;
    return packer(matrix, offset, places, OffsetList(matrix.depth, begin, depth), panel.data, panel.pitch,
                  {.of_lines = squares});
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
        measures(measure_loops(context.kernels)),
        depth(of.left.depth.count()),
        step(std::clamp<std::int64_t>(depth, 1, most_depth)),
        pitch(pitch_for(columns, sizeof(Element))),
        sums(round_up(rows, 8) * pitch),
        left(of.left, batch, first_row, rows, step, round_up(rows, 8) * row_step<Element>),
        right(of.right, batch, first_column, columns, step,
              (most_strips + 1) * strip_lines<Element> * most_depth),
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
  /// given. It uses the memory of both panels.
  void multiply_chunk(std::int64_t begin, Element* to, bool first, double* row_squares = nullptr,
                      double* column_squares = nullptr);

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
  const MeasureLoops& measures;
  const std::int64_t depth, step;
  const std::int64_t pitch;
  const Scratch<Element> sums;
  PackedOperand<Element> left, right;
  const OffsetList result_columns;

 private:
  /// Up to so many strips, it is the left side that passes through the first-level cache.
  static constexpr std::int64_t most_strips = 3;

  void look_ahead(std::int64_t begin, Lookahead& lookahead) const;
  Panel<Element> pack_along(const PackedOperand<Element>& side, std::int64_t first, std::int64_t count,
                            const OffsetList& depths, Element* to, double* squares) const;
  Panel<Element> pack_strip(std::int64_t first, const OffsetList& depths, Element* to, double* squares) const;

  const Layout& addend_layout() const { return of.addend ? *of.addend : of.result; }

  const std::int64_t result_start_;
  const OffsetList result_rows_;
  const std::int64_t addend_start_;
  const OffsetList addend_rows_, addend_columns_;
  const Scratch<Element> addend_row_;
  std::optional<std::int64_t> addend_offset_;
};

extern template class Block<float>;
extern template class Block<double>;

/// The infinities among a sum's terms. A NaN counts as both.
struct Infinities {
  bool above = false, below = false;
};
/// Those among the products of each element of the block, row by row.
void find_infinities(Block<double>& block, Infinities* kinds);

/// The last tier, for the elements that are still undecided in each row.
void accumulate_undecided(Block<double>& block, const Undecided* open);

}  // namespace halfulp::kernels::sums
