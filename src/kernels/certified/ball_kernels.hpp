#pragma once

#include <cstddef>

#include "kernels/elementwise/spans.hpp"

// The vector loops of ball arithmetic. A ball is three operands, or three results: high, low and radius.
namespace halfulp::kernels::certified {

using BallKernel = void (*)(const elementwise::Source* operands, double* const* results, std::size_t count);

/// Null for a function that has none.
BallKernel ball_kernel(Kernels kernels, primitive::Unary function);
/// For add, sub, mul, div, maximum and minimum. For a comparison it gives a point that compares with zero
/// as the first operand does with the second. Null for the others.
BallKernel ball_kernel(Kernels kernels, primitive::Binary function);

/// A doubt is 0, or NaN for an element that is not known.
struct BallLoops {
  /// As add and mul, for two doubles.
  BallKernel add_points, subtract_points, multiply_points;
  /// (ball, margin) to (radius): of a ball around the high part, wider by margin·|high| unless it is a point.
  BallKernel around_high;
  /// (ball, limit, is last) to (lower, upper, doubt). A monotonic function that steps only at doubles whose
  /// last bit is 0 has no value on the ball beyond those at these two. They are in doubt past the limit, and
  /// if their signs differ.
  BallKernel ends;
  /// (a, b, doubt) to a ball: of a value between two correctly rounded ones that did not underflow to zero.
  BallKernel between;
  /// (y, error, relative) to (radius): for a finite y, error + relative·|y|.
  BallKernel radius_of;
  /// (y, a, b, c, e) to (radius): for a finite y, a·b + c·e, and never zero.
  BallKernel radius_of_product;
  /// (ball) to (radius): wide enough to hold both signs if it reaches below 2^-800 and is no exact zero.
  BallKernel blurred;
  /// (x) to (magnitude), or 0 if that is not finite.
  BallKernel finite_size;
  /// (x) to (square): at least 2^-800 unless x is zero.
  BallKernel raised_square;
  /// (ball, size, scale) to (lead, lower, upper). The lead is a multiple of 2^-51·size·scale or more, and the
  /// rest of the ball lies between the other two.
  BallKernel split_term;
  /// (ball, size, scale, relative) to (lead, rest, finite high, magnitude, error). The error covers the
  /// radius and relative·|rest|. It and the magnitude are at least 2^-500 or zero.
  BallKernel split_factor;
};

const BallLoops& ball_loops(Kernels kernels);

}  // namespace halfulp::kernels::certified
