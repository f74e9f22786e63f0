#pragma once

#include <span>
#include <vector>

#include <halfulp/graph.hpp>
#include <halfulp/network.hpp>

#include "tensor/schedule.hpp"

namespace halfulp::checking {

/// How a backend would compute one step of a composite.
struct RecipeRole {
  NodeId number = 0;
  /// Later steps use its errors, and not only its value.
  bool carries_errors = false;
  /// What follows from constants and positions alone, such as RoPE's angles, is never narrow.
  bool follows_data = false;
  bool before_reduction = false;
  bool may_be_regrouped = false;
  /// It is the result, and some step has rounded.
  bool is_rounded_result = false;
};

/// A composite as primitives and declarations. The inputs of its steps are the composite's operands.
class UnfoldedRecipe {
 public:
  UnfoldedRecipe(const Graph& graph, const Node& node);

  const Graph& steps() const { return steps_.graph(); }
  NodeId result() const { return result_; }
  const RecipeRole& role(NodeId id) const { return roles_[id]; }
  /// A declaration that carries no errors reads only its first operand.
  std::span<const NodeId> operands_of(NodeId id) const;
  /// The steps that the result needs.
  const std::vector<ScheduledStep>& order() const { return order_; }

 private:
  Network steps_;
  NodeId result_;
  std::vector<RecipeRole> roles_;
  std::vector<ScheduledStep> order_;
};

}  // namespace halfulp::checking
