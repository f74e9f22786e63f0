#pragma once

#include <algorithm>

#include <halfulp/graph.hpp>

#include "ops/composite.hpp"

namespace halfulp::study {

/// Whether the node's primitive, or one in its recipe, passes the test.
template <class Test>
bool has_step(const Node& node, const Test& test) {
  if (const Primitive* primitive = node.operation->primitive()) return test(*primitive);
  const std::vector<Program::Step>& steps = node.operation->composite()->program().steps;
  return std::any_of(steps.begin(), steps.end(), [&](const Program::Step& step) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    return primitive != nullptr && test(*primitive);
  });
}

}  // namespace halfulp::study
