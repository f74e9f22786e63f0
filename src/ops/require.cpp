#include "ops/require.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "tensor/formats.hpp"

namespace halfulp {

void refuse_shapes(std::string_view operation, std::span<const Value> operands, std::string_view reason) {
  constexpr std::size_t shown = 8;
  std::string shapes;
  for (const Value& operand : operands.first(std::min(shown, operands.size()))) {
    shapes += (shapes.empty() ? "" : " x ") + to_string(operand.shape());
  }
  throw ShapeError(
      fmt::format("{}: {}{}: {}", operation, shapes, operands.size() > shown ? " x ..." : "", reason));
}

void refuse_shapes(std::string_view operation, std::initializer_list<Value> operands,
                   std::string_view reason) {
  refuse_shapes(operation, std::span(operands.begin(), operands.size()), reason);
}

std::int64_t require_bounded(std::string_view operation, std::string_view attribute, std::int64_t value,
                             std::int64_t least) {
  if (value >= least && value <= INT32_MAX) return value;
  throw ValueError(
      fmt::format("{}: {} is {}, but must be from {} to 2^31 - 1", operation, attribute, value, least));
}

void require_count(std::string_view operation, std::span<const Value> operands, std::size_t least,
                   std::size_t most) {
  if (operands.size() < least || operands.size() > most) {
    throw ShapeError(fmt::format("{}: takes {}{} operands, but got {}", operation, least,
                                 most > least ? fmt::format(" to {}", most) : "", operands.size()));
  }
}

void require_same_dtype(std::string_view operation, const Value& a, const Value& b) {
  if (a.dtype() != b.dtype()) {
    throw DTypeError(fmt::format("{}: the operands are {} and {}; cast one of them", operation,
                                 to_string(a.type()), to_string(b.type())));
  }
}

void require_same_type(std::string_view operation, const Value& a, const Value& b) {
  require_same_dtype(operation, a, b);
  if (a.shape() != b.shape()) refuse_shapes(operation, {a, b}, "the shapes differ");
}

void require_axis(std::string_view operation, const Value& x, std::int64_t axis) {
  if (axis < 0 || axis >= x.rank()) refuse_shapes(operation, {x}, fmt::format("there is no axis {}", axis));
}

void require_broadcasts(std::string_view operation, const Value& part, const Shape& whole) {
  const Shape& shape = part.shape();
  const auto stretches = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
  if (shape.size() > whole.size() || !std::equal(shape.rbegin(), shape.rend(), whole.rbegin(), stretches)) {
    refuse_shapes(operation, {part}, "it does not broadcast to " + to_string(whole));
  }
}

void require_arithmetic(std::string_view operation, DType dtype) {
  if (!is_storage_only(dtype)) return;
  throw DTypeError(fmt::format("{}: {} is only stored, and has no arithmetic; cast it to {} first", operation,
                               name_of(dtype), is_floating(dtype) ? "f32" : "i32"));
}

void require_gradient(std::string_view operation, DType dtype) {
  if (!is_storage_only(dtype)) return;
  throw DTypeError(
      fmt::format("{}: {} is only stored, and cannot hold a gradient; pass it through stop_gradient, or "
                  "differentiate by other values",
                  operation, name_of(dtype)));
}

double required_number(DType dtype, double number) {
  if (!is_floating(dtype) || !is_storage_only(dtype) ||
      std::isnan(round_to(number, dtype)) == std::isnan(number))
    return number;
  throw ValueError(fmt::format("{} has no {}; give a number that it holds, or cast it to f32 first",
                               name_of(dtype), number));
}

void require_domain(std::string_view operation, const Value& x, Domain domain) {
  const DType dtype = x.dtype();
  const auto require = [&](bool holds, const char* kinds) {
    if (holds) return;
    throw DTypeError(fmt::format("{}: takes {}, but got {}; cast it", operation, kinds, to_string(x.type())));
  };
  switch (domain) {
    case Domain::floats: return require(is_floating(dtype), "floats");
    case Domain::integers: return require(is_integer(dtype), "integers");
    case Domain::numbers: return require(dtype != boolean, "floats or integers");
    case Domain::bits: return require(!is_floating(dtype), "integers or bool");
    case Domain::booleans: return require(dtype == boolean, "bool");
    case Domain::any: return;
  }
}

}  // namespace halfulp
