#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp::proofs {

/// A constant of this value is printed as a variable, so that an attribute can have any value. f32 holds it.
inline constexpr double any_attribute = 0x1.f9add4p-4;
/// The same for the label that a loss ignores.
inline constexpr std::int64_t any_label = -123'457;

/// The whole numbers that an operation is recorded with. Each is a field of `attributes` in
/// Calculus/TensorPrimitives.v.
struct Sizes {
  Shape extents;
  /// Whole shapes, and a slice's starts and steps, for an operation that is printed once for all ranks.
  std::vector<Shape> lists;
  std::optional<std::int64_t> axis;
};

/// Writes the numbers of a recording as Coq terms. One that is among `recorded`, or is a product or a sum of
/// its extents, is written in terms of variables, or with `instead` as the value that it would have there.
/// Any other is written as it is.
class Spelling {
 public:
  explicit Spelling(Sizes recorded = {}, std::optional<Sizes> instead = {})
      : recorded_(std::move(recorded)), instead_(std::move(instead)) {}

  std::string extent(std::int64_t value) const;
  std::string axis(std::int64_t value) const;
  std::string shape(const Shape& values) const;
  /// A list in Z.
  std::string integers(const Shape& values) const;
  std::string real(double value) const;

 private:
  /// Of the extents at `positions`, the product, or else the sum plus `more`.
  struct Formula {
    std::vector<std::size_t> positions;
    bool is_product;
    std::int64_t more;

    std::int64_t at(const Shape& extents) const;
    std::string text() const;
  };
  std::optional<Formula> formula_for(std::int64_t value) const;
  std::optional<std::size_t> position_of(const Shape& list) const;

  Sizes recorded_;
  std::optional<Sizes> instead_;
};

}  // namespace halfulp::proofs
