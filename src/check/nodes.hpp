#pragma once

#include <variant>

#include <halfulp/graph.hpp>

namespace halfulp::checking {

/// Whether the node is a primitive of one of these kinds.
template <class... Kinds>
bool is(const Node& node) {
  return node.operation && (... || (std::get_if<Kinds>(node.operation->primitive()) != nullptr));
}

}  // namespace halfulp::checking
