#include "check/causes/steps.hpp"

#include <algorithm>
#include <cmath>

#include "check/region.hpp"
#include "engine/widened.hpp"
#include "ops/declarations.hpp"
#include "ops/decompose.hpp"
#include "spec/structure.hpp"
#include "spec/unary.hpp"

namespace halfulp::checking {
namespace {

/// In units of the largest value: the elements of all computed values, and of the leaves, which stay narrow.
constexpr double most_computed = 32, most_given = 128;
constexpr std::int64_t most_widened = 1 << 16;

double size_of(const Node& node) { return static_cast<double>(element_count(node.type.shape)); }

/// The region's own tensors are named by their numbers.
Network unfolded_region(const Regions& regions, const RegionNodes& region, NodeId node) {
  Tape tape(regions.graph().conventions());
  Recorded start;
  for (const NodeId id : region.boundary) start.emplace(id, tape.constant(regions.leaf_value(id)));
  Recorded values = replay(regions.graph(), region, tape, start);
  values.merge(start);
  for (const auto& [id, value] : values) {
    const std::optional<RecipeRole>& role = regions.facts[id].role;
    if (!role || role->is_rounded_result || id == node) tape.name(value, std::to_string(id));
  }
  return unfolded(std::move(tape).seal());
}

/// The operand that stands for a declaration or a cast between floats.
std::optional<NodeId> passed_on(const Graph& graph, const Node& node) {
  if (!node.operation) return {};
  if (const std::optional<Declaration> declared = declaration_of(*node.operation))
    return node.operands[declared == Declaration::computed_as ? 1 : 0];
  const bool converts = std::holds_alternative<primitive::Cast>(*node.operation->primitive());
  if (converts && is_floating(node.type.dtype) && is_floating(graph.node(node.operands[0]).type.dtype))
    return node.operands[0];
  return {};
}

std::vector<bool> needed_for(const Graph& graph, NodeId result) {
  std::vector<bool> needed(graph.size());
  needed[result] = true;
  for (NodeId id = result + 1; id-- > 0;) {
    if (!needed[id]) continue;
    const std::optional<NodeId> only = passed_on(graph, graph.node(id));
    for (const NodeId operand : graph.node(id).operands)
      needed[operand] = needed[operand] || !only || only == operand;
  }
  return needed;
}

bool is_view(const Primitive& step) {
  using namespace primitive;
  return spec::is_any_of<Reshape, Permute, Broadcast, Slice>(step);
}

bool is_branch(const Steps::Step& step) {
  const auto* map = step.as<primitive::Map>();
  return !step.is_float() || (map != nullptr && spec::record_of(map->function).is_step_function());
}

}  // namespace

std::optional<Steps> Steps::of(const Regions& regions, NodeId node, const CheckOptions& options) {
  const Arrays arrays(options.execution.kernels);
  const auto largest = static_cast<double>(options.largest_value);
  const RegionNodes region = region_of(regions.graph(), {node});
  double given = 0;
  for (const NodeId id : region.boundary) given += size_of(regions.graph().node(id));
  if (given > most_given * largest) return {};
  const Network network = unfolded_region(regions, region, node);
  const Graph& graph = network.graph();
  const NodeId result = graph.named(std::to_string(node));
  const std::vector<bool> needed = needed_for(graph, result);
  double elements = 0;
  for (NodeId id = 0; id <= result; ++id) {
    const Node& step = graph.node(id);
    if (needed[id] && step.operation && !passed_on(graph, step) && !is_view(*step.operation->primitive()))
      elements += size_of(step);
  }
  if (elements > most_computed * largest) return {};

  Steps made(arrays);
  std::vector<Step>& steps = made.steps_;
  std::vector<std::size_t> step_of(graph.size());
  for (NodeId id = 0; id <= result; ++id) {
    if (!needed[id]) continue;
    const Node& source = graph.node(id);
    if (const std::optional<NodeId> operand = passed_on(graph, source)) {
      step_of[id] = step_of[*operand];
      continue;
    }
    Step step{.value = source.value.value_or(Tensor::filled(source.type, 0))};
    if (source.label) step.node = source.label->name, step.composite = source.label->kind;
    step.follows_floats = step.is_float() && unrepeated(step.value).size() > 1;
    step_of[id] = steps.size();
    std::vector<Tensor> operands;
    for (const NodeId operand : source.operands) {
      Step& read = steps[step.operands.emplace_back(step_of[operand])];
      read.readers.push_back(steps.size());
      operands.push_back(read.value);
      step.follows_floats = step.follows_floats || read.follows_floats;
    }
    if (source.operation) step.primitive = *source.operation->primitive();
    if (step.primitive && is_view(*step.primitive))
      step.value = Tensor::filled({operands[0].dtype(), source.type.shape}, 0);
    step.value = made.computed(step, operands);
    const bool stays_narrow =
        (!step.primitive || is_view(*step.primitive)) && step.value.size() > most_widened;
    if (step.is_float() && !stays_narrow) step.value = arrays.wide(step.value);
    // A product takes about a twentieth as long for each term as other steps do for each element.
    const bool multiplies = step.primitive && contracts(*step.primitive);
    const auto size = [](const Tensor& x) { return static_cast<double>(x.size()); };
    made.work_ += 2000 + size(unrepeated(step.value)) +
                  (multiplies ? std::sqrt(size(step.value) * size(operands[0]) * size(operands[1])) / 20 : 0);
    steps.push_back(std::move(step));
  }
  for (const auto& [number, id] : graph.names()) {
    if (id > result || !needed[id]) continue;
    Step& step = steps[step_of[id]];
    step.is_tensor = true;
    if (step.name.empty()) step.name = regions.facts[std::stoul(number)].name;
  }
  return made;
}

Tensor Steps::computed(const Step& step, std::span<const Tensor> operands) const {
  if (!step.primitive) return step.value;
  // The value of a cast from an integer is kept in f64, like any other float.
  const auto* cast = step.as<primitive::Cast>();
  const TensorType type{cast != nullptr ? cast->dtype : step.value.dtype(), step.value.shape()};
  return evaluate_widened(*step.primitive, operands, type, arrays_.context(true));
}

Elements Steps::change(const std::vector<std::size_t>& at, const Compute& instead) const try {
  std::vector<std::optional<Tensor>> changed(steps_.size());
  for (std::size_t i = at.front(); i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    std::vector<Tensor> operands;
    bool is_reached = false;
    for (const std::size_t operand : step.operands) {
      operands.push_back(changed[operand].value_or(steps_[operand].value));
      is_reached = is_reached || (changed[operand] && !(is_branch(step) && steps_[operand].is_float()));
    }
    for (const std::size_t operand : step.operands) {
      if (steps_[operand].readers.back() == i) changed[operand].reset();
    }
    if (std::ranges::binary_search(at, i)) {
      changed[i] = instead(step, std::move(operands));
    } else if (is_reached) {
      changed[i] = computed(step, operands);
    }
  }
  const Tensor& before = steps_.back().value;
  const auto difference = [](double a, double b) { return std::isfinite(a - b) ? a - b : 0; };
  return arrays_.each(changed.back().value_or(before), before, difference).values();
} catch (const ValueError&) {
  return Elements(
      steps_.back().value.size());  // an index out of range: no backend that gave a result did this
}

}  // namespace halfulp::checking
