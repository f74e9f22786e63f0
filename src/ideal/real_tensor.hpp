#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>

#include <halfulp/primitive.hpp>

// The meaning of each primitive in real arithmetic, on enclosures.
namespace halfulp::ideal {

struct Interval;

/// The lowest working precision. It holds every element of every dtype.
inline constexpr int least_bits = 64;

/// A tensor of real numbers. Either they are known to be the elements of an ordinary tensor, or each is
/// enclosed by an interval. Its dtype says only whether they are integers, and what they will be rounded to.
class RealTensor {
 public:
  explicit RealTensor(Tensor known) : type_(known.type()), elements_(std::move(known)) {}
  /// Intervals of `bits` bits, to be filled in before the tensor is shared.
  RealTensor(TensorType type, int bits);

  const TensorType& type() const { return type_; }
  std::int64_t size() const { return element_count(type_.shape); }
  /// Null if the elements are intervals.
  const Tensor* known() const { return std::get_if<Tensor>(&elements_); }
  /// Row-major. Only if not `known`.
  Interval* intervals() const;

  /// The same numbers as intervals.
  RealTensor enclosed(int bits) const;
  /// The same intervals under another type of the same size.
  RealTensor retyped(TensorType type) const;
  /// Known, if these are integers that are all decided.
  RealTensor simplified() const;

  /// Whether some element is surely a NaN, or surely infinite.
  bool has_nan() const;
  bool has_infinity() const;

 private:
  TensorType type_;
  std::variant<Tensor, std::shared_ptr<std::byte>> elements_;
};

/// Encloses the primitive's real-number result, working with `bits` bits, as the operands did.
RealTensor evaluate(const Primitive& primitive, std::span<const RealTensor> operands,
                    const TensorType& result, int bits);

}  // namespace halfulp::ideal
