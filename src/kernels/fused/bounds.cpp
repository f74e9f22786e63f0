#include "kernels/fused/bounds.hpp"

#include <utility>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/bounds.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/double_double-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

using kernels::fused::Bounding;
using kernels::fused::certain_error;
using primitive::Binary;

template <auto function, std::size_t... k>
void run_on(const Source* operands, void* result, std::size_t count) {
  const Source sources[] = {operands[k]...};
  for (std::size_t i = 0; i < count; i += block) {
    const double* places[] = {sources[k].at(i)...};
#pragma GCC unroll 2
    for (std::size_t j = 0; j < block; j += lanes)
      hn::StoreU(function(hn::LoadU(d, places[k] + j)...), d, static_cast<double*>(result) + i + j);
  }
}

template <auto function, std::size_t operands>
constexpr Kernel kernel_of = []<std::size_t... k>(std::index_sequence<k...>) -> Kernel {
  return run_on<function, k...>;
}(std::make_index_sequence<operands>());

HWY_INLINE Mask is_zero(V x) { return x == all(0); }

HWY_INLINE V one_term(V a, V x) { return a * hn::Abs(x); }
HWY_INLINE V two_terms(V a, V x, V b, V y) { return hn::MulAdd(b, hn::Abs(y), one_term(a, x)); }
HWY_INLINE V three_terms(V a, V x, V b, V y, V c, V z) {
  return hn::MulAdd(c, hn::Abs(z), two_terms(a, x, b, y));
}
HWY_INLINE V ratio(V error, V y) { return hn::IfThenZeroElse(is_zero(error), error / hn::Abs(y)); }

HWY_INLINE V certain(V y, V error) { return or_nan(hn::Abs(y) >= error * all(1 / certain_error), y); }
HWY_INLINE V certain_sum(V y, V error, V a, V b, V floor) {
  return certain(y, error + hn::IfThenZeroElse(hn::Or(is_zero(a), is_zero(b)), floor));
}

HWY_INLINE V in_range(V y, V low, V high) {
  const V size = hn::Abs(y);
  return or_nan(hn::And(hn::Or(size >= low, is_zero(y)), hn::Or(size <= high, size == all(infinity))), y);
}
HWY_INLINE V ordinary(V y, V low, V high) {
  return or_nan(hn::And(hn::Abs(y) >= low, hn::Abs(y) <= high), y);
}
HWY_INLINE V kept_at_most(V y, V limit) { return or_nan(y <= limit, y); }
HWY_INLINE V kept_at_least(V y, V limit) { return or_nan(y >= limit, y); }

/// exp(-280) < 2^-403
HWY_INLINE V of_exponent(V x, V error) {
  const Mask is_faint = x + at_most(error, std::numeric_limits<double>::max()) < all(-280);
  return hn::IfThenZeroElse(is_faint, kept_at_most(error, all(certain_error)));
}

HWY_INLINE V select(V condition, V a, V b) {
  return or_nan(condition == condition, hn::IfThenElse(is_zero(condition), b, a));
}

HWY_INLINE V lost(V a, V b) {
  const V size = hn::Abs(exact_sum(a, b).low);
  return hn::IfThenElseZero(size == size, size);
}

HWY_INLINE V power(V y, V a, V b) {
  const Mask fits = hn::And(hn::Abs(y) > all(0x1p-900), hn::Abs(y) < all(0x1p900));
  return or_nan(hn::And(hn::And(a == a, b == b), hn::Or(fits, is_zero(a))), y);
}

HWY_INLINE V radius(V y, V error, V floor) {
  const V reach = error + hn::IfThenZeroElse(is_zero(y), floor);
  const V strict = hn::IfThenZeroElse(is_zero(reach), reach + all(0x1p-1000));
  const Mask known = hn::And(y == y, error == error);
  return or_nan(known, hn::IfThenZeroElse(hn::Abs(y) == all(infinity), at_most(strict, 0x1p1023)));
}

/// Rounds to odd. An infinite sum is exact, whatever its error is.
template <int side>
HWY_INLINE V end(V a, V b, V error) {
  const Pair sum = exact_sum(a, b);
  const Pair y = exact_sum(sum.high, hn::MulAdd(error, all(side), sum.low));
  const Bits truncated = bits_of(y.high) - hn::ShiftRight<63>(hn::Xor(bits_of(y.high), bits_of(y.low)));
  const V odd = hn::IfThenElse(hn::Abs(y.low) > all(0), from_bits(hn::Or(truncated, hn::Set(du, 1))), y.high);
  const Mask is_exact = hn::Or(is_zero(error + hn::Abs(sum.low)), hn::Abs(sum.high) == all(infinity));
  return hn::IfThenElse(is_exact, or_nan(error == error, sum.high), odd);
}

HWY_INLINE V multiply_add(V a, V b, V c) { return hn::MulAdd(a, b, c); }

template <Binary function>
HWY_INLINE V compare(V a, V b, V error) {
  const Mask holds = function == Binary::equal        ? a == b
                     : function == Binary::not_equal  ? hn::Not(a == b)
                     : function == Binary::less       ? a < b
                     : function == Binary::less_equal ? a <= b
                     : function == Binary::greater    ? a > b
                                                      : a >= b;
  const Mask known = hn::And(hn::And(a == a, b == b), error == error);
  return or_nan(hn::AndNot(hn::Abs(a - b) < error, known), truth(holds));
}

}  // namespace

Kernel bounding_kernel_for(Bounding bounding) {
  switch (bounding) {
    case Bounding::one_term: return kernel_of<one_term, 2>;
    case Bounding::two_terms: return kernel_of<two_terms, 4>;
    case Bounding::three_terms: return kernel_of<three_terms, 6>;
    case Bounding::ratio: return kernel_of<ratio, 2>;
    case Bounding::certain: return kernel_of<certain, 2>;
    case Bounding::certain_sum: return kernel_of<certain_sum, 5>;
    case Bounding::in_range: return kernel_of<in_range, 3>;
    case Bounding::ordinary: return kernel_of<ordinary, 3>;
    case Bounding::at_most: return kernel_of<kept_at_most, 2>;
    case Bounding::at_least: return kernel_of<kept_at_least, 2>;
    case Bounding::of_exponent: return kernel_of<of_exponent, 2>;
    case Bounding::select: return kernel_of<select, 3>;
    case Bounding::lost: return kernel_of<lost, 2>;
    case Bounding::power: return kernel_of<power, 3>;
    case Bounding::radius: return kernel_of<radius, 3>;
    case Bounding::lower_end: return kernel_of<end<-1>, 3>;
    case Bounding::upper_end: return kernel_of<end<1>, 3>;
    case Bounding::multiply_add: return kernel_of<multiply_add, 3>;
  }
  return nullptr;
}

Kernel compare_kernel_for(Binary comparison) {
  switch (comparison) {
    case Binary::equal: return kernel_of<compare<Binary::equal>, 3>;
    case Binary::not_equal: return kernel_of<compare<Binary::not_equal>, 3>;
    case Binary::less: return kernel_of<compare<Binary::less>, 3>;
    case Binary::less_equal: return kernel_of<compare<Binary::less_equal>, 3>;
    case Binary::greater: return kernel_of<compare<Binary::greater>, 3>;
    case Binary::greater_equal: return kernel_of<compare<Binary::greater_equal>, 3>;
    default: return nullptr;
  }
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::fused {

using namespace elementwise;

Kernel bounding_kernel(Kernels kernels, Bounding bounding) {
  return HALFULP_DISPATCH(kernels, bounding_kernel_for)(bounding);
}

Kernel compare_kernel(Kernels kernels, primitive::Binary comparison) {
  return HALFULP_DISPATCH(kernels, compare_kernel_for)(comparison);
}

}  // namespace halfulp::kernels::fused
#endif
