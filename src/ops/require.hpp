#pragma once

#include <span>
#include <string_view>

#include <halfulp/value.hpp>

#include "spec/traits.hpp"

// Checks on operands. `operation` starts the message.
namespace halfulp {

/// Throws `ShapeError` as "matmul: [32, 784] x [768, 10]: the inner extents differ".
[[noreturn]] void refuse_shapes(std::string_view operation, std::span<const Value> operands,
                                std::string_view reason);
[[noreturn]] void refuse_shapes(std::string_view operation, std::initializer_list<Value> operands,
                                std::string_view reason);

/// Throws `ValueError` unless the attribute is in [least, 2^31), in which products of two cannot overflow.
std::int64_t require_bounded(std::string_view operation, std::string_view attribute, std::int64_t value,
                             std::int64_t least = 1);
void require_count(std::string_view operation, std::span<const Value> operands, std::size_t least,
                   std::size_t most);
void require_same_dtype(std::string_view operation, const Value& a, const Value& b);
/// The same dtype and shape.
void require_same_type(std::string_view operation, const Value& a, const Value& b);
/// An axis that counts from zero.
void require_axis(std::string_view operation, const Value& x, std::int64_t axis);
/// That `part` broadcasts to the shape of `whole`.
void require_broadcasts(std::string_view operation, const Value& part, const Shape& whole);

// These refuse a dtype that is only stored.
void require_arithmetic(std::string_view operation, DType dtype);
void require_gradient(std::string_view operation, DType dtype);
/// A number that stands beside values of `dtype`, such as a fill. Refuses e8m0's 0, and f4e2m1's NaN.
double required_number(DType dtype, double number);

void require_domain(std::string_view operation, const Value& x, Domain domain);

}  // namespace halfulp
