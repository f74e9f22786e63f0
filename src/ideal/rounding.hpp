#pragma once

#include <optional>
#include <vector>

#include "ideal/real_tensor.hpp"

namespace halfulp::ideal {

/// A real tensor rounded to its dtype, as far as its enclosures decide that.
struct Rounded {
  /// An undecided element is a NaN, or in a dtype with none its lower bound.
  Tensor values;

  struct Doubt {
    Tensor undecided;     ///< bool
    Tensor lower, upper;  ///< f64; NaN where the element may be a NaN
  };
  std::optional<Doubt> doubt;  ///< empty if every element is decided
};

/// From this precision on, an interval that underflows on both sides of zero is taken to be +0.
inline constexpr int bits_for_zero = 511;
/// Below this precision, a narrow composite does not resolve the tiny elements of its matrix products.
inline constexpr int bits_for_tiny_products = 1023;

/// Keeps what `earlier`, from the same tensor at a lower precision, has decided. It may be null. The `last`
/// precision counts as at least `bits_for_zero`.
Rounded round(const RealTensor& x, const Rounded* earlier = nullptr, bool last = false);

/// The working precisions to try in turn, the last being `max_bits`. Refuses one out of range.
std::vector<int> precisions(int max_bits);

}  // namespace halfulp::ideal
