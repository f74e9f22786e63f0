#include <algorithm>
#include <bit>
#include <cmath>

#include <halfulp/train.hpp>

#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/storage.hpp"

namespace halfulp {
namespace {

using Word = std::uint64_t;
__extension__ using DoubleWord = unsigned __int128;

constexpr std::int64_t grain = 4096;

/// An element's sum is a word of flags, then a two's complement number, lowest word first. It counts in units
/// of the dtype's smallest subnormal, and has room for 2^63 of the largest terms.
class FixedPoint {
 public:
  explicit FixedPoint(DType dtype)
      : dtype_(dtype),
        precision_(format_of(dtype).precision),
        unit_(format_of(dtype).min_exponent - precision_ + 1),
        words_((format_of(dtype).max_exponent + 1 - unit_ + 64 + 63) / 64) {}

  std::int64_t stride() const { return words_ + 1; }

  void add(Word* sum, double term) const {
    if (!std::isfinite(term)) {
      sum[0] |= std::isnan(term) ? both_infinities : (term > 0 ? plus_infinity : minus_infinity);
      return;
    }
    sum[0] |= term == 0 && std::signbit(term) ? minus_zero : other_finite;
    if (term == 0) return;
    const int lowest = std::max(std::ilogb(term) - precision_ + 1, unit_);
    const int place = lowest - unit_;
    DoubleWord rest = DoubleWord{static_cast<Word>(std::ldexp(std::abs(term), -lowest))} << place % 64;
    for (Word* word = sum + 1 + place / 64; rest != 0 && word != sum + stride(); ++word) {
      const auto part = static_cast<Word>(rest);
      const bool carry =
          term > 0 ? __builtin_add_overflow(*word, part, word) : __builtin_sub_overflow(*word, part, word);
      rest = (rest >> 64) + (carry ? 1 : 0);
    }
  }

  void merge(Word* sum, const Word* other) const {
    sum[0] |= other[0];
    DoubleWord carry = 0;
    for (int i = 1; i <= words_; ++i, carry >>= 64) {
      carry += DoubleWord{sum[i]} + other[i];
      sum[i] = static_cast<Word>(carry);
    }
  }

  /// The bits of sum / divisor, rounded once.
  Word quotient(const Word* sum, Word divisor) const {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    switch (sum[0] & both_infinities) {
      case both_infinities: return encode_float(std::numeric_limits<double>::quiet_NaN(), dtype_);
      case plus_infinity: return encode_float(infinity, dtype_);
      case minus_infinity: return encode_float(-infinity, dtype_);
      default: break;
    }
    // The magnitude, above one word of fraction.
    std::array<Word, 36> digits{};
    const bool negative = sum[words_] >> 63 != 0;
    bool carry = negative;
    for (int i = 1; i <= words_; ++i)
      carry = __builtin_add_overflow(negative ? ~sum[i] : sum[i], Word{carry}, &digits[i]);
    int top = words_;
    while (top > 0 && digits[top] == 0) --top;
    if (top == 0) return encode_float(sum[0] == minus_zero ? -0.0 : 0.0, dtype_);

    DoubleWord remainder = 0;
    for (int i = top; i >= 0 && divisor != 1; --i) {
      const DoubleWord dividend = remainder << 64 | digits[i];
      digits[i] = static_cast<Word>(dividend / divisor);
      remainder = dividend - DoubleWord{digits[i]} * divisor;
    }
    while (top > 1 && digits[top] == 0) --top;

    // Two words hold the significand, and at least 12 bits below it.
    const DoubleWord head = DoubleWord{digits[top]} << 64 | digits[top - 1];
    const bool tail = remainder != 0 ||
                      std::any_of(digits.begin(), digits.begin() + top - 1, [](Word w) { return w != 0; });
    const int dropped =
        std::max(64 + static_cast<int>(std::bit_width(digits[top])) - precision_, top == 1 ? 64 : 0);
    auto significand = static_cast<Word>(head >> dropped);
    const DoubleWord half = DoubleWord{1} << (dropped - 1);
    const DoubleWord below = head & (2 * half - 1);
    if (below > half || (below == half && (tail || significand % 2 == 1))) ++significand;
    const double magnitude = std::ldexp(static_cast<double>(significand), unit_ + 64 * (top - 2) + dropped);
    return encode_float(negative ? -magnitude : magnitude, dtype_);
  }

 private:
  static constexpr Word plus_infinity = 1, minus_infinity = 2, both_infinities = 3, minus_zero = 4,
                        other_finite = 8;

  DType dtype_;
  int precision_;
  int unit_;
  int words_;
};

/// Calls `visit(format, sum, position)` for each element of a parameter.
template <class Sums, class Visit>
void for_each_sum(Sums& sums, DType dtype, const Visit& visit) {
  const FixedPoint format(dtype);
  parallel_for(std::ssize(sums) / format.stride(), grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) visit(format, sums.data() + i * format.stride(), i);
  });
}

void require_alike(const Parameters& like, const Parameters& other) {
  for (const Binding& binding : like.field()) other.of(binding.symbol);
  for (const Binding& binding : other.field()) like.of(binding.symbol);
}

}  // namespace

GradientAccumulator::GradientAccumulator(Parameters like) : like_(std::move(like)) {
  double bytes = 0;
  std::vector<std::int64_t> sizes;
  for (const auto& [symbol, tensor] : like_.field()) {
    sizes.push_back(tensor.size() * FixedPoint(tensor.dtype()).stride());
    bytes += sizeof(Word) * static_cast<double>(sizes.back());
  }
  require_memory(bytes);
  for (const std::int64_t size : sizes) sums_.emplace_back(size);
}

void GradientAccumulator::add(const Parameters& gradients) {
  require_alike(like_, gradients);
  for (std::size_t k = 0; k < sums_.size(); ++k) {
    const Tensor& gradient = gradients.field()[k].tensor;
    for_each_sum(sums_[k], gradient.dtype(), [&](const FixedPoint& format, Word* sum, std::int64_t i) {
      format.add(sum, gradient.at(i));
    });
  }
  ++count_;
}

void GradientAccumulator::merge(const GradientAccumulator& other) {
  require_alike(like_, other.like_);
  std::int64_t count = 0;
  if (__builtin_add_overflow(count_, other.count_, &count))
    throw LimitError("an accumulator holds under 2^63 terms");
  for (std::size_t k = 0; k < sums_.size(); ++k) {
    for_each_sum(sums_[k], like_.field()[k].tensor.dtype(),
                 [&](const FixedPoint& format, Word* sum, std::int64_t i) {
                   format.merge(sum, other.sums_[k].data() + i * format.stride());
                 });
  }
  count_ = count;
}

void GradientAccumulator::clear() {
  for (std::vector<Word>& sums : sums_) std::fill(sums.begin(), sums.end(), 0);
  count_ = 0;
}

Parameters GradientAccumulator::sum() const { return divided(1); }

Parameters GradientAccumulator::mean() const {
  if (count_ == 0) throw UsageError("an empty accumulator has no mean; add a gradient first");
  return divided(count_);
}

Parameters GradientAccumulator::divided(std::int64_t divisor) const {
  std::vector<Binding> results;
  for (std::size_t k = 0; k < sums_.size(); ++k) {
    const auto& [symbol, tensor] = like_.field()[k];
    TensorBuffer buffer(tensor.type());
    for_each_sum(sums_[k], tensor.dtype(), [&](const FixedPoint& format, const Word* sum, std::int64_t i) {
      buffer.set_bits(i, format.quotient(sum, divisor));
    });
    results.push_back({symbol, std::move(buffer).finish()});
  }
  return like_.with(results);
}

}  // namespace halfulp
