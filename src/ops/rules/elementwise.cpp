#include <algorithm>
#include <numbers>
#include <optional>

#include <halfulp/recipe.hpp>

#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"
#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp::rules {
namespace {

using namespace idioms;
using V = const Value&;

/// A rule that rounds at most once runs in the operand's dtype; any other is a composite.
enum Rounds : std::uint8_t { once, more, no_rule };

bool is_jax(V x) { return x.conventions().kinks == Kinks::jax; }

Value abs_rule(V g, V x) { return where(equal(x, 0.0), is_jax(x) ? Operand(g) : Operand(0.0), g * sign(x)); }

/// JAX adds 1 to the result, which cancels below 0.
Value expm1_rule(V g, V x) { return g * (is_jax(x) ? computed_as(exp(x), stored(expm1(x)) + 1.0) : exp(x)); }

Value erf_slope(V x) { return 2.0 * rsqrt(pi(x)) * gaussian(x, 1); }

/// 1 / sqrt(1 + x^2), scaled by a constant where the square would overflow.
Value asinh_slope(V x) {
  const Value scale = where(abs(x) > 0x1p500, 0x1p-600, full_like(x, 1));
  const Value scaled = finite(x) * scale;
  return where(isinf(x), 0.0, scale * rsqrt(scale * scale + scaled * scaled));
}

Value expm1_by_tanh(V x) { return where(abs(x) < 0x1p-60, x, tanh(0.5 * x) * (exp(x) + 1.0)); }

Value log1p_by_log(V x) {
  // The second factor corrects for the rounding of the sum.
  const Value u = 1.0 + x;
  return where(equal(u, 1.0), x, where(x > 0x1p60, log(x), log(u) * (x / (u - 1.0))));
}

// For x >= 0, erfc(x) = (2x / pi) exp(-x^2) times the integral over t > 0 of exp(-t^2) / (t^2 + x^2). The
// midpoint rule with step 1/2 is off by exp(-4 pi^2), about 1e-17, once the pole at t = ix is accounted for:
// below x = 2 pi it adds 2 / (1 + exp(4 pi x)).
Value erfc_by_quadrature(V x) {
  constexpr double two_pi = 2 * std::numbers::pi;
  const Value a = abs(x);
  const Value tail = erfc_quadrature(a) + where(a < two_pi, 2.0 / (1.0 + exp(2 * two_pi * a)), 0.0);
  return where(x < 0.0, 2.0 - tail, tail);
}

/// Newton's step corrects for the rounding of the exponent.
Value cbrt_by_pow(V x) {
  const Value y = sign(x) * pow(abs(x), 1.0 / 3);
  return where(not_equal(x, 0.0) & isfinite(x), y + (x / (y * y) - y) / 3.0, x);
}

struct UnaryRow {
  using Function = Value (*)(V x);
  constexpr UnaryRow(Function step_function) : call(step_function) {}
  constexpr UnaryRow(Function f, Rounds how, Value (*by)(V, V), std::optional<Function> in_onnx = {})
      : call(f), rounds(how), rule(by), formula(in_onnx) {}

  Function call;
  Rounds rounds = no_rule;
  Value (*rule)(V g, V x) = nullptr;
  std::optional<Function> formula;
};

constexpr UnaryRow row_of(Unary function) {
  switch (function) {
    case Unary::neg: return {neg, once, [](V g, V) { return -g; }};
    case Unary::abs: return {abs, once, abs_rule};
    case Unary::recip: return {recip, more, [](V g, V x) { return -g / x / x; }};
    case Unary::sqrt: return {sqrt, more, [](V g, V x) { return g * (0.5 * rsqrt(x)); }};
    case Unary::rsqrt:
      return {rsqrt, more, [](V g, V x) { return g * (-0.5 * rsqrt(x)) / x; },
              [](V x) { return recip(sqrt(x)); }};
    case Unary::exp: return {exp, more, [](V g, V x) { return g * exp(x); }};
    case Unary::expm1: return {expm1, more, expm1_rule, expm1_by_tanh};
    case Unary::log: return {log, once, [](V g, V x) { return g / x; }};
    case Unary::log1p: return {log1p, more, [](V g, V x) { return g / (1.0 + x); }, log1p_by_log};
    case Unary::sin: return {sin, more, [](V g, V x) { return g * cos(x); }};
    case Unary::cos: return {cos, more, [](V g, V x) { return -g * sin(x); }};
    case Unary::tan: return {tan, more, [](V g, V x) { return g / cos(x) / cos(x); }};
    case Unary::asin: return {asin, more, [](V g, V x) { return g * rsqrt(one_minus_square(x)); }};
    case Unary::acos: return {acos, more, [](V g, V x) { return -g * rsqrt(one_minus_square(x)); }};
    case Unary::atan: return {atan, more, [](V g, V x) { return g / (1.0 + finite(x) * finite(x)); }};
    case Unary::sinh: return {sinh, more, [](V g, V x) { return g * cosh(x); }};
    case Unary::cosh: return {cosh, more, [](V g, V x) { return g * sinh(x); }};
    case Unary::tanh: return {tanh, more, [](V g, V x) { return g * sech_squared(x); }};
    case Unary::asinh: return {asinh, more, [](V g, V x) { return g * asinh_slope(x); }};
    case Unary::acosh: return {acosh, more, [](V g, V x) { return g * (rsqrt(x - 1.0) * rsqrt(x + 1.0)); }};
    case Unary::atanh: return {atanh, more, [](V g, V x) { return g / one_minus_square(x); }};
    case Unary::sigmoid: return {sigmoid, more, [](V g, V x) { return g * sigmoid_slope(x); }};
    case Unary::erf: return {erf, more, [](V g, V x) { return g * erf_slope(x); }};
    case Unary::erfc: return {erfc, more, [](V g, V x) { return -g * erf_slope(x); }, erfc_by_quadrature};
    case Unary::cbrt:
      return {cbrt, more, [](V g, V x) { return g / (3.0 * cbrt(x) * cbrt(x)); }, cbrt_by_pow};
    case Unary::sign: return {sign};
    case Unary::floor: return {floor};
    case Unary::ceil: return {ceil};
    case Unary::trunc:
      return {trunc, no_rule, nullptr, [](V x) { return where(x < 0.0, ceil(x), floor(x)); }};
    case Unary::round: return {round};
    case Unary::isnan: return {isnan};
    case Unary::isinf: return {isinf};
    case Unary::invert: return {invert};
  }
  throw UsageError("no such function");
}

// A step function has no rule, and any other has one. One that ONNX lacks has a formula.
static_assert(std::ranges::all_of(spec::unary_records, [](const spec::UnaryRecord& record) {
  const UnaryRow row = row_of(record.function);
  return (row.rounds == no_rule) == record.is_step_function() &&
         row.formula.has_value() != record.has_onnx_operator();
}));

Value pow_by_base(V g, V a, V b) {
  // x^0 is constant, also where 1/x is not finite. Elsewhere the plain form stays, for the mixed partials.
  const Value constant = equal(b, 0.0) & ~isfinite(recip(a));
  const Value lowered = is_jax(a) ? b - 1.0 : where(constant, 0.0, b - 1.0);
  // So large an exponent is even, and subtracting one from it is lost to rounding.
  const Value lost_sign = (a < 0.0) & (abs(b) > 0x1p53) & equal(fmod(lowered, 2.0), 0.0);
  return g * (where(lost_sign, -b, b) * pow(a, lowered));
}

Value pow_by_exponent(V g, V a, V b) {
  // Where the power vanishes, it outweighs the infinite logarithm.
  const Value vanishes = (equal(a, 0.0) & (b >= 0.0)) | (isinf(a) & (b < 0.0));
  return g * (pow(a, b) * log(where(vanishes, 1.0, a)));
}

/// A tie is shared equally, and both get all of it at a NaN.
Value winner_rule(V g, V loses, V ties) { return where(loses, 0.0, where(ties, 0.5 * g, g)); }

/// The divisor was taken away a whole number of times, and if that is none, it gets nothing.
Value divisor_rule(V g, V a, V b, V remainder) {
  const Value times = round((a - remainder) / b);
  return where(equal(times, 0.0), 0.0, -g * times);
}

struct BinaryRule {
  Rounds rounds;
  Value (*rule)(V g, V a, V b);
};

/// By the operand at `position`.
constexpr BinaryRule rule_of(Binary function, std::size_t position) {
  const auto pair = [&](BinaryRule by_a, BinaryRule by_b) { return position == 0 ? by_a : by_b; };
  constexpr BinaryRule unchanged{once, [](V g, V, V) { return g; }};
  switch (function) {
    case Binary::add: return unchanged;
    case Binary::sub: return pair(unchanged, {once, [](V g, V, V) { return -g; }});
    case Binary::mul:
      return pair({once, [](V g, V, V b) { return g * b; }}, {once, [](V g, V a, V) { return g * a; }});
    case Binary::div:
      return pair({once, [](V g, V, V b) { return g / b; }},
                  {more, [](V g, V a, V b) { return -g * (a / b) / b; }});
    case Binary::pow: return pair({more, pow_by_base}, {more, pow_by_exponent});
    case Binary::maximum:
      return pair({once, [](V g, V a, V b) { return winner_rule(g, a < b, equal(a, b)); }},
                  {once, [](V g, V a, V b) { return winner_rule(g, b < a, equal(a, b)); }});
    case Binary::minimum:
      return pair({once, [](V g, V a, V b) { return winner_rule(g, a > b, equal(a, b)); }},
                  {once, [](V g, V a, V b) { return winner_rule(g, b > a, equal(a, b)); }});
    case Binary::mod:
      return pair(unchanged, {more, [](V g, V a, V b) { return divisor_rule(g, a, b, mod(a, b)); }});
    case Binary::fmod:
      return pair(unchanged, {more, [](V g, V a, V b) { return divisor_rule(g, a, b, fmod(a, b)); }});
    case Binary::equal:
    case Binary::not_equal:
    case Binary::less:
    case Binary::less_equal:
    case Binary::greater:
    case Binary::greater_equal:
    case Binary::bit_and:
    case Binary::bit_or:
    case Binary::bit_xor:
    case Binary::shift_left:
    case Binary::shift_right: return {no_rule, nullptr};
  }
  throw UsageError("no such function");
}

// The switches have every enumerator, so they show one that was put past the count, and has no record.
template <int i>
concept HasUnaryRow = requires { typename std::bool_constant<row_of(static_cast<Unary>(i)).rounds == once>; };
template <int i>
concept HasBinaryRule =
    requires { typename std::bool_constant<rule_of(static_cast<Binary>(i), 0).rounds == once>; };
static_assert(!HasUnaryRow<unary_count> && !HasBinaryRule<binary_count>);

/// `rule(function, call)` of each function, as a composite.
template <class Records, class Rule>
std::vector<Recipe> recipes_of(const Records& records, Rule rule) {
  std::vector<Recipe> recipes;
  recipes.reserve(records.size());
  for (const auto& record : records) {
    recipes.emplace_back(std::string(record.name) + "_grad",
                         [&record, rule](const Call& call) { return rule(record.function, call); });
  }
  return recipes;
}

}  // namespace

Value call(Unary function, const Value& x) { return row_of(function).call(x); }

Value formula(Unary function, const Value& x) { return row_of(function).formula.value()(x); }

Value erfc_quadrature(const Value& magnitude) {
  const Value x = where(magnitude > 30.0, 30.0, magnitude);
  const Value t = (iota(x, 14, f64) + 0.5) * 0.5;
  const Value integral = sum(exp(-t * t) / (t * t + unsqueeze(x * x, {-1})), -1);
  // The square of the leading bits is exact.
  const Value leading = floor(x * 0x1p20) * 0x1p-20;
  return x / std::numbers::pi * integral * exp((leading - x) * (leading + x)) * exp(-leading * leading);
}

TensorType shape(const Map& map, Operands operands) {
  const std::string_view name = name_of(map.function);
  require_count(name, operands, 1, 1);
  const spec::UnaryRecord& record = spec::record_of(map.function);
  require_domain(name, operands[0], record.definition.domain);
  return {record.result == spec::Result::truth ? boolean : operands[0].dtype(), operands[0].shape()};
}

Value derivative(const Map& map, const Edge& edge) {
  static const std::vector<Recipe> recipes =
      recipes_of(spec::unary_records,
                 [](Unary function, const Call& call) { return row_of(function).rule(call[0], call[1]); });
  const UnaryRow row = row_of(map.function);
  if (row.rounds == once) return row.rule(edge.g, edge.operand());
  return recipes[static_cast<std::size_t>(map.function)]({edge.g, edge.operand()});
}

TensorType shape(const Zip& zip, Operands operands) {
  const std::string_view name = name_of(zip.function);
  require_count(name, operands, 2, 2);
  require_same_type(name, operands[0], operands[1]);
  require_domain(name, operands[0], spec::record_of(zip.function).definition.domain);
  return {is_comparison(zip.function) ? boolean : operands[0].dtype(), operands[0].shape()};
}

Value derivative(const Zip& zip, const Edge& edge) {
  static const std::vector<Recipe> recipes =
      recipes_of(spec::binary_records, [](Binary function, const Call& call) {
        return rule_of(function, call.integer("operand")).rule(call[0], call[1], call[2]);
      });
  const BinaryRule by_operand = rule_of(zip.function, edge.position);
  const Value& a = edge.operands[0];
  const Value& b = edge.operands[1];
  if (by_operand.rounds == once) return by_operand.rule(edge.g, a, b);
  return recipes[static_cast<std::size_t>(zip.function)](
      {edge.g, a, b}, {{"operand", static_cast<std::int64_t>(edge.position)}});
}

TensorType shape(const Select& /*select*/, Operands operands) {
  require_count("where", operands, 3, 3);
  require_domain("where", operands[0], Domain::booleans);
  require_same_type("where", operands[1], operands[2]);
  if (operands[0].shape() != operands[1].shape()) refuse_shapes("where", operands, "the shapes differ");
  return operands[1].type();
}

Value derivative(const Select& /*select*/, const Edge& edge) {
  const Value& condition = edge.operands[0];
  return edge.position == 1 ? where(condition, edge.g, 0.0) : where(condition, 0.0, edge.g);
}

TensorType shape(const Cast& cast, Operands operands) {
  require_count("cast", operands, 1, 1);
  return {cast.dtype, operands[0].shape()};
}

Value derivative(const Cast& /*cast*/, const Edge& edge) {
  require_gradient("cast", edge.operand().dtype());
  return apply_primitive(Cast{edge.operand().dtype(), Cast::Mode::carrying}, {edge.g});
}

TensorType shape(const StopGradient& /*stop*/, Operands operands) {
  require_count("stop_gradient", operands, 1, 1);
  return operands[0].type();
}

TensorType shape(const AddAll& /*add*/, Operands operands) {
  require_domain("add_all", operands[0], Domain::numbers);
  for (const Value& term : operands) require_same_type("add_all", operands[0], term);
  return operands[0].type();
}

Value derivative(const AddAll& /*add*/, const Edge& edge) { return edge.g; }

}  // namespace halfulp::rules
