#include "term.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <vector>

#include <fmt/format.h>

#include "ops/composite.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/views.hpp"

namespace halfulp::proofs {
namespace {

using namespace primitive;

struct Variable {
  std::string name;
  Shape shape;
  /// Whether an element may be minus infinity, as a masked score is.
  bool is_extended = false;
};
using Variables = std::vector<Variable>;

std::runtime_error no_term(std::string_view what) {
  return std::runtime_error(fmt::format("{} has no Coq term; add one to proofs/printer/term.cpp", what));
}

/// For each axis, whether its extent is 1.
std::string unit_axes(const Shape& shape) {
  std::vector<std::string_view> units;
  for (const std::int64_t extent : shape) units.emplace_back(extent == 1 ? "true" : "false");
  return fmt::format("[{}]", fmt::join(units, "; "));
}

Shape without_unit_axes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Writes a `let` for each distinct step: of a whole tensor if there is a `Spelling`, else of one element.
class Writer {
 public:
  explicit Writer(const std::optional<Spelling>& spelling)
      : is_whole_(spelling.has_value()), spell_(spelling.value_or(Spelling())) {}

  std::string term_for(const Graph& graph, const Value& result) {
    const NodeId last = graph.id_of(result);
    const std::vector<bool> needed = graph.needed_for({&last, 1});
    Variables variables(graph.size());
    for (NodeId id = 0; id <= last; ++id) {
      if (!needed[id]) continue;
      const Node& node = graph.node(id);
      if (node.operation) {
        Variables operands;
        for (const NodeId operand : node.operands) operands.push_back(variables[operand]);
        variables[id] = operation(*node.operation, operands, node.type);
      } else if (node.kind == Node::Kind::input) {
        variables[id] = bind(std::string(graph.name_of(id)), node.type.shape);
      } else {
        variables[id] = constant(node.value.value());
      }
    }
    return bindings_ + "    " + variables[last].name;
  }

 private:
  Variable bind(const std::string& term, const Shape& shape, bool is_extended = false) {
    const auto [known, is_new] = names_.try_emplace(term, fmt::format("t{}", names_.size()));
    if (is_new) bindings_ += fmt::format("    let {} := {} in\n", known->second, term);
    return {known->second, shape, is_extended};
  }

  Variable each_element(const std::string& term, const Shape& shape, bool is_extended = false) {
    return bind(is_whole_ ? "fun i : index => " + term : term, shape, is_extended);
  }

  Variable constant(const Tensor& tensor) {
    const Shape& shape = tensor.shape();
    const std::vector<double> values = unrepeated(tensor).values();
    const double first = values.at(0);
    if (std::ranges::count(values, first) == std::ssize(values)) {
      if (tensor.dtype() == boolean) return each_element(fmt::format("known {}", first != 0), shape);
      if (first == -std::numeric_limits<double>::infinity())
        return each_element("Extended.minus_infinity", shape, true);
      return each_element(fmt::format("exactly ({})", spell_.real(first)), shape);
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (shape.size() != 1 || values[i] != static_cast<double>(i)) throw no_term("a constant that varies");
    }
    return bind("iota_", shape);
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

  Variable elementwise(std::string_view function, const Variables& operands, const TensorType& type) {
    const bool is_extended = std::ranges::any_of(operands, &Variable::is_extended);
    std::string term = fmt::format("{}{}_", is_extended ? "Extended." : "", function);
    for (const Variable& operand : operands) {
      const std::string element = is_whole_ ? fmt::format("({} i)", operand.name) : operand.name;
      const bool is_condition = function == "where" && &operand == operands.data();
      const bool is_lifted = is_extended && !operand.is_extended && !is_condition;
      term += is_lifted ? fmt::format(" (Extended.lift {})", element) : " " + element;
    }
    return each_element(term, type.shape, is_extended && type.dtype != boolean && function != "exp");
  }

  Variable apply(const Primitive& primitive, const Variables& x, const TensorType& type) {
    if (!is_floating(type.dtype) && type.dtype != i64 && type.dtype != boolean)
      throw no_term(to_string(type));
    if (std::holds_alternative<Map>(primitive) || std::holds_alternative<Zip>(primitive) ||
        std::holds_alternative<Select>(primitive)) {
      return elementwise(name_of(primitive), x, type);
    }
    if (std::holds_alternative<AddAll>(primitive)) {
      Variable sum = x[0];
      for (std::size_t i = 1; i < x.size(); ++i) sum = elementwise("add", {sum, x[i]}, type);
      return sum;
    }
    if ((is_floating(type.dtype) && primitive == Primitive(Cast{type.dtype, Cast::Mode::carrying})) ||
        std::holds_alternative<StopGradient>(primitive) ||
        (!is_whole_ && std::holds_alternative<Broadcast>(primitive))) {
      return {x[0].name, type.shape, x[0].is_extended};
    }
    if (!is_whole_) throw no_term(fmt::format("{} in an elementwise operation", name_of(primitive)));
    return bind(across_elements(primitive, x), type.shape, x[0].is_extended);
  }

  std::string reduction(const Reduce& reduce, const Variable& x) const {
    std::vector<std::string> axes(x.shape.size(), "None");
    for (const std::int64_t axis : reduce.axes) axes[axis] = "Some " + spell_.extent(x.shape[axis]);
    return fmt::format("reduce_ {}{}_ [{}] {} {}", x.is_extended ? "Extended." : "", name_of(reduce.kind),
                       fmt::join(axes, "; "), reduce.keep, x.name);
  }

  std::string concatenation(std::int64_t axis, const Variables& parts) const {
    std::string term = parts.back().name;
    for (std::size_t i = parts.size() - 1; i-- > 0;) {
      term = fmt::format("(concat_ {} {} {} {})", axis, spell_.extent(parts[i].shape[axis]), parts[i].name,
                         term);
    }
    return term;
  }

  std::string across_elements(const Primitive& primitive, const Variables& x) const {
    const Shape& from = x[0].shape;
    const auto strided = [&](const auto& where, const Shape& part, const Shape& whole) {
      return fmt::format("{}_ {} {} {} {} {}", name_of(primitive), spell_.integers(where.start),
                         spell_.integers(where.step), spell_.shape(part), spell_.shape(whole), x[0].name);
    };
    const auto text = Overloaded{
        [&](const Reduce& reduce) { return reduction(reduce, x[0]); },
        [&](const MatMul&) {
          const std::string product = fmt::format("matmul_ {} {} {} {}", from.size() - 2,
                                                  spell_.extent(from.back()), x[0].name, x[1].name);
          return x.size() == 2 ? product : fmt::format("fun i => add_ ({} i) ({} i)", product, x[2].name);
        },
        [&](const Reshape& to) {
          if (without_unit_axes(from) == without_unit_axes(to.shape))
            return fmt::format("move_unit_axes_ {} {} {}", unit_axes(from), unit_axes(to.shape), x[0].name);
          return fmt::format("reshape_ {} {} {}", spell_.shape(from), spell_.shape(to.shape), x[0].name);
        },
        [&](const Permute& permute) {
          return fmt::format("permute_ [{}]%nat {}", fmt::join(permute.order, "; "), x[0].name);
        },
        [&](const Broadcast& to) {
          return fmt::format("broadcast_ {} {} {}", to.shape.size() - from.size(), unit_axes(from),
                             x[0].name);
        },
        [&](const Slice& slice) { return strided(slice, slice.shape, from); },
        [&](const Pad& pad) { return fmt::format("{} ({} [])", strided(pad, from, pad.shape), x[1].name); },
        [&](const Concat& concat) { return concatenation(concat.axis, x); },
        [&](const Gather& gather) {
          return fmt::format("gather_ {} {} {} {}", spell_.axis(gather.axis), spell_.shape(from), x[0].name,
                             x[1].name);
        },
        [&](const Scatter& scatter) {
          return fmt::format("scatter_{}_ {} {} {} {} {} {}", name_of(scatter.kind),
                             spell_.axis(scatter.axis), spell_.shape(from), spell_.shape(x[1].shape),
                             x[0].name, x[1].name, x[2].name);
        },
        [&](const auto&) -> std::string { throw no_term(name_of(primitive)); }};
    return std::visit(text, primitive);
  }

  bool is_whole_;
  Spelling spell_;
  std::map<std::string, std::string> names_;
  std::string bindings_;
};

}  // namespace

std::string element_term(const Graph& graph, const Value& result) {
  return Writer(std::nullopt).term_for(graph, result);
}

std::string tensor_term(const Graph& graph, const Value& result, const Spelling& spelling) {
  return Writer(spelling).term_for(graph, result);
}

}  // namespace halfulp::proofs
