#pragma once

#include <vector>

#include <halfulp/graph.hpp>

// The dtype in which an eager backend may hold each value. It follows from the tensors that go into a region
// and come out of it, so it is the same whether or not the reference casts up and back.
namespace halfulp::checking {

class Subject;

struct NodeStorage {
  /// For a node that gives no float, that of its operands.
  DType dtype = f32;
  /// A wider tensor is supplied that follows from this node with no reduction in between. So the backend has
  /// kept the last reduction, and all that comes after it, in the node's own dtype.
  bool ends_wide = false;
  /// A supplied tensor is this node's, but for moves and narrowing casts.
  bool is_result = false;
  /// A later node multiplies or divides it.
  bool is_scaled = false;
  /// The coarsest dtype that is rounded to in the node's region.
  DType coarsest = f64;
};

/// By node.
std::vector<NodeStorage> storage_of(const Subject& subject);

/// The one with fewer digits.
DType coarser(DType a, DType b);
/// Whether it is a matrix product or a convolution.
bool contracts(const Primitive& step);
/// Whether it combines many elements into one, as a sum or an extreme does.
bool reduces(const Primitive& step);

}  // namespace halfulp::checking
