#include "emulated/scaled.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "emulated/batch.hpp"
#include "emulated/unit_product.hpp"
#include "emulated/units.hpp"
#include "tensor/parallel.hpp"
#include "tensor/tiles/box.hpp"
#include "tensor/views.hpp"

namespace halfulp::emulated {
namespace {

using std::int64_t;

/// One factor, with the result's leading extents. Lines are the rows of the first and the columns of the
/// second.
class ScaledFactor {
 public:
  ScaledFactor(const ScaledProduct& product, int side, std::span<const Tensor> operands, const Shape& result)
      : depth_axis_(result.size() - 1 - side),
        line_axis_(result.size() - 2 + side),
        levels_(stacked(operands[product.sides.at(side).levels], result)) {
    const ScaledProduct::Side& given = product.sides.at(side);
    if (given.tensor_scale) tensor_scale_ = static_cast<float>(operands[*given.tensor_scale].item());
    if (!given.scale) return;
    const Tensor& scale = operands[*given.scale];
    scale_ = stacked(scale.size() == 1 ? reshaped(scale, {1, 1}) : scale, result);
    const auto sharing = [&](std::size_t axis) {
      const int64_t block = std::max<int64_t>(given.block[axis + 2 - result.size()], 1);
      return scale_->shape()[axis] == 1 ? 0 : block;
    };
    terms_per_scale_ = sharing(depth_axis_);
    lines_per_scale_ = sharing(line_axis_);
  }

  DType dtype() const { return levels_.dtype(); }
  int64_t depth() const { return levels_.shape()[depth_axis_]; }
  bool is_scaled() const { return scale_ || tensor_scale_; }
  /// 0 if all do.
  int64_t terms_per_scale() const { return terms_per_scale_; }
  bool has_powers_of_two() const { return scale_ && scale_->dtype() == e8m0; }

  Tensor levels(int64_t first_term, int64_t terms) const {
    Box box = Box::of(levels_.shape());
    box.start[depth_axis_] = first_term;
    box.shape[depth_axis_] = terms;
    return part_of(levels_, box);
  }

  /// Takes the scales out of `scales_at`, and gives them in the shape of the levels.
  Factor take_scales() {
    Factor scales = matrices_in(*scale_, static_cast<int64_t>(line_axis_) - scale_->rank(),
                                static_cast<int64_t>(depth_axis_) - scale_->rank());
    scales.locate = [locate = scales.locate, lines = lines_per_scale_, terms = terms_per_scale_](
                        int64_t matrix, int64_t line, int64_t term, std::span<int64_t> offsets) {
      for (int64_t& offset : offsets)
        locate(matrix, block_of(line, lines), block_of(term++, terms), {&offset, 1});
    };
    scale_.reset();
    terms_per_scale_ = 0;
    return scales;
  }

  /// For each line of each matrix.
  std::vector<float> scales_at(int64_t term) const {
    Shape shape = levels_.shape();
    shape[depth_axis_] = 1;
    const int64_t lines = shape[line_axis_];
    std::vector<float> scales(element_count(shape), tensor_scale_.value_or(1));
    if (!scale_) return scales;
    Box box = Box::of(scale_->shape());
    box.start[depth_axis_] = block_of(term, terms_per_scale_);
    box.shape[depth_axis_] = 1;
    const std::vector<double> given = part_of(*scale_, box).values();
    for (int64_t i = 0; i < std::ssize(scales); ++i)
      scales[i] *= static_cast<float>(
          given[i / lines * box.shape[line_axis_] + block_of(i % lines, lines_per_scale_)]);
    return scales;
  }

 private:
  static int64_t block_of(int64_t index, int64_t block) { return block == 0 ? 0 : index / block; }
  static Tensor stacked(const Tensor& x, Shape result) {
    std::copy_n(x.shape().end() - 2, 2, result.end() - 2);
    return broadcasted(x, std::move(result));
  }

  std::size_t depth_axis_, line_axis_;
  Tensor levels_;
  std::optional<Tensor> scale_;
  std::optional<float> tensor_scale_;
  int64_t terms_per_scale_ = 0, lines_per_scale_ = 0;
};

}  // namespace

std::optional<Tensor> scaled_on_unit(const ScaledProduct& product, std::span<const Tensor> operands,
                                     const TensorType& result, const Emulated& arithmetic,
                                     const kernels::Context& context) {
  ScaledFactor a(product, 0, operands, result.shape), b(product, 1, operands, result.shape);
  if (!is_floating(a.dtype()) || !is_floating(b.dtype()) || size_of(a.dtype()) != size_of(b.dtype()))
    return std::nullopt;
  const auto first = format_on_unit(a.dtype(), arithmetic), second = format_on_unit(b.dtype(), arithmetic);
  if (!first || !second || a.depth() == 0 || element_count(result.shape) == 0) return std::nullopt;
  const UnitRow& row = row_for(*arithmetic.unit, *first, *second, arithmetic.accumulator.value_or(f32));
  if (std::gcd(a.terms_per_scale(), b.terms_per_scale()) % row.block != 0) return std::nullopt;

  std::optional<Factor> first_scales, second_scales;
  if (row.scales_blocks && a.has_powers_of_two() && b.has_powers_of_two())
    first_scales = a.take_scales(), second_scales = b.take_scales();
  const int64_t shared = std::gcd(a.terms_per_scale(), b.terms_per_scale()),
                length = shared > 0 ? shared : a.depth();
  // Scales that change along the depth are a split already.
  Emulated within = arithmetic;
  if (shared > 0) within.order = Emulated::Order::sequential;
  const auto multiply = [&](int64_t term, int64_t terms, const std::optional<Tensor>& addend,
                            const TensorBuffer& into) {
    MatrixProducts products = products_of(a.levels(term, terms), b.levels(term, terms));
    products.first_scales = first_scales;
    products.second_scales = second_scales;
    multiply_on_unit(products, addend, into, within, context);
  };

  std::optional<Tensor> addend;
  if (product.addend) addend = broadcasted(operands[*product.addend], result.shape);
  TensorBuffer output(result);
  if (!a.is_scaled() && !b.is_scaled()) {
    multiply(0, a.depth(), addend, output);
    return std::move(output).finish();
  }

  // The unit starts again wherever a scale changes, and each of its sums joins the total in one fused step.
  const TensorBuffer part({f32, result.shape}), totals({f32, result.shape});
  const int64_t rows = result.shape.end()[-2], columns = result.shape.back();
  const auto each_element = [&](const auto& visit) {
    parallel_for(totals.size() / columns, 16, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        for (int64_t column = 0, i = line * columns; column < columns; ++column, ++i)
          visit(totals.data<float>()[i], i, line, line / rows * columns + column);
      }
    });
  };
  const bool addend_first = addend && arithmetic.addend == Emulated::Addend::first;
  each_element([&](float& total, int64_t i, int64_t, int64_t) {
    total = addend_first ? static_cast<float>(addend->at(i)) : 0;
  });
  for (int64_t term = 0; term < a.depth(); term += length) {
    multiply(term, std::min(length, a.depth() - term), std::nullopt, part);
    const std::vector<float> of_rows = a.scales_at(term), of_columns = b.scales_at(term);
    each_element([&](float& total, int64_t i, int64_t line, int64_t column) {
      total = std::fma(part.data<float>()[i], of_rows[line] * of_columns[column], total);
    });
  }
  const Rounder storing(result.dtype, arithmetic.rounding, arithmetic.flush_subnormals);
  each_element([&](float& total, int64_t i, int64_t, int64_t) {
    if (addend && !addend_first) total += static_cast<float>(addend->at(i));
    output.set(i, storing.round(total, Noise(arithmetic.seed, i).next(total)));
  });
  return std::move(output).finish();
}

}  // namespace halfulp::emulated
