#include "data.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace halfulp::rounding {
namespace {

using fuzzing::Flavour;

double one_of(Random& random, std::initializer_list<double> choices) {
  return choices.begin()[random.between(0, std::ssize(choices) - 1)];
}

/// Changes a row of ordinary numbers. `style` is drawn once for the tensor, from 0 to 2.
void rewrite(std::span<double> row, Kind kind, std::size_t style, const NumberFormat& format,
             Random& random) {
  const auto finite = [&](double x) { return std::clamp(x, -format.largest, format.largest); };
  const auto any = [&]() -> double& { return row[random.between(0, std::ssize(row) - 1)]; };
  if (kind == Kind::ties) {
    for (double& x : row) {
      const double whole = one_of(random, {0, 1, 1, -1, 2, 3});
      x = whole + std::ldexp(random.between(-3, 3), (whole == 0 ? 0 : 1) - format.precision);
    }
  } else if (kind == Kind::constant_rows) {
    const double level = std::array{row[0], std::round(4 * row[0]), 0.0}.at(style);
    if (!random.one_in(4)) std::ranges::fill(row, level);
  } else if (kind == Kind::offset) {
    const double offset =
        finite(std::ldexp(one_of(random, {1, -1.5}), format.precision - std::array{8, 4, 1}.at(style)));
    for (double& x : row) x += offset;
  } else if (kind == Kind::cancelling) {
    for (std::size_t i = 0; i + 1 < row.size(); i += 2) {
      row[i] = finite(std::ldexp(row[i], static_cast<int>(style * random.between(0, 30))));
      row[i + 1] = -row[i];
    }
    const double small = std::ldexp(1, -static_cast<int>(random.between(0, 60)));
    if (random.one_in(2)) any() = small;
    double& moved = any();
    std::swap(moved, any());
  } else if (kind == Kind::masked) {
    const double mask =
        std::array{format.has_infinity ? -HUGE_VAL : -format.largest, finite(-1e9), -format.largest}.at(
            style);
    std::ranges::fill(row.subspan(random.between(0, std::ssize(row))), mask);
  } else if (kind == Kind::confident) {
    double& top = any();
    top = finite(top + std::array{40, 200, 10000}.at(style));
    if (random.one_in(4)) any() = top;
  }
}

}  // namespace

Tensor operand_of(Kind kind, const TensorType& type, Draw::Range range, Random& random) {
  if (!is_floating(type.dtype)) return random.tensor(type, Flavour::ordinary, range);
  if (kind <= Kind::special) return random.tensor(type, static_cast<Flavour>(kind), range);

  const std::vector<double> ordinary = random.tensor(type, Flavour::ordinary, range).values();
  std::vector<double> values = ordinary;
  const std::size_t length = type.shape.empty() ? 1 : type.shape.back(), style = random.between(0, 2);
  for (std::size_t start = 0; start < values.size(); start += length)
    rewrite(std::span(values).subspan(start, length), kind, style, format_of(type.dtype), random);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] < range.low || values[i] > range.high) values[i] = ordinary[i];
  }
  return Tensor::of(type.shape, values, type.dtype);
}

Tensor cotangent_of(Kind kind, const TensorType& type, Random& random) {
  const std::int64_t choice = random.between(0, 9);
  if (choice < 3) return random.weights(type);
  if (choice < 6) return Tensor::filled(type, 1);
  if (choice < 8) return operand_of(kind, type, Draw::anywhere, random);
  std::vector<double> values(element_count(type.shape));
  if (choice == 8 && !values.empty()) values[random.between(0, std::ssize(values) - 1)] = 1;
  return Tensor::of(type.shape, values, type.dtype);
}

}  // namespace halfulp::rounding
