#include <halfulp/apply.hpp>
#include <halfulp/ops.hpp>

#include "fuzz/catalogue.hpp"
#include "tensor/shape.hpp"

namespace halfulp::fuzzing {
namespace {

using primitive::Reduction;

template <Value (*Reduce)(const Value&, const Over&, bool), bool TakesIntegers = false>
Value reduction(Draw& d) {
  const Value x = TakesIntegers ? any_numbers(d) : any_floats(d);
  const Axes axes = some_axes(d, x);
  return Reduce(x, axes, d.flag());
}

template <Value (*Find)(const Value&, std::int64_t, bool)>
Value position(Draw& d) {
  const Value x = d.floats(1);
  const std::int64_t axis = any_axis(d, x);
  return Find(x, axis, d.flag());
}

Value inner_product(Draw& d) {
  const Value a = any_numbers(d);
  const Value b = beside(d, a, narrower(d, a.shape()));
  return dot(a, b, some_axes(d, a));
}

Value prefix_sums(Draw& d) {
  const Value x = any_numbers(d, 1);
  const std::int64_t axis = any_axis(d, x);
  const bool reverse = d.flag();
  return cumsum(x, axis, reverse, d.flag());
}

Axes shuffled(Draw& d, Axes axes) {
  for (std::int64_t i = 1; i < std::ssize(axes); ++i) std::swap(axes[i], axes[d.between(0, i)]);
  return axes;
}

Value reshaping(Draw& d) {
  const Value x = any_numbers(d, 1);
  const Value raised = unsqueeze(reshape(x, shuffled(d, x.shape())), {-1});
  return d.flag() ? raised : squeeze(raised);
}

Value permuting(Draw& d) {
  const Value x = any_numbers(d, 2);
  return d.flag() ? transpose(x) : permute(x, shuffled(d, axis_range(0, x.rank())));
}

Value broadcasting(Draw& d) {
  const Value x = any_numbers(d);
  Shape shape = x.shape();
  shape.insert(shape.begin(), 1);
  for (std::int64_t& extent : shape) extent = extent == 1 ? d.between(1, 2) : extent;
  return broadcast(x, shape);
}

Value slicing(Draw& d) {
  const Value x = any_numbers(d, 1);
  const std::int64_t axis = any_axis(d, x);
  const std::int64_t first = d.between(0, 1);
  const std::int64_t step = d.between(1, 2);
  return d.flag() ? slice(x, axis, first, 9, step) : slice(x, axis, -1 - first, -9, -step);
}

Value flipping(Draw& d) {
  const Value x = any_numbers(d, 1);
  return flip(x, some_axes(d, x));
}

Value padding(Draw& d) {
  const Value x = d.floats(1);
  Shape before(x.rank(), 0), after(x.rank(), 0);
  before[d.between(0, x.rank() - 1)] += 1;
  const std::int64_t amount = d.between(-1, 2);
  after[d.between(0, x.rank() - 1)] = amount;
  if (d.flag()) return pad(x, before, after, beside(d, x, {}));
  return pad(x, before, after, d.one_of({Border::edge, Border::reflect, Border::wrap}));
}

Value joining(Draw& d) {
  const Value x = any_numbers(d, 1);
  const std::int64_t axis = d.between(0, x.rank() - 1);
  Shape shape = x.shape();
  shape[axis] = d.between(0, 2);
  const Value other = beside(d, x, shape);
  return d.flag() ? concat({other, x}, axis) : concat({x, other, x}, axis);
}

Value splitting(Draw& d) {
  const Value x = d.floats(1);
  const std::int64_t axis = any_axis(d, x);
  const std::int64_t first = d.between(0, x.extent(axis));
  const Values parts = split(x, {first, x.extent(axis) - first}, axis);
  return concat({parts[1], -parts[0]}, axis);
}

Value stacking(Draw& d) {
  const Value x = any_numbers(d);
  const Value other = beside(d, x, x.shape());
  return stack({x, other}, d.between(0, x.rank()));
}

Value tiling(Draw& d) {
  const Value x = any_numbers(d, 1);
  Shape repeats(x.rank(), 1);
  repeats[d.between(0, x.rank() - 1)] = 2;
  return tile(x, repeats);
}

Window sliding(Draw& d) {
  Window window{{2}};
  window.stride = list_between(d, 1, 1, 2);
  window.dilation = list_between(d, 1, 1, 2);
  window.pad_before = {1};
  window.pad_after = list_between(d, 1, 1, 2);
  return window;
}

Value unfolding(Draw& d) {
  const Value x = d.floats(1);
  return unfold(x, sliding(d));
}

Value folding(Draw& d) {
  const Window window = sliding(d);
  const std::int64_t extent = d.between(1, 4);
  return fold(floats_shaped(d, {2, window.positions(0, extent), 2}), window, {extent});
}

Value triangle(Draw& d) {
  const Value x = any_numbers(d, 2);
  const std::int64_t diagonal = d.between(-1, 1);
  return d.flag() ? tril(x, diagonal) : triu(x, diagonal);
}

Value largest_few(Draw& d) {
  const Value x = d.floats(1);
  const std::int64_t axis = any_axis(d, x);
  const std::int64_t k = d.between(1, x.extent(axis));
  return top_k(x, k, axis, d.flag()).values;
}

Value indices(Draw& d, const Shape& shape, std::int64_t extent) {
  const auto count = static_cast<double>(extent);
  return d.of_type({d.one_of({i64, i64, i32}), shape}, {-count, count - 1});
}

Value taking(Draw& d) {
  const Value x = d.floats(1);
  const std::int64_t axis = any_axis(d, x);
  const Shape shape = d.flag() ? Shape{2} : list_between(d, d.between(0, 2), 1, 2);
  const Value ids = indices(d, shape, x.extent(axis));
  return axis == 0 ? embedding(x, ids) : gather(x, ids, axis);
}

/// Indices along `axis` of x, in a shape that fits it.
Value element_indices(Draw& d, const Value& x, std::int64_t axis) {
  Shape shape = x.shape();
  if (shape[0] > 1 && d.between(0, 3) == 0) --shape[0];
  shape[axis] = d.between(1, 3);
  return indices(d, shape, x.extent(axis));
}

Value taking_elements(Draw& d) {
  const Value x = d.floats(1);
  const std::int64_t axis = d.between(0, x.rank() - 1);
  return gather_elements(x, element_indices(d, x, axis), axis);
}

/// With no `kind`, it overwrites.
FuzzOperation scattering(std::string name, std::optional<Reduction> kind) {
  return {std::move(name), [kind](Draw& d) {
            const Value base = d.floats(1);
            const std::int64_t axis = d.between(0, base.rank() - 1);
            const Value where = element_indices(d, base, axis);
            const Value updates = beside(d, base, where.shape());
            return kind ? scatter_reduce(*kind, base, where, updates, axis)
                        : scatter(base, where, updates, axis);
          }};
}

Value updating(Draw& d) {
  const Value base = d.floats(1);
  Shape start, shape;
  for (const std::int64_t extent : base.shape()) {
    start.push_back(d.between(0, extent - 1));
    shape.push_back(d.between(1, extent - start.back()));
  }
  return update_slice(base, beside(d, base, shape), start);
}

/// A right factor for `a`, transposed if `transposes` says so.
Value factor(Draw& d, const Value& a, Transposes transposes) {
  const std::int64_t inner = a.extent(transposes.a && a.rank() > 1 ? -2 : -1);
  if (d.between(0, 5) == 0) return beside(d, a, {inner});
  Shape shape = a.rank() > 2 && d.flag() ? narrower(d, {a.shape().begin(), a.shape().end() - 2}) : Shape{};
  const std::int64_t columns = d.between(1, 3);
  shape.insert(shape.end(), {transposes.b ? columns : inner, transposes.b ? inner : columns});
  return beside(d, a, shape);
}

Value multiplying(Draw& d) {
  const Value a = any_numbers(d, 1);
  const Transposes transposes{d.flag(), d.flag()};
  return matmul(a, factor(d, a, transposes), transposes);
}

Value multiplying_and_adding(Draw& d) {
  const Value a = any_floats(d, 2);
  const Transposes transposes{d.flag(), d.flag()};
  const Shape result{a.extent(transposes.a ? -1 : -2), d.between(1, 3)};
  const std::int64_t inner = a.extent(transposes.a ? -2 : -1);
  const Value b = beside(d, a, transposes.b ? Shape{result[1], inner} : Shape{inner, result[1]});
  return matmul_add(a, b, beside(d, a, narrower(d, result)), transposes);
}

Value dense(Draw& d) {
  const Value x = any_floats(d, 1);
  const Value weight = beside(d, x, {d.between(1, 3), x.extent(-1)});
  return linear(x, weight, beside(d, x, {weight.extent(0)}));
}

Value biasing(Draw& d) {
  const Value x = any_floats(d, 1);
  const std::int64_t axis = any_axis(d, x);
  return bias_add(x, beside(d, x, {x.extent(axis)}), axis);
}

Value summing_by_labels(Draw& d) {
  const Value a = d.floats(2);
  const std::int64_t rows = a.extent(-2), columns = a.extent(-1);
  switch (d.between(0, 2)) {
    case 0: return einsum("...ij,kj->k...i", {a, beside(d, a, {2, columns})});
    case 1: return einsum("...ij,ii", {a, beside(d, a, {rows, rows})});
    default: return einsum("...ij,j,ik->...k", {a, beside(d, a, {columns}), beside(d, a, {rows, 2})});
  }
}

Value scattering_means(Draw& d) {
  const Value base = d.floats(1);
  const std::int64_t axis = any_axis(d, base);
  const Value indices = d.of_type({i64, base.shape()}, {0, static_cast<double>(base.extent(axis) - 1)});
  return halfulp::apply("scatter_mean", {base, indices, beside(d, base, base.shape())}, {{"axis", axis}});
}

Value integer_power(Draw& d) {
  const Value x = d.floats();
  return halfulp::apply("pow_integer", {x, d.of_type({i64, narrower(d, x.shape())}, {1, 3})});
}

}  // namespace

std::vector<FuzzOperation> tensor_rows() {
  return {{"sum", reduction<sum, true>},
          {"mean", reduction<mean>},
          {"prod", reduction<prod, true>},
          {"max", reduction<max, true>},
          {"min", reduction<min, true>},
          {"scatter_mean", scattering_means},
          {"pow_integer", integer_power},
          {"argmax", position<argmax>},
          {"argmin", position<argmin>},
          {"argsort", position<argsort>},
          {"dot", inner_product},
          {"cumsum", prefix_sums},
          {"reshape", reshaping},
          {"permute", permuting},
          {"broadcast", broadcasting},
          {"slice", slicing},
          {"flip", flipping},
          {"pad", padding},
          {"concat", joining},
          {"split", splitting},
          {"stack", stacking},
          {"tile", tiling},
          {"unfold", unfolding},
          {"fold", folding},
          {"triangle", triangle},
          {"top_k", largest_few},
          {"gather", taking},
          {"gather_elements", taking_elements},
          scattering("scatter", std::nullopt),
          scattering("scatter_add", Reduction::sum),
          scattering("scatter_prod", Reduction::prod),
          scattering("scatter_max", Reduction::max),
          scattering("scatter_min", Reduction::min),
          {"update_slice", updating},
          {"matmul", multiplying},
          {"matmul_add", multiplying_and_adding},
          {"linear", dense},
          {"bias_add", biasing},
          {"einsum", summing_by_labels}};
}

}  // namespace halfulp::fuzzing
