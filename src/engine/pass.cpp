#include "engine/pass.hpp"

#include <fmt/core.h>

#include "engine/mapped_leaves.hpp"
#include "engine/state.hpp"
#include "tensor/parallel.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

void bind_feed(const Graph& graph, const Binding& feed, Slots& slots) {
  const NodeId id = graph.id_of(feed.symbol);
  const Node& node = graph.node(id);
  const auto name = [&] { return in_quotes(graph.describe(id)); };
  if (node.kind != Node::Kind::input) {
    throw UsageError(
        fmt::format("{} is not an input, so it cannot be fed{}", name(),
                    node.kind == Node::Kind::parameter ? "; change it with Parameters::with" : ""));
  }
  if (slots[id]) throw UsageError(fmt::format("the input {} is fed twice", name()));
  require_recorded_type(graph, id, feed.tensor);
  slots[id] = feed.tensor;
}

/// Computes and keeps every node that is `needed`.
Results compute_all(const Graph& graph, const std::vector<bool>& needed, const Parameters& parameters,
                    const Feeds& feeds, const Numerics& numerics, const Execution& execution) {
  Results results{bind_leaves(graph, needed, parameters, feeds)};
  std::vector<NodeId> nodes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needed[id]) nodes.push_back(id);
  }
  with_threads(execution.threads, [&] {
    if (const auto* ideal = std::get_if<Ideal>(&numerics)) {
      results = evaluate_ideal(graph, results.slots, nodes, *ideal, execution);
      return;
    }
    Pass pass(graph, results.slots, numerics, execution, std::ssize(nodes));
    for (const NodeId id : nodes) pass.compute(id);
  });
  require_leaves_unchanged(graph, parameters, feeds);
  return results;
}

}  // namespace

void require_recorded_type(const Graph& graph, NodeId id, const Tensor& tensor) {
  const TensorType& type = graph.node(id).type;
  if (tensor.type() == type) return;
  const std::string message =
      fmt::format("{} was recorded as {}, but is given as {}; give it as recorded",
                  in_quotes(graph.describe(id)), to_string(type), to_string(tensor.type()));
  if (tensor.dtype() != type.dtype) throw DTypeError(message);
  throw ShapeError(message);
}

std::optional<Enclosure> Results::enclosure(NodeId id) const {
  const auto found = enclosures.find(id);
  return found == enclosures.end() ? std::nullopt : std::optional(found->second);
}

Slots bind_leaves(const Graph& graph, const std::vector<bool>& needed, const Parameters& parameters,
                  const Feeds& feeds) {
  parameters.require_covering(graph);
  require_leaves_unchanged(graph, parameters, feeds);
  Slots slots(graph.size());
  for (std::size_t i = 0; i < graph.parameters().size(); ++i)
    slots[graph.parameters()[i]] = parameters.field()[i].tensor;
  for (const Binding& feed : feeds) bind_feed(graph, feed, slots);

  std::string missing;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[id]) {
      slots[id].reset();
    } else if (const Node& node = graph.node(id); !node.operation && !slots[id]) {
      slots[id] = node.value;
      if (!node.value) {
        missing += fmt::format("{}{} ({})", missing.empty() ? "" : ", ", in_quotes(graph.describe(id)),
                               to_string(node.type));
      }
    }
  }
  if (!missing.empty()) throw NameError("these inputs have no default, so they must be given: " + missing);
  return slots;
}

std::vector<NodeId> wanted_by(const Graph& graph, const Entry& entry) {
  std::vector<NodeId> wanted;
  for (const Symbols* symbols : {&entry.roots, &entry.observed}) {
    for (const Symbol symbol : *symbols) wanted.push_back(graph.id_of(symbol));
  }
  return wanted;
}

Pass::Pass(const Graph& graph, Slots& slots, const Numerics& numerics, const Execution& execution,
           std::int64_t total)
    : graph_(graph), slots_(slots), evaluator_(numerics, execution), execution_(execution), total_(total) {}

void Pass::compute(NodeId id) {
  if (const Node& node = graph_.node(id); node.operation) {
    const auto begun = begun_.extract(id);
    for (const NodeId operand : node.operands) {
      if (!begun || slots_[operand]) operands_.push_back(slots_[operand].value());
    }
    try {
      if (begun) {
        for (const Tensor& term : operands_) begun.mapped().add(term);
      }
      slots_[id] = begun ? begun.mapped().total() : evaluator_(*node.operation, operands_, node.type, cache_);
    } catch (Error& error) {
      error.name_node(graph_.describe(id));
      throw;
    }
    operands_.clear();
  }
  if (execution_.progress) execution_.progress(++done_, total_);
}

void Pass::add_early(NodeId term, NodeId sum) {
  if (!begun_.contains(sum)) {
    const Node& node = graph_.node(sum);
    std::optional<kernels::RunningSum> running = evaluator_.running_sum(node.type, node.operands.size());
    if (!running) return;
    begun_.emplace(sum, std::move(*running));
  }
  begun_.at(sum).add(*slots_[term]);
  slots_[term].reset();
}

Run Network::forward(const Parameters& parameters, const Feeds& feeds, const Numerics& numerics,
                     const Execution& execution) const {
  Results results =
      compute_all(*graph_, std::vector<bool>(graph_->size(), true), parameters, feeds, numerics, execution);
  return {std::make_shared<const Run::State>(
              Run::State{*this, numerics, Provenance::complete, std::move(results)}),
          execution};
}

Run Network::interpret(const Entry& entry, const Parameters& parameters, const Feeds& feeds,
                       const Execution& execution) const {
  Results results = compute_all(*graph_, graph_->needed_for(wanted_by(*graph_, entry)), parameters, feeds,
                                entry.numerics, execution);
  return {std::make_shared<const Run::State>(
              Run::State{*this, entry.numerics, Provenance::sliced, std::move(results)}),
          execution};
}

}  // namespace halfulp
