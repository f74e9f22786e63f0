#include "check/storage.hpp"

#include <algorithm>

#include "check/subject.hpp"
#include "engine/widened.hpp"

namespace halfulp::checking {
namespace {

int digits(DType dtype) { return format_of(dtype).precision; }
DType finer(DType a, DType b) { return digits(b) > digits(a) ? b : a; }

/// The floats at one end of a node's region. Those of 8 bits are quantised data, in which nobody computes.
struct Ends {
  DType coarsest = f64;
  std::optional<DType> finest;

  void add(const Ends& other) {
    coarsest = coarser(coarsest, other.coarsest);
    if (other.finest) finest = finer(finest.value_or(*other.finest), *other.finest);
  }
};

Ends source_of(DType dtype, bool is_constant) {
  if (size_of(dtype) == 1) return {dtype == boolean ? f64 : bf16};
  if (!is_floating(dtype)) return {};
  // A wide table or factor says nothing of the dtype in which the data is held.
  return {dtype, is_constant && size_of(dtype) > 2 ? std::nullopt : std::optional(dtype)};
}

DType own_dtype(const Graph& graph, const Node& node) {
  if (is_floating(node.type.dtype)) return node.type.dtype;
  for (const NodeId operand : node.operands) {
    if (is_floating(graph.node(operand).type.dtype)) return graph.node(operand).type.dtype;
  }
  return f32;
}

bool is_cast(const Node& node) {
  return std::get_if<primitive::Cast>(node.operation->primitive()) != nullptr;
}

bool is_widening(const Graph& graph, const Node& node) {
  const DType from = graph.node(node.operands[0]).type.dtype;
  return is_cast(node) && is_floating(from) && digits(from) <= digits(node.type.dtype);
}

bool moves(const Node& node) {
  return node.operation->primitive() != nullptr && only_moves(*node.operation->primitive());
}

bool scales(const Node& node) {
  const auto* zip = std::get_if<primitive::Zip>(node.operation->primitive());
  return zip != nullptr &&
         (zip->function == primitive::Binary::mul || zip->function == primitive::Binary::div);
}

std::vector<Ends> sources_of(const Subject& subject) {
  const Graph& graph = subject.graph();
  std::vector<Ends> sources(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation) sources[id] = source_of(node.type.dtype, node.kind == Node::Kind::constant);
    // A cotangent is as narrow as the gradients that it leads to, even if the reference's result is not.
    if (subject.is_backward(id)) sources[id].coarsest = bf16;
    for (const NodeId operand : node.operands) {
      const Claim* cut = subject.cut_at(operand);
      sources[id].add(cut != nullptr ? source_of(cut->dtype, false) : sources[operand]);
    }
  }
  return sources;
}

}  // namespace

DType coarser(DType a, DType b) { return digits(b) < digits(a) ? b : a; }

bool contracts(const Primitive& step) {
  return std::holds_alternative<primitive::MatMul>(step) || std::holds_alternative<primitive::Conv>(step);
}

bool reduces(const Primitive& step) {
  return contracts(step) || std::holds_alternative<primitive::CumSum>(step) ||
         std::holds_alternative<primitive::Reduce>(step);
}

std::vector<NodeStorage> storage_of(const Subject& subject) {
  const Graph& graph = subject.graph();
  const std::vector<Ends> sources = sources_of(subject);
  std::vector<Ends> results(graph.size());
  std::vector<NodeStorage> storage(graph.size());
  for (const Claim& claim : subject.claims()) {
    if (!is_floating(claim.dtype)) continue;
    if (size_of(claim.dtype) > 1) results[claim.node].add({claim.dtype, claim.dtype});
    storage[claim.node].is_result = true;
    storage[claim.node].ends_wide = size_of(claim.dtype) > 2;
  }

  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.node(id);
    NodeStorage& here = storage[id];
    const DType own = own_dtype(graph, node);
    here.dtype = own;
    if (!node.operation) continue;
    const Ends &from = sources[id], &to = results[id];
    const DType by_sources = to.finest == f64 ? own : coarser(own, from.finest.value_or(f32));
    const DType by_results = coarser(own, finer(from.coarsest, to.coarsest));
    here.dtype = coarser(by_sources, by_results);
    here.ends_wide = here.ends_wide && size_of(by_sources) == 2 && size_of(by_results) > 2;

    const bool sums =
        std::ranges::any_of(primitives_of(*node.operation), [](auto* step) { return reduces(*step); });
    for (const NodeId operand : node.operands) {
      if (subject.cut_at(operand) != nullptr) continue;
      results[operand].add(to);
      storage[operand].is_scaled |= scales(node) || (here.is_scaled && (moves(node) || is_cast(node)));
      storage[operand].ends_wide |= here.ends_wide && !sums;
      storage[operand].is_result |=
          here.is_result && (moves(node) || (is_cast(node) && !is_widening(graph, node)));
    }
  }

  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation) continue;
    NodeStorage& here = storage[id];
    if (is_floating(node.type.dtype) && !moves(node) && !is_widening(graph, node)) here.coarsest = here.dtype;
    for (const NodeId operand : node.operands) {
      if (subject.cut_at(operand) == nullptr)
        here.coarsest = coarser(here.coarsest, storage[operand].coarsest);
    }
  }
  return storage;
}

}  // namespace halfulp::checking
