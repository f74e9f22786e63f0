#pragma once

#include "kernels/fused/estimate.hpp"

namespace halfulp::kernels::fused {

/// Whether the first tier bounds the function of an operand that has an error.
bool takes_errors(primitive::Unary function);
bool takes_errors(primitive::Binary function);

/// How each operation carries the errors of its operands, and what it adds.
class Propagation {
 public:
  explicit Propagation(NodeWriter& writer) : to_(writer) {}

  Estimate number(double value, double relative = 0);

  // propagate_arithmetic.cpp

  Estimate negated(Estimate x);
  /// With `measured`, the rounding of two exact values is an error only where it loses something.
  Estimate add(Estimate a, Estimate b, bool subtracting, bool measured);
  Estimate multiply(Estimate a, Estimate b);
  /// The same, but where the sign of `a` is open it gives a wide error and no NaN. That costs more.
  Estimate multiply_openly(const Estimate& a, Estimate b);
  Estimate extreme(primitive::Binary function, Estimate a, Estimate b);
  Estimate compare(primitive::Binary function, const Estimate& a, const Estimate& b);
  Estimate logic(primitive::Binary function, const Estimate& a, const Estimate& b);
  Estimate select(const Estimate& condition, Estimate a, Estimate b);
  Estimate sum(Estimate x, double last_term);
  Estimate mean(const Estimate& x);
  /// The sum less 1 of x = exp(z), where z is certain, is at most 0, and is 0 somewhere in each row.
  Estimate sum_past_one(const Estimate& x, NodeId z);
  Estimate row_extreme(primitive::Reduction kind, Estimate x);

  // propagate_functions.cpp

  Estimate map(primitive::Unary function, const Estimate& x);
  /// For a difference of exact values that is at most 0. It takes one more pass, for a smaller error.
  Estimate exponential_below_top(Estimate shifted);
  Estimate power(const Estimate& base, const Estimate& exponent);
  /// NaN where x has an error.
  Estimate exactly(Estimate x);

 private:
  Estimate tamed(const Estimate& x);
  Estimate with_small_floor(const Estimate& x);
  void make_room(Estimate& a, Estimate& b);
  void add_scaled_errors(Estimate& y, const Estimate& x, NodeId factor);
  NodeId sum_of(std::optional<NodeId> a, NodeId b);
  NodeId row_sum(NodeId x);
  /// The part of the error of a row's sum that comes from the terms of x's.
  void add_summed_terms(Estimate& y, const Estimate& x);

  Estimate value_of(primitive::Unary function, const Estimate& x);
  Estimate amplified(Estimate y, const Estimate& x, double factor);
  Estimate with_slope(Estimate y, const Estimate& x, double slope);
  Estimate exponential(primitive::Unary function, const Estimate& x);
  Estimate reciprocal(const Estimate& x);
  Estimate logarithm(const Estimate& x);
  Estimate logarithm_past_one(const Estimate& x);

  NodeWriter& to_;
};

}  // namespace halfulp::kernels::fused
