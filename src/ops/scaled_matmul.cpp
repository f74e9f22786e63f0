#include "ops/scaled_matmul.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "ops/composite.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/mixed.hpp"

namespace halfulp {
namespace {

using std::int64_t;

constexpr std::string_view operation = "scaled_matmul";

/// The operands in the order of the call. Each of a's is followed by b's.
enum Place : std::uint8_t { values = 0, scale = 2, zero_point = 4, addend = 6, tensor_scale = 7 };
constexpr std::array<std::string_view, 9> operand_names{
    "a", "b", "scale_a", "scale_b", "zero_a", "zero_b", "addend", "tensor_scale_a", "tensor_scale_b"};
constexpr std::array block_names{"block_a", "block_b"};

/// The recipe has only the operands that were given, and their places as an attribute.
std::optional<std::size_t> position_at(const Call& call, int64_t place) {
  const Shape& given = call.integers("given");
  const auto found = std::ranges::find(given, place);
  return found == given.end() ? std::nullopt : std::optional<std::size_t>(found - given.begin());
}

std::optional<Value> operand_at(const Call& call, int64_t place) {
  const std::optional<std::size_t> position = position_at(call, place);
  return position ? std::optional(call[*position]) : std::nullopt;
}

Value as_real(const Value& x) { return is_floating(x.dtype()) ? x : cast(x, f64); }

/// By rows and by columns, with 0 for an axis that has no blocks. `side` is 0 for a and 1 for b.
Shape block_of(const Shape& given, int side) {
  if (given.size() > 2) {
    throw ValueError(fmt::format("{}: {} is {}, but must be one extent along k, or rows and columns",
                                 operation, block_names.at(side), to_string(given)));
  }
  for (const int64_t extent : given) require_bounded(operation, block_names.at(side), extent);
  if (given.size() == 2) return given;
  const int64_t along_k = given.empty() ? 0 : given[0];
  return side == 0 ? Shape{0, along_k} : Shape{along_k, 0};
}

int64_t count_of_blocks(int64_t extent, int64_t block) { return (extent + block - 1) / block; }

void require_fitting(std::string_view name, const Value& parameter, const Value& matrix, const Shape& block) {
  const auto refuse = [&](const std::string& reason) {
    throw ShapeError(fmt::format("{}: {} is {} for a matrix of {}: {}", operation, name,
                                 to_string(parameter.shape()), to_string(matrix.shape()), reason));
  };
  if (parameter.rank() < 2 || parameter.rank() > matrix.rank()) {
    refuse("give one element, or an axis for the rows and one for the columns");
  }
  for (int64_t axis = -parameter.rank(); axis < 0; ++axis) {
    const int64_t extent = matrix.extent(axis), given = parameter.extent(axis);
    const int64_t size = axis < -2 ? 0 : block[axis + 2];
    const char* unit = axis == -1 ? "columns" : axis == -2 ? "rows" : "matrices";
    if (size > 0 && given != count_of_blocks(extent, size)) {
      refuse(fmt::format("{} {} in blocks of {} need {}, not {}", extent, unit, size,
                         count_of_blocks(extent, size), given));
    }
    if (size == 0 && given != 1 && given != extent) {
      refuse(fmt::format("{} {} need 1 or {}, not {}{}", extent, unit, extent, given,
                         axis < -2 ? "" : "; for blocks, give their extent"));
    }
  }
}

/// A scale or a zero point that broadcasts to `matrix`.
Value spread(std::string_view name, const Value& parameter, const Value& matrix, const Shape& block) {
  if (parameter.size() == 1) return reshape(as_real(parameter), {});
  require_fitting(name, parameter, matrix, block);
  Value result = as_real(parameter);
  for (const int64_t from_end : {-2, -1}) {
    const int64_t axis = result.rank() + from_end, size = block[from_end + 2];
    if (size <= 1 || result.extent(axis) == 1) continue;
    Shape apart = result.shape(), together = result.shape();
    apart.insert(apart.begin() + axis + 1, size);
    together[axis] *= size;
    result = reshape(broadcast(unsqueeze(result, {axis + 1}), apart), together);
    result = slice(result, axis, 0, matrix.extent(from_end));
  }
  return result;
}

Value dequantised(const Call& call, int side) {
  const Value& levels = call[side];
  const Shape block = block_of(call.integers(block_names.at(side)), side);
  const auto spread_from = [&](int place) -> std::optional<Value> {
    const std::optional<Value> given = operand_at(call, place);
    return given ? std::optional(spread(operand_names.at(place), *given, levels, block)) : std::nullopt;
  };
  Value matrix = as_real(levels);
  if (const std::optional<Value> zero = spread_from(zero_point + side)) matrix = matrix - *zero;
  if (const std::optional<Value> factor = spread_from(scale + side)) matrix = matrix * *factor;
  if (const std::optional<Value> factor = operand_at(call, tensor_scale + side)) {
    if (factor->size() != 1) {
      refuse_shapes(operation, {*factor},
                    fmt::format("{} must be one element", operand_names.at(tensor_scale + side)));
    }
    matrix = matrix * reshape(as_real(*factor), {});
  }
  // A rounding errs by about 0.43 of its unit roundoff.
  const int64_t lost = call.integers("bits_lost").at(side);
  return lost > 0 ? off_by(matrix, std::ldexp(0.43, static_cast<int>(lost)) * matrix) : matrix;
}

/// The product is the last step, so that it is rounded straight to the result's dtype.
Value scaled_matmul_recipe(const Call& call) {
  if (call[0].rank() < 2 || call[1].rank() < 2)
    refuse_shapes(operation, {call[0], call[1]}, "expected [..., m, k] x [..., k, n]");
  if (call[0].extent(-1) != call[1].extent(-2))
    refuse_shapes(operation, {call[0], call[1]}, "the inner extents differ");
  const Value a = dequantised(call, 0);
  const Value b = dequantised(call, 1);
  const std::optional<Value> term = operand_at(call, addend);
  return term ? matmul_add(a, b, as_real(*term)) : matmul(a, b);
}

/// A kernel for quantised weights and 16-bit activations rounds the scaled weights to the activations' dtype,
/// since a matrix unit takes both factors in one. This is how many bits fewer than f32 that leaves. `check`
/// allows it anyway if the result is as narrow.
int64_t bits_lost(const ScaledMatrix& weights, DType activations, DType result) {
  const int kept = format_of(activations).precision;
  const bool is_rounded = weights.scale && size_of(weights.values.dtype()) == 1 && is_floating(activations) &&
                          size_of(activations) == 2 && format_of(result).precision > kept;
  return is_rounded ? format_of(f32).precision - kept : 0;
}

Value record_call(const Arguments& arguments) {
  const auto optional = [&](int place) -> std::optional<Value> {
    if (!arguments.is_number(place)) return arguments.optional(place);
    return arguments[0].constant(Tensor::scalar(arguments.operand(place).number(), f64));
  };
  const auto side = [&](int k) {
    const char* block = block_names.at(k);
    return ScaledMatrix{arguments[values + k], optional(scale + k), optional(zero_point + k),
                        arguments.has(block) ? arguments.integers(block) : Shape(),
                        optional(tensor_scale + k)};
  };
  return scaled_matmul(side(0), side(1), arguments.dtype("dtype"), optional(addend));
}

/// A user's recipe, or one in a file, may have the name and be another function.
bool has_our_recipe(const Composite& composite) try {
  Tape tape;
  Values operands;
  for (const TensorType& type : composite.parts().operands)
    operands.push_back(tape.input(std::to_string(operands.size()), type.shape, type.dtype));
  const Value ours = record_builtin(operation, operands, composite.parts().attributes);
  return has_same_steps(composite, *tape.graph().node(tape.graph().id_of(ours)).operation->composite());
} catch (const Error&) {
  return false;
}

}  // namespace

std::optional<ScaledProduct> as_scaled_product(const Composite& composite) {
  if (composite.name() != operation || !has_our_recipe(composite)) return std::nullopt;
  const Call call({}, composite.parts().attributes, composite.type().dtype);
  const auto position = [&](int place) { return position_at(call, place); };
  if (position(zero_point) || position(zero_point + 1)) return std::nullopt;
  const auto side = [&](int k) {
    return ScaledProduct::Side{static_cast<std::size_t>(k), position(scale + k), position(tensor_scale + k),
                               block_of(call.integers(block_names.at(k)), k)};
  };
  return ScaledProduct{{side(0), side(1)}, position(addend)};
}

Value scaled_matmul(const ScaledMatrix& a, const ScaledMatrix& b, DType dtype,
                    const std::optional<Value>& addend) {
  const std::array<std::optional<Value>, operand_names.size()> all{a.values, b.values,       a.scale,
                                                                   b.scale,  a.zero_point,   b.zero_point,
                                                                   addend,   a.tensor_scale, b.tensor_scale};
  Values operands;
  Shape given;
  for (int64_t place = 0; const std::optional<Value>& operand : all) {
    if (operand && is_integer(operand->dtype()) && size_of(operand->dtype()) > 4) {
      throw DTypeError(fmt::format("{}: {} is {}, but integers may have at most 32 bits; cast it", operation,
                                   operand_names.at(place), to_string(operand->type())));
    }
    if (operand) {
      operands.push_back(*operand);
      given.push_back(place);
    }
    ++place;
  }
  const Shape lost{bits_lost(a, b.values.dtype(), dtype), bits_lost(b, a.values.dtype(), dtype)};
  return record_builtin(operation, operands,
                        {{"given", given},
                         {block_names[0], a.block},
                         {block_names[1], b.block},
                         {"bits_lost", lost},
                         result_dtype(dtype)});
}

Builtin scaled_matmul_record() {
  std::vector<Builtin::Input> operands;
  std::vector<Parameter> called;
  for (const std::string_view name : operand_names) {
    const bool optional = operands.size() >= scale;
    operands.push_back({name, optional, Domain::numbers});
    called.emplace_back(name, optional ? Parameter::Kind::operand : Parameter::Kind::value, optional);
    called.back().keyword_only = called.size() > zero_point;
  }
  for (const char* name : block_names) called.push_back(parameters::integers(name).or_absent().by_keyword());
  called.push_back(parameters::dtype("dtype").or_else("f32").by_keyword());
  return layer({std::string(operation), scaled_matmul_recipe},
               "matmul((a - zero_a) * scale_a, (b - zero_b) * scale_b) * tensor_scale_a * tensor_scale_b + "
               "addend, from any dtypes to `dtype`; scales are by tensor, row, column or block",
               std::move(operands), {std::move(called), record_call});
}

}  // namespace halfulp
