#include "check/shape/errors.hpp"

#include <array>
#include <cmath>

#include "tensor/buffer.hpp"

namespace halfulp::checking {

std::span<const double> Errors::member(std::size_t number) const {
  return {elements_of<double>(members[number]), error.size()};
}

double Errors::dot(std::span<const double> a, std::span<const double> b) const {
  std::array<double, 4> sums{};  // several, so that the additions overlap
  for (std::size_t i = 0; i < a.size(); ++i) sums[i % 4] += (a[i] * weight[i]) * (b[i] * weight[i]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

double Errors::expected_squares() const {
  double squares = 0;
  for (std::size_t m = 0; m < members.size(); ++m) squares += dot(member(m), member(m));
  return squares / static_cast<double>(members.size());
}

double Errors::level_of(std::span<const double> part) const {
  const double squares = dot(part, part);
  return squares == 0 ? 0 : std::sqrt(squares / expected_squares());
}

Elements plus(std::span<const double> a, double factor, std::span<const double> b) {
  Elements sum(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) sum[i] = a[i] + factor * b[i];
  return sum;
}

}  // namespace halfulp::checking
