#include "term.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <vector>

#include <fmt/core.h>

#include "dyadic.hpp"
#include "ops/composite.hpp"

namespace halfulp::proofs {
namespace {

using namespace primitive;

template <class... Kinds>
bool is_one_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

/// A Coq variable: one element, or a function of the position `j`. A broadcast element stays one element.
struct Variable {
  std::string name;
  bool is_row = false;
  std::int64_t size = 1;

  std::string element() const { return is_row ? fmt::format("({} j)", name) : name; }
};
using Variables = std::vector<Variable>;

class Writer {
 public:
  explicit Writer(std::int64_t length) : length_(length) {}

  std::string finish(const Variable& result) const { return bindings_ + "    " + result.element(); }

  Variable input(std::string_view name, const TensorType& type) {
    const bool is_row = size_of(type) > 1;
    return bind(fmt::format(fmt::runtime(is_row ? "exactly ({} j)" : "exactly {}"), name), is_row, type);
  }

  Variable constant(const Tensor& tensor) {
    const std::vector<double> values = tensor.values();
    if (std::count(values.begin(), values.end(), values.at(0)) != std::ssize(values)) {
      throw std::runtime_error("a constant varies along its row");
    }
    return bind(fmt::format("exactly ({})", number(values[0])), false, tensor.type());
  }

  Variable operation(const Operation& operation, const Variables& operands, const TensorType& type) {
    if (const Primitive* primitive = operation.primitive()) return apply(*primitive, operands, type);
    Variables made;
    for (const Program::Step& step : operation.composite()->program().steps) {
      Variables read;
      for (const std::uint32_t operand : step.operands) read.push_back(made[operand]);
      if (const auto* operand = std::get_if<Program::Operand>(&step.source)) {
        made.push_back(operands.at(operand->position));
      } else if (const auto* tensor = std::get_if<Tensor>(&step.source)) {
        made.push_back(constant(*tensor));
      } else {
        made.push_back(apply(std::get<Primitive>(step.source), read, step.type));
      }
    }
    return made.back();
  }

 private:
  std::int64_t size_of(const TensorType& type) const {
    const std::int64_t size = element_count(type.shape);
    const bool is_flat = size == 1 || std::count(type.shape.begin(), type.shape.end(), size) == 1;
    if (!is_flat || (type.dtype != f64 && type.dtype != boolean)) {
      throw std::runtime_error(fmt::format("{} is neither a real number nor a row of them", to_string(type)));
    }
    return size;
  }

  std::string count(std::int64_t size) const {
    if (size == length_) return "n";
    if (size == length_ + 1 && length_ > 0) return "(S n)";
    return std::to_string(size);
  }

  std::string number(double value) const {
    if (value < 0) return "- " + number(-value);
    if (value == any_attribute) return "k";
    if (value == static_cast<double>(length_) && length_ > 0) return "INR n";
    if (value == std::numeric_limits<double>::max()) return "largest";
    const Dyadic parts(value);
    if (parts.exponent < 0) return fmt::format("({} / 2 ^ {})", parts.mantissa, -parts.exponent);
    if (value < 0x1p53) return std::to_string(static_cast<std::int64_t>(value));
    return fmt::format("({} * 2 ^ {})", parts.mantissa, parts.exponent);
  }

  Variable bind(std::string term, bool is_row, const TensorType& type) {
    if (is_row) term = "fun j : nat => " + term;
    const auto [known, is_new] = names_.try_emplace(term, fmt::format("t{}", names_.size()));
    if (is_new) bindings_ += fmt::format("    let {} := {} in\n", known->second, term);
    return {known->second, is_row, size_of(type)};
  }

  Variable elementwise(std::string_view function, const Variables& operands, const TensorType& type) {
    std::string term = fmt::format("{}_", function);
    bool is_row = false;
    for (const Variable& operand : operands) {
      term += " " + operand.element();
      is_row = is_row || operand.is_row;
    }
    return bind(term, is_row, type);
  }

  Variable reduced(std::string_view function, const Variable& row, const TensorType& type) {
    if (size_of(type) != 1) throw std::runtime_error("a reduction leaves a row");
    return bind(fmt::format("{}_ {} (fun j => {})", function, count(row.size), row.element()), false, type);
  }

  Variable apply(const Primitive& primitive, const Variables& operands, const TensorType& type) {
    const std::string_view name = name_of(primitive);
    if (is_one_of<Map, Zip, Select>(primitive)) return elementwise(name, operands, type);
    if (is_one_of<Reduce>(primitive)) return reduced(name, operands[0], type);
    const auto* cast = std::get_if<Cast>(&primitive);
    if (is_one_of<Reshape, Permute, Broadcast, StopGradient>(primitive) ||
        (cast != nullptr && cast->mode == Cast::Mode::carrying)) {
      return {operands[0].name, operands[0].is_row, size_of(type)};
    }
    if (is_one_of<AddAll>(primitive)) {
      Variable sum = operands[0];
      for (std::size_t i = 1; i < operands.size(); ++i) sum = elementwise("add", {sum, operands[i]}, type);
      return sum;
    }
    if (is_one_of<Concat>(primitive) && operands.size() == 2 && operands[1].size == 1) {
      return bind(fmt::format("if Nat.ltb j {} then {} else {}", count(operands[0].size),
                              operands[0].element(), operands[1].element()),
                  true, type);
    }
    if (is_one_of<MatMul>(primitive) && operands.size() == 2) {
      Variable products = elementwise("mul", operands, type);
      if (size_of(type) > 1) return products;
      products.size = operands[0].size;
      return reduced("sum", products, type);
    }
    throw std::runtime_error(fmt::format("{} has no Coq term; add one to proofs/printer/term.cpp", name));
  }

  std::int64_t length_;
  std::map<std::string, std::string> names_;
  std::string bindings_;
};

}  // namespace

std::string term_for(const Graph& graph, const Value& result, std::int64_t length) {
  const NodeId last = graph.id_of(result);
  const std::vector<bool> needed = graph.needed_for({&last, 1});
  Writer writer(length);
  Variables variables(graph.size());
  for (NodeId id = 0; id <= last; ++id) {
    if (!needed[id]) continue;
    const Node& node = graph.node(id);
    if (node.operation) {
      Variables operands;
      for (const NodeId operand : node.operands) operands.push_back(variables[operand]);
      variables[id] = writer.operation(*node.operation, operands, node.type);
    } else if (node.kind == Node::Kind::input) {
      variables[id] = writer.input(graph.name_of(id), node.type);
    } else {
      variables[id] = writer.constant(node.value.value());
    }
  }
  return writer.finish(variables[last]);
}

}  // namespace halfulp::proofs
