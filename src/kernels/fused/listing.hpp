#pragma once

#include <cstdint>
#include <vector>

#include "kernels/fused/chain.hpp"
#include "kernels/fused/nodes.hpp"

namespace halfulp::kernels::fused {

/// Nodes in an order that makes long chains, each with a home for its value if it is ever stored.
struct Listing {
  Listing(const std::vector<Node>& nodes, const std::vector<NodeId>& results);

  /// A chain, or if that is empty one node by itself.
  struct Unit {
    std::vector<Instruction> chain;
    /// What it reads of other units, and what it leaves for them.
    std::vector<NodeId> reads, writes;
    bool per_row;
  };
  std::vector<Unit> units;

  enum class Memory : std::uint8_t { none, tile, rows, strip };
  struct Home {
    Memory memory = Memory::none;
    std::uint32_t slot = 0;
  };
  std::vector<Home> homes;
  /// By `Memory`.
  std::array<std::uint32_t, 4> slot_counts{};
};

}  // namespace halfulp::kernels::fused
