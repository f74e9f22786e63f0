#include "reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "spec/spec.hpp"
#include "spec/unary.hpp"
#include "wide_vectors.hpp"

namespace halfulp::exhaustive {
namespace {

using primitive::Unary;

/// At least 64 ULP of a double, where libm's functions are good to a few.
constexpr double libm_margin = 0x1p-46;
constexpr std::uint32_t nan_bits = 0x7fc00000;

double libm(Unary function, double x) {
  switch (function) {
    case Unary::neg: return -x;
    case Unary::abs: return std::abs(x);
    case Unary::recip: return 1 / x;
    case Unary::sqrt: return std::sqrt(x);
    case Unary::rsqrt: return 1 / std::sqrt(x);
    case Unary::exp: return std::exp(x);
    case Unary::expm1: return std::expm1(x);
    case Unary::log: return std::log(x);
    case Unary::log1p: return std::log1p(x);
    case Unary::sin: return std::sin(x);
    case Unary::cos: return std::cos(x);
    case Unary::tan: return std::tan(x);
    case Unary::asin: return std::asin(x);
    case Unary::acos: return std::acos(x);
    case Unary::atan: return std::atan(x);
    case Unary::sinh: return std::sinh(x);
    case Unary::cosh: return std::cosh(x);
    case Unary::tanh: return std::tanh(x);
    case Unary::asinh: return std::asinh(x);
    case Unary::acosh: return std::acosh(x);
    case Unary::atanh: return std::atanh(x);
    case Unary::sigmoid: return 1 / (1 + std::exp(-x));
    case Unary::erf: return std::erf(x);
    case Unary::erfc: return std::erfc(x);
    case Unary::cbrt: return std::cbrt(x);
    case Unary::sign: return std::abs(x) > 0 ? std::copysign(1, x) : x;
    case Unary::floor: return std::floor(x);
    case Unary::ceil: return std::ceil(x);
    case Unary::trunc: return std::trunc(x);
    case Unary::round: return std::nearbyint(x);
    case Unary::isnan: return std::isnan(x) ? 1 : 0;
    case Unary::isinf: return std::isinf(x) ? 1 : 0;
    case Unary::invert: break;
  }
  throw std::logic_error("not a function of floats");
}

std::uint32_t rounded(double y) { return std::bit_cast<std::uint32_t>(static_cast<float>(y)); }

void enclose(Reference::Ends& ends, int i, double y, double margin) {
  ends.low[i] = rounded(y - margin);
  ends.high[i] = rounded(y + margin);
}

/// A polynomial in the position within a batch, in Newton's form.
struct Interpolant {
  /// The zeros of Chebyshev's polynomial.
  static constexpr std::array<double, 6> nodes = {70, 600, 1518, 2577, 3495, 4025};
  /// Its extrema, where the error of interpolating a smooth function peaks.
  static constexpr std::array<double, 7> peaks = {0, 274, 1024, 2048, 3071, 3821, batch - 1};
  std::array<double, nodes.size()> differences;

  double at(double position) const {
    double y = differences.back();
#pragma GCC unroll 5
    for (int k = nodes.size() - 2; k >= 0; --k) y = y * (position - nodes[k]) + differences[k];
    return y;
  }
};

ON_WIDE_VECTORS void fill(Floats& values, std::uint32_t bits) { values.fill(bits); }

ON_WIDE_VECTORS void enclose_all(Interpolant interpolant, double margin, Reference::Ends& ends) {
  for (int i = 0; i < batch; ++i) enclose(ends, i, interpolant.at(i), margin);
}

/// a·cos + b·sin of each turn. The margin is taken of each product, so it covers their cancellation.
ON_WIDE_VECTORS void enclose_waves(double a, double b, const Reference::Turns& turns, Reference::Ends& ends) {
  for (int i = 0; i < batch; ++i) {
    const double left = a * turns.cosines[i], right = b * turns.sines[i];
    enclose(ends, i, left + right, libm_margin * (std::abs(left) + std::abs(right)));
  }
}

/// The margins of the sine and the cosine add up. If either could be zero, the enclosure holds both signs.
ON_WIDE_VECTORS void enclose_tangents(double sine, double cosine, const Reference::Turns& turns,
                                      Reference::Ends& ends) {
  for (int i = 0; i < batch; ++i) {
    const double sc = sine * turns.cosines[i], cs = cosine * turns.sines[i];
    const double cc = cosine * turns.cosines[i], ss = sine * turns.sines[i];
    const double inverse = 1 / (cc - ss);
    const double y = (sc + cs) * inverse;
    const double spread = std::abs(sc) + std::abs(cs) + std::abs(y) * (std::abs(cc) + std::abs(ss));
    enclose(ends, i, y, libm_margin * spread * std::abs(inverse));
  }
}

}  // namespace

std::uint32_t Reference::of_one(std::uint32_t bits) {
  const double x = std::bit_cast<float>(bits);
  const double y = libm(function_, x);
  if (std::isnan(y)) return nan_bits;
  const std::uint32_t low = rounded(y * (1 - libm_margin));
  if (low == rounded(y * (1 + libm_margin))) return low;
  ++settled_by_mpfr_;
  return rounded(spec::unary(function_, x, f32));
}

/// Fails unless the interpolant is within `libm_margin` of libm at each peak. It is then given 64 times that.
bool Reference::enclose_by_interpolation(double start, double step) {
  const auto value_at = [&](double position) { return libm(function_, start + position * step); };
  constexpr const auto& nodes = Interpolant::nodes;
  Interpolant interpolant{};
  auto& differences = interpolant.differences;
  std::ranges::transform(nodes, differences.begin(), value_at);
  const double tolerance =
      libm_margin * std::max(std::abs(differences.front()), std::abs(differences.back()));
  for (std::size_t order = 1; order < nodes.size(); ++order) {
    for (std::size_t k = nodes.size() - 1; k >= order; --k) {
      differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order]);
    }
  }
  const auto fits = [&](double peak) { return std::abs(interpolant.at(peak) - value_at(peak)) < tolerance; };
  if (!std::ranges::all_of(Interpolant::peaks, fits)) return false;
  enclose_all(interpolant, 64 * tolerance, ends_);
  return true;
}

/// By the formulas for the sine and the cosine of a sum. The turns serve a whole binade.
void Reference::enclose_by_rotation(double start, double step) {
  if (turns_.step != step) {
    turns_.step = step;
    for (int i = 0; i < batch; ++i) {
      turns_.sines[i] = std::sin(i * step);
      turns_.cosines[i] = std::cos(i * step);
    }
  }
  const double sine = std::sin(start), cosine = std::cos(start);
  if (function_ == Unary::sin) enclose_waves(sine, cosine, turns_, ends_);
  if (function_ == Unary::cos) enclose_waves(cosine, -sine, turns_, ends_);
  if (function_ == Unary::tan) enclose_tangents(sine, cosine, turns_, ends_);
}

const Floats& Reference::of_batch(std::uint32_t first) {
  Floats& values = ends_.low;
  const double start = std::bit_cast<float>(first);
  const double step = std::bit_cast<float>(first + 1) - start;
  const bool waves = function_ == Unary::sin || function_ == Unary::cos || function_ == Unary::tan;

  // Within a binade any other function is monotonic, so it is constant if its two ends agree.
  const std::uint32_t at_start = of_one(first);
  if (waves && std::isfinite(start)) {
    enclose_by_rotation(start, step);
  } else if (at_start == of_one(first + batch - 1)) {
    fill(values, at_start);
    return values;
  } else if (spec::record_of(function_).is_step_function() || !enclose_by_interpolation(start, step)) {
    for (int i = 0; i < batch; ++i) values[i] = of_one(first + i);
    return values;
  }

  constexpr int run = 128;
  for (int from = 0; from < batch; from += run) {
    if (std::memcmp(&values[from], &ends_.high[from], run * sizeof values[0]) == 0) continue;
    for (int i = from; i < from + run; ++i) {
      if (values[i] != ends_.high[i]) values[i] = of_one(first + i);
    }
  }
  return values;
}

}  // namespace halfulp::exhaustive
