#pragma once

#include <span>
#include <vector>

#include "ideal/interval.hpp"

namespace halfulp::ideal {

/// Adds many intervals with one rounding of each bound, so that 1 + tiny - 1 is tiny to the full precision.
/// It keeps its work space from one sum to the next.
class Summation {
 public:
  /// `out` is none of the terms. It gets the origin that adding them in turn would give it.
  void add_up(Interval& out, std::span<const Interval* const> terms);

 private:
  void add_bounds(Interval& out, std::span<const Interval* const> terms);

  std::vector<mpfr_ptr> bounds_;
};

}  // namespace halfulp::ideal
