#include "kernels/fused/chain.hpp"

#include <algorithm>
#include <utility>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/chain.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/double_double-inl.hpp"
#include "kernels/elementwise/estimates-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

using kernels::fused::certain_error;
using kernels::fused::Instruction;
using kernels::fused::Operation;
using kernels::fused::Place;
using kernels::fused::Upcoming;

static_assert(estimates::reciprocal_error <= kernels::fused::reciprocal_error);

HWY_INLINE Mask is_zero(V x) { return x == all(0); }
HWY_INLINE Mask is_infinite(V x) { return hn::Abs(x) == all(infinity); }

HWY_INLINE V second(V /*a*/, V b) { return b; }
HWY_INLINE V neg(V x) { return hn::Neg(x); }
HWY_INLINE V magnitude(V x) { return hn::Abs(x); }
HWY_INLINE V root(V x) { return hn::Sqrt(x); }
HWY_INLINE V add(V a, V b) { return a + b; }
HWY_INLINE V sub(V a, V b) { return a - b; }
HWY_INLINE V sub_from(V a, V b) { return b - a; }
HWY_INLINE V mul(V a, V b) { return a * b; }
HWY_INLINE V div(V a, V b) { return a / b; }
HWY_INLINE V div_into(V a, V b) { return b / a; }
HWY_INLINE V not_above(V x, V limit) { return hn::IfThenElse(x > limit, limit, x); }
HWY_INLINE V not_below(V x, V limit) { return hn::IfThenElse(x < limit, limit, x); }
HWY_INLINE V select(V condition, V a, V b) { return hn::IfThenElse(is_zero(condition), b, a); }

/// The quick way makes a NaN of a zero or an infinity.
HWY_INLINE V reciprocal(V x) {
  const V y = estimates::reciprocal(x);
  return HWY_TARGET != HWY_AVX3 || HWY_LIKELY(hn::AllTrue(d, y == y)) ? y : all(1) / x;
}

HWY_INLINE V term(V x, V a) { return a * hn::Abs(x); }
HWY_INLINE V plus_term(V sum, V x, V a) { return hn::MulAdd(a, hn::Abs(x), sum); }
HWY_INLINE V ratio(V error, V y) { return hn::IfThenZeroElse(is_zero(error), error / hn::Abs(y)); }

HWY_INLINE V certain(V y, V error) { return or_nan(hn::Abs(y) >= error * all(1 / certain_error), y); }
HWY_INLINE V certain_by(V error, V y) { return certain(y, error); }
HWY_INLINE V plus_doubt(V sum, V error, V y, V doubt) {
  return hn::IfThenElse(hn::Abs(y) >= error * all(1 / certain_error), sum, sum + doubt);
}
HWY_INLINE V plus_floor(V error, V a, V b, V floor) {
  return hn::IfThenElse(hn::Or(is_zero(a), is_zero(b)), error, error + floor);
}

HWY_INLINE V in_range(V y, V low, V high) {
  const V size = hn::Abs(y);
  return or_nan(hn::And(hn::Or(size >= low, is_zero(y)), hn::Or(size <= high, is_infinite(y))), y);
}
HWY_INLINE V ordinary(V y, V low, V high) {
  return or_nan(hn::And(hn::Abs(y) >= low, hn::Abs(y) <= high), y);
}
HWY_INLINE V not_huge(V y, V high) { return or_nan(hn::Abs(y) <= high, y); }
HWY_INLINE V kept_at_most(V y, V limit) { return or_nan(y <= limit, y); }
HWY_INLINE V kept_at_least(V y, V limit) { return or_nan(y >= limit, y); }
HWY_INLINE V if_known(V x, V y) { return or_nan(x == x, y); }

/// exp(-280) < 2^-403
HWY_INLINE V of_exponent(V error, V x) {
  const Mask is_faint = x + at_most(error, std::numeric_limits<double>::max()) < all(-280);
  return hn::IfThenZeroElse(is_faint, kept_at_most(error, all(certain_error)));
}

HWY_INLINE V difference(V a, V b, V error) {
  const V y = a - b;
  return or_nan(hn::AndNot(hn::Abs(y) < error, error == error), hn::IfThenZeroElse(a == b, y));
}

HWY_INLINE V lost(V a, V b) {
  const V size = hn::Abs(exact_sum(a, b).low);
  return hn::IfThenElseZero(size == size, size);
}

HWY_INLINE V power(V y, V a, V b) {
  const Mask fits = hn::And(hn::Abs(y) > all(0x1p-900), hn::Abs(y) < all(0x1p900));
  return or_nan(hn::And(hn::And(a == a, b == b), hn::Or(fits, is_zero(a))), y);
}

HWY_INLINE V radius(V error, V y, V floor) {
  const V reach = error + hn::IfThenZeroElse(is_zero(y), floor);
  const V strict = hn::IfThenZeroElse(is_zero(reach), reach + all(0x1p-1000));
  return or_nan(hn::And(y == y, error == error),
                hn::IfThenZeroElse(is_infinite(y), at_most(strict, 0x1p1023)));
}

/// Rounds to odd. An infinite sum is exact, whatever its error is.
template <int side>
HWY_INLINE V end(V error, V a, V b) {
  const Pair sum = exact_sum(a, b);
  const Pair y = exact_sum(sum.high, hn::MulAdd(error, all(side), sum.low));
  const Bits truncated = bits_of(y.high) - hn::ShiftRight<63>(hn::Xor(bits_of(y.high), bits_of(y.low)));
  const V odd = hn::IfThenElse(hn::Abs(y.low) > all(0), from_bits(hn::Or(truncated, hn::Set(du, 1))), y.high);
  const Mask is_exact = hn::Or(is_zero(error + hn::Abs(sum.low)), is_infinite(sum.high));
  return hn::IfThenElse(is_exact, if_known(error, sum.high), odd);
}

HWY_INLINE const double* start_of(const Place& place, std::size_t i) {
  return place.data + (i & place.strip_mask);
}

struct Consecutive {
  HWY_INLINE V operator[](std::size_t v) const { return hn::LoadU(d, start + v * lanes); }
  const double* start;
};
struct Repeating {
  HWY_INLINE V operator[](std::size_t /*v*/) const { return value; }
  V value;
};

/// Applies the function to the strip and to further operands, of which the last `constants` always repeat.
/// Each way in which the others can has its own code, so that no address is computed.
template <auto function, std::size_t operands = 0, std::size_t constants = 0, std::size_t vectors,
          class... Known>
HWY_INLINE void apply(V (&x)[vectors], [[maybe_unused]] const Instruction& step,
                      [[maybe_unused]] const Place* places, [[maybe_unused]] std::size_t i, Known... known) {
  constexpr std::size_t k = sizeof...(Known);
  if constexpr (k == operands) {
#pragma GCC unroll 16
    for (std::size_t v = 0; v < vectors; ++v) x[v] = function(x[v], known[v]...);
  } else {
    const Place& place = places[step.operands[k]];
    // A value that repeats fills a block.
    constexpr bool is_longer = vectors * lanes > block;
    if (k + constants >= operands || (is_longer && place.repeats))
      return apply<function, operands, constants>(x, step, places, i, known..., Repeating{all(*place.data)});
    apply<function, operands, constants>(x, step, places, i, known..., Consecutive{start_of(place, i)});
  }
}

template <std::size_t vectors>
HWY_NOINLINE void run_strips(std::span<const Instruction> chain, const Place* places, std::size_t i,
                             std::size_t last, std::span<Upcoming> upcoming) {
  V x[vectors];
#pragma GCC unroll 16
  for (std::size_t v = 0; v < vectors; ++v) x[v] = all(0);
  for (; i < last; i += vectors * lanes) {
    for (Upcoming& stream : upcoming) {
      const std::byte* const stop = stream.next + std::min(stream.each_time, stream.end - stream.next);
      for (const std::byte* line = std::exchange(stream.next, stop); line < stop; line += 64)
        __builtin_prefetch(line, 0, 2);
    }
    for (const Instruction& step : chain) {
      switch (step.operation) {
        case Operation::copy: apply<second, 1>(x, step, places, i); break;
        case Operation::neg: apply<neg>(x, step, places, i); break;
        case Operation::abs: apply<magnitude>(x, step, places, i); break;
        case Operation::sqrt: apply<root>(x, step, places, i); break;
        case Operation::invert: apply<logical_not>(x, step, places, i); break;
        case Operation::add: apply<add, 1>(x, step, places, i); break;
        case Operation::sub: apply<sub, 1>(x, step, places, i); break;
        case Operation::sub_from: apply<sub_from, 1>(x, step, places, i); break;
        case Operation::mul: apply<mul, 1>(x, step, places, i); break;
        case Operation::div: apply<div, 1>(x, step, places, i); break;
        case Operation::div_into: apply<div_into, 1>(x, step, places, i); break;
        case Operation::not_above: apply<not_above, 1, 1>(x, step, places, i); break;
        case Operation::not_below: apply<not_below, 1, 1>(x, step, places, i); break;
        case Operation::equal: apply<equal, 1>(x, step, places, i); break;
        case Operation::not_equal: apply<not_equal, 1>(x, step, places, i); break;
        case Operation::less: apply<less, 1>(x, step, places, i); break;
        case Operation::less_equal: apply<less_equal, 1>(x, step, places, i); break;
        case Operation::greater: apply<greater, 1>(x, step, places, i); break;
        case Operation::greater_equal: apply<greater_equal, 1>(x, step, places, i); break;
        case Operation::bit_and: apply<logical_and, 1>(x, step, places, i); break;
        case Operation::bit_or: apply<logical_or, 1>(x, step, places, i); break;
        case Operation::select: apply<select, 2>(x, step, places, i); break;
        case Operation::reciprocal: apply<reciprocal>(x, step, places, i); break;
        case Operation::term: apply<term, 1>(x, step, places, i); break;
        case Operation::plus_term: apply<plus_term, 2>(x, step, places, i); break;
        case Operation::ratio: apply<ratio, 1>(x, step, places, i); break;
        case Operation::certain: apply<certain, 1>(x, step, places, i); break;
        case Operation::certain_by: apply<certain_by, 1>(x, step, places, i); break;
        case Operation::plus_doubt: apply<plus_doubt, 3, 1>(x, step, places, i); break;
        case Operation::plus_floor: apply<plus_floor, 3, 1>(x, step, places, i); break;
        case Operation::in_range: apply<in_range, 2, 2>(x, step, places, i); break;
        case Operation::ordinary: apply<ordinary, 2, 2>(x, step, places, i); break;
        case Operation::not_huge: apply<not_huge, 1, 1>(x, step, places, i); break;
        case Operation::at_most: apply<kept_at_most, 1, 1>(x, step, places, i); break;
        case Operation::at_least: apply<kept_at_least, 1, 1>(x, step, places, i); break;
        case Operation::if_known: apply<if_known, 1>(x, step, places, i); break;
        case Operation::of_exponent: apply<of_exponent, 1>(x, step, places, i); break;
        case Operation::difference: apply<difference, 2>(x, step, places, i); break;
        case Operation::lost: apply<lost, 1>(x, step, places, i); break;
        case Operation::power: apply<power, 2>(x, step, places, i); break;
        case Operation::radius: apply<radius, 2, 1>(x, step, places, i); break;
        case Operation::lower_end: apply<end<-1>, 2>(x, step, places, i); break;
        case Operation::upper_end: apply<end<1>, 2>(x, step, places, i); break;
      }
      if (!step.stores) continue;
      // What a chain stores is its own scratch memory.
      auto* const to = const_cast<double*>(start_of(places[step.result], i));
#pragma GCC unroll 16
      for (std::size_t v = 0; v < vectors; ++v) hn::StoreU(x[v], d, to + v * lanes);
    }
  }
}

}  // namespace

void run_chain(std::span<const Instruction> chain, const Place* places, std::size_t count,
               std::span<Upcoming> upcoming) {
  constexpr std::size_t few = block / lanes,
                        many = std::max<std::size_t>(few, HWY_TARGET == HWY_AVX3 ? 16 : 8);
  static_assert(many * lanes <= kernels::fused::strip);
  const std::size_t whole = padded(count) - padded(count) % (many * lanes);
  if (whole > 0) run_strips<many>(chain, places, 0, whole, upcoming);
  if (whole < count) run_strips<few>(chain, places, whole, count, {});
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::fused {

ChainKernel chain_kernel(Kernels kernels) {
  using namespace elementwise;
  return HALFULP_DISPATCH(kernels, run_chain);
}

}  // namespace halfulp::kernels::fused
#endif
