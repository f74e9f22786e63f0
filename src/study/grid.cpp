// The arithmetics that real machines use for a model of some format.
#include <halfulp/study.hpp>

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "emulated/emulated.hpp"
#include "emulated/units.hpp"
#include "spec/structure.hpp"
#include "study/steps.hpp"
#include "tensor/names.hpp"

namespace halfulp::study {
namespace {

bool is_narrow(DType dtype) { return size_of(dtype) < size_of(f32); }

struct Formats {
  /// Of most of the elements that products read, or that other nodes do if there is no product.
  DType main = f32;
  /// Each that a product reads.
  std::set<DType> multiplied;
};

Formats formats_of(const Graph& graph) {
  std::map<DType, double> in_products, in_all;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation || !is_floating(node.type.dtype)) continue;
    const bool multiplies = has_step(node, spec::is_any_of<primitive::MatMul, primitive::Conv>);
    for (const NodeId operand : node.operands) {
      const auto& [dtype, shape] = graph.node(operand).type;
      if (is_floating(dtype) && !is_storage_only(dtype))
        (multiplies ? in_products : in_all)[dtype] += static_cast<double>(element_count(shape));
    }
  }
  Formats formats;
  const auto& counts = in_products.empty() ? in_all : in_products;
  if (!counts.empty())
    formats.main = std::ranges::max_element(counts, {}, [](auto& at) { return at.second; })->first;
  for (const auto& [dtype, count] : in_products) formats.multiplied.insert(dtype);
  return formats;
}

/// One for each rule. A unit runs an f32 model in TF32, and a narrower one if it takes all its formats.
std::vector<Arithmetic> units_for(const Formats& formats) {
  if (formats.multiplied.empty() || formats.main == f64) return {};
  std::vector<NumberFormat> wanted;
  for (const DType dtype : formats.multiplied) {
    if (is_narrow(dtype)) wanted.emplace_back(dtype);
  }
  if (formats.main == f32) wanted = {NumberFormat::tf32};

  using Rules = std::vector<const emulated::UnitRow*>;
  std::vector<Arithmetic> units;
  std::vector<Rules> known;
  for (const std::string_view name : emulated::unit_names) {
    Rules rules;
    for (const NumberFormat& format : wanted) {
      if (const auto* row = emulated::find_row(emulated::unit_named(name), format)) rules.push_back(row);
    }
    if (rules.size() < wanted.size()) continue;
    const auto is_same = [&](const Rules& others) {
      return std::ranges::equal(rules, others, [](const auto* a, const auto* b) { return a->rounds_as(*b); });
    };
    if (const auto same = std::ranges::find_if(known, is_same); same != known.end()) {
      units[same - known.begin()].also.emplace_back(name);
      continue;
    }
    const char* operands = formats.main == f32 ? "tf32" : "native";
    units.push_back({std::string(name),
                     emulated::parse(fmt::format("unit={},operands={},accumulator=f32", name, operands))});
    known.push_back(std::move(rules));
  }
  return units;
}

std::vector<Arithmetic> grid_for(const Formats& formats) {
  const DType main = formats.main;
  const bool is_wide = !is_narrow(main), multiplies = !formats.multiplied.empty();
  const bool sums_in_f32 = !is_wide || (main == f32 && std::ranges::any_of(formats.multiplied, is_narrow));
  std::vector<Arithmetic> grid;
  const auto add = [&](const char* name, std::string_view settings, bool changes_something = true) {
    const char* accumulator = sums_in_f32 ? "accumulator=f32," : "";
    if (changes_something)
      grid.push_back({name, emulated::parse(fmt::format("{}{}", accumulator, settings))});
  };
  add("loop", "order=sequential");
  // f32 holds the product of two narrower numbers exactly.
  add("nofma", "fma=off", is_wide);
  add("pairs", "order=pairwise");
  add("lanes", "order=lanes,ways=16");
  add("split", "order=split_k,ways=4");
  // The subnormal numbers of bf16 are too small to be met.
  add("flush", "flush=on", main != bf16);
  add("trunc", "rounding=truncate");
  add("stoch", "rounding=stochastic");
  add("tf32", "operands=tf32,accumulator=f32", is_wide);
  add("f16", "operands=f16,accumulator=f32", is_wide);
  add("bf16", "operands=bf16,accumulator=f32", is_wide);
  add("f16acc", "operands=f16,accumulator=f16", is_wide || (main == f16 && multiplies));
  add("fp8", "operands=f8e4m3fn,accumulator=f32", is_wide || (size_of(main) > 1 && multiplies));
  std::ranges::move(units_for(formats), std::back_inserter(grid));
  return grid;
}

}  // namespace

std::vector<Arithmetic> standard_grid(DType format) {
  if (!is_floating(format) || is_storage_only(format))
    throw DTypeError(fmt::format("no model computes in {}; give a floating-point dtype", name_of(format)));
  return grid_for({format, {format}});
}

std::vector<Arithmetic> standard_grid(const Network& network) {
  return grid_for(formats_of(network.graph()));
}

Numerics numerics_for(const Network& network, std::string_view text) {
  if (text.empty() || text.find('=') != std::string_view::npos) return emulated::parse(text);
  const std::vector<Arithmetic> grid = standard_grid(network);
  std::vector<std::string_view> names{"exact"};
  std::vector<Numerics> numerics{Exact{}};
  for (const Arithmetic& arithmetic : grid) {
    names.emplace_back(arithmetic.name);
    names.insert(names.end(), arithmetic.also.begin(), arithmetic.also.end());
    numerics.resize(names.size(), arithmetic.numerics);
  }
  Numerics chosen = numerics[position_of(text, names, "arithmetic for this model's format")];
  if (auto* settings = std::get_if<Emulated>(&chosen); settings != nullptr && settings->unit)
    settings->unit = emulated::unit_named(text);
  return chosen;
}

}  // namespace halfulp::study
