#include "ops/composite.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <halfulp/limits.hpp>
#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/decompose.hpp"
#include "ops/mixed.hpp"
#include "ops/require.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

/// Stops a recipe that uses itself before the stack ends.
class Nesting {
 public:
  Nesting() {
    if (const std::int64_t most = limits().nesting; depth >= most) {
      throw LimitError(fmt::format("recipes are nested past the limit of {}; does one use itself?", most));
    }
    ++depth;
  }
  ~Nesting() { --depth; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  static inline thread_local std::int64_t depth = 0;
};

NodeId result_of(const Graph& body) { return body.named(body.outputs().front()); }

void require_body(const Graph& body, const std::vector<TensorType>& inputs, std::string_view name) {
  bool fits =
      body.outputs().size() == 1 && body.parameters().empty() && body.inputs().size() == inputs.size();
  for (std::size_t i = 0; fits && i < inputs.size(); ++i) {
    fits = body.node(body.inputs()[i]).type == widened(inputs[i]);
  }
  if (!fits) {
    throw ShapeError(fmt::format("{}: a recipe needs one input for each operand, in f64, and one output",
                                 printable(name)));
  }
}

/// What a floating-point result is rounded to.
DType rounded_dtype(const Composite::Parts& parts) {
  if (const std::optional<DType> own = result_dtype_in(parts.attributes)) {
    if (is_floating(*own) && !is_storage_only(*own)) return *own;
    throw DTypeError(fmt::format("{}: the result cannot be {}; ask for f32, and cast that",
                                 printable(parts.name), name_of(*own)));
  }
  std::optional<DType> floating;
  for (const TensorType& operand : parts.operands) {
    if (!is_floating(operand.dtype)) continue;
    require_arithmetic(printable(parts.name), operand.dtype);
    if (floating && *floating != operand.dtype) {
      throw DTypeError(fmt::format("{}: the operands are {} and {}; cast one of them", printable(parts.name),
                                   name_of(*floating), name_of(operand.dtype)));
    }
    floating = operand.dtype;
  }
  return floating.value_or(f64);
}

TensorType rounded_type(const Composite::Parts& parts) {
  const Graph& body = parts.recipe.graph();
  require_body(body, parts.operands, parts.name);
  const DType dtype = rounded_dtype(parts);
  TensorType result = body.node(result_of(body)).type;
  if (!is_floating(result.dtype)) return result;
  if (result.dtype != f64) {
    throw DTypeError(
        fmt::format("{}: the recipe gives {}; leave its result in f64, and it is rounded for you",
                    printable(parts.name), name_of(result.dtype)));
  }
  return {dtype, std::move(result.shape)};
}

bool same_step(const Program::Step& a, const Program::Step& b) {
  if (a.type != b.type || a.operands != b.operands || a.source.index() != b.source.index()) return false;
  if (const auto* tensor = std::get_if<Tensor>(&a.source))
    return identical(*tensor, std::get<Tensor>(b.source));
  if (const auto* primitive = std::get_if<Primitive>(&a.source))
    return *primitive == std::get<Primitive>(b.source);
  return std::get<Program::Operand>(a.source).position == std::get<Program::Operand>(b.source).position;
}

}  // namespace

bool has_same_steps(const Composite& a, const Composite& b) {
  return &a == &b || std::ranges::equal(a.program().steps, b.program().steps, same_step);
}

std::string identity_of(const Composite& composite) {
  const Composite::Parts& parts = composite.parts();
  std::string text =
      fmt::format("{}", parts.origin ? parts.origin.get() : static_cast<const void*>(&composite));
  for (const TensorType& operand : parts.operands) text += to_string(operand);
  for (const Attribute& attribute : parts.attributes) {
    const auto value =
        Overloaded{[](std::int64_t whole) { return std::to_string(whole); },
                   [](double real) { return fmt::format("{:a}", real); },
                   [](const Shape& list) { return to_string(list); },
                   [](const std::string& words) { return std::to_string(words.size()) + ":" + words; }};
    text += fmt::format(" {}={}", attribute.name, std::visit(value, attribute.value));
  }
  return text;
}

TensorType widened(TensorType type) {
  if (is_floating(type.dtype)) type.dtype = f64;
  return type;
}

Composite::Body Composite::record(const std::vector<TensorType>& types, const Conventions& conventions,
                                  const Record& record) {
  const Nesting nesting;
  const DefaultFloatEnvironment environment;
  Tape tape = TapeRecorder::for_recipe(conventions);
  Values inputs;
  for (const TensorType& type : types) {
    inputs.push_back(tape.input("x" + std::to_string(inputs.size()), type.shape, widened(type).dtype));
  }
  const Value result = record(inputs);
  if (!tape.graph().contains(result)) {
    throw NameError("a recipe or a rule gave a value of another tape; pass that value as an operand");
  }
  tape.output(result, "result");
  return std::move(tape).seal();
}

Value Composite::replay(const Body& body, const Values& inputs) {
  const Graph& graph = body.graph();
  const NodeId result = result_of(graph);
  const std::vector<bool> needed = graph.needed_for({&result, 1});
  std::vector<std::optional<Value>> values(graph.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs().at(i)] = inputs[i];
  for (NodeId id = 0; id <= result; ++id) {
    if (!needed[id] || values[id]) continue;
    const Node& node = graph.node(id);
    if (!node.operation) {
      values[id] = inputs.at(0).constant(node.value.value());
      continue;
    }
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(*values[operand]);
    values[id] = Recorder::apply(node.operation, operands);
    if (node.detached) values[id] = stop_gradient(*values[id]);
  }
  return *values[result];
}

std::vector<bool> Composite::reached_inputs(const Body& body) {
  const Graph& graph = body.graph();
  std::vector<bool> reached(graph.size());
  reached[result_of(graph)] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const std::vector<NodeId>& operands = graph.node(id).operands;
    for (std::size_t i = 0; reached[id] && i < operands.size(); ++i) {
      if (graph.passes_cotangent(id, i)) reached[operands[i]] = true;
    }
  }
  std::vector<bool> inputs;
  for (const NodeId input : graph.inputs()) inputs.push_back(reached[input]);
  return inputs;
}

Composite::Composite(Parts parts)
    : parts_(std::move(parts)),
      type_(rounded_type(parts_)),
      closed_(parts_.operands.size()),
      derived_(parts_.operands.size()) {
  parts_.has_cotangent.resize(parts_.operands.size(), true);
}

TensorType Composite::result_type(std::span<const Value> operands) const {
  bool fits = operands.size() == parts_.operands.size();
  for (std::size_t i = 0; fits && i < operands.size(); ++i) fits = operands[i].type() == parts_.operands[i];
  if (!fits) {
    throw ShapeError(fmt::format("{}: the operands are not of the types that the recipe was recorded for",
                                 printable(parts_.name)));
  }
  return type_;
}

std::vector<TensorType> Composite::rule_inputs() const {
  std::vector<TensorType> types{type_};
  types.insert(types.end(), parts_.operands.begin(), parts_.operands.end());
  return types;
}

Composite::Pullback Composite::pullback_from(const Body& rule, std::size_t operand) const {
  const DType dtype = parts_.operands[operand].dtype;
  require_gradient(printable(parts_.name), dtype);
  const Graph& graph = rule.graph();
  const std::vector<TensorType> inputs = rule_inputs();
  require_body(graph, inputs, parts_.name);
  const NodeId result = result_of(graph);
  if (const TensorType expected = widened(parts_.operands[operand]); graph.node(result).type != expected) {
    throw ShapeError(fmt::format("{}: the rule for operand {} gives {}, but must give {}",
                                 printable(parts_.name), operand, to_string(graph.node(result).type),
                                 to_string(expected)));
  }

  // The cotangent is always an operand, since it carries the dtype.
  const std::vector<bool> needed = graph.needed_for({&result, 1});
  std::vector<std::size_t> reads;
  std::vector<TensorType> types;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i > 0 && !needed[graph.inputs()[i]]) continue;
    reads.push_back(i);
    types.push_back(inputs[i]);
  }
  Body body = record(types, graph.conventions(), [&](const Values& read) {
    Values all(inputs.size(), read[0]);
    for (std::size_t i = 0; i < reads.size(); ++i) all[reads[i]] = read[i];
    return replay(rule, all);
  });
  // An operand without a cotangent is a constant to every order.
  std::vector<bool> reached = reached_inputs(body);
  for (std::size_t i = 1; i < reads.size(); ++i) reached[i] = reached[i] && has_cotangent(reads[i] - 1);
  Parts parts{parts_.name + "_grad",
              {{"operand", static_cast<std::int64_t>(operand)}},
              std::move(types),
              std::move(body),
              std::move(reached)};
  parts.rule_of = {parts_.name, parts_.attributes, parts_.operands, operand};
  if (result_dtype_in(parts_.attributes)) parts.attributes.push_back(result_dtype(dtype));
  return {std::make_shared<const Composite>(std::move(parts)), std::move(reads)};
}

Value Composite::Pullback::apply(const Value& cotangent, std::span<const Value> operands) const {
  Values read;
  read.reserve(reads.size());
  for (const std::size_t i : reads) read.push_back(i == 0 ? cotangent : operands[i - 1]);
  return Recorder::apply(operation, read);
}

// No lock is held while users' code runs. Two threads may make the same thing, and the first to finish
// stands.
const Composite::Pullback& Composite::remembered(std::optional<Pullback>& slot, std::size_t operand,
                                                 const std::function<std::optional<Body>()>& make) const {
  if (const std::lock_guard lock(mutex_); slot) return *slot;
  const std::optional<Body> rule = make();
  Pullback made = rule ? pullback_from(*rule, operand) : Pullback{};
  const std::lock_guard lock(mutex_);
  if (!slot) slot = std::move(made);
  return *slot;
}

std::optional<Value> Composite::closed_form(std::size_t operand, const Value& cotangent,
                                            std::span<const Value> operands) const {
  if (!parts_.rule) return std::nullopt;
  const Pullback& rule = remembered(closed_.at(operand), operand, [&] { return parts_.rule(operand); });
  if (!rule.operation) return std::nullopt;
  return rule.apply(cotangent, operands);
}

Value Composite::derived_form(std::size_t operand, const Value& cotangent, std::span<const Value> operands,
                              const Record& derive) const {
  const auto make = [&] { return record(rule_inputs(), parts_.recipe.graph().conventions(), derive); };
  return remembered(derived_.at(operand), operand, make).apply(cotangent, operands);
}

const Program& Composite::program() const {
  const std::lock_guard lock(mutex_);
  if (!program_) program_ = flatten(*this);
  return *program_;
}

}  // namespace halfulp
