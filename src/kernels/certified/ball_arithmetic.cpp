#include "kernels/certified/ball_kernels.hpp"

#include "kernels/certified/balls.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/certified/ball_arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/certified/ball-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

using primitive::Binary;

/// The contract leaves open the sign of a matrix product below half of this.
constexpr double blur = 0x1p-799;

HWY_INLINE Ball order(Ball a, Ball b) {
  const Ball difference = minus(a, b);
  const Mask known = is_finite(difference.radius);
  const V sign = hn::IfThenZeroElse(hn::And(a.high == b.high, hn::Not(is_finite(a.high))), difference.high);
  return special(sign, hn::Or(is_signed(difference), hn::AndNot(is_finite(difference.high), known)));
}

/// Where the order is open, the result moves by no more than its operands do.
HWY_INLINE Ball larger(Ball a, Ball b) {
  const Ball sign = order(a, b);
  Ball y = choose(sign.high > all(0), a, b);
  y.high = hn::IfThenElse(a.high == b.high, hn::And(a.high, b.high), y.high);  // of two zeros, +0
  const V lost = (hn::Abs(a.high) + hn::Abs(b.high)) * all(0x1p-100) + all(least_radius);
  y.radius = hn::IfThenElse(is_zero(sign.radius), y.radius, (a.radius + b.radius) * all(2) + lost);
  return choose(is_nan(sign.high), sign, y);
}
HWY_INLINE Ball smaller(Ball a, Ball b) { return negated(larger(negated(a), negated(b))); }

template <bool subtracting>
void add_points(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const V a = load(operands[0], i), b = load(operands[1], i);
    const Pair y = exact_sum(a, subtracting ? hn::Neg(b) : b);
    const Mask fits = is_finite(y.low);
    const Mask overflows = hn::AndNot(fits, hn::And(is_finite(a), is_finite(b)));
    store_three(y.high, hn::IfThenElseZero(fits, y.low), hn::IfThenElseZero(overflows, nan()), results, i);
  }
}

void multiply_points(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const V a = load(operands[0], i), b = load(operands[1], i);
    const Pair lead = exact_product(a, b);
    const Ball y{lead.high, lead.low, all(0)};
    const Mask zero = hn::And(is_zero(lead.high), hn::Or(is_zero(a), is_zero(b)));
    store_ball(hn::AllTrue(d, hn::Or(is_ordinary(y), zero)) ? y : times(point(a), point(b)), results, i);
  }
}

void around_high(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const Ball x = load_ball(operands, i);
    const V margin = load(operands[3], i), reach = x.radius + hn::Abs(x.low);
    const V wider = hn::MulAdd(hn::Abs(x.high), margin, reach) * all(upward) + all(least_radius);
    // A ball that ends at zero has no low part, and would lose its sign if it were widened all the same.
    const Mask stays = hn::Or(is_zero(reach), is_zero(hn::Abs(x.low) + margin));
    hn::StoreU(hn::IfThenElse(stays, reach, wider), d, results[0] + i);
  }
}

/// The end is s + rest exactly, but for a rounding that keeps the sign of `rest`. If that is less than a step
/// of s, the nearest double on its side with a last bit of 1 stands for it, which may be s. So it does for
/// any end above s. Otherwise some double below the end does.
HWY_INLINE V lower_end(Ball x) {
  const Pair offset = exact_sum(x.low, hn::Neg(x.radius));
  const Pair end = exact_sum(x.high, offset.high);
  const V s = end.high, rest = end.low + offset.low;
  const Bits one = hn::Set(du, 1), is_negative = hn::ShiftRight<63>(bits_of(s));
  const V above =
      hn::IfThenElse(is_zero(s), all(0x1p-1022), from_bits(hn::Or(bits_of(s) - is_negative, one)));
  const V below = hn::IfThenElse(hn::Abs(rest) < hn::Abs(s) * all(0x1p-53),
                                 from_bits(hn::Or(bits_of(s) + is_negative - one, one)),
                                 s - hn::MulAdd(hn::Abs(s), all(0x1p-51), hn::Abs(rest + rest)));
  return hn::IfThenElse(is_zero(x.radius + hn::Abs(x.low)), x.high,
                        hn::IfThenElse(rest >= all(0), above, below));
}

void ends(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    Ball x = load_ball(operands, i);
    const Mask is_unsigned = hn::And(is_zero(x.high), x.radius == all(certified::unsigned_radius));
    x = choose(hn::And(is_unsigned, load(operands[4], i) > all(0)), point(0), x);
    const V lower = lower_end(x), upper = hn::Neg(lower_end(negated(x)));
    const Mask is_point = is_zero(x.radius + hn::Abs(x.low));
    const Mask one_side = hn::Or(lower > all(0), upper < all(0));
    const Mask small = hn::Abs(x.high) + x.radius < load(operands[3], i);
    store_three(lower, upper, or_nan(hn::Or(is_point, hn::And(one_side, small)), all(0)), results, i);
  }
}

void between(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const V a = load(operands[0], i), b = load(operands[1], i);
    const V size = hn::Abs(a) + hn::Abs(b);
    Ball y{(a + b) * all(0.5), all(0),
           hn::MulAdd(hn::Abs(a - b), all(0.5), hn::MulAdd(size, all(0x1p-51), all(least_radius)))};
    const Mask one_side = hn::Or(hn::And(a >= all(0), b >= all(0)), hn::And(a <= all(0), b <= all(0)));
    y = clipped(y, one_side, a + b);
    y = choose(hn::Or(is_zero(size), hn::And(is_nan(a), is_nan(b))), point(a), y);
    y.radius = or_nan(hn::Not(is_nan(load(operands[2], i))), y.radius);
    store_ball(y, results, i);
  }
}

void radius_of(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const V y = load(operands[0], i), error = load(operands[1], i);
    const V radius = hn::MulAdd(hn::Abs(y), load(operands[2], i), error * all(1.001)) + all(least_radius);
    hn::StoreU(hn::IfThenZeroElse(is_zero(hn::Abs(y) + error), or_nan(is_finite(radius), radius)), d,
               results[0] + i);
  }
}

void radius_of_product(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const V error =
        hn::MulAdd(load(operands[1], i), load(operands[2], i), load(operands[3], i) * load(operands[4], i));
    const V radius = hn::MulAdd(error, all(1.001), all(2 * blur));
    hn::StoreU(or_nan(is_finite(radius + load(operands[0], i)), radius), d, results[0] + i);
  }
}

void blurred(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const Ball x = load_ball(operands, i);
    const Mask is_tiny = hn::AndNot(is_zero(x), hn::Abs(x.high) - x.radius * all(upward) < all(blur));
    hn::StoreU(hn::IfThenElse(is_tiny, (x.radius + all(blur)) * all(2), x.radius), d, results[0] + i);
  }
}

HWY_INLINE V finite_size(V x) { return hn::IfThenElseZero(is_finite(x), hn::Abs(x)); }
HWY_INLINE V raised(V size, double least) { return hn::IfThenZeroElse(is_zero(size), at_least(size, least)); }
HWY_INLINE V raised_square(V x) {
  const V size = raised(hn::Abs(x), 0x1p-400);
  return size * size;
}

template <V (*function)(V)>
void map_points(const Source* operands, double* const* results, std::size_t count) {
  map_kernel<function>(operands, results[0], count);
}

/// With p the power of two above size·scale, adding 3p rounds to a multiple of 2^-51·p.
HWY_INLINE V lead_of(V x, V size, V scale, double least) {
  const V shift = hn::And(at_least(size * scale, least), all(infinity)) * all(6);
  return hn::CopySign((x + shift) - shift, x);
}

HWY_INLINE Ball without_gap(Ball x) {
  x.radius = x.radius + hn::IfThenZeroElse(is_zero(x.low), hn::Abs(x.high) * all(widest_gap));
  return x;
}

void split_term(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const Ball x = without_gap(load_ball(operands, i));
    const V size = load(operands[3], i);
    const Mask finite = is_finite(x.high);
    // A ball that starts at zero stays whole, so that a sum of such keeps its sign.
    const V centre = hn::IfThenElse(x.radius == hn::Abs(x.high), x.high * all(0), x.high);
    const V lead = hn::IfThenElse(finite, lead_of(centre, size, load(operands[4], i), vanishing), x.high);
    const V rest =
        hn::IfThenElse(is_zero(x.high), x.high, hn::IfThenElseZero(finite, (x.high - lead) + x.low));
    // The ends of a point, and of a ball that starts at zero, take no rounding.
    const Mask as_it_is = hn::And(is_zero(x.low), hn::Or(is_zero(x.radius), x.radius == hn::Abs(rest)));
    const V reach =
        hn::IfThenElse(as_it_is, x.radius, hn::MulAdd(hn::Abs(rest), all(0x1p-51), x.radius * all(upward)));
    const V error = or_nan(size < all(0x1p900), reach);
    store_three(lead, rest - error, rest + error, results, i);
  }
}

void split_factor(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) {
    const Ball x = without_gap(load_ball(operands, i));
    const V size = load(operands[3], i), high = hn::IfThenElseZero(is_finite(x.high), x.high);
    const V lead = lead_of(high, size, load(operands[4], i), 0x1p-420), rest = (high - lead) + x.low;
    const V error = hn::MulAdd(raised(hn::Abs(rest), 0x1p-500), load(operands[5], i), x.radius);
    store_three(lead, rest, high, results, i);
    hn::StoreU(raised(hn::Abs(lead) + hn::Abs(rest) + x.radius, 0x1p-500), d, results[3] + i);
    hn::StoreU(or_nan(size + x.radius < all(0x1p480), raised(error, 0x1p-500)), d, results[4] + i);
  }
}

}  // namespace

certified::BallKernel binary_ball_kernel(Binary function) {
  switch (function) {
    case Binary::add: return zip_balls<plus>;
    case Binary::sub: return zip_balls<minus>;
    case Binary::mul: return zip_balls<times>;
    case Binary::div: return zip_balls<over>;
    case Binary::maximum: return zip_balls<larger>;
    case Binary::minimum: return zip_balls<smaller>;
    default: return is_comparison(function) ? zip_balls<order> : nullptr;
  }
}

const certified::BallLoops& ball_table() {
  static constexpr certified::BallLoops table{add_points<false>,
                                              add_points<true>,
                                              multiply_points,
                                              around_high,
                                              ends,
                                              between,
                                              radius_of,
                                              radius_of_product,
                                              blurred,
                                              map_points<finite_size>,
                                              map_points<raised_square>,
                                              split_term,
                                              split_factor};
  return table;
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::certified {

using namespace elementwise;

BallKernel ball_kernel(Kernels kernels, primitive::Binary function) {
  return HALFULP_DISPATCH(kernels, binary_ball_kernel)(function);
}

const BallLoops& ball_loops(Kernels kernels) { return HALFULP_DISPATCH(kernels, ball_table)(); }

}  // namespace halfulp::kernels::certified
#endif
