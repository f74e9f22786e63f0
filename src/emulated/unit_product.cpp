#include "emulated/unit_product.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "emulated/batch.hpp"
#include "emulated/packer.hpp"
#include "kernels/sums/matrix.hpp"
#include "kernels/sums/scratch.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::emulated {
namespace {

using kernels::sums::ceil_div;
using kernels::sums::round_up;
using kernels::sums::Scratch;
using std::int64_t;

constexpr int width = Panel::width;

/// A rectangle of one matrix of the result. Its totals are held in squares, one for each pair of panels.
struct Tile {
  int64_t matrix, first_row, rows, first_column, columns;

  int64_t size() const { return round_up(rows, width) * round_up(columns, width); }
  int64_t index(int64_t row, int64_t column) const {
    return (column / width * round_up(rows, width) + row) * width + column % width;
  }
};

class UnitProduct {
 public:
  UnitProduct(const MatrixProducts& products, const std::optional<Tensor>& addend, const TensorBuffer& result,
              const Emulated& arithmetic, const UnitRow& row, const std::array<NumberFormat, 2>& formats,
              Kernels kernels)
      : products_(products),
        addend_(addend),
        result_(result),
        arithmetic_(arithmetic),
        rule_(row, arithmetic.accumulator.value_or(f32)),
        first_(products.first, products.first_scales, formats[0], row, arithmetic, kernels),
        second_(products.second, products.second_scales, formats[1], row, arithmetic, kernels),
        multiply_(multiply_panels_for(kernels)),
        loading_(rule_.accumulator, Emulated::Rounding::nearest, arithmetic.flush_subnormals),
        adding_(rounder(arithmetic.restart > 0 ? f32 : rule_.accumulator)),
        holding_(rounder(arithmetic.partials.value_or(f32))),
        storing_(rounder(result.type().dtype)) {}

  void compute() const {
    // Each tile packs its own factors, so tiles are as large as leaves work for every thread.
    int64_t rows = 128, columns = 256;
    const auto tiles = [&] {
      return products_.matrices * ceil_div(products_.rows, rows) * ceil_div(products_.columns, columns);
    };
    while (thread_count() > 1 && tiles() < 3 * thread_count() && rows > 4 * width)
      (columns > rows ? columns : rows) /= 2;
    const int64_t down = ceil_div(products_.rows, rows), across = ceil_div(products_.columns, columns);
    parallel_for(tiles(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = i / across % down * rows, column = i % across * columns;
        compute({i / across / down, row, std::min(rows, products_.rows - row), column,
                 std::min(columns, products_.columns - column)});
      }
    });
  }

 private:
  /// One for each total, or none unless the rounding is stochastic.
  using Noises = std::vector<Noise>;

  void compute(const Tile& tile) const {
    const bool stochastic = arithmetic_.rounding == Emulated::Rounding::stochastic;
    const bool addend_first = addend_ && arithmetic_.addend == Emulated::Addend::first;
    Noises noises(stochastic ? tile.size() : 0);
    const Scratch<double> totals(tile.size());
    std::fill_n(totals.data(), tile.size(), 0.0);
    if (stochastic || addend_first) {
      each_element(tile, [&](int64_t i, int64_t position) {
        if (stochastic) noises[i] = Noise(arithmetic_.seed, position);
        if (addend_first) totals[i] = loading_.round(addend_->at(position));
      });
    }

    const int64_t depth = products_.depth;
    const bool splits = arithmetic_.order == Emulated::Order::split_k;
    const int64_t part = splits ? round_up(ceil_div(depth, arithmetic_.ways), rule_.row.block) : depth;
    in_parts(tile, 0, depth, part, totals.data(), noises, [&](int64_t begin, int64_t end, double* sums) {
      const int64_t run = arithmetic_.restart > 0 ? arithmetic_.restart : end - begin;
      in_parts(tile, begin, end, run, sums, noises,
               [&](int64_t from, int64_t to, double* chained) { chain(tile, from, to, chained); });
      if (!splits || !arithmetic_.partials) return;
      for (int64_t i = 0; i < tile.size(); ++i) sums[i] = holding_.round(sums[i], draw(noises, i, sums[i]));
    });

    each_element(tile, [&](int64_t i, int64_t position) {
      double total = totals[i];
      if (addend_ && !addend_first) total = added(total, addend_->at(position), noises, i);
      result_.set(position, storing_.round(total, draw(noises, i, total)));
    });
  }

  Rounder rounder(const NumberFormat& into) const {
    return {into, arithmetic_.rounding, arithmetic_.flush_subnormals};
  }
  static std::uint64_t draw(Noises& noises, int64_t i, double seen) {
    return noises.empty() ? 0 : noises[i].next(seen);
  }
  double added(double x, double y, Noises& noises, int64_t i) const {
    return adding_.add(x, y, draw(noises, i, y));
  }

  /// Calls `visit(index in the tile, position in the result)`.
  void each_element(const Tile& tile, const auto& visit) const {
    const Scratch<int64_t> across(tile.columns);
    for (int64_t column = 0; column < tile.columns; ++column)
      across[column] = products_.column_position(tile.first_column + column);
    for (int64_t row = 0; row < tile.rows; ++row) {
      const int64_t start = products_.row_position(tile.matrix, tile.first_row + row);
      for (int64_t column = 0; column < tile.columns; ++column)
        visit(tile.index(row, column), start + across[column]);
    }
  }

  /// The first `length` terms continue `totals`. Each later part starts from zero, and is then added to them.
  void in_parts(const Tile& tile, int64_t begin, int64_t end, int64_t length, double* totals, Noises& noises,
                const auto& sum) const {
    sum(begin, std::min(begin + length, end), totals);
    for (begin += length; begin < end; begin += length) {
      const Scratch<double> part(tile.size());
      std::fill_n(part.data(), tile.size(), 0.0);
      sum(begin, std::min(begin + length, end), part.data());
      for (int64_t i = 0; i < tile.size(); ++i) totals[i] = added(totals[i], part[i], noises, i);
    }
  }

  /// Each block's result is the next one's addend, as from one instruction to the next.
  void chain(const Tile& tile, int64_t begin, int64_t end, double* totals) const {
    const auto lines = [](int64_t left) { return static_cast<int>(std::min<int64_t>(left, width)); };
    std::vector<Panel> row_panels(ceil_div(tile.rows, width));
    const Scratch<double> row_space(std::ssize(row_panels) * Packer::panel_size),
        column_space(Packer::panel_size);
    for (int64_t term = begin; term < end; term += Packer::most_terms) {
      const int64_t terms = std::min(Packer::most_terms, end - term);
      for (int64_t row = 0; row < tile.rows; row += width) {
        row_panels[row / width] = first_.pack(tile.matrix, tile.first_row + row, lines(tile.rows - row), term,
                                              terms, &row_space[row / width * Packer::panel_size]);
      }
      for (int64_t column = 0; column < tile.columns; column += width) {
        const Panel columns = second_.pack(tile.matrix, tile.first_column + column,
                                           lines(tile.columns - column), term, terms, column_space.data());
        for (int64_t row = 0; row < tile.rows; row += width) {
          multiply_(rule_, row_panels[row / width], columns, round_up(terms, rule_.row.block),
                    totals + tile.index(row, column));
        }
      }
    }
  }

  const MatrixProducts& products_;
  const std::optional<Tensor>& addend_;
  const TensorBuffer& result_;
  const Emulated& arithmetic_;
  BlockRule rule_;
  Packer first_, second_;
  MultiplyPanels multiply_;
  Rounder loading_, adding_, holding_, storing_;
};

}  // namespace

std::optional<NumberFormat> format_on_unit(DType dtype, const Emulated& arithmetic) {
  if (arithmetic.operands) return arithmetic.operands;
  const bool is_narrowed = arithmetic.storage && arithmetic.storage->precision < format_of(dtype).precision;
  const NumberFormat held = is_narrowed ? *arithmetic.storage : format_of(dtype);
  return held.bits < 32 ? std::optional(held) : std::nullopt;
}

void multiply_on_unit(const MatrixProducts& products, const std::optional<Tensor>& addend,
                      const TensorBuffer& result, const Emulated& arithmetic,
                      const kernels::Context& context) {
  const std::array formats{*format_on_unit(products.first.tensor.dtype(), arithmetic),
                           *format_on_unit(products.second.tensor.dtype(), arithmetic)};
  const UnitRow& row =
      row_for(*arithmetic.unit, formats[0], formats[1], arithmetic.accumulator.value_or(f32));
  if (arithmetic.restart % row.block != 0) {
    throw ValueError(
        fmt::format("restart is {}, but the unit {} takes {} in blocks of {}; give a multiple of that",
                    arithmetic.restart, name_of(row.unit), row.operands.names.own, row.block));
  }
  UnitProduct(products, addend, result, arithmetic, row, formats, context.kernels).compute();
}

bool is_fused_in_f32(const Emulated& arithmetic, DType native) {
  return arithmetic.accumulator.value_or(native).names.own == name_of(f32) &&
         arithmetic.operands.value_or(native).bits <= 32 && arithmetic.fma && !arithmetic.flush_subnormals &&
         arithmetic.rounding == Emulated::Rounding::nearest &&
         (arithmetic.order == Emulated::Order::sequential || arithmetic.order == Emulated::Order::split_k);
}

void multiply_fused_in_f32(const MatrixProducts& products, const std::optional<Tensor>& addend,
                           const TensorBuffer& result, const Emulated& arithmetic, DType native,
                           const kernels::Context& context) {
  const NumberFormat format = arithmetic.operands.value_or(native);
  const UnitRow one_at_a_time{.operands = format, .method = UnitRow::Method::exact, .block = 1};
  UnitProduct(products, addend, result, arithmetic, one_at_a_time, {format, format}, context.kernels)
      .compute();
}

}  // namespace halfulp::emulated
