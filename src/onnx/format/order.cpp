#include <queue>
#include <unordered_map>

#include <fmt/core.h>

#include "onnx/format/model.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

/// The tensors that a graph reads from the graphs around it, each with a node that reads it.
using Captures = std::map<std::string, std::string>;

constexpr std::size_t no_node = SIZE_MAX;

/// For each tensor that the graph defines, the node that makes it.
std::unordered_map<std::string_view, std::size_t> producers_of(const GraphData& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  const auto define = [&](const std::string& name, std::size_t node) {
    if (name.empty()) throw FileError("an input or initializer has no name; export the model again");
    if (!producers.emplace(name, node).second) {
      throw FileError(fmt::format("the tensor {} is defined twice; export the model again", in_quotes(name)));
    }
  };
  for (const NamedTensor& initializer : graph.initializers) define(initializer.name, no_node);
  // An input may repeat an initializer, once.
  std::set<std::string_view> inputs;
  for (const Declaration& input : graph.inputs) {
    if (!inputs.insert(input.name).second || !producers.contains(input.name)) define(input.name, no_node);
  }
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const std::string& output : graph.nodes[node].outputs) {
      if (!output.empty()) define(output, node);
    }
  }
  return producers;
}

/// A node on a cycle: following unfinished producers from any unfinished node ends up in one.
std::size_t on_cycle(const std::vector<std::vector<std::size_t>>& readers,
                     const std::vector<std::size_t>& waiting) {
  std::vector<std::size_t> waits_for(waiting.size());
  std::size_t node = 0;
  for (std::size_t producer = 0; producer < waiting.size(); ++producer) {
    if (waiting[producer] == 0) continue;
    for (const std::size_t reader : readers[producer]) waits_for[reader] = producer;
    node = producer;
  }
  for (std::size_t step = 0; step < waiting.size(); ++step) node = waits_for[node];
  return node;
}

Captures sort_graph(GraphData& graph) {
  const auto producers = producers_of(graph);
  const std::size_t count = graph.nodes.size();
  Captures captures;
  std::vector<std::vector<std::size_t>> readers(count);
  std::vector<std::size_t> waiting(count);
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t node = 0; node < count; ++node) {
    const auto read = [&](const std::string& name, const std::string& reader) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) {
        captures.emplace(name, reader);
      } else if (producer->second != no_node) {
        readers[producer->second].push_back(node);
        ++waiting[node];
      }
    };
    for (const std::string& input : graph.nodes[node].inputs) {
      if (!input.empty()) read(input, graph.nodes[node].label());
    }
    for (const auto& [attribute, value] : graph.nodes[node].attributes) {
      const auto* subgraph = std::get_if<std::shared_ptr<GraphData>>(&value);
      if (subgraph == nullptr) continue;
      for (const auto& [name, reader] : sort_graph(**subgraph)) read(name, reader);
    }
    if (waiting[node] == 0) ready.push(node);
  }
  for (const Declaration& output : graph.outputs) {
    if (!producers.contains(output.name)) captures.emplace(output.name, "");
  }

  std::vector<NodeData> sorted;
  sorted.reserve(count);
  while (!ready.empty()) {
    const std::size_t node = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[node]));
    for (const std::size_t reader : readers[node]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < count) {
    throw FileError(fmt::format("the graph has a cycle through node {}; export the model again",
                                in_quotes(graph.nodes[on_cycle(readers, waiting)].label())));
  }
  graph.nodes = std::move(sorted);
  return captures;
}

void sort_closed(GraphData& graph) {
  const Captures captures = sort_graph(graph);
  if (captures.empty()) return;
  const auto& [name, reader] = *captures.begin();
  throw FileError(fmt::format("nothing defines the tensor {}, which {}; export the model again",
                              in_quotes(name),
                              reader.empty() ? "is an output" : "node " + in_quotes(reader) + " reads"));
}

}  // namespace

void sort_nodes(ModelData& model) {
  sort_closed(model.graph);
  for (auto& [name, function] : *model.functions) sort_closed(function.body);
}

}  // namespace halfulp::onnx
