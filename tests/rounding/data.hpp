#pragma once

#include <array>
#include <string_view>

#include "fuzz/random.hpp"

namespace halfulp::rounding {

using fuzzing::Random;

/// The kinds of numbers that operands hold. The first six are the fuzzer's. Rows lie along the last axis.
enum class Kind : std::uint8_t {
  ordinary,
  whole,
  scaled,
  tails,
  extreme,
  special,
  ties,           ///< a few units in the last place from a small integer, or from zero
  constant_rows,  ///< some of them zeros, as padding is
  offset,         ///< far from zero, and close together
  cancelling,     ///< pairs of opposites, and a few small numbers
  masked,         ///< with -inf, -1e9 or the lowest number in some places or whole rows
  confident,      ///< one or two in each row are 40, 200 or 1e4 ahead
};
inline constexpr auto kind_names =
    std::to_array<std::string_view>({"ordinary", "whole", "scaled", "tails", "extreme", "special", "ties",
                                     "constant rows", "offset", "cancelling", "masked", "confident"});

Tensor operand_of(Kind kind, const TensorType& type, Draw::Range range, Random& random);
/// Dense, all ones, all zeros, a single one, or of the kind.
Tensor cotangent_of(Kind kind, const TensorType& type, Random& random);

}  // namespace halfulp::rounding
