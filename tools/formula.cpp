#include "formula.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include <fmt/core.h>

#include "ops/composite.hpp"
#include "ops/declarations.hpp"
#include "tensor/views.hpp"

namespace halfulp::tools {
namespace {

struct Infix {
  std::string_view sign;
  int precedence;
};
const std::map<std::string, Infix, std::less<>> infixes{
    {"bit_or", {"or", 1}}, {"bit_and", {"and", 2}},   {"equal", {"==", 3}},  {"not_equal", {"!=", 3}},
    {"less", {"<", 3}},    {"less_equal", {"<=", 3}}, {"greater", {">", 3}}, {"greater_equal", {">=", 3}},
    {"add", {"+", 4}},     {"sub", {"-", 4}},         {"mul", {"*", 5}},     {"div", {"/", 5}}};
constexpr int prefix_precedence = 6;

std::string constant_text(const Tensor& constant) {
  if (unrepeated(constant).size() != 1 && constant.size() != 0) return "table";
  const double value = constant.size() == 0 ? 0 : constant.at(0);
  const std::string sign = value < 0 ? "-" : "";
  if (std::abs(value) == std::numeric_limits<double>::max()) return sign + "MAX";
  int exponent = 0;
  if (std::abs(std::frexp(value, &exponent)) == 0.5 && std::abs(exponent) > 20)
    return fmt::format("{}2^{}", sign, exponent - 1);
  return fmt::format("{}", value);
}

bool is_left_out(const Operation& operation) {
  return operation.name() == "broadcast" || operation.name() == "reshape" || declaration_of(operation);
}

class Formula {
 public:
  explicit Formula(std::vector<std::string> symbols = {}) : symbols_(std::move(symbols)) {}

  const Outline& outline() const { return outline_; }

  /// `inputs` are the terms of the graph's inputs; without them, their names.
  std::size_t term_of(const Graph& graph, NodeId result, const std::vector<std::size_t>* inputs) {
    std::vector<std::size_t> terms;
    for (NodeId id = 0; id <= result; ++id) {
      const Node& node = graph.node(id);
      std::vector<std::size_t> operands;
      operands.reserve(node.operands.size());
      for (const NodeId operand : node.operands) operands.push_back(terms[operand]);
      if (node.operation) {
        if (!is_left_out(*node.operation)) outline_.steps.emplace_back(node.operation->name());
        terms.push_back(applied(*node.operation, operands, !graph.names().contains("g")));
      } else if (node.kind == Node::Kind::constant) {
        const std::size_t place = outline_.constants.size();
        outline_.constants.push_back(constant_text(*node.value));
        terms.push_back(interned({symbols_.empty() ? outline_.constants[place] : symbols_.at(place), {}}));
      } else {
        terms.push_back(inputs != nullptr ? inputs->at(id) : interned({std::string(graph.name_of(id)), {}}));
      }
    }
    return terms.back();
  }

  std::string text_of(std::size_t result) {
    count_uses(result);
    const std::string last = written(result, 0);
    return definitions_ + last;
  }

 private:
  using Term = std::pair<std::string, std::vector<std::size_t>>;

  std::size_t interned(const Term& term) {
    const auto found = std::find(terms_.begin(), terms_.end(), term);
    if (found != terms_.end()) return found - terms_.begin();
    terms_.push_back(term);
    return terms_.size() - 1;
  }

  std::size_t applied(const Operation& operation, const std::vector<std::size_t>& operands, bool in_recipe) {
    const std::string_view name = operation.name();
    if (is_left_out(operation)) return operands[0];
    if (const auto* slice =
            name == "slice" && in_recipe ? std::get_if<primitive::Slice>(operation.primitive()) : nullptr) {
      return interned({"slice", {operands[0], interned({"from " + to_string(slice->start), {}})}});
    }
    if (!name.ends_with("_grad")) return interned({std::string(name), operands});
    const Graph& body = operation.composite()->parts().recipe.graph();
    return term_of(body, body.named(body.outputs()[0]), &operands);
  }

  void count_uses(std::size_t term) {
    if (++uses_[term] > 1) return;
    for (const std::size_t operand : terms_[term].second) count_uses(operand);
  }

  std::string written(std::size_t term, int context) {
    const auto& [head, operands] = terms_[term];
    if (operands.empty()) return head;
    if (names_.contains(term)) return names_[term];
    int precedence = prefix_precedence + 1;
    std::string text;
    if (const auto infix = infixes.find(head); infix != infixes.end()) {
      precedence = infix->second.precedence;
      text = written(operands[0], precedence);
      text += fmt::format(" {} {}", infix->second.sign, written(operands[1], precedence + 1));
    } else if (head == "neg" || head == "invert") {
      precedence = prefix_precedence;
      text = (head == "neg" ? "-" : "not ") + written(operands[0], precedence + 1);
    } else {
      for (const std::size_t operand : operands)
        text += (text.empty() ? head + "(" : ", ") + written(operand, 0);
      text += ")";
    }
    constexpr std::size_t worth_a_name = 9;
    if (uses_[term] < 2 || text.size() < worth_a_name) return precedence < context ? "(" + text + ")" : text;
    const std::string name = fmt::format("t{}", names_.size() + 1);
    definitions_ += fmt::format("{} = {}; ", name, text);
    return names_[term] = name;
  }

  std::vector<std::string> symbols_;
  Outline outline_;
  std::vector<Term> terms_;
  std::map<std::size_t, int> uses_;
  std::map<std::size_t, std::string> names_;
  std::string definitions_;
};

}  // namespace

Outline outline_of(const Graph& graph, NodeId result) {
  Formula formula;
  formula.term_of(graph, result, nullptr);
  return formula.outline();
}

std::string formula(const Graph& graph, NodeId result, std::vector<std::string> symbols) {
  Formula formula(std::move(symbols));
  return formula.text_of(formula.term_of(graph, result, nullptr));
}

}  // namespace halfulp::tools
