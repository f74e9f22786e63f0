#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <halfulp/error.hpp>
#include <halfulp/numerics.hpp>

#include "tensor/names.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using namespace std::string_view_literals;

constexpr std::array numerics_names{"exact"sv, "ideal"sv, "fast"sv, "emulated"sv};
constexpr std::array kernels_names{"best"sv, "avx512"sv, "avx2"sv, "neon"sv, "scalar"sv, "spec"sv};

}  // namespace

std::size_t position_of(std::string_view name, std::span<const std::string_view> names,
                        std::string_view kind) {
  if (const auto found = std::ranges::find(names, name); found != names.end()) return found - names.begin();
  throw ValueError(
      fmt::format("unknown {} {}; use one of {}", kind, in_quotes(name), fmt::join(names, ", ")));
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

}  // namespace halfulp
