#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/certified/arithmetic.hpp"
#include "spec/unary.hpp"
#include "tensor/buffer.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;
using std::int64_t;

constexpr double infinity = HUGE_VAL;
constexpr int largest_whole_exponent = 64;

/// f64 values from the elements at each position of tensors of one shape.
template <class Function, class... Tensors>
Tensor each_element(const Function& function, const Tensor& first, const Tensors&... others) {
  TensorBuffer result({f64, first.shape()});
  [&](const auto&... dense) {
    for (int64_t i = 0, size = result.size(); i < size; ++i)
      result.data<double>()[i] = function(elements_of<double>(dense)[i]...);
  }(first.contiguous(), others.contiguous()...);
  return std::move(result).finish();
}

/// `doubt`, and NaN where the two differ in their bits.
Tensor unless_different(const Tensor& doubt, const Tensor& a, const Tensor& b) {
  const Tensor left = a.contiguous(), right = b.contiguous();
  const auto width = static_cast<int64_t>(size_of(a.dtype()));
  const auto agree = [&](int64_t begin, int64_t end) {
    return std::memcmp(left.data() + begin * width, right.data() + begin * width, (end - begin) * width) == 0;
  };
  if (agree(0, a.size())) return doubt;
  TensorBuffer result(doubt.type());
  std::memcpy(result.data(), doubt.contiguous().data(), a.size() * sizeof(double));
  constexpr int64_t stretch = 64;
  for (int64_t begin = 0; begin < a.size(); begin += stretch) {
    const int64_t end = std::min(begin + stretch, a.size());
    if (agree(begin, end)) continue;
    for (int64_t i = begin; i < end; ++i) {
      if (!agree(i, i + 1)) result.data<double>()[i] = std::nan("");
    }
  }
  return std::move(result).finish();
}

}  // namespace

Balls Arithmetic::without_low(const Balls& x, double margin) const {
  if (x.is_exact() || (!x.low && margin == 0)) return x;
  return {x.high, std::nullopt, one(loops_.around_high, {x.high, x.low, x.radius, margin})};
}

Balls Arithmetic::stepped(const Primitive& primitive, const Balls& x, DType dtype, bool is_last) const {
  const TensorType type{dtype, x.shape()};
  if (x.is_exact()) return Balls(rounded(primitive, {x.high}, type));
  // Past 2^52 there is a whole number at every double, and so is there a step of a cast to f64.
  const bool narrows = std::holds_alternative<Cast>(primitive) && is_floating(dtype);
  const double limit = !narrows ? 0x1p51 : dtype == f64 ? 0 : infinity;
  const std::vector<Tensor> ends = run(loops_.ends, {x.high, x.low, x.radius, limit, is_last ? 1.0 : 0.0}, 3);
  const Tensor y = rounded(primitive, {ends[0]}, type);
  return {y, std::nullopt, unless_zero(unless_different(ends[2], y, rounded(primitive, {ends[1]}, type)))};
}

Balls Arithmetic::chosen(const Primitive& primitive, const Balls& x, const Shape& shape) const {
  const Balls plain = without_low(x);
  const Tensor y = rounded(primitive, {wide(plain.high)}, {f64, shape});
  // No result moves by more than the largest radius, but a NaN is itself.
  const Tensor radius = rounded(primitive, {*plain.radius}, {f64, shape});
  return {y, std::nullopt,
          each_element([](double high, double reach) { return std::isfinite(high) ? reach : 0 * reach; }, y,
                       radius)};
}

/// Only for a function that is monotonic on each side of zero, and underflows nowhere.
Balls Arithmetic::monotonic(Unary function, const Balls& x) const {
  const auto of = [&](const Tensor& argument) {
    return rounded(Map{function}, {argument}, {f64, x.shape()});
  };
  const Balls wider = without_low(x, 8 * unit);
  const std::vector<Tensor> ends = run(loops_.ends, {wider.high, 0.0, wider.radius, infinity, 0.0}, 3);
  const Tensor lower = of(ends[0]);
  Balls y = balls(loops_.between, {lower, x.is_exact() ? lower : of(ends[1]), ends[2]});
  // An infinite value of an infinite operand is no overflow.
  const Balls infinite = of_high_parts(Map{Unary::isinf}, {&x, 1}, boolean);
  const Balls both(rounded(Zip{Binary::bit_and},
                           {infinite.high, rounded(Map{Unary::isinf}, {lower}, infinite.high.type())},
                           infinite.high.type()),
                   std::nullopt, infinite.radius);
  return rearranged(Select{}, std::array{both, Balls(lower), y}, x.shape());
}

/// sin and cos have a slope of at most 1.
Balls Arithmetic::wave(Unary function, const Balls& x) const {
  const Balls plain = without_low(x);
  const Tensor y = rounded(Map{function}, {wide(x.high)}, {f64, x.shape()});
  const auto radius = [](double value, double argument, double reach) {
    const bool is_exact = std::isnan(value) || (argument == 0 && reach == 0);
    return is_exact ? 0 * reach : (2 * unit * std::abs(value) + reach) * 1.001 + 0x1p-1000;
  };
  return {y, std::nullopt,
          each_element(radius, y, wide(x.high), plain.radius.value_or(number(0, x.shape()).high))};
}

Balls Arithmetic::map(Unary function, const Balls& x) const {
  if (const BallKernel kernel = ball_kernel(context_.kernels, function))
    return balls(kernel, {x.high, x.low, x.radius});
  const spec::UnaryRecord& record = spec::record_of(function);
  if (record.result == spec::Result::steps)
    return stepped(Map{function}, {wide(x.high), x.low, x.radius}, f64);
  switch (record.curve) {
    case spec::Curve::rising:
    case spec::Curve::falling:
    case spec::Curve::valley: return monotonic(function, x);
    case spec::Curve::sine:
    case spec::Curve::cosine: return wave(function, x);
    case spec::Curve::tangent: return zip(Binary::div, wave(Unary::sin, x), wave(Unary::cos, x));
    case spec::Curve::nan_test:
    case spec::Curve::infinity_test:
    case spec::Curve::complement: break;
  }
  return of_high_parts(Map{function}, {&x, 1}, boolean);
}

Balls Arithmetic::whole_power(const Balls& base, int exponent) const {
  if (exponent < 0) return map(Unary::recip, whole_power(base, -exponent));
  if (exponent == 0) return number(1, base.shape());
  if (exponent == 1) return {wide(base.high), base.low, base.radius};
  const Balls root = whole_power(base, exponent / 2), square = zip(Binary::mul, root, root);
  return exponent % 2 == 0 ? square : zip(Binary::mul, square, base);
}

Balls Arithmetic::power(const Balls& base, const Balls& exponent) const {
  const Shape& shape = base.shape();
  if (exponent.is_exact()) {
    const std::vector<double> values = unrepeated(exponent.high).values();
    const double first = values[0];
    if (std::abs(first) <= largest_whole_exponent && first == std::trunc(first) &&
        std::ranges::count(values, first) == std::ssize(values)) {
      return whole_power(base, static_cast<int>(first));
    }
  }
  const Tensor x = wide(base.high), n = wide(exponent.high);
  if (base.is_exact() && exponent.is_exact()) {
    const Tensor y = rounded(Zip{Binary::pow}, {x, n}, {f64, shape});
    const auto radius = [](double value, double a, double b) {
      if (std::isnan(value) || a == 0 || b == 0 || b == 1 || a == 1 || std::isinf(a) || std::isinf(b))
        return 0.0;
      return std::abs(value) > 0x1p-900 && std::isfinite(value) ? 2 * unit * std::abs(value) : std::nan("");
    };
    return {y, std::nullopt, each_element(radius, y, x, n)};
  }
  // That is no definition of pow for a negative base, nor where it makes a NaN.
  Balls y = map(Unary::exp, zip(Binary::mul, exponent, map(Unary::log, base)));
  const auto radius = [](double value, double reach, double a) {
    return std::isnan(value) || std::signbit(a) ? std::nan("") : reach;
  };
  y.radius = each_element(radius, y.high, y.radius.value_or(number(0, shape).high), x);
  return y;
}

Balls Arithmetic::zip(Binary function, const Balls& a, const Balls& b) const {
  const Shape& shape = a.shape();
  if (function == Binary::pow) return power(a, b);
  const BallKernel kernel = ball_kernel(context_.kernels, function);
  const bool are_exact = a.is_exact() && b.is_exact();
  if (kernel == nullptr) {
    // A remainder is exact, but for the one addition that moves it to the side of the divisor.
    if (!are_exact) return unknown({f64, shape});
    const Tensor divisor = wide(b.high),
                 rest = rounded(Zip{Binary::fmod}, {wide(a.high), divisor}, {f64, shape});
    if (function == Binary::fmod) return Balls(rest);
    const auto step = [](double r, double by) {
      return r != 0 && std::signbit(r) != std::signbit(by) ? by : -0.0;
    };
    const auto signed_as = [](double r, double by) { return r == 0 ? std::copysign(0.0, by) : r; };
    return zip(Binary::add, Balls(each_element(signed_as, rest, divisor)),
               Balls(each_element(step, rest, divisor)));
  }
  if (are_exact && function == Binary::add) return balls(loops_.add_points, {a.high, b.high});
  if (are_exact && function == Binary::sub) return balls(loops_.subtract_points, {a.high, b.high});
  if (are_exact && function == Binary::mul) return balls(loops_.multiply_points, {a.high, b.high});
  Balls y = balls(kernel, {a.high, a.low, a.radius, b.high, b.low, b.radius});
  return is_comparison(function) ? of_high_parts(Zip{function}, std::array{y, number(0, shape)}, boolean) : y;
}

}  // namespace halfulp::kernels::certified
