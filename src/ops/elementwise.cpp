#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace primitive;

/// The operand that is a value, once the two are known to fit each other.
const Value& lead_of(std::string_view operation, const Operand& a, const Operand& b) {
  if (!a.value() && !b.value()) {
    throw DTypeError(std::string(operation) +
                     ": two plain numbers have no dtype; make one of them a constant");
  }
  if (a.value() && b.value()) Recorder::require_same(*a.value(), *b.value());
  return a.value() ? *a.value() : *b.value();
}

Shape joint_shape(std::string_view operation, const Operand& a, const Operand& b) {
  if (!a.value() || !b.value()) return lead_of(operation, a, b).shape();
  require_same_dtype(operation, *a.value(), *b.value());
  return broadcast_shapes(operation, a.value()->shape(), b.value()->shape());
}

Value stretched(const Operand& operand, const Value& lead, const Shape& shape) {
  if (operand.value()) return broadcast(*operand.value(), shape);
  return lead.constant(
      Tensor::filled({lead.dtype(), shape}, required_number(lead.dtype(), operand.number())));
}

Value clamp(const Call& call) { return minimum(maximum(call[0], call[1]), call[2]); }

// PyTorch gives all of the cotangent to x at a bound. JAX's halves come from differentiating the recipe.
Value clip_by_x(const Call& call, const Value& g) {
  return where((call[0] >= call[1]) & (call[0] <= call[2]), g, 0.0);
}
Value clip_by_low(const Call& call, const Value& g) {
  return where((call[0] < call[1]) & (call[1] <= call[2]), g, 0.0);
}
Value clip_by_high(const Call& call, const Value& g) {
  return where((call[0] > call[2]) | (call[1] > call[2]), g, 0.0);
}

}  // namespace

Value full_like(const Value& like, double number) {
  return like.constant(Tensor::filled(like.type(), required_number(like.dtype(), number)));
}
Value zeros_like(const Value& like) { return full_like(like, 0); }

Value map(Unary function, const Value& x) { return apply_primitive(Map{function}, {x}); }
Value operator-(const Value& x) { return neg(x); }
Value operator~(const Value& x) { return invert(x); }

Value isfinite(const Value& x) {
  return atomically(x, [&] {
    const Value not_a_number = isnan(x);
    return ~(not_a_number | isinf(x));
  });
}

Value step(const Value& x) {
  return atomically(x, [&] { return cast(x > 0.0, x.dtype()); });
}

Value stop_gradient(const Value& x) { return apply_primitive(StopGradient{}, {x}); }

Value cast(const Value& x, DType dtype, Cast::Mode mode) {
  if (x.dtype() == dtype && mode != Cast::Mode::saturating) return x;
  return apply_primitive(Cast{dtype, mode}, {x});
}

Value zip(Binary function, const Operand& a, const Operand& b) {
  const std::string_view name = name_of(function);
  const Value& lead = lead_of(name, a, b);
  return atomically(lead, [&] {
    const Shape shape = joint_shape(name, a, b);
    return apply_primitive(Zip{function}, {stretched(a, lead, shape), stretched(b, lead, shape)});
  });
}
Value operator+(const Operand& a, const Operand& b) { return zip(Binary::add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return zip(Binary::sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return zip(Binary::mul, a, b); }
Value operator/(const Operand& a, const Operand& b) { return zip(Binary::div, a, b); }
Value maximum(const Operand& a, const Operand& b) { return zip(Binary::maximum, a, b); }
Value minimum(const Operand& a, const Operand& b) { return zip(Binary::minimum, a, b); }
Value mod(const Operand& a, const Operand& b) { return zip(Binary::mod, a, b); }
Value fmod(const Operand& a, const Operand& b) { return zip(Binary::fmod, a, b); }
Value equal(const Operand& a, const Operand& b) { return zip(Binary::equal, a, b); }
Value not_equal(const Operand& a, const Operand& b) { return zip(Binary::not_equal, a, b); }
Value operator<(const Operand& a, const Operand& b) { return zip(Binary::less, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return zip(Binary::less_equal, a, b); }
Value operator>(const Operand& a, const Operand& b) { return zip(Binary::greater, a, b); }
Value operator>=(const Operand& a, const Operand& b) { return zip(Binary::greater_equal, a, b); }
Value operator&(const Operand& a, const Operand& b) { return zip(Binary::bit_and, a, b); }
Value operator|(const Operand& a, const Operand& b) { return zip(Binary::bit_or, a, b); }
Value operator^(const Operand& a, const Operand& b) { return zip(Binary::bit_xor, a, b); }
Value pow(const Operand& base, const Operand& exponent) { return zip(Binary::pow, base, exponent); }
Value shift_left(const Operand& x, const Operand& count) { return zip(Binary::shift_left, x, count); }
Value shift_right(const Operand& x, const Operand& count) { return zip(Binary::shift_right, x, count); }

template <>
std::vector<Builtin> builtins_of<Family::elementwise>() {
  return {{.recipe = {"clip", clamp, {clip_by_x, clip_by_low, clip_by_high}},
           .summary = "x held between the bounds; also of integers",
           .form = Form::elementwise,
           .operands = {{"x", false, Domain::any}, {"low", false, Domain::any}, {"high", false, Domain::any}},
           .signature = {{{parameters::value("x"), parameters::operand("low"), parameters::operand("high")},
                          [](const Arguments& a) { return clip(a[0], a.operand(1), a.operand(2)); }}},
           .jax_recipe = Recipe("clip", clamp)}};
}

Value clip(const Value& x, const Operand& low, const Operand& high) {
  return atomically(lead_of("clip", x, low), lead_of("clip", x, high), [&] {
    const Shape shape = broadcast_shapes("clip", joint_shape("clip", x, low), joint_shape("clip", x, high));
    return record_builtin("clip", {broadcast(x, shape), stretched(low, x, shape), stretched(high, x, shape)});
  });
}

Value where(const Value& condition, const Operand& a, const Operand& b) {
  const Value& lead = lead_of("where", a, b);
  return atomically(condition, lead, [&] {
    const Shape shape = broadcast_shapes("where", condition.shape(), joint_shape("where", a, b));
    return apply_primitive(
        Select{}, {broadcast(condition, shape), stretched(a, lead, shape), stretched(b, lead, shape)});
  });
}

Value add_all(const Values& terms) {
  if (terms.empty()) throw ShapeError("add_all: there are no terms");
  return atomically(terms[0], [&] {
    for (const Value& term : terms) Recorder::require_same(terms[0], term);
    return apply_primitive(AddAll{}, idioms::broadcast_together("add_all", terms));
  });
}

}  // namespace halfulp
