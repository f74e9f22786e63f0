#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include <halfulp/primitive.hpp>

#include "kernels/elementwise/spans.hpp"
#include "kernels/kernels.hpp"

// A region is a part of a program that is computed tile by tile, in cache. Its values are rows of doubles, or
// one double for each row. Without a reduction, a row is one element.
namespace halfulp::kernels::fused {

struct Load {
  std::uint32_t input;
};
struct Constant {
  double value;
};
/// (x): to `dtype` and back.
struct Round {
  DType dtype;
};
/// (x, one for each row): repeated along its row.
struct Spread {};
/// (x): along each row.
struct ReduceRows {
  primitive::Reduction kind;
  double last_term = -0.0;  ///< one more, for a sum
};

// The first tier's own actions; see first_tier.cpp.

/// (x), by its `elementwise::Estimate`.
struct Estimated {
  primitive::Unary function;
};
/// See `guarded_kernel`.
struct Guarded {
  primitive::Binary function;
};
/// See `add_rows_plainly`.
struct PlainSum {
  double last_term = -0.0;
};
/// See `relative_bound_kernel`.
struct RelativeBound {};

using NodeId = std::uint32_t;

struct Node {
  using Action = std::variant<Load, Constant, primitive::Map, primitive::Zip, primitive::Select, Round,
                              Spread, ReduceRows, Estimated, Guarded, PlainSum, RelativeBound>;
  static constexpr std::size_t most_operands = 5;

  Action action;
  std::vector<NodeId> operands;  ///< earlier nodes
  bool per_row = false;
};

/// Nodes in order of execution, none of them dead, each with a place for its value.
struct Code {
  /// `bound` and `more_bounds` are for `narrow_if_decided`.
  Code(const std::vector<Node>& all, NodeId result, double bound = 0, std::optional<NodeId> more_bounds = {});

  std::vector<Node> nodes;
  NodeId result;
  double bound;
  std::optional<NodeId> more_bounds;

  /// For each node, its slot of scratch memory or, for a constant, its place in `constants`.
  std::vector<std::uint32_t> places;
  std::uint32_t slot_count = 0;
  std::vector<std::array<double, elementwise::block>> constants;
};

struct Region {
  std::int64_t rows;
  std::int64_t columns;
  TensorType type;  ///< the result is rounded to this
  /// Gives the bits of evaluating the steps one by one.
  Code exact;
  /// Estimates the result of `exact`, with and without bounds on the distance.
  std::optional<Code> first_tier, unchecked;
};

/// Gives `region` a first tier, if its result is narrower than f64 and it has a function worth estimating.
void add_first_tier(Region& region);
Tensor run(const Region& region, std::span<const Tensor> inputs, const Context& context);

}  // namespace halfulp::kernels::fused
