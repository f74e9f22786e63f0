#include <algorithm>

#include <fmt/core.h>

#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/buffer.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace primitive;

Value as_index(std::string_view operation, const Value& indices) {
  require_domain(operation, indices, Domain::integers);
  // The largest u64 values must not wrap into range.
  return cast(indices.dtype() == u64 ? minimum(indices, 0x1p62) : indices, i64);
}

/// x from its origin up to `shape`.
Value corner(const Value& x, const Shape& shape) {
  return shape == x.shape() ? x : apply_primitive(Slice{Shape(x.rank(), 0), Shape(x.rank(), 1), shape}, {x});
}

/// The part of x that `indices` reach: they may be shorter than x on the other axes.
Value reached(std::string_view operation, const Value& x, const Value& indices, std::int64_t axis) {
  if (indices.rank() != x.rank()) refuse_shapes(operation, {x, indices}, "the indices need the same rank");
  Shape shape = indices.shape();
  shape[axis] = x.shape()[axis];
  if (!std::equal(shape.begin(), shape.end(), x.shape().begin(), std::less_equal())) {
    refuse_shapes(operation, {x, indices},
                  fmt::format("the indices are longer on an axis other than {}", axis));
  }
  return corner(x, shape);
}

/// `combine(part of base, indices, updates, axis)`, put back into `base`.
template <class Combine>
Value scatter_with(const Value& base, const Value& indices, const Value& updates, std::int64_t axis,
                   const Combine& combine) {
  Recorder::require_same(base, updates);
  return atomically(base, indices, [&] {
    axis = normal_axis("scatter", axis, base.shape());
    require_same_dtype("scatter", base, updates);
    if (updates.shape() != indices.shape()) {
      refuse_shapes("scatter", {base, indices, updates}, "the indices and the updates differ in shape");
    }
    const Value part = reached("scatter", base, indices, axis);
    const Value combined = combine(part, as_index("scatter", indices), axis);
    return part.shape() == base.shape() ? combined : update_slice(base, combined, Shape(base.rank(), 0));
  });
}

/// How far each element of the last two axes lies above the diagonal, less `diagonal`.
Value above(std::string_view operation, const Value& x, std::int64_t diagonal) {
  if (x.rank() < 2) refuse_shapes(operation, {x}, "it needs two axes");
  const Value rows = unsqueeze(iota(x, x.extent(-2)), {1});
  const auto shift = static_cast<double>(std::clamp(diagonal, -x.extent(-2), x.extent(-1)));
  return iota(x, x.extent(-1)) - shift - rows;
}

Value scatter_mean_recipe(const Call& c) {
  const std::int64_t axis = c.integer("axis");
  const auto ones = [](const Value& like) { return like.constant(Tensor::filled({f64, like.shape()}, 1)); };
  const Value sizes = scatter_add(ones(c[0]), c[1], ones(c[1]), axis),
              total = scatter_add(c[0], c[1], c[2], axis);
  if (c.dtype() != f64) return total / sizes;
  // A sum of f64 may overflow where the mean does not.
  const Value small = c[0] * 0x1p-64;
  const Value rescaled = scatter_add(small, c[1], c[2] * 0x1p-64, axis) / sizes * 0x1p64;
  return where(isinf(total), rescaled, total / sizes);
}

Value unspecified_recipe(const Call& call) {
  require_broadcasts("unspecified", call[1], call[0].shape());
  return where(cast(call[1], boolean), 0.0, call[0]);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::indexing>() {
  return {{{"scatter_mean", scatter_mean_recipe},
           "the mean of each element and the updates that are scattered to it",
           Form::layer,
           {{"base"}, {"indices", false, Domain::integers}, {"updates"}},
           {parameters::integer("axis")}},
          {.recipe = {"unspecified", unspecified_recipe},
           .summary = "x, with zeros where the mask is true; `check` lets a backend leave anything there",
           .form = Form::layer,
           .operands = {{"x"}, {"mask", false, Domain::any}},
           .examples = {{{2, 3}, {2, 1}}}}};
}

Value iota(const Value& like, std::int64_t count, DType dtype) {
  TensorBuffer numbers({dtype, {count}});
  for (std::int64_t i = 0; i < count; ++i) numbers.set(i, static_cast<double>(i));
  return like.constant(std::move(numbers).finish());
}

Value tril(const Value& x, std::int64_t diagonal) {
  return atomically(x, [&] { return where(above("tril", x, diagonal) <= 0.0, x, 0.0); });
}

Value triu(const Value& x, std::int64_t diagonal) {
  return atomically(x, [&] { return where(above("triu", x, diagonal) >= 0.0, x, 0.0); });
}

Value argsort(const Value& x, std::int64_t axis, bool descending) {
  return atomically(
      x, [&] { return apply_primitive(ArgSort{normal_axis("argsort", axis, x.shape()), descending}, {x}); });
}

TopK top_k(const Value& x, std::int64_t k, std::int64_t axis, bool largest) {
  return atomically(x, [&] {
    if (k < 0 || k > x.shape()[normal_axis("top_k", axis, x.shape())]) {
      refuse_shapes("top_k", {x}, fmt::format("axis {} does not have {} elements", axis, k));
    }
    const Value indices = slice(argsort(x, axis, largest), axis, 0, k);
    return TopK{gather_elements(x, indices, axis), indices};
  });
}

Value gather(const Value& x, const Value& indices, std::int64_t axis) {
  return atomically(x, indices, [&] {
    axis = normal_axis("gather", axis, x.shape());
    Shape flat = x.shape();
    flat[axis] = indices.size();
    const Value spread = broadcast(idioms::along(as_index("gather", indices), axis, x.rank()), flat);
    Shape shape = x.shape();
    shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
    return reshape(apply_primitive(Gather{axis}, {x, spread}), std::move(shape));
  });
}

Value gather_elements(const Value& x, const Value& indices, std::int64_t axis) {
  return atomically(x, indices, [&] {
    axis = normal_axis("gather", axis, x.shape());
    return apply_primitive(Gather{axis}, {reached("gather", x, indices, axis), as_index("gather", indices)});
  });
}

Value embedding(const Value& table, const Value& ids) { return gather(table, ids, 0); }

Value scatter_reduce(Reduction kind, const Value& base, const Value& indices, const Value& updates,
                     std::int64_t axis) {
  return scatter_with(base, indices, updates, axis,
                      [&](const Value& part, const Value& index, std::int64_t along) {
                        return apply_primitive(Scatter{along, kind}, {part, index, updates});
                      });
}

Value scatter_add(const Value& base, const Value& indices, const Value& updates, std::int64_t axis) {
  return scatter_reduce(Reduction::sum, base, indices, updates, axis);
}

Value scatter(const Value& base, const Value& indices, const Value& updates, std::int64_t axis) {
  return scatter_with(
      base, indices, updates, axis, [&](const Value& part, const Value& index, std::int64_t along) {
        if (index.size() == 0) return part;
        const Value none = part.constant(Tensor::filled({i64, part.shape()}, -1));
        const Value order =
            broadcast_like(idioms::along(iota(part, index.extent(along)), along, part.rank()), index);
        const Value last = apply_primitive(Scatter{along, Reduction::max}, {none, index, order});
        const Value written = apply_primitive(Gather{along}, {updates, last});
        return where(last >= 0.0, written, part);
      });
}

}  // namespace halfulp
