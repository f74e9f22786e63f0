#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ideal/interval.hpp"
#include "ideal/real_tensor.hpp"

// Operations that choose among elements, when the enclosures may leave the choice open.
namespace halfulp::ideal {

/// The right place is one from `first` to `last`.
struct Places {
  std::int64_t first, last;
};

/// Of the first NaN, else of the first largest or smallest value.
Places places_of_extreme(std::span<const Interval* const> values, bool largest);
/// For each rank in the stable order of `ArgSort`, where the value of that rank is.
std::vector<Places> sorted_places(std::span<const Interval* const> values, bool descending);

/// Folds `x` into the sum, product, maximum or minimum `total`. `spare` is overwritten.
void combine(Interval& total, primitive::Reduction kind, const Interval& x, Interval& spare);

/// A `Gather` or a `Scatter` whose index is not decided. The operands are intervals.
void index_loosely(const Primitive& primitive, std::span<const RealTensor> operands,
                   const RealTensor& result);

}  // namespace halfulp::ideal
