#include "check/shape/errors.hpp"

#include <cmath>

#include "check/budget/arrays.hpp"

namespace halfulp::checking {

Elements Errors::member(std::size_t number) const { return elements_in(members[number]); }

double Errors::dot(std::span<const double> a, std::span<const double> b) const {
  return sum_over(std::ssize(a), [x = a.data(), y = b.data(), w = weight.data()](std::int64_t i) {
    return (x[i] * w[i]) * (y[i] * w[i]);
  });
}

double Errors::level_of(std::span<const double> part) const {
  const double squares = dot(part, part);
  return squares == 0 ? 0 : std::sqrt(squares / expected_squares);
}

Elements elements_in(const Tensor& x) {
  Elements elements(x.size());
  const BlockReader reader(x);
  for_parts(x.size(),
            [&](std::int64_t first, std::int64_t count) { reader.copy(first, count, &elements[first]); });
  return elements;
}

Elements plus(std::span<const double> a, double factor, std::span<const double> b) {
  Elements sum(a.size());
  for_elements(std::ssize(a), [x = a.data(), y = b.data(), out = sum.data(), factor](std::int64_t i) {
    out[i] = x[i] + factor * y[i];
  });
  return sum;
}

}  // namespace halfulp::checking
