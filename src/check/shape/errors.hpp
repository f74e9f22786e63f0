#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp::checking {

using Elements = std::vector<double>;

/// A supplied tensor's errors, element by element, beside what rounding would give. All are row-major.
struct Errors {
  Shape shape;
  Elements error, centre;
  /// One over the expected error, which is taken to be at least the tensor's typical one. An element that is
  /// not judged, or is no number, has neither weight nor error.
  Elements weight;
  /// The ensemble's errors, and their root mean square, which is contiguous. There may be neither, and a
  /// tensor that is screened has only the second.
  std::vector<Tensor> members;
  std::optional<Tensor> spread;
  /// The `dot` of that with itself.
  double expected_squares = 0;
  /// What fragile branches could add, by the size of each element.
  std::optional<Tensor> doubt;
  /// The positions that are NaN or infinite on one side only.
  std::vector<std::int64_t> specials;

  Elements member(std::size_t number) const;
  /// The sum of products, in units of the expected error.
  double dot(std::span<const double> a, std::span<const double> b) const;
  /// The size of `part` over that of the members' errors.
  double level_of(std::span<const double> part) const;
};

/// Of a tensor that `BlockReader` takes.
Elements elements_in(const Tensor& x);
/// a + factor * b
Elements plus(std::span<const double> a, double factor, std::span<const double> b);

}  // namespace halfulp::checking
