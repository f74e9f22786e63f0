#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <halfulp/network.hpp>
#include <halfulp/nn.hpp>

namespace halfulp::test {

enum class Data : std::uint8_t {
  normal,
  constant_queries,
  constant_keys,
  constant_values,
  all_constant,
  zero_queries,
  cotangent_of_ones,
  padded_cotangent,  ///< some rows are zero
  confident,         ///< the top score is 40 to 200 ahead
  wide_scores,       ///< they span over a thousand
  key_offset,        ///< the scores are large and close together
  huge_key_offset,
  value_offset,  ///< the slopes are large and close together
  one_signed,    ///< a column of each operand is negative throughout, and another is zero
  small_integers,
  extreme,  ///< the results overflow and underflow
  count,
};

enum class Hiding : std::uint8_t {
  nothing,
  causal,
  window,
  padding_by_bools,
  padding_by_infinity,
  padding_by_a_billion,
  rows_by_lowest,  ///< whole rows too, by the dtype's lowest value
  holes_by_bools,
  holes_by_infinity,
  slopes,  ///< a causal mask that falls with the distance
  count,
};

struct Extents {
  std::int64_t batch, key_heads, group, queries, keys, depth, width;
};

struct AttentionCase {
  Tensor q, k, v, cotangent;
  std::optional<Tensor> mask;
  AttentionOptions options;  ///< but the mask
};

/// Some of the operands are transposed or reversed views.
AttentionCase draw_case(Data data, Hiding hiding, DType dtype, const Extents& extents, std::uint64_t seed);

/// The parameters "q", "k" and "v", and the outputs "y", "dq", "dk" and "dv".
Network network_of(const AttentionCase& drawn, Conventions conventions = {});

}  // namespace halfulp::test
