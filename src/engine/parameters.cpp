#include <algorithm>

#include <fmt/core.h>

#include <halfulp/ops.hpp>
#include <halfulp/recipe.hpp>

#include "engine/pass.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

[[noreturn]] void refuse_foreign() {
  throw NameError("these parameters belong to another network; start from this network's parameters()");
}

/// How many of the graph's parameters `field` holds. Refuses a field of another network or another reopening.
std::size_t shared_count(const Graph& own, const std::vector<Binding>& field, const Graph& graph) {
  const std::size_t count = std::min(field.size(), graph.parameters().size());
  // Symbols carry their lineage, so if the last agree, all do.
  if (!own.is_related_to(graph) ||
      (count > 0 && field[count - 1].symbol != graph.symbol(graph.parameters()[count - 1]))) {
    refuse_foreign();
  }
  return count;
}

}  // namespace

Parameters::Parameters(std::shared_ptr<const Graph> graph, std::vector<Binding> field)
    : graph_(std::move(graph)), field_(std::make_shared<const std::vector<Binding>>(std::move(field))) {}

Parameters Network::parameters() const {
  std::vector<Binding> field;
  for (const NodeId id : graph_->parameters()) field.push_back({graph_->symbol(id), *graph_->node(id).value});
  return {graph_, std::move(field)};
}

std::size_t Parameters::position_of(Symbol parameter) const {
  const NodeId id = graph_->id_of(parameter);
  const std::vector<NodeId>& ids = graph_->parameters();
  const auto found = std::lower_bound(ids.begin(), ids.end(), id);
  if (found == ids.end() || *found != id) {
    throw NameError(fmt::format("{} is no parameter", in_quotes(graph_->describe(id))));
  }
  return found - ids.begin();
}

const Tensor& Parameters::of(Symbol parameter) const {
  const Tensor& tensor = field()[position_of(parameter)].tensor;
  require_unchanged(tensor);
  return tensor;
}

NamedTensors Parameters::named() const {
  NamedTensors named;
  for (const Binding& each : field())
    named.emplace(graph_->name_of(graph_->id_of(each.symbol)), of(each.symbol));
  return named;
}

Parameters Parameters::with(const std::vector<Binding>& replacements) const {
  std::vector<Binding> replaced = field();
  for (const auto& [symbol, tensor] : replacements) {
    // A model's weights include its running statistics, which are constants of the network.
    if (const NodeId id = graph_->id_of(symbol); graph_->node(id).kind == Node::Kind::constant) {
      if (identical(tensor, *graph_->node(id).value)) continue;
      throw NameError(
          fmt::format("{} is no parameter, and the network holds another value; run the model with it, or "
                      "bind the model with it (in C++, BindOptions::initializers)",
                      in_quotes(graph_->describe(id))));
    }
    const std::size_t position = position_of(symbol);
    require_recorded_type(*graph_, graph_->parameters()[position], tensor);
    replaced[position].tensor = tensor;
  }
  return {graph_, std::move(replaced)};
}

Parameters Parameters::with_named(const NamedTensors& replacements) const {
  std::vector<Binding> bound;
  for (const auto& [name, tensor] : replacements)
    bound.push_back({graph_->symbol(graph_->named(name)), tensor});
  return with(bound);
}

Parameters Parameters::step(const Parameters& gradients,
                            const std::function<Tensor(const Tensor&, const Tensor&)>& update) const {
  gradients.require_covering(*graph_);
  std::vector<Binding> updated = field();
  for (std::size_t i = 0; i < updated.size(); ++i)
    updated[i].tensor = update(field()[i].tensor, gradients.field()[i].tensor);
  for (const Binding& before : field()) require_unchanged(before.tensor);
  return with(updated);
}

Parameters Parameters::step(const Parameters& gradients, double rate) const {
  static const Recipe descend("descend",
                              [](const Call& call) { return call[0] - call.real("rate") * call[1]; });
  return step(gradients, [&](const Tensor& parameter, const Tensor& gradient) {
    Tape tape;
    const Value next = descend({tape.constant(parameter), tape.constant(gradient)}, {{"rate", rate}});
    const Network network = std::move(tape).seal();
    return network.forward(network.parameters()).of(next);
  });
}

Parameters Parameters::carried(const Network& reopened) const {
  const std::size_t count = shared_count(*graph_, field(), reopened.graph());
  return reopened.parameters().with({field().begin(), field().begin() + static_cast<std::ptrdiff_t>(count)});
}

void Parameters::require_covering(const Graph& graph) const {
  if (const std::size_t count = shared_count(*graph_, field(), graph); count < graph.parameters().size()) {
    throw UsageError(
        fmt::format("these parameters do not cover {}, which was recorded later; extend them with carried()",
                    in_quotes(graph.describe(graph.parameters()[count]))));
  }
}

}  // namespace halfulp
