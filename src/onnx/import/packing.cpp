#include <bit>

#include "onnx/import/operators.hpp"

// Pack and Unpack: codes as the digits of groups, and groups as the bits of words.
namespace halfulp::onnx {
namespace {

/// `count` digits of a radix, the least significant first.
struct Numeral {
  int64_t radix, count;

  Value places(const Site& n) const {
    Shape powers{1};
    while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
    return n.constant(powers);
  }
  int64_t numbers_for(int64_t digits) const { return digits / count + (digits % count != 0 ? 1 : 0); }
};

/// Each number of the last axis as its digits, of which the first `kept` stay.
Value to_digits(const Site& n, const Value& numbers, const Numeral& numeral, int64_t kept) {
  const Value digits = mod(unsqueeze(numbers, {-1}) / numeral.places(n), static_cast<double>(numeral.radix));
  const Shape outer = extents_of(numbers, 0, numbers.rank() - 1);
  return slice(reshape(digits, joined(outer, {numbers.extent(-1) * numeral.count})), -1, 0, kept);
}

/// Undoes `to_digits`. The digits that the last number lacks are zeros.
Value from_digits(const Site& n, const Value& digits, const Numeral& numeral) {
  const int64_t numbers = numeral.numbers_for(digits.extent(-1));
  Shape after(digits.rank());
  after.back() = numbers * numeral.count - digits.extent(-1);
  const Shape shape = joined(extents_of(digits, 0, digits.rank() - 1), {numbers, numeral.count});
  const Value whole = reshape(pad(digits, Shape(digits.rank()), after), shape);
  return sum(whole * numeral.places(n), -1);
}

struct Encoding {
  Numeral codes, group_bits, word_bits;
};

Encoding encoding_of(const Site& n, DType word) {
  n.require(word == u8 || word == u32, "the words must be uint8 or uint32");
  n.require(n.has("bits") != n.has("radix") && n.has("radix") == n.has("group_size"),
            "it needs either bits, or radix and group_size");
  const int64_t bits = n.integer("bits", 1);
  n.require(bits >= 1 && bits <= 8, "bits is out of range");
  const Numeral codes{n.integer("radix", int64_t{1} << bits), n.integer("group_size", 1)};
  n.require(codes.radix >= 2 && codes.radix <= 256 && codes.count >= 1,
            "radix or group_size is out of range");
  std::uint64_t groups = 1;
  for (int64_t i = 0; i < codes.count; ++i) {
    n.require(groups <= static_cast<std::uint64_t>(INT64_MAX / codes.radix), "a group has more than 63 bits");
    groups *= codes.radix;
  }
  return {codes, {2, static_cast<int64_t>(std::bit_width(groups - 1))}, {2, word == u8 ? 8 : 32}};
}

Value pack(const Site& n) {
  const DType word = dtype_of_code(n.integer("output_type", code_of(u8)));
  const Encoding encoding = encoding_of(n, word);
  const int64_t axis = n.axis(n[0], -1);
  const Value groups = from_digits(n, cast(transpose(n[0], axis, -1), i64), encoding.codes);
  const Value bits = to_digits(n, groups, encoding.group_bits, INT64_MAX);
  return transpose(cast(from_digits(n, bits, encoding.word_bits), word), axis, -1);
}

Value unpack(const Site& n) {
  const Encoding encoding = encoding_of(n, n[0].dtype());
  const int64_t axis = n.axis(n[0], -1), count = n.bounded("count", {n.known_integer(1)}, 1, 0)[0];
  const int64_t used = encoding.codes.numbers_for(count) * encoding.group_bits.count;
  n.require(encoding.word_bits.numbers_for(used) == n[0].extent(axis), "count does not fit the words");
  const Value bits = to_digits(n, cast(transpose(n[0], axis, -1), i64), encoding.word_bits, used);
  const Value codes = to_digits(n, from_digits(n, bits, encoding.group_bits), encoding.codes, count);
  return transpose(cast(codes, u8), axis, -1);
}

constexpr Operator packing_table[] = {
    {"Pack", 1, "axis bits group_size output_type radix", pack},
    {"Unpack", 2, "axis bits group_size radix", unpack},
};

}  // namespace

Operators packing_operators() { return packing_table; }

}  // namespace halfulp::onnx
