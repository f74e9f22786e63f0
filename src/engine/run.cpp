#include <halfulp/run.hpp>

#include <array>

#include <fmt/core.h>

#include "engine/state.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

template <class Find>
std::vector<Binding> field_of(const Graph& graph, const Find& find) {
  std::vector<Binding> field;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (std::optional<Tensor> found = find(id)) field.push_back({graph.symbol(id), std::move(*found)});
  }
  for (const Binding& binding : field) require_unchanged(binding.tensor);
  return field;
}

/// The network's parameters, each replaced by `gradient(its node)` or else by zeros.
template <class Gradient>
Parameters gradients_of_parameters(const Network& network, const Gradient& gradient) {
  const Graph& graph = network.graph();
  std::vector<Binding> field;
  for (const NodeId id : graph.parameters()) {
    const std::optional<Tensor> found = gradient(id);
    field.push_back({graph.symbol(id), found ? *found : Tensor::filled(graph.node(id).type, 0)});
  }
  return network.parameters().with(field);
}

}  // namespace

std::string_view name_of(Provenance provenance) {
  constexpr std::array<std::string_view, 4> names{"complete", "sliced", "observed", "training"};
  return names.at(static_cast<std::size_t>(provenance));
}

Run::Run(std::shared_ptr<const State> state, const Execution& pass)
    : state_(std::move(state)), execution_{pass.kernels, pass.threads, pass.trap} {}

Run Run::with(Execution execution) const {
  Run run = *this;
  run.execution_ = std::move(execution);
  return run;
}

Provenance Run::provenance() const { return state_->provenance; }
const Numerics& Run::numerics() const { return state_->numerics; }
const Network& Run::network() const { return state_->network; }

bool Run::has(Symbol symbol) const {
  return state_->readable.slots[network().graph().id_of(symbol)].has_value();
}

const Tensor& Run::of(Symbol symbol) const {
  const Graph& graph = network().graph();
  const NodeId id = graph.id_of(symbol);
  if (const std::optional<Tensor>& slot = state_->readable.slots[id]) {
    require_unchanged(*slot);
    return *slot;
  }
  const std::string_view name = graph.name_of(id);
  throw UsageError(fmt::format("{} was not kept by this {} run; add it to the entry's observed values",
                               in_quotes(name.empty() ? graph.describe(id) : name), name_of(provenance())));
}

const Tensor& Run::of(std::string_view name) const { return of(network()[name]); }

std::optional<Enclosure> Run::enclosure(Symbol symbol) const {
  of(symbol);
  return state_->readable.enclosure(network().graph().id_of(symbol));
}

std::vector<Binding> Run::field() const {
  return field_of(network().graph(), [&](NodeId id) { return state_->readable.slots[id]; });
}

Parameters Run::recorded_gradients(const Adjoints& adjoints) const {
  const Graph& graph = network().graph();
  std::map<NodeId, Tensor> named;
  for (std::size_t i = 0; i < adjoints.wrt().size(); ++i) {
    const NodeId id = graph.id_of(adjoints.wrt()[i]);
    if (graph.node(id).kind != Node::Kind::parameter) {
      throw UsageError(fmt::format("{} is no parameter; read its gradient with run.of(adjoints.of(symbol))",
                                   in_quotes(graph.describe(id))));
    }
    named.emplace(id, of(adjoints.gradients()[i]));
  }
  return gradients_of_parameters(network(), [&](NodeId id) {
    const auto found = named.find(id);
    return found == named.end() ? std::nullopt : std::optional(found->second);
  });
}

Tensor Gradients::of(Symbol symbol) const {
  const Graph& graph = state_->network.graph();
  const NodeId id = graph.id_of(symbol);
  if (state_->kept && !(*state_->kept)[id]) {
    throw UsageError(fmt::format("the gradient of {} was not kept; add it to the wrt list",
                                 in_quotes(graph.describe(id))));
  }
  const std::optional<Tensor> gradient = state_->gradient(id);
  return gradient ? *gradient : Tensor::filled(graph.node(id).type, 0);
}

Tensor Gradients::of(std::string_view name) const { return of(state_->network[name]); }

std::optional<Enclosure> Gradients::enclosure(Symbol symbol) const {
  of(symbol);
  return state_->results.enclosure(state_->network.graph().id_of(symbol));
}

std::vector<Binding> Gradients::field() const {
  return field_of(state_->network.graph(), [&](NodeId id) { return state_->gradient(id); });
}

Parameters Gradients::parameters() const {
  return gradients_of_parameters(state_->network, [&](NodeId id) { return state_->results.slots[id]; });
}

}  // namespace halfulp
