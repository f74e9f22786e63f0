#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/kernels.hpp"

// The tiers of a composite of f32 or narrower, whose value is the real-number value of its steps.
namespace halfulp::kernels::certified {

/// A tensor of real numbers. Each is high + low if its radius is zero, and is otherwise nearer to that than
/// the radius. A missing part is all zeros. An element whose radius is NaN is not known at all. Any other
/// infinity, NaN or zero without a radius is the value itself, with its sign.
struct Balls {
  explicit Balls(Tensor exact) : high(std::move(exact)) {}
  Balls(Tensor leading, std::optional<Tensor> trailing, std::optional<Tensor> reach)
      : high(std::move(leading)), low(std::move(trailing)), radius(std::move(reach)) {}

  bool is_exact() const { return !low && !radius; }
  const Shape& shape() const { return high.shape(); }

  /// Of any dtype. An integer or a bool has a radius of 0 or NaN.
  Tensor high;
  std::optional<Tensor> low, radius;  ///< f64
};

/// A zero with just this radius is a matrix product whose sign the contract leaves open, and rounds to +0.
/// Arithmetic on it gives some other radius.
inline constexpr double unsigned_radius = 0x1.5a5a5a5a5a5a5p-798;

/// Applies a function that only moves elements to each part.
template <class Move>
Balls moved(const Balls& x, const Move& move) {
  const auto of = [&](const std::optional<Tensor>& part) { return part ? std::optional(move(*part)) : part; };
  return {move(x.high), of(x.low), of(x.radius)};
}

/// The first has no low parts. The second keeps about 70 bits or more, and knows when a result is exact.
enum class Tier : std::uint8_t { first, second };

/// Whether the real result of exact operands of dtype `from` may be no element of the result's dtype.
bool may_round(const Primitive& primitive, DType from, DType to);

/// Encloses the primitive's real-number result.
Balls evaluate(const Primitive& primitive, std::span<const Balls> operands, const TensorType& type, Tier tier,
               const Context& context);

/// The second tier's last step: the cast to a narrow float that is a composite's one rounding.
Balls rounded_to(DType dtype, const Balls& x, const Context& context);

/// The same numbers, enclosed as the first tier has them.
Balls without_low(const Balls& x, const Context& context);

/// Those of the elements that are not known, ascending.
std::vector<std::int64_t> unknown_positions(const Balls& x);

}  // namespace halfulp::kernels::certified
