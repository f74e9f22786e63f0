#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp {
namespace {

using namespace std::string_view_literals;

constexpr std::array reduction_names{"sum"sv, "mean"sv, "prod"sv, "max"sv, "min"sv, "argmax"sv, "argmin"sv};
constexpr std::array family_names{
    "map"sv,      "zip"sv,    "where"sv,          "cast"sv,    "stop_gradient"sv, "add_all"sv,
    "reduce"sv,   "cumsum"sv, "prod_of_others"sv, "argsort"sv, "matmul"sv,        "conv"sv,
    "max_pool"sv, "unfold"sv, "fold"sv,           "reshape"sv, "permute"sv,       "broadcast"sv,
    "slice"sv,    "pad"sv,    "concat"sv,         "gather"sv,  "scatter"sv};
static_assert(reduction_names.size() == primitive::reduction_count &&
              family_names.size() == std::variant_size_v<Primitive>);

}  // namespace

namespace primitive {

std::string_view name_of(Unary function) { return spec::record_of(function).name; }
std::string_view name_of(Binary function) { return spec::record_of(function).name; }
std::string_view name_of(Reduction kind) { return reduction_names.at(static_cast<std::size_t>(kind)); }

bool is_comparison(Binary function) { return spec::record_of(function).definition.true_if != 0; }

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
