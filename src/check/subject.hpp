#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/check.hpp>

#include "check/storage.hpp"
#include "engine/pass.hpp"
#include "io/tensor_file.hpp"

namespace halfulp::checking {

/// A tensor that the backend supplied, and the node that it stands for.
struct Claim {
  std::string name;
  NodeId node;
  TensorFile::Entry tensor;
  bool is_gradient = false;
  bool is_output = false;
  /// The node's, or the tensor's if that is narrower and so is one of the model's inputs or weights.
  DType dtype = f64;
};

/// The nodes between a claim and the cuts and leaves before it.
struct RegionNodes {
  std::vector<NodeId> inside;    ///< in recording order
  std::vector<NodeId> boundary;  ///< cuts and leaves, in recording order
};

/// The joint region of `nodes`, or as much of it as `most_operands` steps from a node to an operand reach.
RegionNodes region_of(const Graph& graph, const std::vector<NodeId>& nodes,
                      std::size_t most_operands = std::numeric_limits<std::size_t>::max(),
                      const std::function<bool(NodeId)>& is_cut = {});

/// A network, with its requested gradients recorded, cut at the tensors that a backend supplied.
class Subject {
 public:
  /// Notes in `report` the names that are unknown or unchecked.
  Subject(const Network& network, const Parameters& parameters, const Feeds& feeds, const TensorFile& against,
          const CheckOptions& options, Report& report);

  const Graph& graph() const { return network_.graph(); }
  /// In the order of their nodes.
  const std::vector<Claim>& claims() const { return claims_; }
  bool has_shape(const Claim& claim) const;

  /// The claim whose tensor later nodes start from, if there is one at this node.
  const Claim* cut_at(NodeId id) const;
  const Tensor& leaf(NodeId id) const { return *leaves_[id]; }
  /// What the backend had at a cut or a leaf, in the node's dtype.
  Tensor boundary_value(NodeId id) const;
  bool is_backward(NodeId id) const { return id >= first_backward_; }

  const NodeStorage& storage(NodeId id) const { return storage_[id]; }
  bool is_cast(NodeId id) const;

  /// Whether the node's region is too long for error bounds, and needs the ensemble.
  bool is_deep(NodeId id) const;
  /// Whether every float that is computed in the node's region is an f64.
  bool is_all_f64(NodeId id) const { return depths_[id].all_f64; }
  RegionNodes region_of(const std::vector<NodeId>& nodes,
                        std::size_t most_operands = std::numeric_limits<std::size_t>::max()) const;

 private:
  void record_gradients(const TensorFile& against, const CheckOptions& options, Report& report);
  void list_unchecked(const Graph& forward, const TensorFile& against, Report& report) const;
  void settle_dtypes();
  void measure_depths();

  /// The most that any path from the start of a node's region holds.
  struct Depth {
    int roundings = 0;
    int sums = 0;
    bool all_f64 = true;
  };

  Network network_;
  NodeId first_backward_;
  std::vector<Claim> claims_;
  std::vector<std::optional<std::size_t>> cuts_;
  Slots leaves_;
  std::vector<Depth> depths_;
  std::vector<NodeStorage> storage_;
};

/// The primitives that an operation consists of.
std::vector<const Primitive*> primitives_of(const Operation& operation);

}  // namespace halfulp::checking
