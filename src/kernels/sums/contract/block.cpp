#include "kernels/sums/contract/block.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <new>
#include <utility>

#include "kernels/sums/accumulator.hpp"
#include "kernels/sums/contract/tiles.hpp"
#include "kernels/sums/pack.hpp"
#include "kernels/sums/scratch.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

constexpr double unit_roundoff = 0x1p-53;

/// One operand's lines of a block, packed a piece of the depth at a time.
template <class Element>
struct Side {
  Side(const Matrix& of, int64_t batch, int64_t first, int64_t count, int64_t step)
      : matrix(of),
        offset(of.batch.at(batch)),
        places(of.lines, first, count),
        memory(pitch_for(count, sizeof(Element)) * step),
        panel{memory.data(), count, 0, pitch_for(count, sizeof(Element))} {}

  void pack(const Packers& packer, int64_t begin, int64_t depth) {
    panel.depth = depth;
    packer(matrix, offset, places, Places(matrix.depth, begin, depth), panel.data, panel.pitch);
  }
  void read(int64_t line, int64_t begin, int64_t count, double* to) const {
    matrix.read(offset + places.offsets[line], begin, count, to);
  }

  const Matrix& matrix;
  int64_t offset;
  Places places;
  Scratch<Element> memory;
  Panel<Element> panel;
};

/// Where a block's operands and results lie, and its plain sums in `Element` arithmetic.
template <class Element>
class Block {
 public:
  Block(const Contraction& contraction, const BlockRange& range, DType dtype, std::byte* result,
        const Context& context)
      : of_(contraction),
        range_(range),
        dtype_(dtype),
        size_(static_cast<int64_t>(size_of(dtype))),
        context_(context),
        pack_(packers(context.kernels)),
        tiles_(tiles(context.kernels)),
        depth_(of_.left.depth.count()),
        step_(std::clamp<int64_t>(depth_, 1, 1024 / sizeof(Element))),
        left_(of_.left, range.batch, range.first_row, range.rows, step_),
        right_(of_.right, range.batch, range.first_column, range.columns, step_),
        pitch_(right_.panel.pitch),
        sums_(round_up(range.rows, 8) * pitch_),
        result_(result + of_.result.batch.at(range.batch) * size_),
        result_columns_(of_.result.lines, range.first_column, range.columns),
        addend_columns_(of_.addend ? of_.addend->lines : of_.result.lines, range.first_column,
                        of_.addend ? range.columns : 0),
        addend_row_(pitch_) {}

  /// `fast` floats, and integers, which travel as the bits of doubles. Fails if there is a NaN that may be
  /// padding times an infinity.
  bool compute_plainly() {
    if (depth_ == 0) std::fill_n(sums_.data(), range_.rows * pitch_, 0);
    each_piece([&](bool first) {
      if constexpr (sizeof(Element) == 4) {
        tiles_.multiply_floats(left_.panel, right_.panel, sums_.data(), first);
      } else if (dtype_ == f64) {
        tiles_.multiply(left_.panel, right_.panel, sums_.data(), first);
      } else {
        multiply_integers(first);
      }
    });
    for (int64_t i = 0; i < range_.rows; ++i) {
      Element* row = sums_.data() + i * pitch_;
      if (of_.presence && dtype_ != i64 && has_nan(row)) return false;
      if (const Element* addend = addend_row(i)) add_row(addend, row);
      write_places(reinterpret_cast<const std::byte*>(row), size_, result_columns_, result_row(i));
    }
    return true;
  }

 protected:
  /// Packs both sides for each piece of the depth, and calls `visit(is_first)`.
  template <class Visit>
  void each_piece(const Visit& visit) {
    for (begin_ = 0; begin_ < depth_; begin_ += step_) {
      left_.pack(pack_, begin_, std::min(step_, depth_ - begin_));
      right_.pack(pack_, begin_, std::min(step_, depth_ - begin_));
      visit(begin_ == 0);
    }
  }

  std::byte* result_row(int64_t i) const {
    return result_ + of_.result.depth.at(range_.first_row + i) * size_;
  }

  const Element* addend_row(int64_t i) {
    if (!of_.addend) return nullptr;
    const int64_t offset = of_.addend->batch.at(range_.batch) + of_.addend->depth.at(range_.first_row + i);
    if (offset != addend_offset_) {
      pack_(*of_.addend, 0, addend_columns_, Places(&offset, 1), addend_row_.data(), pitch_);
      addend_offset_ = offset;
    }
    return addend_row_.data();
  }

  const Contraction& of_;
  const BlockRange& range_;
  const DType dtype_;
  const int64_t size_;
  const Context& context_;
  const Packers& pack_;
  const Tiles& tiles_;
  const int64_t depth_, step_;
  int64_t begin_ = 0;  // of the piece that is packed
  Side<Element> left_, right_;
  const int64_t pitch_;
  const Scratch<Element> sums_;
  std::byte* const result_;
  const Places result_columns_, addend_columns_;

 private:
  static uint64_t integer(Element bits) {
    if constexpr (sizeof bits == 8) return std::bit_cast<uint64_t>(bits);
    return 0;
  }

  void multiply_integers(bool first) {
    for (int64_t i = 0; i < range_.rows; ++i) {
      double* sums = sums_.data() + i * pitch_;
      if (first) std::fill_n(sums, range_.columns, 0);
      for (int64_t k = 0; k < left_.panel.depth; ++k) {
        const uint64_t a = integer(left_.panel.data[k * left_.panel.pitch + i]);
        const double* row = right_.panel.data + k * pitch_;
        for (int64_t j = 0, end = range_.columns; j < end; ++j) {
          sums[j] = std::bit_cast<double>(integer(sums[j]) + a * integer(row[j]));
        }
      }
    }
  }

  static constexpr int64_t group = 64 / sizeof(Element);  // a fixed count, which the compiler vectorises

  bool has_nan(const Element* row) const {
    Element squares[group] = {};
    int64_t j = 0;
    for (; j + group <= range_.columns; j += group) {
      for (int64_t v = 0; v < group; ++v) squares[v] += row[j + v] * row[j + v];
    }
    const auto is_nan = [](Element x) { return std::isnan(x); };
    return std::any_of(squares, squares + group, is_nan) ||
           std::any_of(row + j, row + range_.columns, is_nan);
  }

  void add_row(const Element* __restrict addend, Element* __restrict row) const {
    for (int64_t j = 0; j < range_.columns; j += group, addend += group, row += group) {
      if (dtype_ != i64) {
        for (int64_t v = 0; v < group; ++v) row[v] += addend[v];
      } else if constexpr (sizeof(Element) == 8) {
        for (int64_t v = 0; v < group; ++v)
          row[v] = std::bit_cast<double>(integer(row[v]) + integer(addend[v]));
      }
    }
  }

  const Scratch<Element> addend_row_;
  std::optional<int64_t> addend_offset_;
};

/// The memory of one side's `Survey`.
struct SurveyMemory {
  SurveyMemory(int64_t words, int64_t pitch)
      : quantum(pitch),
        masks(3 * words * pitch),
        survey{quantum.data(), masks.data(), masks.data() + words * pitch, masks.data() + 2 * words * pitch,
               pitch} {
    std::fill_n(quantum.data(), pitch, HUGE_VAL);
  }
  Scratch<double> quantum;
  Scratch<uint64_t> masks;
  Survey survey;
};

/// A block under `exact`. Below, u = 2^-53, and the depth is summed in p pieces of at most n terms.
class ExactBlock : Block<double> {
 public:
  using Block::Block;

  void compute() {
    if (dtype_ == f64 && depth_ > 0) {
      for (int64_t i = 0; i < range_.rows; ++i) {
        Undecided& row = *new (&undecided_[i]) Undecided;
        for (int64_t j = 0; j < range_.columns; j += 64) row.insert(j, ~uint64_t{0});
        row.trim(range_.columns);
      }
      open_ = range_.rows * range_.columns;
      multiply_compensated();
      round_again(true);
    } else {
      multiply_and_round();
    }
    const int64_t after_first = open_;
    if (is_worth_packing_again()) survey_and_compensate();
    count_tiers(context_.tiers, range_.rows * range_.columns - after_first, after_first - open_, open_);
    if (open_ > 0) accumulate();
  }

 private:
  int64_t pieces() const { return ceil_div(depth_, step_); }
  bool is_worth_packing_again() const { return open_ * 4 > range_.rows + range_.columns && depth_ > 0; }

  /// The first tier for narrow dtypes. Each product is exact, and passes through at most n + p roundings,
  /// so the error is at most (n + p) u sum|a b| to first order, and sum|a b| <= |a| |b| (Cauchy-Schwarz). The
  /// factor 1.001 covers the higher orders and the rounding of the norms, for any depth below 2^46.
  ///
  /// If |a| |b| < 2^53 q, where every product is a multiple of q, then every partial sum is a double.
  void multiply_and_round() {
    std::fill_n(row_sizes_.data(), left_.panel.pitch, 0);
    std::fill_n(column_sizes_.data(), pitch_, 0);
    each_piece([&](bool first) {
      tiles_.add_squares(left_.panel, row_sizes_.data());
      tiles_.add_squares(right_.panel, column_sizes_.data());
      tiles_.multiply(left_.panel, right_.panel, sums_.data(), first);
    });
    for (int64_t i = 0; i < range_.rows; ++i) row_sizes_[i] = std::sqrt(row_sizes_[i]);
    for (int64_t j = 0; j < range_.columns; ++j) column_sizes_[j] = std::sqrt(column_sizes_[j]);
    row_.error_scale = static_cast<double>(step_ + pieces()) * unit_roundoff * 1.001;
    row_.exact_scale = unit_roundoff * 1.001;

    for (int64_t i = 0; i < range_.rows; ++i) {
      select_row(i);
      Undecided open = depth_ > 0 ? tiles_.round_bounded(row_, rounded_.data()) : round_without_terms();
      open_ += (new (&undecided_[i]) Undecided(open))->count();
      write_places(rounded_.data(), size_, result_columns_, result_row(i));
    }
  }

  Undecided round_without_terms() {
    for (int64_t j = 0; j < range_.columns; ++j) {
      store_bits(rounded_.data() + j * size_, size_, row_.addend ? encode_float(row_.addend[j], dtype_) : 0);
    }
    return {};
  }

  /// The first tier for f64, and the second for the others. With m = max|a| max|b| over the whole depth,
  /// each piece starts from some s <= 4nm, and errs by less than n^2 u^2 s (see `compensate_tile`). With
  /// S = 4npm, the high parts add up to at most S/4, so all low parts together are below r = 2uS (n + p), and
  /// their 2p further additions err by less than 2pu (1.3n + p/4) uS. In all that is below u (n + p) r.
  /// Underflow adds at most 2^-1075 a term, which m >= `least_product` covers.
  ///
  /// If r < 2^53 q, where every product is a multiple of q, then every low part is a double.
  void multiply_compensated() {
    const Scratch<double> left_sizes(left_.panel.pitch);
    const Scratch<double> right_sizes(pitch_);
    std::fill_n(row_sizes_.data(), left_.panel.pitch, 0);
    std::fill_n(column_sizes_.data(), pitch_, 0);
    each_piece([&](bool first) {
      tiles_.find_largest(left_.panel, left_sizes.data());
      tiles_.find_largest(right_.panel, right_sizes.data());
      for (int64_t i = 0; i < range_.rows; ++i) row_sizes_[i] = std::max(row_sizes_[i], left_sizes[i]);
      for (int64_t j = 0; j < range_.columns; ++j)
        column_sizes_[j] = std::max(column_sizes_[j], right_sizes[j]);
      tiles_.multiply_compensated(left_.panel, right_.panel, left_sizes.data(), right_sizes.data(),
                                  undecided_.data(), sums_.data(), low_.data(), first);
    });
    const auto chain = static_cast<double>(compensated_depth + pieces());
    const double low_scale = 8 * unit_roundoff * static_cast<double>(compensated_depth * pieces()) * chain;
    row_.error_scale = unit_roundoff * chain * low_scale;
    row_.exact_scale = unit_roundoff * low_scale;
    compensated_ = true;
  }

  /// The second tier. Exact zeros and ties defeat any bound, so first look for proof that nothing was
  /// rounded.
  void survey_and_compensate() {
    const int64_t words_in_piece = ceil_div(step_, 64);
    row_.words = (pieces() - 1) * words_in_piece + ceil_div(depth_ - (pieces() - 1) * step_, 64);
    const SurveyMemory left(row_.words, left_.panel.pitch);
    const SurveyMemory right(row_.words, pitch_);
    {
      std::optional<Side<double>> presence;
      if (of_.presence)
        presence.emplace(*of_.presence, range_.batch, range_.first_column, range_.columns, step_);
      each_piece([&](bool /*first*/) {
        if (presence) presence->pack(pack_, begin_, right_.panel.depth);
        const int64_t word = begin_ / step_ * words_in_piece;
        tiles_.survey(left_.panel, nullptr, left.survey, word);
        tiles_.survey(right_.panel, presence ? presence->panel.data : nullptr, right.survey, word);
      });
    }
    row_.left = &left.survey;
    row_.right = &right.survey;
    round_again(false);
    if (!compensated_ && is_worth_packing_again()) {
      multiply_compensated();
      round_again(false);
    }
    row_.left = row_.right = nullptr;
  }

  void select_row(int64_t i) {
    row_.row = i;
    row_.high = sums_.data() + i * pitch_;
    row_.low = compensated_ ? low_.data() + i * pitch_ : nullptr;
    row_.addend = addend_row(i);
    row_.row_size = row_sizes_[i];
  }

  void round_again(bool whole_rows) {
    for (int64_t i = 0; i < range_.rows; ++i) {
      if (undecided_[i].count() == 0) continue;
      select_row(i);
      const Undecided decided =
          undecided_[i].keep_only(tiles_.round_surveyed(row_, undecided_[i], rounded_.data()));
      open_ -= decided.count();
      std::byte* row = result_row(i);
      if (whole_rows) {
        write_places(rounded_.data(), size_, result_columns_, row);
      } else if (size_ == 4) {
        decided.each(
            [&](int64_t j) { std::memcpy(row + result_columns_.offsets[j] * 4, &rounded_[j * 4], 4); });
      } else {
        decided.each([&](int64_t j) {
          std::memcpy(row + result_columns_.offsets[j] * size_, &rounded_[j * size_], size_);
        });
      }
    }
  }

  /// The last tier, in squares of 8 by 8, so that neighbours share the lines that they read.
  void accumulate() {
    for (int64_t i = 0; i < range_.rows; i += 8) {
      for (int64_t j = 0; j < range_.columns; j += 8) {
        uint64_t square = 0;
        for (int64_t row = i; row < std::min(i + 8, range_.rows); ++row) {
          square |= undecided_[row].bits_at(j, 8) << 8 * (row - i);
        }
        if (square != 0) accumulate(i, j, square);
      }
    }
  }

  void accumulate(int64_t first_row, int64_t first_column, uint64_t square) {
    constexpr int64_t piece = Accumulator::piece;
    const auto each = [&](const auto& visit) {
      for (uint64_t rest = square; rest != 0; rest &= rest - 1) {
        visit(std::countr_zero(rest), std::countr_zero(rest) / 8, std::countr_zero(rest) % 8);
      }
    };
    const Scratch<Accumulator> totals(64);
    const Scratch<double> lines(26 * piece);
    const auto line = [&](int64_t number) { return lines.data() + number * piece; };
    each([&](int n, int, int) { new (&totals[n]) Accumulator; });
    for (int64_t begin = 0; begin < depth_; begin += piece) {
      const int64_t count = std::min(piece, depth_ - begin);
      bool has_row[8] = {};
      bool has_column[8] = {};
      each([&](int n, int i, int j) {
        if (totals[n].is_nan()) return;
        if (!std::exchange(has_row[i], true)) left_.read(first_row + i, begin, count, line(i));
        if (!std::exchange(has_column[j], true)) {
          right_.read(first_column + j, begin, count, line(8 + j));
          if (of_.presence) {
            of_.presence->read(of_.presence->lines.at(range_.first_column + first_column + j), begin, count,
                               line(16 + j));
          }
        }
        if (!of_.presence) {
          return totals[n].add_products(context_.kernels, line(i), line(8 + j), count, dtype_ != f64);
        }
        int64_t kept = 0;
        for (int64_t k = 0; k < count; ++k) {
          line(24)[kept] = line(i)[k];
          line(25)[kept] = line(8 + j)[k];
          kept += line(16 + j)[k] != 0 ? 1 : 0;
        }
        totals[n].add_products(context_.kernels, line(24), line(25), kept, dtype_ != f64);
      });
    }
    each([&](int n, int i, int j) {
      if (const double* addend = addend_row(first_row + i)) totals[n].add(addend[first_column + j]);
      store_bits(result_row(first_row + i) + result_columns_.offsets[first_column + j] * size_, size_,
                 totals[n].rounded(dtype_));
    });
  }

  const Scratch<double> row_sizes_{left_.panel.pitch};
  const Scratch<double> column_sizes_{pitch_};
  const Scratch<std::byte> rounded_{pitch_ * size_};
  const Scratch<Undecided> undecided_{range_.rows};
  const Scratch<double> low_{round_up(range_.rows, 8) * pitch_};
  SumRow row_{.dtype = dtype_,
              .columns = range_.columns,
              .column_sizes = column_sizes_.data(),
              .has_padding = of_.presence.has_value()};
  int64_t open_ = 0;
  bool compensated_ = false;
};

}  // namespace

void compute_block(const Contraction& contraction, const BlockRange& range, DType dtype, std::byte* result,
                   const Context& context) {
  if (context.fast || !is_floating(dtype)) {
    const bool done = dtype == f32
                          ? Block<float>(contraction, range, dtype, result, context).compute_plainly()
                          : Block<double>(contraction, range, dtype, result, context).compute_plainly();
    if (done) return;
  }
  ExactBlock(contraction, range, dtype, result, context).compute();
}

}  // namespace halfulp::kernels::sums
