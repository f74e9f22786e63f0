// Matrix products and convolutions of balls, from those of plain doubles. u is 2^-53.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/certified/arithmetic.hpp"
#include "kernels/sums/sums.hpp"
#include "tensor/buffer.hpp"
#include "tensor/shape.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {
namespace {

using namespace primitive;
using std::int64_t;

/// Of one sum.
int64_t most_terms(const Primitive& primitive, const Shape& a, const Shape& b) {
  const auto* conv = std::get_if<Conv>(&primitive);
  if (conv == nullptr) return a.back();
  // The second operand is the filter, or for the filter's own side the response.
  return element_count(b) / b[conv->side == Conv::Side::response ? 0 : 1];
}

template <class Test>
bool any_element(const Tensor& x, const Test& test) {
  const Tensor dense = unrepeated(x).contiguous();
  return std::any_of(elements_of<double>(dense), elements_of<double>(dense) + dense.size(), test);
}

bool has_open_sign(const Balls& x, const Context& context) {
  const Balls plain = without_low(x, context);
  if (!plain.radius) return false;
  const Tensor highs = plain.high.contiguous(), radii = plain.radius->contiguous();
  return !std::equal(elements_of<double>(highs), elements_of<double>(highs) + highs.size(),
                     elements_of<double>(radii),
                     [](double high, double radius) { return radius == 0 || radius <= std::abs(high); });
}

}  // namespace

/// With c roundings, Σ a·b errs by at most c·u·|a|·|b|, by Cauchy and Schwarz, and the radii r and s add
/// |r|·(|b| + |s|) + |a|·|s|. No norm that is not zero is below 2^-400, which covers underflow. Every result
/// gets a radius, since a plain sum need not give a zero its sign.
Balls Arithmetic::plain_product(const Balls& a, const Balls& b, const Shape& shape) const {
  const auto rank = std::ssize(shape);
  const auto norms = [&](const Tensor& x, int64_t axis) {
    Shape lines = x.shape();
    lines[axis] = 1;
    const Tensor sums =
        rounded(Reduce{Reduction::sum, {axis}, true}, {one(loops_.raised_square, {x})}, {f64, lines});
    return broadcasted(rounded(Map{Unary::sqrt}, {sums}, sums.type()), shape);
  };
  const auto combined = [&](Binary function, const Tensor& x, const Tensor& y) {
    return rounded(Zip{function}, {x, y}, {f64, shape});
  };
  const Tensor y =
      kernels::evaluate(MatMul{}, std::array{a.high, b.high}, {f64, shape}, {context_.kernels, true});
  const Tensor rows = norms(a.high, rank - 1);
  Tensor columns = norms(b.high, rank - 2);
  const double relative = static_cast<double>(sums::plain_roundings(a.shape().back())) * unit;
  Tensor by_row = combined(Binary::mul, columns, number(relative, shape).high);
  if (b.radius) {
    const Tensor reach = norms(*b.radius, rank - 2);
    by_row = combined(Binary::add, by_row, reach);
    columns = combined(Binary::add, columns, reach);
  }
  const std::optional<Tensor> reach = a.radius ? std::optional(norms(*a.radius, rank - 1)) : std::nullopt;
  return {y, std::nullopt, one(loops_.radius_of_product, {y, rows, by_row, reach, columns})};
}

/// Each factor is a lead of so few bits that all sums of products of leads are exact, and a rest. The terms
/// with a rest are then summed plainly, and err by at most (terms + 4)·u of their magnitudes.
Balls Arithmetic::split_product(const Primitive& primitive, const Balls& a, const Balls& b,
                                const Shape& shape) const {
  const bool is_matrix = std::holds_alternative<MatMul>(primitive);
  const int64_t rank = a.high.rank(), terms = most_terms(primitive, a.shape(), b.shape());
  const int lead_bits = (52 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(terms)))) / 2;
  const double relative = static_cast<double>(2 * terms + 8) * unit;
  struct Parts {
    Tensor lead, rest, high, magnitude, error;
  };
  const auto split = [&](const Balls& x, int64_t depth) {
    const Tensor size = largest(x.high, is_matrix ? Axes{depth} : axis_range(0, rank));
    const std::vector<Tensor> parts =
        run(loops_.split_factor, {x.high, x.low, x.radius, size, std::ldexp(1, 51 - lead_bits), relative}, 5);
    return Parts{parts[0], parts[1], parts[2], parts[3], parts[4]};
  };
  const auto product = [&](const Tensor& x, const Tensor& y, const std::optional<Tensor>& addend) {
    if (!unless_zero(x) || !unless_zero(y)) return addend;
    std::vector operands{x, y};
    if (addend) operands.push_back(*addend);
    return std::optional(kernels::evaluate(primitive, operands, {f64, shape}, {context_.kernels, true}));
  };
  const Parts left = split(a, rank - 1), right = split(b, rank - 2);
  const Tensor none = number(0, shape).high;
  const Tensor lead = product(left.lead, right.lead, {}).value_or(none);
  // A NaN among the errors must spread, even to where the other factor is all zeros.
  const auto spreading = [&](const Tensor& error, const Tensor& size) {
    const bool is_lost = !unless_zero(size) && any_element(error, [](double x) { return std::isnan(x); });
    return is_lost ? number(0x1p-500, size.shape()).high : size;
  };
  const std::optional<Tensor> error =
      product(left.error, spreading(left.error, right.magnitude),
              product(spreading(right.error, left.magnitude), right.error, {}));
  if (!error) return Balls(lead);
  const Tensor rest = product(left.lead, right.rest, product(left.rest, right.high, {})).value_or(none);
  return zip(Binary::add, Balls(lead), {rest, std::nullopt, one(loops_.radius_of, {rest, *error, 0.0})});
}

/// `split_product` leaves out infinities and NaNs, and gives a zero any sign. The correctly rounded product
/// of the high parts has them right, if the signs of those are.
Balls Arithmetic::with_special_values(const Primitive& primitive, const Balls& a, const Balls& b,
                                      const Balls& y) const {
  const auto either = [&](const auto& test) {
    return any_element(a.high, test) || any_element(b.high, test);
  };
  const bool has_zero = any_element(y.high, [](double x) { return x == 0; });
  if (!has_zero && !either([](double x) { return !std::isfinite(x); })) return y;

  const bool is_open = has_open_sign(a, context_) || has_open_sign(b, context_);
  const bool has_infinity = either([](double x) { return std::isinf(x); });
  const Tensor plain = rounded(primitive, {a.high, b.high}, y.high.type()), none = number(0, y.shape()).high;
  const Tensor highs = y.high.contiguous(), lows = y.low.value_or(none).contiguous(),
               radii = y.radius.value_or(none).contiguous();
  TensorBuffer high(plain.type()), low(plain.type()), radius(plain.type());
  for (int64_t i = 0; i < plain.size(); ++i) {
    const double value = elements_of<double>(plain)[i], reach = elements_of<double>(radii)[i];
    const bool is_zero = elements_of<double>(highs)[i] == 0 && reach == 0,
               is_special = is_zero || !std::isfinite(value);
    high.data<double>()[i] = is_special ? value : elements_of<double>(highs)[i];
    low.data<double>()[i] = is_special ? 0 : elements_of<double>(lows)[i];
    radius.data<double>()[i] = !is_special                        ? reach
                               : is_open && is_zero && value == 0 ? 0x1p-1000
                               : is_open && has_infinity          ? std::nan("")
                                                                  : 0 * reach;
  }
  return {std::move(high).finish(), unless_zero(std::move(low).finish()),
          unless_zero(std::move(radius).finish())};
}

/// Finds the products that are far below 2^-800 and have a term that is not zero, such as those of weights
/// under a mask of -1e9.
Balls Arithmetic::with_unsigned_zeros(const Balls& a, const Balls& b, const Balls& y) const {
  const auto is_tiny = [](double x) { return x != 0 && std::abs(x) < 0x1p-780; };
  if (!any_element(a.high, is_tiny) && !any_element(b.high, is_tiny)) return y;
  const auto zipped = [&](Binary function, const Tensor& x, const Tensor& other) {
    return rounded(Zip{function}, {x, other}, {is_comparison(function) ? boolean : x.dtype(), x.shape()});
  };
  const auto size_and_count = [&](const Balls& x) {
    const Tensor none = number(0, x.shape()).high, size = rounded(Map{Unary::abs}, {x.high}, none.type());
    const Tensor radius = without_low(x).radius.value_or(none);
    const Tensor is_term = zipped(Binary::bit_and, zipped(Binary::greater, size, none),
                                  zipped(Binary::greater_equal, size, radius));
    return std::array{zipped(Binary::add, size, radius), rounded(Cast{f64}, {is_term}, none.type())};
  };
  const std::array left = size_and_count(a), right = size_and_count(b);
  const auto product = [&](std::size_t k) {
    return kernels::evaluate(MatMul{}, std::array{left[k], right[k]}, y.high.type(),
                             {context_.kernels, true});
  };
  const Tensor none = number(0, y.shape()).high;
  const Balls is_unsigned(zipped(Binary::bit_and,
                                 zipped(Binary::less, product(0), number(0x1p-802, y.shape()).high),
                                 zipped(Binary::greater, product(1), none)));
  return rearranged(
      Select{},
      std::array{is_unsigned, Balls(none, std::nullopt, number(unsigned_radius, y.shape()).high), y},
      y.shape());
}

Balls Arithmetic::contracted(const Primitive& primitive, std::span<const Balls> operands,
                             const Shape& shape) const {
  const Balls a{wide(operands[0].high), operands[0].low, operands[0].radius};
  const Balls b{wide(operands[1].high), operands[1].low, operands[1].radius};
  const bool is_matrix = std::holds_alternative<MatMul>(primitive);
  const auto rank = std::ssize(shape);
  const Balls y = [&] {
    if (is_matrix && tier_ == Tier::first) return plain_product(a, b, shape);
    if (!is_matrix || shape[rank - 1] != 1 || shape[rank - 2] != 1)
      return with_special_values(primitive, a, b, split_product(primitive, a, b, shape));
    const Balls terms =
        zip(Binary::mul, a, moved(b, [&](const Tensor& part) { return reshaped(part, a.shape()); }));
    return summed(Reduce{Reduction::sum, {rank - 1}, true}, {&terms, 1}, shape);
  }();
  Balls sum = operands.size() > 2 ? zip(Binary::add, y, operands[2]) : y;
  if (!is_matrix || tier_ == Tier::first) return sum;
  sum.radius = unless_zero(one(loops_.blurred, {sum.high, sum.low, sum.radius}));
  return operands.size() > 2 ? sum : with_unsigned_zeros(a, b, sum);
}

}  // namespace halfulp::kernels::certified
