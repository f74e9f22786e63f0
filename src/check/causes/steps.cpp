#include "check/causes/steps.hpp"

#include <algorithm>
#include <cmath>

#include "check/region.hpp"
#include "engine/widened.hpp"
#include "ops/declarations.hpp"
#include "ops/decompose.hpp"
#include "spec/unary.hpp"

namespace halfulp::checking {
namespace {

/// A gigabyte of f64.
constexpr double most_elements = 0x1p27;

/// The region's own tensors are named by their numbers in the model.
Network unfolded_region(const Subject& subject, NodeId node) {
  const RegionNodes region = subject.region_of({node});
  Tape tape(subject.graph().conventions());
  Recorded start;
  for (const NodeId id : region.boundary) start.emplace(id, tape.constant(subject.boundary_value(id)));
  Recorded values = replay(subject, region, tape, start);
  values.merge(start);
  for (const auto& [id, value] : values) tape.name(value, std::to_string(id));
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

bool is_branch(const Steps::Step& step) {
  const auto* map = step.as<primitive::Map>();
  return !step.is_float() || (map != nullptr && spec::record_of(map->function).is_step_function());
}

}  // namespace

std::optional<Steps> Steps::of(const Subject& subject, NodeId node, const Arrays& arrays) {
  const Network network = unfolded_region(subject, node);
  const Graph& graph = network.graph();
  const NodeId result = graph.named(std::to_string(node));
  const std::vector<bool> needed = needed_for(graph, result);
  double elements = 0;
  for (NodeId id = 0; id <= result; ++id) {
    if (needed[id] && !passed_on(graph, graph.node(id)))
      elements += static_cast<double>(element_count(graph.node(id).type.shape));
  }
  if (elements > most_elements) return {};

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
    step.value = made.computed(step, operands);
    if (step.is_float()) step.value = arrays.wide(step.value);
    // A product takes about a twentieth as long for each term as other steps do for each element.
    const bool multiplies = step.as<primitive::MatMul>() != nullptr || step.as<primitive::Conv>() != nullptr;
    const auto size = [](const Tensor& x) { return static_cast<double>(x.size()); };
    made.work_ += 2000 + size(unrepeated(step.value)) +
                  (multiplies ? std::sqrt(size(step.value) * size(operands[0]) * size(operands[1])) / 20 : 0);
    steps.push_back(std::move(step));
  }
  for (const auto& [number, id] : graph.names()) {
    if (id > result || !needed[id]) continue;
    Step& step = steps[step_of[id]];
    step.is_tensor = true;
    if (step.name.empty()) step.name = boundary_name(subject, std::stoul(number));
  }
  return made;
}

Tensor Steps::computed(const Step& step, std::span<const Tensor> operands) const {
  if (!step.primitive) return step.value;
  return evaluate_widened(*step.primitive, operands, step.value.type(), arrays_.context(true));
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
