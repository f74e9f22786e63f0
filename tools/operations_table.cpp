// Prints docs/operations.md. Given that file's path, it ends with status 1 if the file is out of date.
#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include <fmt/format.h>

#include <halfulp/recipe.hpp>

#include "calls.hpp"
#include "formula.hpp"
#include "fuzz/case.hpp"
#include "fuzz/catalogue.hpp"
#include "graph/recorder.hpp"
#include "io/file.hpp"
#include "onnx/onnx.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "symbols.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::tools {
namespace {

constexpr std::string_view introduction = R"(# Operations

This page is written by `./dev docs` from the operations as the library records them, and a test fails if it is out
of date. With [the contract](contract.md), it defines contract version {}.

## Calls

Each is a Python function, shown here with its defaults. In C++, `apply` records any of them by name, as in
`apply("elu", {{x}}, {{{{"alpha", 0.5}}}})`: the tensors in order, and the other arguments as attributes. `halfulp/ops.hpp` and
`halfulp/nn.hpp` have typed functions for most. A call that is in neither table below, such as `top_k`, records a plain
sequence of their nodes.

| call | meaning, where the name does not say it |
|---|---|
{}
## Primitives

The operands are `a`, `b`, `c`, ... and the cotangent is `g`. Formulas leave out reshapes, broadcasts and axes.
`MAX` is the largest finite f64, and `table` is a constant that follows from the shapes. An attribute goes by its name. `n` is
the number of terms in a sum or a mean, and `k1`, `k2`, ... are other numbers that follow from the shapes and the attributes. Kinks are PyTorch's.

Each primitive gives the real-number result of its operands, rounded once. A rule marked † is a composite, which in f32 and narrower is
rounded once too. An operand that has no rule gets no cotangent.

| primitive | meaning, where the name does not say it | rule for each operand | exported to ONNX as |
|---|---|---|---|
)";

constexpr std::string_view composites_introduction = R"(
## Composites

Each runs its recipe in f64, and is rounded once. An operand with no closed form gets its cotangent from the differentiated recipe. Each composite is shown for one example,
with its optional operands. The attributes beside its name choose that form, and a slice starts where it does in the example. Steps that only keep f64 operands in range are left out. The
helpers that other recipes and rules use are here too, and so is `einsum`, which is a composite if it takes several steps.

| composite | recipe | closed-form rules | exported to ONNX as |
|---|---|---|---|
)";

const std::map<std::string, std::string_view, std::less<>> meanings{
    {"add_all", "the sum of any number of operands"},
    {"argmax", "the first NaN, else the first of the largest; the zeros are equal"},
    {"argmin", "the first NaN, else the first of the smallest; the zeros are equal"},
    {"argsort", "stable; NaN is the largest"},
    {"broadcast", "NumPy's `broadcast_to`"},
    {"cast", "see the contract for overflow and for integers"},
    {"conv", "image, filter and addend; a tap in the padding is no term"},
    {"conv_filter", "the filter side of a convolution, from the image and the response"},
    {"conv_transpose", "the image side of a convolution, from the response, the filter and an addend"},
    {"cumsum", "prefix sums, each rounded once; its rule runs the other way"},
    {"div", "integers truncate"},
    {"fmod", "has the sign of the dividend"},
    {"fold", "sums windows back onto an image"},
    {"gather", "`a` at the indices `b` along one axis"},
    {"invert", "logical on bool, bitwise on integers"},
    {"matmul", "`a b + c`, batched"},
    {"max", "as `maximum`; of nothing, the lowest value"},
    {"max_pool", "the `maximum` of each window"},
    {"max_pool_indices", "as `argmax` of each window, counted in its plane"},
    {"maximum", "NaN propagates, and -0 < +0"},
    {"mean", "the exact sum over the count; of nothing, NaN"},
    {"min", "as `minimum`; of nothing, the highest value"},
    {"minimum", "NaN propagates, and -0 < +0"},
    {"mod", "has the sign of the divisor"},
    {"pad", "places `a`, with steps, in a field of `b`"},
    {"pow", "IEEE 754's `pow`"},
    {"prod_of_others", "for each element, the product of the others on the last axis"},
    {"round", "ties to even"},
    {"scatter", "`a` with the updates `c` added at the indices `b`; also by prod, max or min"},
    {"shift_left", "a count that is negative or past the width shifts all out"},
    {"shift_right", "arithmetic on signed integers"},
    {"sign", "a zero or a NaN stays"},
    {"unfold", "sliding windows as new axes"},
};

std::string calls_table() {
  std::string rows;
  for (const Definition& definition : definitions()) {
    std::string meaning;
    // Markdown would take two stars for emphasis.
    for (const char letter : definition.summary) meaning += letter == '*' ? "×" : std::string(1, letter);
    rows += fmt::format("| `{}` | {} |\n", call_of(definition, false), meaning);
  }
  return rows;
}

/// A series of many terms tells a reader nothing.
std::string legible(const std::string& formula) {
  return formula.size() > 2200 ? "a long series" : "`" + formula + "`";
}

/// g is the cotangent.
std::string letter(std::size_t operand) { return {static_cast<char>('a' + operand + (operand < 6 ? 0 : 1))}; }

std::string attributes_text(const Attributes& attributes) {
  std::string text;
  for (const auto& [name, value] : attributes) {
    const auto shown = Overloaded{[](const Shape& list) { return to_string(list); },
                                  [](auto number) { return fmt::format("{}", number); }};
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", name, std::visit(shown, value));
  }
  return text;
}

/// Finds one instance of each operation, and through its recipe and its rules, of those that it uses.
class Table {
 public:
  void offer(const Graph& graph, NodeId id) {
    const Node& node = graph.node(id);
    if (!node.operation || graph.conventions() != Conventions{}) return;
    const Instance instance = instance_of(graph, node);
    const std::string name(node.operation->name());
    if (const Composite* composite = node.operation->composite())
      offer_all(composite->parts().recipe.graph());
    if (name.ends_with("_grad")) return;
    if (std::vector<Instance>& others = examples_[name]; others.size() < most_examples)
      others.push_back(instance);
    const auto known = instances_.find(name);
    if (known == instances_.end() || merit(instance) > merit(known->second))
      instances_.insert_or_assign(name, instance);
  }

  std::string text() {
    // A row's rules may offer more rows.
    for (std::size_t known = 0; known != instances_.size();) {
      known = instances_.size();
      for (const auto& [name, instance] : std::map(instances_))
        offer_all(formulas_of(instance).rules.graph());
    }
    for (const auto& [name, instance] : instances_) add_variants(instance);
    std::string primitives, composites;
    for (const auto& [name, instance] : std::map(instances_)) {
      (instance.operation->composite() != nullptr ? composites : primitives) += row(name, instance);
    }
    return fmt::format(introduction, contract_version, calls_table()) + primitives +
           std::string(composites_introduction) + composites;
  }

 private:
  static constexpr std::size_t most_examples = 24;

  struct Instance {
    std::shared_ptr<const Operation> operation;
    std::vector<TensorType> operands;
    TensorType result;
  };

  static Instance instance_of(const Graph& graph, const Node& node) {
    Instance instance{node.operation, {}, node.type};
    for (const NodeId operand : node.operands) instance.operands.push_back(graph.node(operand).type);
    return instance;
  }

  /// The fuzzer leaves some numbers as they are, so each real attribute is changed in turn.
  void add_variants(const Instance& instance) {
    const Composite* composite = instance.operation->composite();
    if (composite == nullptr || !builtin_like(*composite)) return;
    for (std::size_t k = 0; k < composite->parts().attributes.size(); ++k) {
      Attributes attributes = composite->parts().attributes;
      auto* real = std::get_if<double>(&attributes[k].value);
      if (real == nullptr) continue;
      *real *= 0.9;
      Tape tape;
      Values operands;
      for (const TensorType& type : instance.operands)
        operands.push_back(tape.input(letter(operands.size()), type.shape, type.dtype));
      record_builtin(composite->name(), operands, attributes);
      add_examples(tape.graph());
    }
  }

  void add_examples(const Graph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      if (!node.operation || node.operation->composite() == nullptr) continue;
      examples_[std::string(node.operation->name())].push_back(instance_of(graph, node));
      add_examples(node.operation->composite()->parts().recipe.graph());
    }
  }

  /// Whether a composite has no steps that rescale. A helper's operands are f64 either way.
  static bool is_narrow(const Instance& instance) {
    const Attributes& attributes = instance.operation->composite()->parts().attributes;
    const auto rescale = std::ranges::find(attributes, "rescale", &Attribute::name);
    return rescale != attributes.end() ? std::get<std::int64_t>(rescale->value) == 0
                                       : instance.result.dtype != f64;
  }

  /// The instance with the most to show is the best, up to three operands of a variadic primitive.
  static std::tuple<bool, bool, std::size_t, bool> merit(const Instance& instance) {
    const Primitive* primitive = instance.operation->primitive();
    const auto* scatter = primitive != nullptr ? std::get_if<primitive::Scatter>(primitive) : nullptr;
    const bool plain = scatter == nullptr || scatter->kind == primitive::Reduction::sum;
    const bool floats = is_floating(instance.result.dtype) && is_floating(instance.operands.back().dtype) &&
                        instance.result.dtype != f64;
    const std::size_t operands =
        primitive != nullptr ? std::min<std::size_t>(instance.operands.size(), 3) : instance.operands.size();
    return {plain && element_count(instance.operands[0].shape) > 3,
            primitive != nullptr ? floats : is_narrow(instance), operands,
            instance.operands[0].shape.size() == 2};
  }

  void offer_all(const Graph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) offer(graph, id);
  }

  struct Formulas {
    Tape rules, recipe;
    /// By operand.
    std::map<std::size_t, NodeId> rule_results;
    std::set<std::size_t> composite_rules;
    NodeId recipe_result = 0;
  };

  static Formulas formulas_of(const Instance& instance) {
    Formulas made;
    Values operands, inputs;
    for (const TensorType& type : instance.operands) {
      operands.push_back(made.rules.input(letter(operands.size()), type.shape, type.dtype));
      inputs.push_back(made.recipe.input(letter(inputs.size()), type.shape, widened(type).dtype));
    }
    const Value g = made.rules.input("g", instance.result.shape, instance.result.dtype);
    const Graph& graph = made.rules.graph();
    const NodeId node = graph.id_of(Recorder::apply(instance.operation, operands));
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!graph.passes_cotangent(node, i)) continue;
      const NodeId first = graph.size();
      const std::optional<Value> rule = instance.operation->closed_form(i, g, operands);
      if (!rule) continue;
      made.rule_results[i] = graph.id_of(*rule);
      for (NodeId id = first; id < graph.size(); ++id) {
        if (graph.node(id).operation && graph.node(id).operation->composite() != nullptr)
          made.composite_rules.insert(i);
      }
    }
    if (const Composite* composite = instance.operation->composite())
      made.recipe_result = made.recipe.graph().id_of(Composite::replay(composite->parts().recipe, inputs));
    return made;
  }

  std::string row(const std::string& name, const Instance& instance) {
    const Composite* composite = instance.operation->composite();
    std::vector<Instance> all{instance};
    all.insert(all.end(), examples_[name].begin(), examples_[name].end());
    std::vector<Formulas> formulas;
    std::ranges::transform(all, std::back_inserter(formulas), formulas_of);
    std::set<std::string> named;
    // Of the rule for an operand, or else of the recipe.
    const auto written = [&](std::optional<std::size_t> operand) {
      const auto graph_of = [&](const Formulas& of) -> auto& {
        return (operand ? of.rules : of.recipe).graph();
      };
      const auto result_of = [&](const Formulas& of) {
        return operand ? of.rule_results.at(*operand) : of.recipe_result;
      };
      std::vector<Example> examples;
      for (std::size_t k = 0; k < all.size(); ++k) {
        if (operand && !formulas[k].rule_results.contains(*operand)) continue;
        examples.push_back(
            {outline_of(graph_of(formulas[k]), result_of(formulas[k])),
             composite != nullptr ? all[k].operation->composite()->parts().attributes : Attributes(),
             all[k].operands[0].shape, all[k].result.shape});
      }
      const std::vector<std::string> symbols = symbols_of(examples);
      named.insert(symbols.begin(), symbols.end());
      return legible(formula(graph_of(formulas[0]), result_of(formulas[0]), symbols));
    };

    std::string rules;
    for (const auto& [i, result] : formulas[0].rule_results) {
      rules += fmt::format("{}{}: {}{}", rules.empty() ? "" : "<br>", letter(i),
                           name == "broadcast" ? "`sum(g)`" : written(i),
                           formulas[0].composite_rules.contains(i) && composite == nullptr ? " †" : "");
    }
    const std::string lowering = onnx::lowering_of(name);
    if (composite == nullptr) {
      const auto meaning = meanings.find(name);
      return fmt::format("| `{}` | {} | {} | {} |\n", name, meaning == meanings.end() ? "" : meaning->second,
                         rules, lowering);
    }
    const std::string recipe = written({});
    Attributes fixed = composite->parts().attributes;
    std::erase_if(fixed, [&](const Attribute& attribute) {
      return !std::holds_alternative<Shape>(attribute.value) && named.contains(attribute.name);
    });
    return fmt::format("| `{}`{} | {} | {} | {} |\n", name,
                       fixed.empty() ? "" : "<br>" + attributes_text(fixed), recipe, rules,
                       lowering.empty() ? "its recipe" : lowering);
  }

  /// Others of each operation, which show what in its formulas is only that of the example.
  std::map<std::string, std::vector<Instance>> examples_;
  std::map<std::string, Instance> instances_;
};

std::string page() {
  constexpr std::int64_t turns = 48;
  Table table;
  // Each row is drawn alone, so that a new operation or format leaves the others' entries as they are.
  const fuzzing::Catalogue catalogue = fuzzing::catalogue_with({});
  for (const FuzzOperation& row : catalogue.rows) {
    for (std::int64_t turn = 0; turn < turns; ++turn) {
      const fuzzing::Generated generated = fuzzing::generate_around(row, {}, fuzzing::Random(0, turn), turn);
      for (const NodeId id : generated.focus_nodes) table.offer(generated.value.graph(), id);
    }
  }
  return table.text();
}

}  // namespace
}  // namespace halfulp::tools

int main(int argc, char** argv) try {
  const std::string text = halfulp::tools::page();
  if (argc < 2) {
    std::cout << text;
  } else if (halfulp::io::read_file(argv[1]).text() != text) {
    std::cerr << argv[1] << " is out of date; run ./dev docs\n";
    return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
