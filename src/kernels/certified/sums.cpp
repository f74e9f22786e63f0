#include <algorithm>

#include "kernels/certified/arithmetic.hpp"
#include "tensor/shape.hpp"
#include "tensor/tiles/box.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;
using std::int64_t;

Balls stretch(const Balls& x, std::size_t axis, int64_t start, int64_t count) {
  Box box = Box::of(x.shape());
  box.start[axis] = start;
  box.shape[axis] = count;
  return moved(x, [&](const Tensor& part) { return part_of(part, box); });
}

/// Of one sum, given the shapes of the terms and of the result.
int64_t most_terms_of_sum(const Primitive& primitive, const Shape& terms, const Shape& result) {
  if (const auto* fold = std::get_if<Fold>(&primitive)) return element_count(fold->window.size);
  if (const auto* prefixes = std::get_if<CumSum>(&primitive)) return terms[prefixes->axis];
  if (const auto* scatter = std::get_if<Scatter>(&primitive)) return terms[scatter->axis] + 1;
  return element_count(terms) / element_count(result);
}

Balls reversed(const Balls& x) {
  Slice slice = Box::of(x.shape()).slice();
  slice.start.back() = slice.shape.back() - 1;
  slice.step.back() = -1;
  return moved(x, [&](const Tensor& part) { return *view_of(slice, part); });
}

}  // namespace

/// The largest finite magnitude along the axes, which stay.
Tensor Arithmetic::largest(const Tensor& x, const Axes& axes) const {
  const Tensor sizes = one(loops_.finite_size, {unrepeated(x)});
  Shape shape = sizes.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  return rounded(Reduce{Reduction::max, axes, true}, {sizes}, {f64, shape});
}

/// In the second tier, each term is split into a lead on a grid so coarse that the sums of the leads are
/// exact, and a rest that is about 2^-40 of the largest term. The rests are summed at both their ends.
Balls Arithmetic::summed(const Primitive& primitive, std::span<const Balls> operands,
                         const Shape& shape) const {
  const bool scatters = std::holds_alternative<Scatter>(primitive);
  const Balls &first = operands.front(), &last = operands.back();
  const auto total = [&](const Tensor& of_first, const Tensor& of_last) {
    return rounded(primitive,
                   scatters ? std::vector{of_first, operands[1].high, of_last} : std::vector{of_first},
                   {f64, shape});
  };
  if (tier_ == Tier::first) {
    const auto radii = [](const Balls& x) { return x.radius.value_or(number(0, x.shape()).high); };
    const Tensor y = total(wide(first.high), scatters ? wide(last.high) : last.high);
    const std::optional<Tensor> error =
        first.radius || last.radius ? std::optional(total(radii(first), radii(last))) : std::nullopt;
    return {y, std::nullopt, one(loops_.radius_of, {y, error, 0x1p-52})};
  }

  const auto* reduce = std::get_if<Reduce>(&primitive);
  const Axes axes = reduce != nullptr ? reduce->axes : axis_range(0, first.high.rank());
  Tensor size = largest(first.high, axes);
  if (scatters) size = rounded(Zip{Binary::maximum}, {size, largest(last.high, axes)}, size.type());
  const auto terms = static_cast<double>(most_terms_of_sum(primitive, last.shape(), shape));
  const auto split = [&](const Balls& x) {
    return run(loops_.split_term, {x.high, x.low, x.radius, size, terms}, 3);
  };
  const std::vector<Tensor> a = split(first), b = scatters ? split(last) : a;
  const Tensor lower = total(a[1], b[1]),
               upper = first.is_exact() && last.is_exact() ? lower : total(a[2], b[2]);
  return zip(Binary::add, Balls(total(a[0], b[0])), balls(loops_.between, {lower, upper, lower}));
}

Balls Arithmetic::by_halves(Binary function, Balls x, std::size_t axis) const {
  std::optional<Balls> rest;
  const auto take = [&](const Balls& one) { rest = rest ? zip(function, *rest, one) : one; };
  for (int64_t count = x.shape()[axis]; count > 1; count /= 2) {
    if (count % 2 != 0) take(stretch(x, axis, count - 1, 1));
    x = zip(function, stretch(x, axis, 0, count / 2), stretch(x, axis, count / 2, count / 2));
  }
  take(x);
  return *rest;
}

Balls Arithmetic::reduced(const Reduce& reduce, const Balls& x, const Shape& shape) const {
  const auto folded = [&](Binary function) {
    Balls y = x;
    for (const int64_t axis : reduce.axes) y = by_halves(function, y, axis);
    return moved(y, [&](const Tensor& part) { return reshaped(wide(part), shape); });
  };
  switch (reduce.kind) {
    case Reduction::sum: return summed(reduce, {&x, 1}, shape);
    case Reduction::mean: {
      const int64_t count = x.high.size() / element_count(shape);
      return zip(Binary::div, summed(Reduce{Reduction::sum, reduce.axes, reduce.keep}, {&x, 1}, shape),
                 number(static_cast<double>(count), shape));
    }
    case Reduction::prod: return folded(Binary::mul);
    case Reduction::max: return folded(Binary::maximum);
    case Reduction::min: return folded(Binary::minimum);
    case Reduction::argmax:
    case Reduction::argmin: break;
  }
  return place_of_extreme(reduce, x, shape);
}

/// Along the last axis, by doubling.
Balls Arithmetic::products_before(const Balls& x) const {
  const Shape& shape = x.shape();
  const std::size_t axis = shape.size() - 1;
  const auto delayed = [&](const Balls& y, int64_t by) {
    Shape ones = shape;
    ones.back() = by;
    return rearranged(Concat{static_cast<int64_t>(axis)},
                      std::array{number(1, ones), stretch(y, axis, 0, shape.back() - by)}, shape);
  };
  Balls y = delayed(x, 1);
  for (int64_t by = 1; by < shape.back(); by *= 2) y = zip(Binary::mul, y, delayed(y, by));
  return y;
}

Balls Arithmetic::products_of_others(const Balls& x) const {
  return zip(Binary::mul, products_before(x), reversed(products_before(reversed(x))));
}

}  // namespace halfulp::kernels::certified
