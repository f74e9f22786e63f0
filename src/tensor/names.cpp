#include <array>

#include <fmt/core.h>

#include <halfulp/numerics.hpp>
#include <halfulp/primitive.hpp>

#include "tensor/names.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using namespace std::string_view_literals;

constexpr std::array numerics_names{"exact"sv, "ideal"sv, "fast"sv, "emulated"sv};
constexpr std::array kernels_names{"best"sv, "avx512"sv, "avx2"sv, "neon"sv, "scalar"sv, "spec"sv};

constexpr std::array unary_names{
    "neg"sv,   "abs"sv,   "recip"sv, "sqrt"sv,  "rsqrt"sv, "exp"sv,     "expm1"sv, "log"sv,
    "log1p"sv, "sin"sv,   "cos"sv,   "tan"sv,   "asin"sv,  "acos"sv,    "atan"sv,  "sinh"sv,
    "cosh"sv,  "tanh"sv,  "asinh"sv, "acosh"sv, "atanh"sv, "sigmoid"sv, "erf"sv,   "erfc"sv,
    "sign"sv,  "floor"sv, "ceil"sv,  "trunc"sv, "round"sv, "isnan"sv,   "isinf"sv, "invert"sv};
constexpr std::array binary_names{
    "add"sv,           "sub"sv,     "mul"sv,    "div"sv,       "pow"sv,        "maximum"sv,    "minimum"sv,
    "mod"sv,           "fmod"sv,    "equal"sv,  "not_equal"sv, "less"sv,       "less_equal"sv, "greater"sv,
    "greater_equal"sv, "bit_and"sv, "bit_or"sv, "bit_xor"sv,   "shift_left"sv, "shift_right"sv};
constexpr std::array reduction_names{"sum"sv, "mean"sv, "prod"sv, "max"sv, "min"sv, "argmax"sv, "argmin"sv};
constexpr std::array family_names{
    "map"sv,      "zip"sv,    "where"sv,          "cast"sv,    "stop_gradient"sv, "add_all"sv,
    "reduce"sv,   "cumsum"sv, "prod_of_others"sv, "argsort"sv, "matmul"sv,        "conv"sv,
    "max_pool"sv, "unfold"sv, "fold"sv,           "reshape"sv, "permute"sv,       "broadcast"sv,
    "slice"sv,    "pad"sv,    "concat"sv,         "gather"sv,  "scatter"sv};
static_assert(unary_names.size() == primitive::unary_count &&
              binary_names.size() == primitive::binary_count &&
              reduction_names.size() == primitive::reduction_count &&
              family_names.size() == std::variant_size_v<Primitive>);

}  // namespace

std::size_t position_of(std::string_view name, std::span<const std::string_view> names,
                        std::string_view kind) {
  std::string choices;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return i;
    choices += fmt::format("{}{}", i > 0 ? ", " : "", names[i]);
  }
  throw ValueError(fmt::format("unknown {} {}; use one of {}", kind, in_quotes(name), choices));
}

DType dtype_named(std::string_view name) {
  static constexpr auto names =
      format_table::for_each([](DType of) { return name_of(of); }, format_table::Numbers());
  return all_dtypes.at(position_of(name, names, "dtype"));
}

std::string_view name_of(const Numerics& numerics) { return numerics_names.at(numerics.index()); }
Numerics numerics_named(std::string_view name) {
  const std::array<Numerics, 4> all{Exact{}, Ideal{}, Fast{}, Emulated{}};
  return all.at(position_of(name, numerics_names, "numerics"));
}

std::string_view name_of(Kernels kernels) { return kernels_names.at(static_cast<std::size_t>(kernels)); }
Kernels kernels_named(std::string_view name) {
  return static_cast<Kernels>(position_of(name, kernels_names, "kernels"));
}

namespace primitive {

std::string_view name_of(Unary function) { return unary_names.at(static_cast<std::size_t>(function)); }
std::string_view name_of(Binary function) { return binary_names.at(static_cast<std::size_t>(function)); }
std::string_view name_of(Reduction kind) { return reduction_names.at(static_cast<std::size_t>(kind)); }

}  // namespace primitive

std::string_view name_of(const Primitive& of) {
  using namespace primitive;
  if (const auto* map = std::get_if<Map>(&of)) return primitive::name_of(map->function);
  if (const auto* zip = std::get_if<Zip>(&of)) return primitive::name_of(zip->function);
  if (const auto* reduce = std::get_if<Reduce>(&of)) return primitive::name_of(reduce->kind);
  if (const auto* pool = std::get_if<MaxPool>(&of); pool != nullptr && pool->indices)
    return "max_pool_indices";
  if (const auto* conv = std::get_if<Conv>(&of); conv != nullptr && conv->side != Conv::Side::response) {
    return conv->side == Conv::Side::image ? "conv_transpose" : "conv_filter";
  }
  return family_names.at(of.index());
}

}  // namespace halfulp
