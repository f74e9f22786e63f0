#include "kernels/elementwise/convert.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/dispatch.hpp"
#include "tensor/formats.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

template <class Element>
HWY_INLINE Bits load_unsigned(const Element* from) {
  const auto narrow = hn::LoadU(hn::Rebind<Element, D>(), from);
  return hn::PromoteTo(du, hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), narrow));
}

template <class Element>
HWY_INLINE void store_unsigned(Bits bits, Element* to) {
  const hn::Rebind<Element, D> tag;
  hn::StoreU(hn::TruncateTo(tag, bits), tag, to);
}

/// A bit for each lane in which `mask` is false.
template <class Lanes>
HWY_INLINE unsigned false_lanes(Lanes tag, hn::Mask<Lanes> mask) {
  std::uint8_t bits[8] = {};
  hn::StoreMaskBits(tag, mask, bits);
  return bits[0] ^ ((1U << lanes) - 1);
}

// Each format reads a vector, writes one, and writes `low` while it reports the lanes in which `high` would
// be written differently or is NaN.

struct Double {
  using Element = double;
  static HWY_INLINE V read(const double* from) { return hn::LoadU(d, from); }
  static HWY_INLINE void write(V x, double* to) { hn::StoreU(canonical(x), d, to); }
};

struct Single {
  using Element = float;
  static constexpr hn::Rebind<float, D> tag{};

  static HWY_INLINE auto rounded(V x) {
#if HALFULP_ONE_LANE
    return hn::Set(tag, static_cast<float>(hn::GetLane(x)));  // Highway's scalar `DemoteTo` saturates
#else
    return hn::DemoteTo(tag, x);
#endif
  }
  static HWY_INLINE V read(const float* from) { return hn::PromoteTo(d, hn::LoadU(tag, from)); }
  static HWY_INLINE void write(V x, float* to) { hn::StoreU(rounded(canonical(x)), tag, to); }
  /// Whether all lanes are numbers, with the same bits in both.
  static HWY_INLINE bool write_if_same(V low, V high, float* to) {
    const auto a = rounded(low), b = rounded(high);
    const hn::RebindToUnsigned<decltype(tag)> codes;
    hn::StoreU(a, tag, to);
    return hn::AllTrue(tag,
                       hn::And(a == b, hn::RebindMask(tag, hn::BitCast(codes, a) == hn::BitCast(codes, b))));
  }
  static HWY_INLINE unsigned write_and_compare(V low, V high, float* to) {
    const auto result = rounded(low);
    hn::StoreU(result, tag, to);
    return false_lanes(tag, result == rounded(high));
  }
};

struct Boolean {
  using Element = std::uint8_t;
  static HWY_INLINE V read(const Element* from) {
    return hn::IfThenZeroElse(hn::RebindMask(d, load_unsigned(from) == hn::Zero(du)), all(1));
  }
  static HWY_INLINE void write(V x, Element* to) {
    store_unsigned(hn::IfThenZeroElse(hn::RebindMask(du, x == all(0)), hn::Set(du, 1)), to);
  }
};

template <DType dtype>
struct Small {
  using Element = std::conditional_t<size_of(dtype) == 2, std::uint16_t, std::uint8_t>;
  static_assert(size_of(dtype) <= 2);
  static constexpr const NumberFormat& format = format_of(dtype);
  static constexpr int dropped = 53 - format.precision;
  static constexpr int sign_shift = 64 - 8 * sizeof(Element);
  static constexpr double smallest_normal = format.smallest_normal();
  /// Adding this to a value below `smallest_normal` leaves its count of subnormal steps in the low bits.
  static constexpr double subnormal_shift = NumberFormat::two_to_the(format.min_exponent + dropped);
  static constexpr std::uint64_t rebias = static_cast<std::uint64_t>(format.min_exponent + 1022) << 52;
  static constexpr std::uint64_t sign_bit = format.sign_bit(), overflow = format.overflow_bits;
  static constexpr double overflow_value = std::bit_cast<double>((overflow << dropped) + rebias);

  static HWY_INLINE V read(const Element* from) {
    const Bits bits = load_unsigned(from);
    const Bits field = hn::And(bits, hn::Set(du, sign_bit - 1));
    V x = from_bits(hn::ShiftLeft<dropped>(field) + hn::Set(du, rebias));
    // A subnormal was given a hidden bit, in the binade below.
    x = hn::IfThenElse(x < all(smallest_normal), (x + x) - all(smallest_normal), x);
    if (!format.has_negative_zero) x = or_nan(hn::RebindMask(d, hn::Not(bits == hn::Set(du, sign_bit))), x);
    const V special = format.has_infinity ? or_nan(x == all(overflow_value), all(infinity)) : nan();
    return hn::CopySignToAbs(hn::IfThenElse(x < all(overflow_value), x, special),
                             from_bits(hn::ShiftLeft<sign_shift>(bits)));
  }

  static HWY_INLINE Bits encode(V x) {
    const V magnitude = at_most(hn::Abs(x), overflow_value);
    const Bits bits = bits_of(magnitude);
    const Bits odd = hn::And(hn::ShiftRight<dropped>(bits), hn::Set(du, 1));
    const Bits normal =
        hn::ShiftRight<dropped>(bits + odd + hn::Set(du, (std::uint64_t{1} << (dropped - 1)) - 1 - rebias));
    const Bits subnormal = bits_of(magnitude + all(subnormal_shift)) - bits_of(all(subnormal_shift));
    const Bits field =
        hn::IfThenElse(hn::RebindMask(du, magnitude < all(smallest_normal)), subnormal, normal);
    auto is_number = hn::RebindMask(du, x == x);
    if (!format.has_infinity) is_number = hn::AndNot(field == hn::Set(du, overflow), is_number);
    Bits sign = hn::And(hn::ShiftRight<sign_shift>(bits_of(x)), hn::Set(du, sign_bit));
    if (!format.has_negative_zero) sign = hn::IfThenZeroElse(field == hn::Zero(du), sign);
    return hn::IfThenElse(is_number, hn::Or(field, sign), hn::Set(du, format.nan_bits));
  }
  static HWY_INLINE void write(V x, Element* to) { store_unsigned(encode(x), to); }
  static HWY_INLINE unsigned write_and_compare(V low, V high, Element* to) {
    const Bits result = encode(low);
    store_unsigned(result, to);
    auto same = hn::And(hn::RebindMask(d, result == encode(high)), high == high);
    // With no infinity both overflows give NaN, and yet there are numbers between them.
    if (!format.has_infinity) same = hn::AndNot(low * high < all(-1), same);
    return false_lanes(d, same);
  }
};

// These take whole blocks.

template <class Format>
void widen_as(const void* from, double* to, std::size_t count) {
  const auto* elements = static_cast<const typename Format::Element*>(from);
  for (std::size_t i = 0; i < count; i += lanes) hn::StoreU(Format::read(elements + i), d, to + i);
}

template <class Format>
void narrow_as(const double* from, void* to, std::size_t count) {
  auto* elements = static_cast<typename Format::Element*>(to);
  for (std::size_t i = 0; i < count; i += lanes) Format::write(hn::LoadU(d, from + i), elements + i);
}

HWY_INLINE std::uint32_t* append_lanes(unsigned lane_bits, std::size_t first, std::uint32_t* positions) {
  for (; lane_bits != 0; lane_bits &= lane_bits - 1) *positions++ = first + std::countr_zero(lane_bits);
  return positions;
}

/// Rounding is monotonic, so whatever lies between two values that round alike rounds the same way.
/// 1 ± bound takes two roundings and the product a third: 2^-51 more keeps the ends outside the true ones.
template <class Format>
std::size_t test_as(const double* estimates, double bound, void* to, std::size_t count,
                    std::uint32_t* misses) {
  auto* elements = static_cast<typename Format::Element*>(to);
  const V below = all(1 - (bound + 0x1p-51));
  const V above = all(1 + (bound + 0x1p-50));
  std::uint32_t* next = misses;
  for (std::size_t i = 0; i < count; i += lanes) {
    const V y = hn::LoadU(d, estimates + i);
    const unsigned missed = Format::write_and_compare(y * below, y * above, elements + i);
    if (HWY_UNLIKELY(missed != 0)) next = append_lanes(missed, i, next);
  }
  return next - misses;
}

/// An infinite estimate is exact, whatever its terms are.
template <class Format>
std::size_t test_within(const double* estimates, double bound, const Source* terms, void* to,
                        std::size_t count, std::uint32_t* misses) {
  auto* elements = static_cast<typename Format::Element*>(to);
  const Source a = terms[0], b = terms[1], c = terms[2], e = terms[3];
  const V relative = all(bound + 0x1p-51);
  std::uint32_t* next = misses;
  for (std::size_t i = 0; i < count; i += lanes) {
    const V y = hn::LoadU(d, estimates + i), size = hn::Abs(y);
    const V others = hn::MulAdd(load(a, i), hn::Abs(load(b, i)), load(c, i) * hn::Abs(load(e, i)));
    V error = hn::MulAdd(size, relative, others);
    if constexpr (std::is_same_v<Format, Single>) {
      if (HWY_LIKELY(Single::write_if_same(y - error, y + error, elements + i))) continue;
    }
    error = at_most(error, std::numeric_limits<double>::max());
    const V inner = size - error, outer = or_nan(inner >= all(0), size + error);
    const unsigned missed =
        Format::write_and_compare(hn::CopySignToAbs(inner, y), hn::CopySignToAbs(outer, y), elements + i);
    if (HWY_UNLIKELY(missed != 0)) next = append_lanes(missed, i, next);
  }
  return next - misses;
}

template <class Format>
std::size_t test_between(const double* lower, double /*bound*/, const Source* upper, void* to,
                         std::size_t count, std::uint32_t* misses) {
  auto* elements = static_cast<typename Format::Element*>(to);
  std::uint32_t* next = misses;
  for (std::size_t i = 0; i < count; i += lanes) {
    const V low = hn::LoadU(d, lower + i), high = load(*upper, i);
    const Mask one_side = hn::And(low == low, hn::CopySign(all(1), low) == hn::CopySign(all(1), high));
    const unsigned missed = Format::write_and_compare(low, or_nan(one_side, high), elements + i);
    if (HWY_UNLIKELY(missed != 0)) next = append_lanes(missed, i, next);
  }
  return next - misses;
}

// The formats that are only stored take a byte each. They are read often, and written seldom.

template <DType dtype>
void widen_by_table(const void* from, double* to, std::size_t count) {
  static const auto values = [] {
    std::array<double, 256> table{};
    for (std::size_t bits = 0; bits < table.size(); ++bits) table[bits] = decode_float(bits, dtype);
    return table;
  }();
  std::transform(static_cast<const std::uint8_t*>(from), static_cast<const std::uint8_t*>(from) + count, to,
                 [](std::uint8_t bits) { return values[bits]; });
}

template <DType dtype>
void narrow_each(const double* from, void* to, std::size_t count) {
  std::transform(from, from + count, static_cast<std::uint8_t*>(to),
                 [](double x) { return static_cast<std::uint8_t>(encode_float(x, dtype)); });
}

/// Null where convert.hpp does not offer one for the dtype.
struct Conversions {
  decltype(&widen_as<Single>) widen;
  decltype(&narrow_as<Single>) narrow;
  decltype(&test_as<Single>) test;
  decltype(&test_within<Single>) within, between;
};

template <DType dtype>
constexpr Conversions conversions_of() {
  if constexpr (dtype == f64) return {widen_as<Double>, narrow_as<Double>};
  if constexpr (dtype == boolean) return {widen_as<Boolean>, narrow_as<Boolean>};
  if constexpr (is_floating(dtype) && is_storage_only(dtype)) {
    return {widen_by_table<dtype>, narrow_each<dtype>};
  } else if constexpr (is_floating(dtype) && dtype != f64) {
    using Format = std::conditional_t<dtype == f32, Single, Small<dtype>>;
    return {widen_as<Format>, narrow_as<Format>, test_as<Format>, test_within<Format>, test_between<Format>};
  }
  return {};
}

template <std::size_t... i>
const Conversions& conversions(DType dtype, std::index_sequence<i...> /*numbers*/) {
  static constexpr Conversions table[] = {conversions_of<all_dtypes[i]>()...};
  return table[static_cast<std::size_t>(dtype)];
}

}  // namespace

auto widen_blocks(DType dtype) { return conversions(dtype, format_table::Numbers()).widen; }
auto narrow_blocks(DType dtype) { return conversions(dtype, format_table::Numbers()).narrow; }
auto test_blocks(DType dtype) { return conversions(dtype, format_table::Numbers()).test; }
auto within_blocks(DType dtype) { return conversions(dtype, format_table::Numbers()).within; }
auto between_blocks(DType dtype) { return conversions(dtype, format_table::Numbers()).between; }

std::size_t nans_of_blocks(const double* values, std::size_t count, std::uint32_t* positions) {
  std::uint32_t* next = positions;
  for (std::size_t i = 0; i < count; i += lanes) {
    const V x = hn::LoadU(d, values + i);
    next = append_lanes(false_lanes(d, x == x), i, next);
  }
  return next - positions;
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::elementwise {
namespace {

/// The elements past the last whole block, filled up with zeros.
struct Tail {
  Tail() = default;
  Tail(const void* elements, std::size_t size, std::size_t count) {
    std::memcpy(data, static_cast<const std::byte*>(elements) + count / block * block * size,
                count % block * size);
  }
  void copy_to(void* elements, std::size_t size, std::size_t count) const {
    std::memcpy(static_cast<std::byte*>(elements) + count / block * block * size, data, count % block * size);
  }
  double data[block] = {};
};

/// Runs a rounding test on operands that may be read to the end of their last block.
template <class Test>
std::size_t test_padded(const Test& kernel, DType dtype, const double* values, double bound,
                        std::span<const Source> others, void* to, std::size_t count, std::uint32_t* misses) {
  const std::size_t whole = count - count % block;
  std::size_t missed = kernel(values, bound, others.data(), to, whole, misses);
  if (whole == count) return missed;
  Source last[4];
  for (std::size_t k = 0; k < others.size(); ++k) last[k] = {others[k].at(whole), others[k].index_mask};
  Tail rounded;
  std::uint32_t late[block];
  for (const std::uint32_t i :
       std::span(late, kernel(values + whole, bound, last, rounded.data, block, late))) {
    if (whole + i < count) misses[missed++] = whole + i;
  }
  rounded.copy_to(to, size_of(dtype), count);
  return missed;
}

}  // namespace

void widen(Kernels kernels, DType dtype, const void* from, double* to, std::size_t count) {
  const auto kernel = HALFULP_DISPATCH(kernels, widen_blocks)(dtype);
  kernel(from, to, count - count % block);
  if (count % block == 0) return;
  Tail wide;
  kernel(Tail(from, size_of(dtype), count).data, wide.data, block);
  wide.copy_to(to, sizeof(double), count);
}

void narrow(Kernels kernels, DType dtype, const double* from, void* to, std::size_t count) {
  const auto kernel = HALFULP_DISPATCH(kernels, narrow_blocks)(dtype);
  kernel(from, to, count - count % block);
  if (count % block == 0) return;
  Tail rounded;
  kernel(Tail(from, sizeof(double), count).data, rounded.data, block);
  rounded.copy_to(to, size_of(dtype), count);
}

std::size_t narrow_if_decided(Kernels kernels, DType dtype, const double* estimates, double bound, void* to,
                              std::size_t count, std::uint32_t* misses) {
  const auto kernel = HALFULP_DISPATCH(kernels, test_blocks)(dtype);
  const std::size_t whole = count - count % block;
  const std::size_t missed = kernel(estimates, bound, to, whole, misses);
  if (whole == count) return missed;

  // The zeros that fill the tail never miss.
  Tail rounded;
  const std::size_t missed_late =
      kernel(Tail(estimates, sizeof(double), count).data, bound, rounded.data, block, misses + missed);
  rounded.copy_to(to, size_of(dtype), count);
  for (std::size_t k = 0; k < missed_late; ++k) misses[missed + k] += whole;
  return missed + missed_late;
}

std::size_t narrow_if_within(Kernels kernels, DType dtype, const double* estimates, double bound,
                             const Source* terms, void* to, std::size_t count, std::uint32_t* misses) {
  return test_padded(HALFULP_DISPATCH(kernels, within_blocks)(dtype), dtype, estimates, bound, {terms, 4}, to,
                     count, misses);
}

std::size_t narrow_if_between(Kernels kernels, DType dtype, const double* lower, Source upper, void* to,
                              std::size_t count, std::uint32_t* misses) {
  return test_padded(HALFULP_DISPATCH(kernels, between_blocks)(dtype), dtype, lower, 0, {&upper, 1}, to,
                     count, misses);
}

std::size_t find_nans(Kernels kernels, const double* values, std::size_t count, std::uint32_t* positions) {
  const std::size_t whole = count - count % block;
  std::size_t found = HALFULP_DISPATCH(kernels, nans_of_blocks)(values, whole, positions);
  for (std::size_t i = whole; i < count; ++i) {
    if (std::isnan(values[i])) positions[found++] = i;
  }
  return found;
}

}  // namespace halfulp::kernels::elementwise
#endif
