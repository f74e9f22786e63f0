#include "ops/decompose.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/declarations.hpp"
#include "spec/unary.hpp"
#include "tensor/formats.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/views.hpp"

namespace halfulp {
namespace {

using namespace primitive;

/// Whether a rule gives a cotangent to an operand that the recipe passes none to, as a straight-through
/// estimator's does. The primitives would lose that gradient.
bool has_gradient_of_its_own(const Composite& composite) {
  const Composite::Parts& parts = composite.parts();
  if (!parts.rule || !is_floating(composite.type().dtype)) return false;
  const std::vector<bool> reached = Composite::reached_inputs(parts.recipe);
  for (std::size_t i = 0; i < reached.size(); ++i) {
    if (is_floating(parts.operands[i].dtype) && composite.has_cotangent(i) && !reached[i]) return true;
  }
  return false;
}

/// What stays beside the arithmetic.
enum class Keeps : std::uint8_t { nothing, gradients, declarations };

/// Records operations as primitives, and each distinct one only once.
class Expander {
 public:
  Expander(Tape& tape, Keeps keeps) : tape_(tape), keeps_(keeps) {}

  Value constant(const Tensor& tensor) {
    if (unrepeated(tensor).size() != 1) return tape_.constant(tensor);
    const std::tuple key(tensor.dtype(), tensor.shape(), tensor.bits_at(0));
    auto found = fills_.find(key);
    if (found == fills_.end()) found = fills_.emplace(key, tape_.constant(tensor)).first;
    return found->second;
  }

  Value node(const Node& node, Values operands, bool nested) {
    const Composite* composite = node.operation->composite();
    const Value result = [&] {
      if (composite == nullptr) return emit(*node.operation->primitive(), operands);
      if (keeps_ == Keeps::declarations) return declared(node, std::move(operands), nested);
      if (keeps_ == Keeps::gradients && !node.detached && has_gradient_of_its_own(*composite)) {
        return Recorder::apply(node.operation, operands);
      }
      return expand(*composite, std::move(operands), nested);
    }();
    return node.detached ? emit(StopGradient{}, {result}) : result;
  }

  Value expand(const Composite& composite, Values operands, bool nested) {
    const Graph& body = composite.parts().recipe.graph();
    std::vector<std::optional<Value>> values(body.size());
    const NodeId result = body.named(body.outputs()[0]);
    const std::vector<bool> needed = body.needed_for({&result, 1});
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!needed[body.inputs()[i]]) continue;
      Value& operand = operands[i];
      if (is_floating(operand.dtype())) {
        if (!composite.has_cotangent(i)) operand = emit(StopGradient{}, {operand});
        if (operand.dtype() != f64) operand = emit(Cast{f64, Cast::Mode::carrying}, {operand});
      }
      values[body.inputs()[i]] = operand;
    }
    for (NodeId id = 0; id <= result; ++id) {
      if (!needed[id] || values[id]) continue;
      const Node& inner = body.node(id);
      Values inputs;
      for (const NodeId operand : inner.operands) inputs.push_back(*values[operand]);
      values[id] = inner.operation ? node(inner, std::move(inputs), true) : constant(inner.value.value());
    }
    // An outermost f64 composite is cast as well, which makes its NaN the canonical one.
    const DType dtype = composite.type().dtype;
    if (!is_floating(dtype) || (nested && dtype == f64)) return *values[result];
    return emit(Cast{dtype, Cast::Mode::carrying}, {*values[result]});
  }

 private:
  Shape key_of(std::int64_t kind, const Values& operands) const {
    Shape key{kind};
    for (const Value& operand : operands) key.push_back(tape_.graph().id_of(operand));
    return key;
  }

  Value declared(const Node& node, Values operands, bool nested) {
    if (const std::optional<Declaration> declaration = declaration_of(*node.operation)) {
      Values& known = emitted_[key_of(-1 - static_cast<std::int64_t>(*declaration), operands)];
      return known.empty() ? known.emplace_back(Recorder::apply(node.operation, operands)) : known[0];
    }
    const std::shared_ptr<const Label> outer = TapeRecorder::of(tape_).current_label;
    const Tape::Scope scope = tape_.label(outer ? outer->name : "", std::string(node.operation->name()));
    return expand(*node.operation->composite(), std::move(operands), nested);
  }

  Value emit(const Primitive& primitive, const Values& operands) {
    if (keeps_ != Keeps::gradients && std::holds_alternative<StopGradient>(primitive)) return operands[0];
    const Graph& graph = tape_.graph();
    Shape key = key_of(static_cast<std::int64_t>(primitive.index()), operands);
    // An unrolled loop takes many slices of one value.
    if (const auto* slice = std::get_if<Slice>(&primitive))
      key.insert(key.end(), slice->start.begin(), slice->start.end());
    Values& candidates = emitted_[key];
    for (const Value& candidate : candidates) {
      if (*graph.node(graph.id_of(candidate)).operation->primitive() == primitive) return candidate;
    }
    return candidates.emplace_back(apply_primitive(primitive, operands));
  }

  Tape& tape_;
  Keeps keeps_;
  std::map<std::tuple<DType, Shape, std::uint64_t>, Value> fills_;
  std::map<Shape, Values> emitted_;
};

/// Whether a step gives the same values in `dtype` as in f64, if its operands do.
bool is_exact_in(const Program::Step& step, DType dtype) {
  if (const auto* constant = std::get_if<Tensor>(&step.source)) {
    if (!is_floating(constant->dtype())) return true;
    return constant->dtype() == f64 && unrepeated(*constant).size() == 1 &&
           round_to(constant->at(0), dtype) == constant->at(0);
  }
  const auto* primitive = std::get_if<Primitive>(&step.source);
  if (primitive == nullptr || !is_floating(step.type.dtype)) return true;
  return std::visit(
      Overloaded{
          [](const Map& map) { return spec::record_of(map.function).result == spec::Result::exact; },
          [](const Zip& zip) { return zip.function == Binary::maximum || zip.function == Binary::minimum; },
          [](const Select&) { return true; }, [](const Reshape&) { return true; },
          [](const Broadcast&) { return true; }, [](const auto&) { return false; }},
      *primitive);
}

/// A recipe that only compares and selects, as relu's does, gains nothing from f64.
void stay_narrow_if_exact(Program& program) {
  const DType dtype = program.steps.back().type.dtype;
  if (!is_floating(dtype) || dtype == f64) return;
  std::vector<Program::Step> steps;
  std::vector<std::uint32_t> moved_to;
  for (Program::Step step : program.steps) {
    const bool is_last = moved_to.size() + 1 == program.steps.size();
    const auto* primitive = std::get_if<Primitive>(&step.source);
    const bool widens = primitive != nullptr && *primitive == Primitive(Cast{f64, Cast::Mode::carrying}) &&
                        std::holds_alternative<Program::Operand>(program.steps[step.operands[0]].source) &&
                        program.steps[step.operands[0]].type.dtype == dtype;
    for (std::uint32_t& operand : step.operands) operand = moved_to[operand];
    moved_to.push_back(widens ? step.operands[0] : steps.size());
    if (widens) continue;
    if (!is_last && !is_exact_in(step, dtype)) return;
    if (step.type.dtype == f64) step.type.dtype = dtype;
    if (auto* constant = std::get_if<Tensor>(&step.source); constant != nullptr && constant->dtype() == f64) {
      *constant = Tensor::filled(step.type, constant->at(0));
    }
    steps.push_back(std::move(step));
  }
  program.steps = std::move(steps);
}

}  // namespace

std::unique_ptr<const Program> flatten(const Composite& composite) {
  Tape tape;
  Values operands;
  for (const TensorType& type : composite.parts().operands) {
    operands.push_back(tape.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  const Graph& graph = tape.graph();
  const NodeId result = graph.id_of(Expander(tape, Keeps::nothing).expand(composite, operands, false));
  const std::vector<bool> needed = graph.needed_for({&result, 1});

  auto program = std::make_unique<Program>();
  std::vector<std::uint32_t> step_of(graph.size());
  for (NodeId id = 0; id <= result; ++id) {
    if (!needed[id]) continue;
    const Node& node = graph.node(id);
    Program::Step step{Program::Operand{id}, {}, node.type};
    if (node.value) step.source = *node.value;
    if (node.operation) step.source = *node.operation->primitive();
    for (const NodeId operand : node.operands) step.operands.push_back(step_of[operand]);
    step_of[id] = program->steps.size();
    program->steps.push_back(std::move(step));
  }
  stay_narrow_if_exact(*program);
  return program;
}

namespace {

Network expanded(const Network& network, Keeps keeps) {
  const Graph& graph = network.graph();
  Tape tape(graph.conventions());
  Expander expander(tape, keeps);
  const auto copy = [&](NodeId id, const Values& values) {
    const Node& node = graph.node(id);
    std::string name(graph.name_of(id));
    switch (node.kind) {
      case Node::Kind::constant: return expander.constant(*node.value);
      case Node::Kind::parameter: return tape.parameter(std::move(name), *node.value);
      case Node::Kind::input:
        return node.value ? tape.input(std::move(name), *node.value)
                          : tape.input(std::move(name), node.type.shape, node.type.dtype);
      case Node::Kind::operation: break;
    }
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(values[operand]);
    if (!node.label) return expander.node(node, std::move(operands), false);
    const Tape::Scope scope = tape.label(node.label->name, node.label->kind);
    return expander.node(node, std::move(operands), false);
  };
  Values values;
  for (NodeId id = 0; id < graph.size(); ++id) values.push_back(copy(id, values));
  for (const auto& [name, id] : graph.names()) {
    if (!tape.graph().names().contains(name)) tape.name(values[id], name);
  }
  for (const std::string& name : graph.outputs()) tape.output(values[graph.named(name)], name);
  return std::move(tape).seal();
}

}  // namespace

Network decompose(const Network& network) { return expanded(network, Keeps::gradients); }
Network unfolded(const Network& network) { return expanded(network, Keeps::declarations); }

}  // namespace halfulp
