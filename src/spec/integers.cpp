#include "spec/integers.hpp"

#include <fmt/core.h>

#include "spec/binary.hpp"
#include "spec/unary.hpp"
#include "tensor/formats.hpp"

namespace halfulp::spec {
namespace {

template <class Record>
auto integer_definition(const Record& record, DType dtype) {
  if (record.definition.integer != nullptr) return record.definition.integer;
  throw DTypeError(fmt::format("{}: takes floats, not {}; cast first", record.name, name_of(dtype)));
}

}  // namespace

Integer integer_value(std::uint64_t bits, DType dtype) {
  return dtype == u64 ? Integer{bits} : Integer{decode_integer(bits, dtype)};
}

std::uint64_t integer_bits(Integer value, DType dtype) {
  return static_cast<std::uint64_t>(dtype == boolean ? Integer{value != 0} : value);
}

Integer lowest_integer(DType dtype) { return is_signed_integer(dtype) ? -highest_integer(dtype) - 1 : 0; }

Integer highest_integer(DType dtype) { return (Integer{1} << format_of(dtype).precision) - 1; }

Integer wrapping_product(Integer a, Integer b) {
  const std::uint64_t product = static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  return product;
}

Integer divisor(std::string_view operation, Integer x) {
  if (x != 0) return x;
  throw ValueError(
      fmt::format("{}: integer division by zero; cast to a float dtype to get IEEE's result", operation));
}

Integer wrapping_power(Integer base, Integer exponent) {
  if (exponent < 0) return wrapping_power(1 / divisor("pow", base), -exponent);
  Integer result = 1;
  for (; exponent > 0; exponent /= 2, base = wrapping_product(base, base)) {
    if (exponent % 2 == 1) result = wrapping_product(result, base);
  }
  return result;
}

int shift_count(Integer count, DType dtype) {
  return count < 0 || count >= format_of(dtype).bits ? 64 : static_cast<int>(count);
}

Integer integer_unary(primitive::Unary function, Integer x, DType dtype) {
  return integer_definition(record_of(function), dtype)(x, dtype);
}

Integer integer_binary(primitive::Binary function, Integer a, Integer b, DType dtype) {
  if (record_of(function).definition.true_if != 0) return compare(function, a, b) ? 1 : 0;
  return integer_definition(record_of(function), dtype)(a, b, dtype);
}

}  // namespace halfulp::spec
