#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>

#include <fmt/format.h>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "ops/idioms.hpp"
#include "printer.hpp"
#include "term.hpp"

namespace halfulp::proofs {
namespace {

using X = const Values&;
constexpr std::array operand_names{"a", "b", "c"};

struct Subject {
  std::string name;
  std::size_t arity;
  std::function<Value(X)> record;
};

/// A subject on a tape of its own, with the shares that the real sweep gives its operands for a cotangent
/// `g`.
struct Recorded {
  Recorded(const Subject& subject, const Shape& shape, Kinks kinks) : tape(Conventions{kinks}) {
    Values operands;
    for (std::size_t i = 0; i < subject.arity; ++i)
      operands.push_back(tape.input(operand_names.at(i), shape, f64));
    values.push_back(subject.record(operands));
    const Value cotangent = tape.input("g", values[0].shape(), f64);
    const Adjoints shares = tape.vjp(values[0], cotangent, Symbols(operands.begin(), operands.end()));
    values.insert(values.end(), shares.gradients().begin(), shares.gradients().end());
  }

  Tape tape;
  Values values;  ///< the result, then the shares
};

bool is_differentiable(const Subject& subject) try {
  Tape tape;
  const Value result = subject.record(Values(subject.arity, tape.input("x", {}, f64)));
  const NodeId id = tape.graph().id_of(result);
  return tape.graph().passes_cotangent(id, 0) || tape.graph().passes_cotangent(id, 1);
} catch (const DTypeError&) {
  return false;
}

std::deque<Subject> differentiable_primitives() {
  using namespace primitive;
  std::deque<Subject> all;
  for (int i = 0; i < unary_count; ++i) {
    const auto function = static_cast<Unary>(i);
    all.push_back({std::string(name_of(function)), 1, [=](X x) { return map(function, x[0]); }});
  }
  for (int i = 0; i < binary_count; ++i) {
    const auto function = static_cast<Binary>(i);
    all.push_back({std::string(name_of(function)), 2, [=](X x) { return zip(function, x[0], x[1]); }});
  }
  std::erase_if(all, [](const Subject& subject) { return !is_differentiable(subject); });
  return all;
}

std::deque<Subject> elementwise_subjects() {
  constexpr LossReduction none = LossReduction::none;
  std::deque<Subject> all = differentiable_primitives();
  all.insert(all.end(),
             {{"where", 2, [](X x) { return where(idioms::number(x[0], any_attribute) > 0.0, x[0], x[1]); }},
              {"add_all", 3, [](X x) { return add_all(x); }},
              {"clip", 3, [](X x) { return clip(x[0], x[1], x[2]); }},
              {"relu", 1, [](X x) { return relu(x[0]); }},
              {"leaky_relu", 1, [](X x) { return leaky_relu(x[0], any_attribute); }},
              {"leaky_relu_flat", 1, [](X x) { return leaky_relu(x[0], 0); }},
              {"softplus", 1, [](X x) { return softplus(x[0]); }},
              {"silu", 1, [](X x) { return silu(x[0]); }},
              {"gelu", 1, [](X x) { return gelu(x[0]); }},
              {"gelu_tanh", 1, [](X x) { return gelu_tanh(x[0]); }},
              {"swiglu", 2, [](X x) { return swiglu(x[0], x[1]); }},
              {"mse_loss", 2, [](X x) { return mse_loss(x[0], x[1], none); }},
              {"l1_loss", 2, [](X x) { return l1_loss(x[0], x[1], none); }},
              {"binary_cross_entropy", 2, [](X x) { return binary_cross_entropy(x[0], x[1], none); }},
              {"binary_cross_entropy_with_logits", 2,
               [](X x) { return binary_cross_entropy_with_logits(x[0], x[1], none); }}});
  return all;
}

std::string name_with_attributes(const Composite::Parts& parts) {
  std::string name = parts.name;
  for (const Attribute& attribute : parts.attributes)
    name += fmt::format("_{}", std::get<double>(attribute.value));
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
}

/// Higher derivatives use the closed forms of the helpers inside recipes and rules, so those need proofs too.
void add_helpers(const Graph& graph, std::deque<Subject>& subjects) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::shared_ptr<const Operation>& operation = graph.node(id).operation;
    if (!operation || operation->composite() == nullptr) continue;
    const Composite::Parts& parts = operation->composite()->parts();
    add_helpers(parts.recipe.graph(), subjects);
    if (!parts.rule || !parts.rule(0)) continue;
    const std::string name = name_with_attributes(parts);
    if (std::any_of(subjects.begin(), subjects.end(),
                    [&](const Subject& known) { return known.name == name; })) {
      continue;
    }
    subjects.push_back({name, parts.operands.size(), [=](X x) { return Recorder::apply(operation, x); }});
  }
}

std::string elementwise_form(const Recorded& recorded) {
  const Graph& graph = recorded.tape.graph();
  std::string text = fmt::format("{{|\n  recipe := fun k a b c =>\n{}", term_for(graph, recorded.values[0]));
  for (std::size_t i = 0; i < operand_names.size(); ++i) {
    text += fmt::format(
        ";\n  share_{} := fun g k a b c =>\n{}", operand_names[i],
        i + 1 < recorded.values.size() ? term_for(graph, recorded.values[i + 1]) : "    exactly 0");
  }
  return text + " |}";
}

std::string row_definitions(const Subject& subject, std::int64_t length, Kinks kinks) {
  const Recorded recorded(subject, {length}, kinks);
  const auto definition = [&](const std::string& part, std::string_view cotangent, const Value& value) {
    return fmt::format("Definition {}_{} (n : nat) (k : R) {}(a b : vector) (j : nat) : number :=\n{}.\n",
                       subject.name, part, cotangent, term_for(recorded.tape.graph(), value, length));
  };
  std::string text = definition("recipe", "", recorded.values[0]);
  for (std::size_t i = 0; i < subject.arity; ++i) {
    text += definition(fmt::format("share_{}", operand_names.at(i)),
                       recorded.values[0].size() == 1 ? "(g : R) " : "(g : vector) ", recorded.values[i + 1]);
  }
  return text;
}

constexpr std::string_view preamble = "From Halfulp Require Import Calculus.Primitives.\n";

}  // namespace

std::string print_elementwise() {
  std::map<std::string, std::set<std::string>> forms;
  for (const Kinks kinks : {Kinks::pytorch, Kinks::jax}) {
    std::deque<Subject> subjects = elementwise_subjects();
    for (std::size_t i = 0; i < subjects.size(); ++i) {
      const Recorded recorded(subjects[i], {}, kinks);
      forms[subjects[i].name].insert(elementwise_form(recorded));
      add_helpers(recorded.tape.graph(), subjects);
    }
  }
  std::string constructors, definitions, cases;
  for (const auto& [name, texts] : forms) {
    constructors += fmt::format("\n| Op_{}", name);
    definitions += fmt::format("Definition {}_forms := {} :: nil.\n", name, fmt::join(texts, " :: "));
    cases += fmt::format("  | Op_{0} => {0}_forms\n", name);
  }
  return fmt::format(
      "{}Inductive operation :={}.\n{}Definition forms (o : operation) :=\n  match o with\n{}  end.\n",
      preamble, constructors, definitions, cases);
}

std::string print_rows() {
  const std::vector<Subject> subjects{{"sum", 1, [](X x) { return sum(x[0]); }},
                                      {"mean", 1, [](X x) { return mean(x[0]); }},
                                      {"dot", 2, [](X x) { return dot(x[0], x[1]); }},
                                      {"softmax", 1, [](X x) { return softmax(x[0]); }},
                                      {"log_softmax", 1, [](X x) { return log_softmax(x[0]); }},
                                      {"rms_norm", 1, [](X x) { return rms_norm(x[0], {}, any_attribute); }}};
  std::string text(preamble);
  for (const Subject& subject : subjects) {
    const std::string definitions = row_definitions(subject, 7, Kinks::pytorch);
    for (const std::int64_t length : {3, 64, 100'003}) {
      for (const Kinks kinks : {Kinks::pytorch, Kinks::jax}) {
        if (row_definitions(subject, length, kinks) == definitions) continue;
        throw std::runtime_error(subject.name + " is not one term for all lengths and kink conventions");
      }
    }
    text += definitions;
  }
  return text;
}

}  // namespace halfulp::proofs
