#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>

#include <fmt/format.h>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "ops/idioms.hpp"
#include "printer.hpp"
#include "recorded.hpp"
#include "term.hpp"

namespace halfulp::proofs {
namespace {

using primitive::Cast;
using X = const Values&;
constexpr std::array operand_names{"a", "b", "c"};

struct ElementwiseSubject {
  std::string name;
  std::size_t arity;
  std::function<Value(X)> record;
};

Recorded record(const ElementwiseSubject& subject, const TensorType& type, Kinks kinks) {
  return {kinks, "exactly g", [&](Tape& tape) {
            Values values;
            for (std::size_t i = 0; i < subject.arity; ++i)
              values.push_back(
                  tape.input(fmt::format("exactly {}", operand_names.at(i)), type.shape, type.dtype));
            values.push_back(subject.record(values));
            return values;
          }};
}

bool is_differentiable(const ElementwiseSubject& subject) try {
  Tape tape;
  const Value result = subject.record(Values(subject.arity, tape.input("x", {}, f64)));
  const NodeId id = tape.graph().id_of(result);
  return tape.graph().passes_cotangent(id, 0) || tape.graph().passes_cotangent(id, 1);
} catch (const DTypeError&) {
  return false;
}

std::deque<ElementwiseSubject> differentiable_primitives() {
  using namespace primitive;
  std::deque<ElementwiseSubject> all;
  for (int i = 0; i < unary_count; ++i) {
    const auto function = static_cast<Unary>(i);
    all.push_back({std::string(name_of(function)), 1, [=](X x) { return map(function, x[0]); }});
  }
  for (int i = 0; i < binary_count; ++i) {
    const auto function = static_cast<Binary>(i);
    all.push_back({std::string(name_of(function)), 2, [=](X x) { return zip(function, x[0], x[1]); }});
  }
  std::erase_if(all, [](const ElementwiseSubject& subject) { return !is_differentiable(subject); });
  return all;
}

std::deque<ElementwiseSubject> elementwise_subjects() {
  constexpr LossReduction none = LossReduction::none;
  std::deque<ElementwiseSubject> all = differentiable_primitives();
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
void add_helpers(const Graph& graph, std::deque<ElementwiseSubject>& subjects) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::shared_ptr<const Operation>& operation = graph.node(id).operation;
    if (!operation || operation->composite() == nullptr) continue;
    const Composite::Parts& parts = operation->composite()->parts();
    add_helpers(parts.recipe.graph(), subjects);
    if (!parts.rule || !parts.rule(0)) continue;
    const std::string name = name_with_attributes(parts);
    if (std::any_of(subjects.begin(), subjects.end(),
                    [&](const ElementwiseSubject& known) { return known.name == name; })) {
      continue;
    }
    // A helper's operands are f64, as all is inside a recipe.
    subjects.push_back({name, parts.operands.size(), [=](X x) {
                          Values wide;
                          for (const Value& operand : x)
                            wide.push_back(cast(operand, f64, Cast::Mode::carrying));
                          return Recorder::apply(operation, wide);
                        }});
  }
}

std::string elementwise_form(const Recorded& recorded) {
  const Graph& graph = recorded.tape.graph();
  std::string text = fmt::format("{{|\n  arity := {};\n  recipe := fun k a b c =>\n{}",
                                 recorded.operands.size(), element_term(graph, recorded.result));
  for (std::size_t i = 0; i < operand_names.size(); ++i) {
    text +=
        fmt::format(";\n  share_{} := fun g k a b c =>\n{}", operand_names[i],
                    i < recorded.shares.size() ? element_term(graph, recorded.shares[i]) : "    exactly 0");
  }
  return text + " |}";
}

}  // namespace

std::string print_elementwise() {
  std::map<std::string, std::set<std::string>> forms;
  for (const Kinks kinks : {Kinks::pytorch, Kinks::jax}) {
    // Each distinct form gets its proof, so one that depended on the type would too.
    for (const TensorType& type : {TensorType{f64, {}}, TensorType{f32, {3, 64}}}) {
      std::deque<ElementwiseSubject> subjects = elementwise_subjects();
      for (std::size_t i = 0; i < subjects.size(); ++i) {
        const Recorded recorded = record(subjects[i], type, kinks);
        forms[subjects[i].name].insert(elementwise_form(recorded));
        add_helpers(recorded.tape.graph(), subjects);
      }
    }
  }
  std::string constructors, definitions, cases;
  for (const auto& [name, texts] : forms) {
    constructors += fmt::format("\n| Op_{}", name);
    definitions += fmt::format("Definition {}_forms := {} :: nil.\n", name, fmt::join(texts, " :: "));
    cases += fmt::format("  | Op_{0} => {0}_forms\n", name);
  }
  return fmt::format(
      "From Halfulp Require Import Calculus.Primitives.\nInductive operation :={}.\n{}"
      "Definition forms (o : operation) :=\n  match o with\n{}  end.\n",
      constructors, definitions, cases);
}

std::string print_unproved() {
  const std::deque<ElementwiseSubject> subjects = elementwise_subjects();
  std::string names;
  for (const Builtin& builtin : builtins()) {
    const std::string& name = builtin.recipe.name();
    const bool is_elementwise = builtin.form == Form::elementwise || builtin.form == Form::loss;
    if (is_elementwise && std::ranges::count(subjects, name, &ElementwiseSubject::name) == 0)
      names += name + "\n";
  }
  return names;
}

}  // namespace halfulp::proofs
