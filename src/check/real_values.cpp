#include "check/real_values.hpp"

#include <algorithm>
#include <cmath>

#include <halfulp/run.hpp>

#include "check/budget/arrays.hpp"
#include "check/region.hpp"
#include "ops/composite.hpp"

namespace halfulp::checking {
namespace {

/// In interval multiplications, roughly.
double ideal_work(const Primitive& primitive, const std::vector<Shape>& operands, const Shape& result) {
  const auto size = [](const Shape& shape) { return static_cast<double>(element_count(shape)); };
  double largest = size(result);
  for (const Shape& operand : operands) largest = std::max(largest, size(operand));
  const auto* conv = std::get_if<primitive::Conv>(&primitive);
  if (conv == nullptr && !std::holds_alternative<primitive::MatMul>(primitive))
    return largest * (std::holds_alternative<primitive::Map>(primitive) ? 30 : 1);
  if (conv == nullptr) return largest + size(result) * static_cast<double>(operands[0].back());
  return largest + std::sqrt(size(result) * size(operands[0]) * size(operands[1]) * size(conv->window.size));
}

double ideal_work(const Graph& graph, const RegionNodes& region) {
  double work = 0;
  std::vector<Shape> shapes;
  for (const NodeId id : region.inside) {
    const Node& node = graph.node(id);
    if (const Primitive* primitive = node.operation->primitive()) {
      shapes.clear();
      for (const NodeId operand : node.operands) shapes.push_back(graph.node(operand).type.shape);
      work += ideal_work(*primitive, shapes, node.type.shape);
      continue;
    }
    const std::vector<Program::Step>& steps = node.operation->composite()->program().steps;
    for (const Program::Step& step : steps) {
      shapes.clear();
      for (const std::uint32_t operand : step.operands) shapes.push_back(steps[operand].type.shape);
      if (const auto* primitive = std::get_if<Primitive>(&step.source))
        work += ideal_work(*primitive, shapes, step.type.shape);
    }
  }
  return work;
}

/// A few seconds' worth. Most transformers have a gradient that is zero, so a deep zero gets far less.
constexpr double most_ideal_work = 2e7, most_work_for_deep_zeros = 2e5;

/// Real arithmetic keeps such a rounding, and a backend makes it from other values.
bool has_narrowing_cast(const Graph& graph, const RegionNodes& region) {
  return std::ranges::any_of(region.inside, [&](NodeId id) {
    const Node& node = graph.node(id);
    const Primitive* primitive = node.operation->primitive();
    return primitive != nullptr && std::holds_alternative<primitive::Cast>(*primitive) &&
           size_of(node.type.dtype) < size_of(graph.node(node.operands[0]).type.dtype) &&
           is_floating(graph.node(node.operands[0]).type.dtype);
  });
}

struct IdealValue {
  Tensor rounded;
  std::optional<Enclosure> open;
};

std::map<NodeId, IdealValue> in_real_arithmetic(const Regions& regions, const std::vector<NodeId>& nodes,
                                                double most_work, const Execution& execution) {
  const RegionNodes region = region_of(regions.graph(), nodes);
  if (nodes.empty() || ideal_work(regions.graph(), region) > most_work) return {};
  Tape tape(regions.graph().conventions());
  Recorded start;
  for (const NodeId id : region.boundary) start.emplace(id, tape.constant(regions.leaf_value(id)));
  const Recorded computed = replay(regions.graph(), region, tape, start);
  Entry entry{.numerics = Ideal{.max_bits = 256}};
  for (const NodeId id : nodes) entry.roots.push_back(computed.at(id));
  const Network network = std::move(tape).seal();

  std::map<NodeId, IdealValue> values;
  try {
    const Run run = network.plan(entry).run(network.parameters(), {}, {execution.kernels, execution.threads});
    for (const NodeId id : nodes)
      values.emplace(id, IdealValue{run.of(computed.at(id)), run.enclosure(computed.at(id))});
  } catch (const ValueError&) {
    return {};  // a supplied index is out of range, which the sweep reports
  }
  return values;
}

std::vector<NodeId> all_f64(const Regions& regions, std::vector<NodeId> nodes) {
  std::erase_if(nodes, [&](NodeId id) {
    const Node& node = regions.graph().node(id);
    return node.type.dtype != f64 || !node.operation || !regions.facts[id].is_all_f64;
  });
  return nodes;
}

}  // namespace

bool affords_ideal_values(const Regions& regions) {
  std::vector<NodeId> nodes;
  nodes.reserve(regions.claims.size());
  for (const TileClaim& claim : regions.claims) nodes.push_back(claim.node);
  return ideal_work(regions.graph(), region_of(regions.graph(), all_f64(regions, nodes))) <= most_ideal_work;
}

std::map<NodeId, Tensor> ideal_values(const Regions& regions, const std::vector<NodeId>& nodes,
                                      const Execution& execution) {
  std::map<NodeId, Tensor> values;
  const Arrays arrays(execution.kernels);
  for (const auto& [id, ideal] :
       in_real_arithmetic(regions, all_f64(regions, nodes), most_ideal_work, execution)) {
    Tensor value = ideal.rounded;
    if (const std::optional<Enclosure>& open = ideal.open) {
      // A result that is zero, or a tie, never settles, though its enclosure is far narrower than a budget.
      const Tensor middle = arrays.each(open->lower, open->upper, [](double low, double high) {
        return high - low <= 0x1p-51 * std::abs(low) + 0x1p-150 ? low / 2 + high / 2 : std::nan("");
      });
      const std::array choice{open->uncertified, middle, value};
      value = arrays.exactly(primitive::Select{}, choice, value.type());
      bool is_open = false;
      for (std::int64_t i = 0; i < value.size(); ++i) {
        is_open = is_open || (open->uncertified.integer_at(i) != 0 && std::isnan(value.at(i)));
      }
      if (is_open) continue;
    }
    values.emplace(id, std::move(value));
  }
  return values;
}

std::set<NodeId> surely_not_zero(const Regions& regions, const std::vector<NodeId>& nodes,
                                 const Execution& execution) {
  std::vector<NodeId> shallow, deep;
  for (const NodeId id : nodes) (regions.facts[id].is_deep ? deep : shallow).push_back(id);
  std::map<NodeId, IdealValue> values = in_real_arithmetic(regions, shallow, most_ideal_work, execution);
  if (!has_narrowing_cast(regions.graph(), region_of(regions.graph(), deep)))
    values.merge(in_real_arithmetic(regions, deep, most_work_for_deep_zeros, execution));

  std::set<NodeId> found;
  for (const auto& [id, ideal] : values) {
    const auto& [rounded, open] = ideal;
    for (std::int64_t i = 0; i < rounded.size() && !found.contains(id); ++i) {
      const bool is_open = open && open->uncertified.integer_at(i) != 0;
      const bool is_number = std::isfinite(rounded.at(i)) && rounded.at(i) != 0;
      if (is_open ? open->lower.at(i) > 0 || open->upper.at(i) < 0 : is_number) found.insert(id);
    }
  }
  return found;
}

}  // namespace halfulp::checking
