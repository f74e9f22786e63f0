#include "check/screening.hpp"

#include <algorithm>

#include "check/budget/large_products.hpp"
#include "check/hypotheses.hpp"
#include "check/nodes.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// Each row counts as one error, so with few of them the pass would seem worth less than it is.
constexpr std::int64_t fewest_rows = 32;
/// For the error of the reference: see `passes_screening`.
constexpr std::int64_t most_terms = 1 << 16;

/// The leaf that the node is a view of, if it is one.
std::optional<NodeId> leaf_behind(const Graph& graph, NodeId id) {
  while (is<p::Reshape, p::Permute, p::Slice, p::Broadcast>(graph.node(id))) id = graph.node(id).operands[0];
  return graph.node(id).operation ? std::nullopt : std::optional(id);
}

/// Only a tensor that the backend computed has errors, and those of the first factor alone are carried.
bool is_product_with_weight(const Regions& regions, const Node& product) {
  const Graph& graph = regions.graph();
  const Shape& first = graph.node(product.operands[0]).type.shape;
  const std::int64_t size = element_count(product.type.shape);
  if (!is_large_product(size, first.back()) || first.back() > most_terms ||
      size < fewest_rows * product.type.shape.back())
    return false;
  for (std::size_t k = 0; k < product.operands.size(); ++k) {
    const std::optional<NodeId> leaf = leaf_behind(graph, product.operands[k]);
    if (!leaf) return false;
    const NodeFacts& facts = regions.facts[*leaf];
    if ((facts.cut && facts.is_computed) != (k == 0) ||
        facts.cut.value_or(product.type.dtype) != product.type.dtype)
      return false;
  }
  return true;
}

/// Whether its rows are those of such a product, which may be in tiles.
bool has_rows_of_product(const Regions& regions, NodeId id) {
  const Graph& graph = regions.graph();
  const Node& node = graph.node(id);
  if (regions.facts[id].role || regions.facts[id].storage.is_scaled) return false;
  if (is<p::MatMul>(node)) return is_product_with_weight(regions, node);
  const auto keeps_rows = [&](NodeId operand) {
    const Shape &from = graph.node(operand).type.shape, &to = node.type.shape;
    const bool is_tile = regions.facts[operand].origin == regions.facts[id].origin;
    return (is<p::Concat>(node) ? is_tile : !from.empty() && !to.empty() && from.back() == to.back()) &&
           has_rows_of_product(regions, operand);
  };
  return is<p::Reshape, p::Concat>(node) && std::ranges::all_of(node.operands, keeps_rows);
}

}  // namespace

bool may_screen(const Regions& regions, const CheckOptions& options) {
  // A region of many more steps is no lone product, and might be too deep for the recursion.
  constexpr std::size_t most_nodes = 1000;
  const Assumptions& assumptions = options.profile.data().assumptions;
  if (options.precision != Precision::eager || options.execution.kernels == Kernels::spec ||
      !has_plain_products(assumptions) || assumptions.machine.storage || regions.claims.empty() ||
      regions.graph().size() > most_nodes)
    return false;
  const NodeId id = regions.claims[0].node;
  const DType dtype = regions.graph().node(id).type.dtype;
  const auto is_it = [&](const TileClaim& claim) { return claim.node == id && claim.dtype == dtype; };
  return is_floating(dtype) && size_of(dtype) == 2 && std::ranges::all_of(regions.claims, is_it) &&
         has_rows_of_product(regions, id);
}

}  // namespace halfulp::checking
