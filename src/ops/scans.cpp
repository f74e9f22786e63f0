#include <halfulp/ops.hpp>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// x moved `distance` places on along the axis, with `fill` before it.
Value delayed(const Value& x, std::int64_t axis, std::int64_t distance, double fill) {
  Shape before(x.rank()), after(x.rank());
  before[axis] = distance;
  return pad(slice(x, axis, 0, -distance), before, after, fill);
}

/// x * 2^(512 * count), for whole counts. Past 3 either way, any result here has overflowed or vanished.
Value scaled_by(const Value& x, const Value& count) {
  const Value size = abs(count);
  const Value root =
      where(size < 1.0, 1.0, where(size < 2.0, 0x1p256, where(size < 3.0, 0x1p512, full_like(x, 0x1p768))));
  const Value up = where(count > 0.0, root, 1.0), down = where(count > 0.0, 1.0, root);
  return x * up * up / down / down;
}

/// By doubling, in log n passes.
Value doubled_products(Value x, std::int64_t axis) {
  for (std::int64_t distance = 1; distance < x.extent(axis); distance *= 2)
    x = x * delayed(x, axis, distance, 1);
  return x;
}

/// The product of a stretch could overflow where no prefix does, and then meet a zero. So powers of two are
/// taken out of the terms, which keeps each prefix between 2^-256 and 2^256, and are put back at the end. For
/// ordinary values they are all 1.
Value prefix_products(const Value& x, std::int64_t axis) {
  if (is_integer(x.dtype())) return doubled_products(x, axis);
  const Value size = abs(stop_gradient(x));
  const Value logarithms = log(where(isfinite(size) & (size > 0.0), size, 1.0));
  const Value counts = round(cumsum(logarithms, axis) / (512 * 0.6931471805599453));
  return scaled_by(doubled_products(scaled_by(x, delayed(counts, axis, 1, 0) - counts), axis), counts);
}

Value cumprod_recipe(const Call& call) {
  if (call[0].size() == 0) return call[0];
  const std::int64_t axis = call.integer("axis");
  const auto directed = [&](const Value& x) { return call.integer("reverse") != 0 ? flip(x, axis) : x; };
  const Value terms = directed(call[0]);
  return directed(prefix_products(call.integer("exclusive") != 0 ? delayed(terms, axis, 1, 1) : terms, axis));
}

/// By doubling too. The infinities are put back at the end, since two equal ones have no slopes.
Value logcumsumexp_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis"), extent = call[0].extent(axis);
  Value sums = finite(call[0]);
  for (std::int64_t distance = 1; distance < extent; distance *= 2) {
    const Value earlier = slice(sums, axis, 0, -distance);
    const Value merged = halfulp::apply("logaddexp", {earlier, slice(sums, axis, distance, extent)});
    sums = concat({slice(sums, axis, 0, distance), merged}, axis);
  }
  const auto so_far = [&](const Value& holds) { return cumsum(cast(holds, i64), axis) > 0.0; };
  const Value overflows = so_far(equal(call[0], infinity));
  const Value bounded = where(so_far(not_equal(call[0], -infinity)), sums, -infinity);
  return where(overflows & ~isnan(sums), infinity, bounded);
}

}  // namespace

Value idioms::products_before(const Value& x, std::int64_t axis) {
  return doubled_products(delayed(x, axis, 1, 1), axis);
}

template <>
std::vector<Builtin> builtins_of<Family::scan>() {
  constexpr std::int64_t yes = 1;
  return {{{"cumprod", cumprod_recipe},
           "prefix products; an exclusive one leaves out its own term",
           Form::along_axis,
           {{"x", false, Domain::numbers}},
           {parameters::flag("reverse"), parameters::flag("exclusive")},
           {{{"reverse", yes}}, {{"exclusive", yes}}}},
          {{"logcumsumexp", logcumsumexp_recipe}, "log(cumsum(exp(x)))", Form::along_axis, {{"x"}}}};
}

}  // namespace halfulp
