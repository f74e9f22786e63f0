#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "check/budget/recipe.hpp"
#include "check/subject.hpp"
#include "tensor/tiles/box.hpp"

namespace halfulp::checking {

/// What the whole model says of a node, so that its region can be judged alone.
struct NodeFacts {
  /// The model's node that it is, or is a tile or a step of. It seeds the noise.
  NodeId origin = 0;
  /// The origin's; for a cut, the one that it was supplied under. It may be empty.
  std::string name;
  NodeStorage storage;
  bool is_backward = false, is_deep = false, is_all_f64 = false;
  /// How the model computes the origin.
  bool is_computed = false, is_cast = false, is_product = false;
  /// For a cut, the dtype in which the backend held it, its shape, and where this part of it starts.
  std::optional<DType> cut;
  Shape whole, start;
  /// For a step of a composite that is too large to be taken at once.
  std::optional<RecipeRole> role;
};

/// A claim, or one box of a large one.
struct TileClaim {
  NodeId node;
  DType dtype;
  bool is_gradient, is_output;
  /// Of the supplied tensor, and where this part of it starts.
  Shape whole, start;
};

/// Some claims with their regions, as a network of their own. Its leaves are the weights, the inputs and the
/// cuts, or boxes of them, and no node reads a claim's.
struct Regions {
  using Read = std::function<Tensor()>;

  Network network;
  /// By node. Only a leaf has a `Read`, and a cut comes in the dtype that it was supplied in.
  std::vector<NodeFacts> facts;
  std::vector<Read> leaves;
  /// In the order of their nodes, and what the backend gave for each.
  std::vector<TileClaim> claims;
  std::vector<Read> supplied;
  /// Of the whole model: whether it gets the larger ensemble, and `ideal` for all its f64 claims.
  bool is_small = true, affords_ideal = true;

  const Graph& graph() const { return network.graph(); }
  /// In the node's dtype.
  Tensor leaf_value(NodeId id) const;
  /// The operands that a node's value follows from. A declaration's second only describes errors.
  std::span<const NodeId> sources_of(NodeId id) const;
  /// For a message.
  std::string describe(NodeId id) const;
  /// Only the claims at those positions, which ascend.
  Regions of_claims(const std::vector<std::size_t>& positions) const;
};

/// Roughly what a node costs to judge, in operations on an element.
double work_of(const Graph& graph, NodeId id);

}  // namespace halfulp::checking
