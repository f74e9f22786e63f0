#include "ops/xla_sum.hpp"

#include <algorithm>

#include "ops/declarations.hpp"

namespace halfulp {
namespace {

/// XLA adds the terms of a block in turn, and then likewise the blocks. This is a block's extent on each
/// axis.
constexpr std::int64_t block = 32;

/// `rows` has one for each element of `extents`, which become those of the blocks.
Value sums_of_blocks(const Value& rows, Shape& extents) {
  std::vector<std::int64_t> places{0};
  for (std::int64_t& extent : extents) {
    const std::int64_t count = (extent + block - 1) / block;
    std::vector<std::int64_t> finer;
    finer.reserve(places.size() * static_cast<std::size_t>(extent));
    for (const std::int64_t place : places) {
      for (std::int64_t i = 0; i < extent; ++i) finer.push_back(place * count + i / block);
    }
    places = std::move(finer);
    extent = count;
  }
  const Value indices = rows.constant(Tensor::of_integers({std::ssize(places), 1}, places));
  const Value zeros = broadcast(full_like(sum(rows, 0, true), 0), {element_count(extents), rows.shape()[1]});
  return scatter_add(zeros, broadcast(indices, rows.shape()), rows, 0);
}

}  // namespace

bool is_narrow_in_jax(const Conventions& conventions, DType dtype) {
  return conventions.kinks == Kinks::jax && (dtype == bf16 || dtype == f16);
}

Value sum_as_xla(const Value& x, const Axes& axes) {
  Value total = sum(x, axes, true);
  if (x.size() == 0) return total;
  Axes order = axes;
  Shape extents;
  for (const std::int64_t axis : axes) extents.push_back(x.extent(axis));
  for (std::int64_t axis = 0; axis < std::ssize(x.shape()); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  Value partial = reshape(permute(x, order), {element_count(extents), total.size()});
  while (element_count(extents) > 1) partial = sums_of_blocks(partial, extents);
  return computed_as(total, reshape(partial, total.shape()));
}

}  // namespace halfulp
