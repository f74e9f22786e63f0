#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include <halfulp/primitive.hpp>

#include "kernels/certified/balls.hpp"
#include "kernels/certified/misses.hpp"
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

// The first tier's own actions; see estimate.hpp.

/// (x), by its `elementwise::Estimate`.
struct Estimated {
  primitive::Unary function;
};
/// See bounds.hpp.
enum class Bounding : std::uint8_t;
/// (a, b, error): NaN if they are nearer than that.
struct Compare {
  primitive::Binary function;
};
/// Along each row. No term meets more than `plain_sum_depth(columns)` roundings.
struct PlainSum {
  enum class Of : std::uint8_t {
    terms,       ///< (x)
    products,    ///< (a, b)
    magnitudes,  ///< (x)
    mean,        ///< (x); exact for a row of equal values
    unevenness,  ///< (x): as `magnitudes`, but 0 for a row of equal values
    past_one,    ///< (x, z): less 1, where x counts as exactly 1 if z is 0
  };
  Of of;
};

using NodeId = std::uint32_t;

struct Node {
  using Action = std::variant<Load, Constant, primitive::Map, primitive::Zip, primitive::Select, Round,
                              Spread, ReduceRows, Estimated, Bounding, Compare, PlainSum>;
  static constexpr std::size_t most_operands = 6;

  Action action;
  std::vector<NodeId> operands;  ///< earlier nodes
  bool per_row = false;
};

/// Nodes in order of execution, none of them dead, each with a place for its value.
struct Code {
  /// If `compact`, a node may take the slot of an operand, and those with one value for each row have small
  /// slots of their own.
  Code(const std::vector<Node>& all, NodeId result, const std::vector<NodeId>& others = {},
       bool compact = false);

  std::vector<Node> nodes;
  NodeId result;
  std::vector<NodeId> others;  ///< these are kept too
  bool is_compact;

  /// For each node, its slot of scratch memory or, for a constant, its place in `constants`.
  std::vector<std::uint32_t> places;
  std::uint32_t slot_count = 0, row_slot_count = 0;
  std::vector<std::array<double, elementwise::block>> constants;
};

/// Encloses the real-number value of a region's steps, in plain doubles.
struct FirstTier {
  /// The result is rounded to the region's dtype, where `relative` and the other nodes decide that. See
  /// `narrow_if_decided`. Otherwise it is stored as it is, and the other node, if any, is its radius.
  Code quick;
  double relative = 0;
  /// For a tile that `quick` leaves undecided: it knows when a sum is exact. Its result and its other node
  /// are the two ends.
  std::optional<Code> careful;
};

struct Region {
  std::int64_t rows;
  std::int64_t columns;
  TensorType type;  ///< the result is rounded to this
  /// Gives the bits of evaluating the steps one by one.
  Code exact;
  std::optional<FirstTier> first_tier;

  bool narrows() const { return is_floating(type.dtype) && type.dtype != f64; }
};

/// What is known of an input before its values are.
struct InputFacts {
  DType dtype;
  bool has_radius = false;
  /// If all its elements are one ball: the centre and the radius.
  std::optional<std::pair<double, double>> uniform;
};

/// Its code loads the radius of input k as input k + `inputs.size()`.
FirstTier first_tier_of(const Region& region, std::span<const InputFacts> inputs);

Tensor run(const Region& region, std::span<const Tensor> inputs, const Context& context);
/// By the first tier. What a rounded result leaves undecided is in `misses`, and has no radius.
certified::Balls enclose(const Region& region, std::span<const certified::Balls> inputs,
                         certified::Misses& misses, const Context& context);

}  // namespace halfulp::kernels::fused
