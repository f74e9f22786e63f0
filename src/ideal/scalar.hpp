#pragma once

#include <halfulp/primitive.hpp>

#include "ideal/interval.hpp"
#include "spec/integers.hpp"

// Operations on one element. `out` gets every result that IEEE's rules, with no rounding, give for values in
// the operands. Unless a function says so, `out` is none of its operands.
namespace halfulp::ideal {

void negate(Interval& out, const Interval& x);
/// `out` may be `a`.
void add(Interval& out, const Interval& a, const Interval& b);
void multiply(Interval& out, const Interval& a, const Interval& b);
void divide(Interval& out, const Interval& a, const Interval& b);
void raise(Interval& out, const Interval& base, const Interval& exponent);

/// A bool is an interval within [0, 1].
void set_truth(Interval& out, bool may_be_false, bool may_be_true);

void map_real(Interval& out, primitive::Unary function, const Interval& x);
void zip_real(Interval& out, primitive::Binary function, const Interval& a, const Interval& b);

// The same for operands of any dtype, whose integers wrap.
void map(Interval& out, primitive::Unary function, const Interval& x, DType dtype);
void zip(Interval& out, primitive::Binary function, const Interval& a, const Interval& b, DType dtype);
void convert(Interval& out, const Interval& x, const primitive::Cast& cast);

/// Brings whole numbers into an integer dtype or bool.
void wrap(Interval& x, DType dtype);
void set_integer(Interval& out, spec::Integer value);
/// For a whole number that some integer dtype holds.
spec::Integer integer_of(mpfr_srcptr x);

}  // namespace halfulp::ideal
