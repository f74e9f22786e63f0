#include "train/exact_sums.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/storage.hpp"

namespace halfulp::train {
namespace {

using Word = std::uint64_t;
__extension__ using DoubleWord = unsigned __int128;

constexpr std::int64_t grain = 4096;

/// In LEB128, of which no stored number needs more than two bytes.
void write_number(std::size_t number, std::string& bytes) {
  if (number >= 128) bytes += static_cast<char>(128 + number % 128);
  bytes += static_cast<char>(number >= 128 ? number / 128 : number);
}

std::optional<std::size_t> read_number(std::string_view& bytes) {
  std::size_t number = 0;
  for (int shift = 0; shift < 14 && !bytes.empty(); shift += 7) {
    const std::size_t byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    number |= byte % 128 << shift;
    if (byte < 128) return number;
  }
  return std::nullopt;
}

/// An element's sum is a word of flags, then a two's complement number, lowest word first. It counts in units
/// of the dtype's smallest subnormal, and has room for 2^63 of the largest terms.
class FixedPoint {
 public:
  explicit FixedPoint(DType dtype)
      : dtype_(dtype),
        precision_(format_of(dtype).precision),
        unit_(format_of(dtype).min_exponent - precision_ + 1),
        term_bits_(format_of(dtype).max_exponent + 1 - unit_),
        words_((term_bits_ + 64 + 63) / 64) {}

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
    std::array<Word, most_words + 1> digits{};
    const bool negative = is_negative(sum);
    copy_number(sum + 1, &digits[1], negative);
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

  void pack(const Word* sum, std::string& bytes) const {
    std::array<Word, most_words> magnitude;
    copy_number(sum + 1, magnitude.data(), is_negative(sum));
    const std::string_view digits(reinterpret_cast<const char*>(magnitude.data()), words_ * sizeof(Word));
    const std::size_t first = digits.find_first_not_of('\0');
    // Once a sum is not finite, its number can never show again.
    if (const Word infinities = sum[0] & both_infinities;
        infinities != 0 || first == std::string_view::npos) {
      const Word flags = infinities != 0 ? infinities : (sum[0] == minus_zero ? minus_zero : other_finite);
      write_number(std::ranges::find(flags_of_codes, flags) - flags_of_codes.begin(), bytes);
      return;
    }
    const std::size_t length = digits.find_last_not_of('\0') + 1 - first;
    write_number(flags_of_codes.size() + 2 * (length - 1) + (is_negative(sum) ? 1 : 0), bytes);
    write_number(first, bytes);
    bytes += digits.substr(first, length);
  }

  bool unpack(Word* sum, Word count, std::string_view& bytes) const {
    const std::optional<std::size_t> code = read_number(bytes);
    if (!code) return false;
    if (*code < flags_of_codes.size()) {
      sum[0] = flags_of_codes[*code];
      return true;
    }
    const std::size_t length = (*code - flags_of_codes.size()) / 2 + 1;
    const std::optional<std::size_t> first = read_number(bytes);
    if (!first || length > bytes.size()) return false;
    // No terms of the dtype add up to more bits than these, and so the number also fits its words.
    const auto top = static_cast<unsigned char>(bytes[length - 1]);
    const std::size_t bits = 8 * (*first + length - 1) + std::bit_width(top);
    if (top == 0 || bits > term_bits_ + std::bit_width(count)) return false;
    sum[0] = other_finite;
    std::memcpy(reinterpret_cast<char*>(sum + 1) + *first, bytes.data(), length);
    copy_number(sum + 1, sum + 1, (*code - flags_of_codes.size()) % 2 == 1);
    bytes.remove_prefix(length);
    return true;
  }

 private:
  static constexpr Word plus_infinity = 1, minus_infinity = 2, both_infinities = 3, minus_zero = 4,
                        other_finite = 8;
  /// The stored codes of the sums that have no digits: +0, -0, the infinities and NaN.
  static constexpr std::array<Word, 5> flags_of_codes{other_finite, minus_zero, plus_infinity, minus_infinity,
                                                      both_infinities};
  /// Those of f64.
  static constexpr int most_words = 34;

  bool is_negative(const Word* sum) const { return sum[words_] >> 63 != 0; }

  void copy_number(const Word* from, Word* to, bool negated) const {
    bool carry = negated;
    for (int i = 0; i < words_; ++i)
      carry = __builtin_add_overflow(negated ? ~from[i] : from[i], Word{carry}, &to[i]);
  }

  DType dtype_;
  int precision_;
  int unit_;
  int term_bits_;
  int words_;
};

/// Calls `visit(format, sum, position)` for each element of a parameter.
template <class Words, class Visit>
void for_each_sum(Words& sums, DType dtype, const Visit& visit) {
  const FixedPoint format(dtype);
  parallel_for(std::ssize(sums) / format.stride(), grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) visit(format, sums.data() + i * format.stride(), i);
  });
}

}  // namespace

std::vector<Sums> empty_sums(const std::vector<TensorType>& types) {
  double bytes = 0;
  std::vector<std::int64_t> sizes;
  for (const auto& [dtype, shape] : types) {
    if (!is_floating(dtype) || is_storage_only(dtype))
      throw DTypeError("an accumulator cannot sum " + std::string(name_of(dtype)) +
                       ", which has no gradient");
    const std::int64_t elements = element_count(shape), stride = FixedPoint(dtype).stride();
    bytes += sizeof(Word) * static_cast<double>(elements) * static_cast<double>(stride);
    require_memory(bytes);
    sizes.push_back(elements * stride);
  }
  std::vector<Sums> sums(sizes.begin(), sizes.end());
  return sums;
}

std::int64_t total_count(std::int64_t one, std::int64_t other) {
  std::int64_t count = 0;
  if (__builtin_add_overflow(one, other, &count)) throw LimitError("an accumulator holds under 2^63 terms");
  return count;
}

std::int64_t mean_divisor(std::int64_t count) {
  if (count == 0) throw UsageError("an empty accumulator has no mean; add a gradient first");
  return count;
}

void add(Sums& sums, const Tensor& terms) {
  for_each_sum(sums, terms.dtype(),
               [&](const FixedPoint& format, Word* sum, std::int64_t i) { format.add(sum, terms.at(i)); });
}

void merge(Sums& sums, const Sums& other, DType dtype) {
  for_each_sum(sums, dtype, [&](const FixedPoint& format, Word* sum, std::int64_t i) {
    format.merge(sum, other.data() + i * format.stride());
  });
}

Tensor quotients(const Sums& sums, const TensorType& type, std::int64_t divisor) {
  TensorBuffer buffer(type);
  for_each_sum(sums, type.dtype, [&](const FixedPoint& format, const Word* sum, std::int64_t i) {
    buffer.set_bits(i, format.quotient(sum, divisor));
  });
  return std::move(buffer).finish();
}

void pack(const Sums& sums, DType dtype, std::string& bytes) {
  const FixedPoint format(dtype);
  for (std::size_t at = 0; at < sums.size(); at += format.stride()) format.pack(&sums[at], bytes);
}

bool unpack(Sums& sums, DType dtype, std::int64_t count, std::string_view& bytes) {
  const FixedPoint format(dtype);
  for (std::size_t at = 0; at < sums.size(); at += format.stride()) {
    if (!format.unpack(&sums[at], count, bytes)) return false;
  }
  return true;
}

}  // namespace halfulp::train
