// Included once for each instruction set, after <hwy/highway.h> and "tensor/formats.hpp".
#if defined(HALFULP_SUMS_ROUNDING) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_SUMS_ROUNDING
#undef HALFULP_SUMS_ROUNDING
#else
#define HALFULP_SUMS_ROUNDING
#endif

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {

/// The commonest case of the rounding test: whether in every lane both ends give one f32 that is not zero.
HWY_INLINE bool round_ordinary_floats([[maybe_unused]] Reals lower, [[maybe_unused]] Reals upper,
                                      [[maybe_unused]] float* to) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  const hn::Rebind<float, hn::ScalableTag<double>> floats;
  const auto low = hn::DemoteTo(floats, lower);
  hn::StoreU(low, floats, to);
  return hn::AllTrue(floats, hn::AndNot(low == hn::Zero(floats), low == hn::DemoteTo(floats, upper)));
#endif
}

/// The rounding test. Rounding is monotonic, so if both ends of an interval give the same bits, so does
/// everything between them. Each function writes a whole vector of elements, and returns the lanes that it
/// could not decide as bits.
class RoundingTest {
 public:
  explicit RoundingTest(DType dtype) : dtype_(dtype), size_(static_cast<int64_t>(size_of(dtype))) {}

  /// Of a number in [lower, upper].
  HWY_INLINE uint64_t between(Reals lower, Reals upper, std::byte* out, int64_t position) const {
    lower = hn::IfThenElse(hn::IsNaN(lower), all(__builtin_nan("")), lower);
    upper = hn::IfThenElse(hn::IsNaN(upper), all(__builtin_nan("")), upper);
    std::byte* to = out + position * size_;
    if (dtype_ == f64) {
      store(lower, reinterpret_cast<double*>(to));
      return lane_bits(words, hn::Not(bits_of(lower) == bits_of(upper)));
    }
#if HWY_TARGET != HWY_SCALAR  // its conversion saturates
    if (dtype_ == f32) {
      const hn::Rebind<float, hn::ScalableTag<double>> floats;
      const hn::RebindToUnsigned<decltype(floats)> codes;
      const auto low = hn::DemoteTo(floats, lower);
      const auto high = hn::DemoteTo(floats, upper);
      hn::StoreU(low, floats, reinterpret_cast<float*>(to));
      return lane_bits(codes, hn::Not(hn::BitCast(codes, low) == hn::BitCast(codes, high)));
    }
#endif
    return between_in_any_format(lower, upper, to);
  }

  /// Of a number within `error` of high + low. `error` may be too small by a third, so it can be computed
  /// with ordinary rounding. If `low` is zero, a zero keeps the sign of `high`. Where `plain` is set, the
  /// number is `high`, finite or not.
  HWY_INLINE uint64_t near(Reals high, Reals low, Reals error, Flags plain, std::byte* out,
                           int64_t position) const {
    plain = hn::Or(plain, hn::And(hn::And(is_zero(low), is_zero(error)), is_finite(high)));
    if (hn::AllTrue(reals, plain)) return between(high, high, out, position);
    Reals sum = high;
    const Reals rest = add_exactly(sum, low);
    // Rounding rest +- reach moves it by at most 2^-53 (|rest| + reach), so it stays beyond rest +- error.
    const Reals reach = hn::IfThenZeroElse(is_zero(error), error + error + hn::Abs(rest) * all(0x1p-51));
    const Reals lower = add_for_rounding(sum, rest - reach);
    const Reals upper = add_for_rounding(sum, rest + reach);
    const Flags trusted = hn::Or(plain, hn::And(is_finite(lower), is_finite(upper)));
    return lane_bits(reals, hn::Not(trusted)) |
           between(hn::IfThenElse(plain, high, lower), hn::IfThenElse(plain, high, upper), out, position);
  }

 private:
  /// A double that rounds to the dtype as the real a + b does: for a narrow dtype, the sum rounded to odd.
  HWY_INLINE Reals add_for_rounding(Reals a, Reals b) const {
    if (dtype_ == f64) return a + b;
    const Reals lost = add_exactly(a, b);
    const Words truncated = bits_of(a) - hn::ShiftRight<63>(hn::Xor(bits_of(a), bits_of(lost)));
    return hn::IfThenElse(hn::Abs(lost) > hn::Zero(reals), from_bits(hn::Or(truncated, hn::Set(words, 1))),
                          a);
  }

  /// The magnitude in the dtype, below the sign of x. All that overflows has the magnitude `overflow_bits`.
  HWY_INLINE Words encode(Reals x, const NumberFormat& format) const {
    const Words lowest = hn::Set(words, static_cast<uint64_t>(1023 + format.min_exponent) << 52);
    const Reals magnitude = hn::IfThenElse(hn::Abs(x) < all(0x1p200), hn::Abs(x), all(0x1p200));
    const Words binade = bits_of(hn::Max(hn::And(magnitude, all(__builtin_inf())), from_bits(lowest)));
    // The last place of `shifter` is that of the dtype in this binade, so the addition rounds as wanted.
    const Words shifter = binade + hn::Set(words, static_cast<uint64_t>(53 - format.precision) << 52);
    const Words significand = bits_of(magnitude + from_bits(shifter)) - shifter;
    const Words code = significand + hn::ShiftRightSame(binade - lowest, 53 - format.precision);
    return hn::Or(bits_of(hn::And(x, all(-0.0))), hn::Min(code, hn::Set(words, format.overflow_bits)));
  }

  HWY_NOINLINE uint64_t between_in_any_format(Reals lower, Reals upper, std::byte* to) const {
    const NumberFormat& format = format_of(dtype_);
    const Words low = encode(lower, format);
    const uint64_t undecided = lane_bits(words, hn::Not(low == encode(upper, format)));
    const Words magnitude = hn::AndNot(bits_of(all(-0.0)), low);
    Words code = hn::Or(magnitude, hn::ShiftLeftSame(hn::ShiftRight<63>(low), format.bits - 1));
    if (!format.has_negative_zero) code = hn::IfThenZeroElse(magnitude == hn::Zero(words), code);
    auto is_nan = hn::RebindMask(words, hn::IsNaN(lower));
    if (!format.has_infinity) is_nan = magnitude == hn::Set(words, format.overflow_bits);
    code = hn::IfThenElse(is_nan, hn::Set(words, format.nan_bits), code);
    switch (size_) {
      case 4: store_low<std::uint32_t>(code, to); break;
      case 2: store_low<std::uint16_t>(code, to); break;
      default: store_low<std::uint8_t>(code, to);
    }
    return undecided;
  }

  template <class Code>
  static HWY_INLINE void store_low(Words code, std::byte* to) {
    const hn::Rebind<Code, hn::ScalableTag<uint64_t>> narrow;
    hn::StoreU(hn::TruncateTo(narrow, code), narrow, reinterpret_cast<Code*>(to));
  }

  DType dtype_;
  int64_t size_;
};

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
