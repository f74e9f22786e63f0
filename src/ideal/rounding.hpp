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

/// Keeps what `earlier`, from the same tensor at a lower precision, has decided. It may be null.
Rounded round(const RealTensor& x, const Rounded* earlier = nullptr);

/// The working precisions to try in turn, the last being `max_bits`. Refuses one out of range.
std::vector<int> precisions(int max_bits);

}  // namespace halfulp::ideal
