#pragma once

#include <cstdint>
#include <vector>

#include <halfulp/network.hpp>

namespace halfulp::proofs {

/// A graph on whole numbers, and what to ask of it.
struct Problem {
  Network network;
  NodeId target;  ///< a scalar, and one of the roots
  std::vector<NodeId> roots;
  std::vector<NodeId> wrt;
};

/// Has fan-out, repeated operands, dead nodes and every kind of edge that passes no cotangent. Some are the
/// result of an earlier `differentiate`.
Problem generate_problem(std::uint32_t seed);

}  // namespace halfulp::proofs
