#include <array>
#include <optional>

#include <halfulp/recipe.hpp>

#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"

namespace halfulp::rules {
namespace {

using namespace idioms;
using V = const Value&;

/// A rule that rounds at most once runs in the operand's dtype; any other is a composite.
enum Rounds : std::uint8_t { once, more };

bool is_jax(V x) { return x.conventions().kinks == Kinks::jax; }

Value abs_rule(V g, V x) { return where(equal(x, 0.0), is_jax(x) ? Operand(g) : Operand(0.0), g * sign(x)); }

Value erf_slope(V x) { return 2.0 * rsqrt(pi(x)) * gaussian(x, 1); }

/// 1 / sqrt(1 + x^2), scaled by a constant where the square would overflow.
Value asinh_slope(V x) {
  const Value scale = where(abs(x) > 0x1p500, 0x1p-600, full_like(x, 1));
  const Value scaled = finite(x) * scale;
  return where(isinf(x), 0.0, scale * rsqrt(scale * scale + scaled * scaled));
}

struct UnaryRow {
  Unary function;
  Domain domain;
  Rounds rounds = once;
  Value (*rule)(V g, V x) = nullptr;
};

constexpr std::array<UnaryRow, unary_count> unary_rows{{
    {Unary::neg, Domain::numbers, once, [](V g, V) { return -g; }},
    {Unary::abs, Domain::numbers, once, abs_rule},
    {Unary::recip, Domain::floats, more, [](V g, V x) { return -g / x / x; }},
    {Unary::sqrt, Domain::floats, more, [](V g, V x) { return g * (0.5 * rsqrt(x)); }},
    {Unary::rsqrt, Domain::floats, more, [](V g, V x) { return g * (-0.5 * rsqrt(x)) / x; }},
    {Unary::exp, Domain::floats, more, [](V g, V x) { return g * exp(x); }},
    {Unary::expm1, Domain::floats, more, [](V g, V x) { return g * exp(x); }},
    {Unary::log, Domain::floats, once, [](V g, V x) { return g / x; }},
    {Unary::log1p, Domain::floats, more, [](V g, V x) { return g / (1.0 + x); }},
    {Unary::sin, Domain::floats, more, [](V g, V x) { return g * cos(x); }},
    {Unary::cos, Domain::floats, more, [](V g, V x) { return -g * sin(x); }},
    {Unary::tan, Domain::floats, more, [](V g, V x) { return g / cos(x) / cos(x); }},
    {Unary::asin, Domain::floats, more, [](V g, V x) { return g * rsqrt(one_minus_square(x)); }},
    {Unary::acos, Domain::floats, more, [](V g, V x) { return -g * rsqrt(one_minus_square(x)); }},
    {Unary::atan, Domain::floats, more, [](V g, V x) { return g / (1.0 + finite(x) * finite(x)); }},
    {Unary::sinh, Domain::floats, more, [](V g, V x) { return g * cosh(x); }},
    {Unary::cosh, Domain::floats, more, [](V g, V x) { return g * sinh(x); }},
    {Unary::tanh, Domain::floats, more, [](V g, V x) { return g * sech_squared(x); }},
    {Unary::asinh, Domain::floats, more, [](V g, V x) { return g * asinh_slope(x); }},
    {Unary::acosh, Domain::floats, more, [](V g, V x) { return g * (rsqrt(x - 1.0) * rsqrt(x + 1.0)); }},
    {Unary::atanh, Domain::floats, more, [](V g, V x) { return g / one_minus_square(x); }},
    {Unary::sigmoid, Domain::floats, more, [](V g, V x) { return g * sigmoid_slope(x); }},
    {Unary::erf, Domain::floats, more, [](V g, V x) { return g * erf_slope(x); }},
    {Unary::erfc, Domain::floats, more, [](V g, V x) { return -g * erf_slope(x); }},
    {Unary::sign, Domain::numbers},
    {Unary::floor, Domain::numbers},
    {Unary::ceil, Domain::numbers},
    {Unary::trunc, Domain::numbers},
    {Unary::round, Domain::numbers},
    {Unary::isnan, Domain::numbers},
    {Unary::isinf, Domain::numbers},
    {Unary::invert, Domain::bits},
}};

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
  Rounds rounds = once;
  Value (*rule)(V g, V a, V b) = nullptr;
};
struct BinaryRow {
  Binary function;
  Domain domain;
  std::array<BinaryRule, 2> by_operand{};
};

constexpr BinaryRule unchanged{once, [](V g, V, V) { return g; }};

constexpr std::array<BinaryRow, binary_count> binary_rows{{
    {Binary::add, Domain::numbers, {unchanged, unchanged}},
    {Binary::sub, Domain::numbers, {{unchanged, {once, [](V g, V, V) { return -g; }}}}},
    {Binary::mul,
     Domain::numbers,
     {{{once, [](V g, V, V b) { return g * b; }}, {once, [](V g, V a, V) { return g * a; }}}}},
    {Binary::div,
     Domain::numbers,
     {{{once, [](V g, V, V b) { return g / b; }}, {more, [](V g, V a, V b) { return -g * (a / b) / b; }}}}},
    {Binary::pow, Domain::numbers, {{{more, pow_by_base}, {more, pow_by_exponent}}}},
    {Binary::maximum,
     Domain::any,
     {{{once, [](V g, V a, V b) { return winner_rule(g, a < b, equal(a, b)); }},
       {once, [](V g, V a, V b) { return winner_rule(g, b < a, equal(a, b)); }}}}},
    {Binary::minimum,
     Domain::any,
     {{{once, [](V g, V a, V b) { return winner_rule(g, a > b, equal(a, b)); }},
       {once, [](V g, V a, V b) { return winner_rule(g, b > a, equal(a, b)); }}}}},
    {Binary::mod,
     Domain::numbers,
     {{unchanged, {more, [](V g, V a, V b) { return divisor_rule(g, a, b, mod(a, b)); }}}}},
    {Binary::fmod,
     Domain::numbers,
     {{unchanged, {more, [](V g, V a, V b) { return divisor_rule(g, a, b, fmod(a, b)); }}}}},
    {Binary::equal, Domain::any},
    {Binary::not_equal, Domain::any},
    {Binary::less, Domain::any},
    {Binary::less_equal, Domain::any},
    {Binary::greater, Domain::any},
    {Binary::greater_equal, Domain::any},
    {Binary::bit_and, Domain::bits},
    {Binary::bit_or, Domain::bits},
    {Binary::bit_xor, Domain::bits},
    {Binary::shift_left, Domain::integers},
    {Binary::shift_right, Domain::integers},
}};

template <class Rows>
constexpr bool is_in_order(const Rows& rows) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (static_cast<std::size_t>(rows[i].function) != i) return false;
  }
  return true;
}
static_assert(is_in_order(unary_rows) && is_in_order(binary_rows));

const UnaryRow& row_of(Unary function) { return unary_rows.at(static_cast<std::size_t>(function)); }
const BinaryRow& row_of(Binary function) { return binary_rows.at(static_cast<std::size_t>(function)); }

const Recipe& recipe_of(Unary function) {
  static const std::vector<Recipe> recipes = [] {
    std::vector<Recipe> all;
    all.reserve(unary_count);
    for (const UnaryRow& row : unary_rows) {
      all.emplace_back(std::string(name_of(row.function)) + "_grad",
                       [&row](const Call& call) { return row.rule(call[0], call[1]); });
    }
    return all;
  }();
  return recipes[static_cast<std::size_t>(function)];
}

const Recipe& recipe_of(Binary function) {
  static const std::vector<Recipe> recipes = [] {
    std::vector<Recipe> all;
    all.reserve(binary_count);
    for (const BinaryRow& row : binary_rows) {
      all.emplace_back(std::string(name_of(row.function)) + "_grad", [&row](const Call& call) {
        return row.by_operand.at(call.integer("operand")).rule(call[0], call[1], call[2]);
      });
    }
    return all;
  }();
  return recipes[static_cast<std::size_t>(function)];
}

}  // namespace

TensorType shape(const Map& map, Operands operands) {
  const std::string_view name = name_of(map.function);
  require_count(name, operands, 1, 1);
  require_domain(name, operands[0], row_of(map.function).domain);
  const bool tests = map.function == Unary::isnan || map.function == Unary::isinf;
  return {tests ? boolean : operands[0].dtype(), operands[0].shape()};
}

bool has_derivative(Unary function) { return row_of(function).rule != nullptr; }

Value derivative(const Map& map, const Edge& edge) {
  const UnaryRow& row = row_of(map.function);
  return row.rounds == once ? row.rule(edge.g, edge.operand())
                            : recipe_of(map.function)({edge.g, edge.operand()});
}

TensorType shape(const Zip& zip, Operands operands) {
  const std::string_view name = name_of(zip.function);
  require_count(name, operands, 2, 2);
  require_same_type(name, operands[0], operands[1]);
  require_domain(name, operands[0], row_of(zip.function).domain);
  return {is_comparison(zip.function) ? boolean : operands[0].dtype(), operands[0].shape()};
}

Value derivative(const Zip& zip, const Edge& edge) {
  const BinaryRule& by_operand = row_of(zip.function).by_operand.at(edge.position);
  const Value& a = edge.operands[0];
  const Value& b = edge.operands[1];
  if (by_operand.rounds == once) return by_operand.rule(edge.g, a, b);
  return recipe_of(zip.function)({edge.g, a, b}, {{"operand", static_cast<std::int64_t>(edge.position)}});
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
