#include "io/request.hpp"

#include <set>

#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "io/model.hpp"
#include "tensor/text.hpp"
#include "tensor/views.hpp"

namespace halfulp::io {
namespace {

std::vector<std::string> without_repeats(const std::vector<std::string>& names) {
  std::set<std::string_view> seen;
  std::vector<std::string> unique;
  for (const std::string& name : names) {
    if (seen.insert(name).second) unique.push_back(name);
  }
  return unique;
}

const TensorType& floating_type(const Graph& graph, const std::string& name, const char* flag) {
  const TensorType& type = graph.node(graph.named(name)).type;
  if (!is_floating(type.dtype)) {
    throw DTypeError(fmt::format("{} is {}, which has no gradient; give {} a floating-point value",
                                 in_quotes(name), to_string(type), flag));
  }
  return type;
}

}  // namespace

std::vector<std::string> value_names(const Graph& graph, const Request& request) {
  std::vector<std::string> names = graph.outputs();
  names.insert(names.end(), request.keep.begin(), request.keep.end());
  if (request.keep_all) {
    std::multimap<NodeId, std::string> in_order;
    for (const auto& [name, id] : graph.names()) {
      // A constant may be an operator's result that was folded at import.
      const Node& node = graph.node(id);
      const bool computed =
          node.kind == Node::Kind::operation || (node.kind == Node::Kind::constant && node.label);
      if (computed || name != graph.name_of(id)) in_order.emplace(id, name);
    }
    for (const auto& named : in_order) names.push_back(named.second);
  }
  return without_repeats(names);
}

std::vector<std::string> wrt_names(const Network& network, const Request& request) {
  const Graph& graph = network.graph();
  if (request.grad.empty()) {
    if (request.wrt.empty() && !request.cotangent) return {};
    throw UsageError("--wrt and --cotangent need --grad, which names the value to differentiate");
  }
  floating_type(graph, request.grad, "--grad");
  for (const std::string& name : request.wrt) floating_type(graph, name, "--wrt");
  if (!request.wrt.empty()) return without_repeats(request.wrt);

  std::vector<std::string> names;
  for (const auto* leaves : {&graph.parameters(), &graph.inputs()}) {
    for (const NodeId id : *leaves) {
      const DType dtype = graph.node(id).type.dtype;
      if (is_floating(dtype) && !is_storage_only(dtype)) names.emplace_back(graph.name_of(id));
    }
  }
  if (names.empty()) {
    throw UsageError(
        "the model has no floating-point parameter or input to differentiate by; name a value with --wrt");
  }
  return names;
}

std::string gradient_name(const Graph& graph, const std::string& wrt) {
  std::string name = std::string(gradient_prefix) + wrt;
  if (graph.names().contains(name)) {
    throw NameError(fmt::format("the model has a value named {} already; choose other values with --wrt",
                                in_quotes(name)));
  }
  return name;
}

Tensor seed_of(const Network& network, const Request& request) {
  const TensorType& type = floating_type(network.graph(), request.grad, "--grad");
  if (!request.cotangent) {
    if (element_count(type.shape) == 1) return Tensor::filled(type, 1);
    throw ShapeError(
        fmt::format("{} is {}, but a gradient needs a scalar; choose one, or add `--cotangent ones` "
                    "to differentiate its sum",
                    in_quotes(request.grad), to_string(type)));
  }
  if (request.cotangent->rank() > 0 && request.cotangent->shape() != type.shape) {
    throw ShapeError(fmt::format("{} is {}, but its cotangent is {}; give one of the same shape",
                                 in_quotes(request.grad), to_string(type),
                                 to_string(request.cotangent->type())));
  }
  return broadcasted(converted(*request.cotangent, type.dtype, request.grad, false), type.shape);
}

Network with_requested_outputs(const Network& network, const Request& request) {
  const Graph& graph = network.graph();
  const std::vector<std::string> wrt = wrt_names(network, request);
  const std::set<std::string_view> listed(graph.outputs().begin(), graph.outputs().end());
  Tape tape = network.reopen();
  for (const std::string& name : value_names(graph, request)) {
    if (!listed.contains(name)) tape.output(network[name], name);
  }
  if (!wrt.empty()) {
    Symbols symbols;
    for (const std::string& name : wrt) symbols.push_back(network[name]);
    const Values gradients =
        tape.vjp(network[request.grad], tape.constant(seed_of(network, request)), symbols).gradients();
    for (std::size_t i = 0; i < wrt.size(); ++i) tape.output(gradients[i], gradient_name(graph, wrt[i]));
  }
  return std::move(tape).seal();
}

}  // namespace halfulp::io
