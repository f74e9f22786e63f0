#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include <halfulp/primitive.hpp>

#include "kernels/fused/operations.hpp"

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
                              Spread, ReduceRows, Estimated, Operation, PlainSum>;
  static constexpr std::size_t most_operands = 4;

  Action action;
  std::vector<NodeId> operands;  ///< earlier nodes
  bool per_row = false;
};

}  // namespace halfulp::kernels::fused
