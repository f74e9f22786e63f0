// Decisions about balls, each of which is known or is not.
#include <cmath>

#include "kernels/certified/arithmetic.hpp"
#include "tensor/buffer.hpp"
#include "tensor/shape.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::certified {

using namespace primitive;
using std::int64_t;

/// One operand that is known can settle it.
Balls Arithmetic::logic(Binary function, const Balls& a, const Balls& b) const {
  Balls y = of_high_parts(Zip{function}, std::array{a, b}, boolean);
  const TensorType truths{boolean, a.shape()};
  const Tensor none = number(0, a.shape()).high;
  for (const Balls* x : {&a, &b}) {
    if (!y.radius) break;
    Tensor settles = function == Binary::bit_or ? x->high : rounded(Map{Unary::invert}, {x->high}, truths);
    if (x->radius)
      settles = rounded(Zip{Binary::bit_and},
                        {settles, rounded(Zip{Binary::equal}, {*x->radius, none}, truths)}, truths);
    y.radius = unless_zero(rounded(Select{}, {settles, none, *y.radius}, none.type()));
  }
  return y;
}

Balls Arithmetic::place_of_extreme(const Reduce& reduce, const Balls& x, const Shape& shape) const {
  const int64_t axis = reduce.axes[0], count = x.shape()[axis];
  Axes order = axis_range(0, x.high.rank());
  order.erase(order.begin() + axis);
  order.push_back(axis);
  const auto in_lines = [&](const std::optional<Tensor>& part) {
    return permuted(wide(part.value_or(number(0, x.shape()).high)), order).contiguous();
  };
  const Tensor highs = in_lines(x.high), lows = in_lines(x.low), radii = in_lines(x.radius);
  const double towards = reduce.kind == Reduction::argmax ? 1 : -1;
  TensorBuffer places({i64, shape}), doubts({f64, shape});
  for (int64_t line = 0; line < places.size(); ++line) {
    const double *high = elements_of<double>(highs) + line * count,
                 *low = elements_of<double>(lows) + line * count,
                 *radius = elements_of<double>(radii) + line * count;
    const auto key = [&](int64_t i) { return std::pair(towards * high[i], towards * low[i]); };
    int64_t best = 0;
    for (int64_t i = 1; i < count && !std::isnan(high[best]); ++i)
      best = std::isnan(high[i]) || key(i) > key(best) ? i : best;
    bool is_known = true;
    for (int64_t i = 0; i < count; ++i) {
      const double reach = radius[i] + radius[best], lows_apart = std::abs(low[i]) + std::abs(low[best]);
      const bool is_open =
          i != best && reach > 0 && std::abs(high[i] - high[best]) <= 2 * (reach + lows_apart);
      is_known = is_known && !std::isnan(reach) && !is_open;
    }
    places.data<int64_t>()[line] = best;
    doubts.data<double>()[line] = is_known ? 0 : std::nan("");
  }
  return {std::move(places).finish(), std::nullopt, unless_zero(std::move(doubts).finish())};
}

}  // namespace halfulp::kernels::certified
