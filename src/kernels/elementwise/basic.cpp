// The functions that the hardware rounds correctly, or that do not round at all.
#include "kernels/dispatch.hpp"
#include "kernels/elementwise/spans.hpp"
#include "kernels/elementwise/table.hpp"
#include "tensor/widths.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/basic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

using primitive::Binary;
using primitive::Unary;

HWY_INLINE V negate(V x) { return canonical(hn::Neg(x)); }
HWY_INLINE V absolute(V x) { return canonical(hn::Abs(x)); }
HWY_INLINE V reciprocal(V x) { return canonical(all(1) / x); }
HWY_INLINE V root(V x) { return canonical(hn::Sqrt(x)); }
HWY_INLINE V sign(V x) { return canonical(hn::IfThenElse(hn::Abs(x) > all(0), hn::CopySign(all(1), x), x)); }
HWY_INLINE V round_even(V x) { return canonical(nearest_integer(x)); }
HWY_INLINE V round_down(V x) {
  const V near = nearest_integer(x);
  return canonical(hn::IfThenElse(near > x, near - all(1), near));
}
HWY_INLINE V round_up(V x) {
  const V near = nearest_integer(x);
  return canonical(hn::CopySign(hn::IfThenElse(near < x, near + all(1), near), x));
}
HWY_INLINE V round_inward(V x) { return canonical(hn::CopySign(round_down(hn::Abs(x)), x)); }
HWY_INLINE V is_nan(V x) { return truth(hn::Not(x == x)); }
HWY_INLINE V is_infinite(V x) { return truth(hn::Abs(x) == all(infinity)); }

template <Binary function, class Vector>
HWY_INLINE Vector arithmetic(Vector a, Vector b) {
  if constexpr (function == Binary::add) return a + b;
  if constexpr (function == Binary::sub) return a - b;
  if constexpr (function == Binary::mul) return a * b;
  if constexpr (function == Binary::div) return a / b;
  // Equal operands differ at most in the sign of zero. Unordered ones fall through to their sum, a NaN.
  const bool larger = function == Binary::maximum;
  const Vector tied = hn::IfThenElse(a == b, larger ? hn::And(a, b) : hn::Or(a, b), a + b);
  return hn::IfThenElse(a > b, larger ? a : b, hn::IfThenElse(a < b, larger ? b : a, tied));
}

template <class Element, Binary function>
void arithmetic_kernel(const Source* operands, void* result, std::size_t count) {
  const Tag<Element> tag;
  const Source a = operands[0];
  const Source b = operands[1];
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto y = arithmetic<function>(hn::LoadU(tag, a.at<Element>(i)), hn::LoadU(tag, b.at<Element>(i)));
    hn::StoreU(canonical(y), tag, static_cast<Element*>(result) + i);
  }
}

/// The remainder is exact. Moving it to the divisor's side takes one addition.
template <bool sign_of_divisor>
void remainder_kernel(const Source* operands, void* result, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const double b = *operands[1].at(i);
    double rest = std::fmod(*operands[0].at(i), b);
    if (sign_of_divisor && std::signbit(rest) != std::signbit(b)) rest = rest == 0 ? -rest : rest + b;
    static_cast<double*>(result)[i] = std::isnan(rest) ? std::numeric_limits<double>::quiet_NaN() : rest;
  }
}

template <class Element>
void select_bits(const Source* operands, void* result, std::size_t count) {
  const Tag<Element> tag;
  const hn::Rebind<std::uint8_t, decltype(tag)> bytes;
  const Source condition = operands[0];
  const Source a = operands[1];
  const Source b = operands[2];
  for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto flags = hn::LoadU(bytes, condition.at<std::uint8_t>(i));
    hn::Vec<decltype(tag)> wide;
    if constexpr (sizeof(Element) == 1) {
      wide = flags;
    } else if constexpr (sizeof(Element) == 8) {
      wide = hn::PromoteTo(tag, hn::PromoteTo(hn::Rebind<std::uint32_t, decltype(tag)>(), flags));
    } else {
      wide = hn::PromoteTo(tag, flags);
    }
    const auto chosen = hn::IfThenElse(wide == hn::Zero(tag), hn::LoadU(tag, b.at<Element>(i)),
                                       hn::LoadU(tag, a.at<Element>(i)));
    hn::StoreU(chosen, tag, static_cast<Element*>(result) + i);
  }
}

}  // namespace

void select_doubles(const Source* operands, void* result, std::size_t count) {
  const Source condition = operands[0];
  const Source a = operands[1];
  const Source b = operands[2];
  for (std::size_t i = 0; i < count; i += lanes) {
    const V chosen = hn::IfThenElse(load(condition, i) == all(0), load(b, i), load(a, i));
    hn::StoreU(chosen, d, static_cast<double*>(result) + i);
  }
}

Kernel select_bits_of(std::size_t size) {
  return with_width(size, []<class Bits>(Bits) -> Kernel { return select_bits<Bits>; });
}

Kernel unary_kernel_of(Unary function) {
  static constexpr Table table(Kernel{}, spec::unary_records, {spec::Speed::basic},
                               {{Unary::neg, map_kernel<negate>},
                                {Unary::abs, map_kernel<absolute>},
                                {Unary::recip, map_kernel<reciprocal>},
                                {Unary::sqrt, map_kernel<root>},
                                {Unary::sign, map_kernel<sign>},
                                {Unary::floor, map_kernel<round_down>},
                                {Unary::ceil, map_kernel<round_up>},
                                {Unary::trunc, map_kernel<round_inward>},
                                {Unary::round, map_kernel<round_even>},
                                {Unary::isnan, map_kernel<is_nan>},
                                {Unary::isinf, map_kernel<is_infinite>},
                                {Unary::invert, map_kernel<logical_not>}});
  return table[function];
}

Kernel binary_kernel_of(Binary function) {
  static constexpr Table table(Kernel{}, spec::binary_records, {spec::Speed::basic},
                               {{Binary::mod, remainder_kernel<true>},
                                {Binary::fmod, remainder_kernel<false>},
                                {Binary::equal, zip_kernel<equal>},
                                {Binary::bit_xor, zip_kernel<not_equal>},
                                {Binary::not_equal, zip_kernel<not_equal>},
                                {Binary::less, zip_kernel<less>},
                                {Binary::less_equal, zip_kernel<less_equal>},
                                {Binary::greater, zip_kernel<greater>},
                                {Binary::greater_equal, zip_kernel<greater_equal>},
                                {Binary::bit_and, zip_kernel<logical_and>},
                                {Binary::bit_or, zip_kernel<logical_or>},
                                {Binary::add, arithmetic_kernel<double, Binary::add>},
                                {Binary::sub, arithmetic_kernel<double, Binary::sub>},
                                {Binary::mul, arithmetic_kernel<double, Binary::mul>},
                                {Binary::div, arithmetic_kernel<double, Binary::div>},
                                {Binary::maximum, arithmetic_kernel<double, Binary::maximum>},
                                {Binary::minimum, arithmetic_kernel<double, Binary::minimum>}});
  return table[function];
}

Kernel f32_kernel_of(Binary function) {
  switch (function) {
    case Binary::add: return arithmetic_kernel<float, Binary::add>;
    case Binary::sub: return arithmetic_kernel<float, Binary::sub>;
    case Binary::mul: return arithmetic_kernel<float, Binary::mul>;
    case Binary::div: return arithmetic_kernel<float, Binary::div>;
    case Binary::maximum: return arithmetic_kernel<float, Binary::maximum>;
    case Binary::minimum: return arithmetic_kernel<float, Binary::minimum>;
    default: return nullptr;
  }
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::elementwise {

Kernel basic_kernel(Kernels kernels, primitive::Unary function) {
  return HALFULP_DISPATCH(kernels, unary_kernel_of)(function);
}
Kernel basic_kernel(Kernels kernels, primitive::Binary function) {
  return HALFULP_DISPATCH(kernels, binary_kernel_of)(function);
}
Kernel basic_f32_kernel(Kernels kernels, primitive::Binary function) {
  return HALFULP_DISPATCH(kernels, f32_kernel_of)(function);
}
Kernel select_kernel(Kernels kernels) { return HALFULP_DISPATCH(kernels, select_doubles); }
Kernel select_bits_kernel(Kernels kernels, std::size_t size) {
  return HALFULP_DISPATCH(kernels, select_bits_of)(size);
}

}  // namespace halfulp::kernels::elementwise
#endif
