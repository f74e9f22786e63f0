#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include <halfulp/primitive.hpp>

#include "kernels/certified/balls.hpp"
#include "kernels/certified/misses.hpp"
#include "kernels/elementwise/spans.hpp"
#include "kernels/fused/listing.hpp"
#include "kernels/kernels.hpp"

namespace halfulp::kernels::fused {

/// Nodes in order of execution, none of them dead, each with a place for its value.
struct Code {
  Code(const std::vector<Node>& all, NodeId result, const std::vector<NodeId>& others = {});

  std::vector<Node> nodes;
  NodeId result;
  std::vector<NodeId> others;  ///< these are kept too
  std::optional<Listing> listing;

  /// For each node, its slot of scratch memory if they run in this order, or its place in `constants`.
  std::vector<std::uint32_t> places;
  std::uint32_t slot_count = 0;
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
  /// If so, the result is the sum of the rows, which the first tier adds as they come.
  bool sums_rows = false;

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
