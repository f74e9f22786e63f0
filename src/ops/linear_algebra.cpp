// The linear algebra that ends in a fixed number of steps: LU, Cholesky and what is solved by them. A matrix
// that is singular, or not positive definite, gives infinities or NaNs.
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

constexpr int64_t end = std::numeric_limits<int64_t>::max();

Value rows(const Value& a, int64_t first, int64_t last = end) { return slice(a, -2, first, last); }
Value columns(const Value& a, int64_t first, int64_t last = end) { return slice(a, -1, first, last); }

/// The first operand, once it is known to be square and to fit the right-hand side, if there is one.
const Value& square(std::string_view name, const Call& c) {
  const bool is_square = c[0].rank() >= 2 && c[0].extent(-1) == c[0].extent(-2);
  if (!is_square) refuse_shapes(name, {c[0]}, "expected square matrices, [..., n, n]");
  if (c.size() > 1 &&
      extents_of(c[1], 0, std::max<int64_t>(c[1].rank() - 1, 0)) != extents_of(c[0], 0, c[0].rank() - 1))
    refuse_shapes(name, c.operands(), "expected [..., n, n] x [..., n, k], with the same leading extents");
  return c[0];
}

/// The row of a's last two axes that each place of `order` names.
Value rows_at(const Value& a, const Value& order) {
  return gather_elements(a, broadcast_like(unsqueeze(order, {-1}), a), -2);
}

/// 0, 1, ... `count` - 1, but with `first` and `other` exchanged.
Value exchange(int64_t count, int64_t first, const Value& other) {
  const Value places = iota(other, count), here = number(other, static_cast<double>(first));
  return where(equal(places, here), other, where(equal(places, other), here, places));
}

/// Below a pivot of zero there are only zeros.
Value nonzero(const Value& pivot) { return where(equal(pivot, 0.0), 1.0, pivot); }

Value pivot_order_recipe(const Call& c) {
  const int64_t size = require_bounded("pivot_order", "size", c.integer("size"), 0);
  if (c[0].rank() == 0 || c[0].extent(-1) > size)
    refuse_shapes("pivot_order", {c[0]}, "expected at most one pivot a row");
  Value order = broadcast(iota(c[0], size), joined(extents_of(c[0], 0, c[0].rank() - 1), {size}));
  for (int64_t k = 0; k < c[0].extent(-1); ++k)
    order = gather_elements(order, exchange(size, k, non_negative_index(columns(c[0], k, k + 1), size)), -1);
  return order;
}

/// Gives the exchanges of rows, or else the factors.
template <bool Pivots>
Value lu_recipe(const Call& c) {
  Value a = c[0];
  if (a.rank() < 2) refuse_shapes("lu", {a}, "expected matrices, [..., m, n]");
  Values pivots{broadcast(iota(a, 0), joined(batch_of(a), {0}))};
  for (int64_t k = 0; k < std::min(a.extent(-2), a.extent(-1)); ++k) {
    const Value candidates = rows(columns(a, k, k + 1), k, c.integer("pivot") != 0 ? end : k + 1);
    pivots.push_back(argmax(abs(candidates), -2) + static_cast<double>(k));
    a = rows_at(a, exchange(a.extent(-2), k, pivots.back()));
    const Value row = rows(a, k, k + 1), below = rows(a, k + 1);
    const Value factors = columns(below, k, k + 1) / nonzero(columns(row, k, k + 1));
    const Value rest = columns(below, k + 1) - factors * columns(row, k + 1);
    a = concat({rows(a, 0, k + 1), concat({columns(below, 0, k), factors, rest}, -1)}, -2);
  }
  return Pivots ? concat(pivots, -1) : a;
}

/// It reads only its triangle of a.
Value substituted(const Value& a, const Value& b, bool upper, bool unit_diagonal) {
  if (upper) return flip(substituted(flip(a, {-2, -1}), flip(b, -2), false, unit_diagonal), -2);
  Value solved = rows(b, 0, 0);
  for (int64_t k = 0; k < a.extent(-1); ++k) {
    const Value row = rows(a, k, k + 1), rest = matmul_add(-columns(row, 0, k), solved, rows(b, k, k + 1));
    solved = concat({solved, unit_diagonal ? rest : rest / columns(row, k, k + 1)}, -2);
  }
  return solved;
}

Value triangular_recipe(const Call& c) {
  return substituted(square("solve_triangular", c), c[1], c.integer("upper") != 0,
                     c.integer("unit_diagonal") != 0);
}

Value triangular_by_b(const Call& c, const Value& g) {
  return halfulp::apply("solve_triangular", {transpose(c[0]), g},
                        {{"upper", 1 - c.integer("upper")}, {"unit_diagonal", c.integer("unit_diagonal")}});
}

Value triangular_by_a(const Call& c, const Value& g) {
  const Value x = halfulp::apply("solve_triangular", c.operands(), c.attributes());
  const Value full = -matmul(triangular_by_b(c, g), x, {.b = true});
  return c.integer("upper") != 0 ? triu(full, c.integer("unit_diagonal"))
                                 : tril(full, -c.integer("unit_diagonal"));
}

Value solve(const Value& a, const Value& b) { return apply("solve", {a, b}); }

Value solve_recipe(const Call& c) {
  const Value lu = apply("lu", {square("solve", c)});
  const Value order = apply("pivot_order", {apply("lu_pivots", {c[0]})}, {{"size", lu.extent(-1)}});
  return substituted(lu, substituted(lu, rows_at(c[1], order), false, true), true, false);
}

Value solve_by_b(const Call& c, const Value& g) { return solve(transpose(c[0]), g); }
Value solve_by_a(const Call& c, const Value& g) {
  return -matmul(solve_by_b(c, g), solve(c[0], c[1]), {.b = true});
}

Value cholesky_recipe(const Call& c) {
  Value lower = columns(square("cholesky", c), 0, 0);
  for (int64_t k = 0; k < c[0].extent(-1); ++k) {
    const Value given = columns(c[0], k, k + 1);
    const Value column = matmul_add(-rows(lower, k), rows(lower, k, k + 1), rows(given, k), {.b = true});
    const Value root = sqrt(rows(column, 0, 1));
    lower = concat({lower, concat({zeros_like(rows(given, 0, k)), root, rows(column, 1) / root}, -2)}, -1);
  }
  return lower;
}

/// A determinant by Laplace's expansion, as [..., 1, 1].
Value expanded(const Value& a) {
  if (a.extent(-1) == 1) return a;
  Values terms;
  for (int64_t k = 0; k < a.extent(-1); ++k) {
    const Value minor = rows(concat({columns(a, 0, k), columns(a, k + 1)}, -1), 1);
    terms.push_back(columns(rows(a, 0, 1), k, k + 1) * expanded(minor) * (k % 2 == 0 ? 1.0 : -1.0));
  }
  return add_all(terms);
}

/// Signed pivots, whose product is the determinant. Each is the largest that is left, so a zero stands for a
/// whole block of zeros. Such a block is expanded, which keeps three derivatives right at a singular matrix.
Value determinant_factors(Value a) {
  const Shape batch = batch_of(a), one = joined(batch, {1, 1});
  Values factors{reshape(iota(a, 0, f64), joined(batch, {0, 1}))};
  for (int64_t extent = a.extent(-1); extent > 0; --extent) {
    const Value chosen = argmax(reshape(abs(a), joined(batch, {extent * extent})), -1, true);
    const Value row = chosen / static_cast<double>(extent), column = mod(chosen, static_cast<double>(extent));
    for (const Value& place : {row, column}) a = transpose(rows_at(a, exchange(extent, 0, place)));
    const Value top = rows(a, 0, 1), pivot = columns(top, 0, 1), vanishes = equal(pivot, 0.0);
    Value factor = where(reshape(equal(equal(row, 0.0), equal(column, 0.0)), one), pivot, -pivot);
    Value rest = columns(rows(a, 1), 1) - columns(rows(a, 1), 0, 1) / nonzero(pivot) * columns(top, 1);
    if (extent == 2 || extent == 3) {
      factor = where(vanishes, expanded(where(vanishes, a, 0.0)), factor);
      rest = where(vanishes, triu(full_like(rest, 1)), rest);
    }
    factors.push_back(factor);
    a = rest;
  }
  return squeeze(concat(factors, -2), Axes{-1});
}

Value log_abs_det_rule(const Call& c, const Value& g) {
  return solve(transpose(c[0]), triu(tril(broadcast_like(unsqueeze(g, {-2, -1}), c[0]))));
}

using Examples = std::vector<std::vector<Shape>>;

Builtin on_matrices(Recipe recipe, std::string_view summary, const std::vector<Builtin::Input>& operands,
                    const Examples& examples, const std::vector<Parameter>& attributes = {},
                    const std::vector<Attributes>& variants = {}) {
  return {std::move(recipe), summary, Form::layer, operands, attributes, variants, examples};
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::linear_algebra>() {
  using C = const Call&;
  using parameters::flag;
  constexpr int64_t no = 0, yes = 1;
  const Examples oblongs{{{3, 2}}, {{2, 2, 3}}}, squares{{{2, 1, 1}}, {{2, 2}}, {{3, 3}}};
  const Examples systems{{{2, 2, 2}, {2, 2, 1}}, {{3, 3}, {3, 2}}};
  const auto factors = [](const char* name, C c) { return determinant_factors(square(name, c)); };
  return {
      on_matrices({"lu", lu_recipe<false>}, "L below the diagonal and U in the rest, as LAPACK has them",
                  {{"a"}}, oblongs, {flag("pivot", true)}, {{{"pivot", no}}}),
      on_matrices({"lu_pivots", lu_recipe<true>}, "the row that `lu` exchanges each row with, from 0",
                  {{"a"}}, oblongs, {flag("pivot", true)}, {{{"pivot", no}}}),
      on_matrices({"pivot_order", pivot_order_recipe},
                  "the row of a matrix of `size` rows that each row of its `lu` stands for",
                  {{"pivots", false, Domain::integers, 0, 2}}, {{{2, 2}}}, {parameters::integer("size")},
                  {{{"size", int64_t{3}}}}),
      on_matrices({"solve_triangular", triangular_recipe, {triangular_by_a, triangular_by_b}},
                  "as solve, by one triangle of a", {{"a"}, {"b"}}, systems,
                  {flag("upper"), flag("unit_diagonal")}, {{{"upper", yes}}, {{"unit_diagonal", yes}}}),
      on_matrices({"solve", solve_recipe, {solve_by_a, solve_by_b}},
                  "the x of matmul(a, x) = b, for a[..., n, n] and b[..., n, k]", {{"a"}, {"b"}}, systems),
      on_matrices({"cholesky", cholesky_recipe}, "the lower factor, from the lower triangle of a",
                  {{.name = "a", .low = 0}}, squares),
      on_matrices({"det", [=](C c) { return prod(factors("det", c), -1); }}, "the determinant", {{"a"}},
                  squares),
      on_matrices({"det_sign", [=](C c) { return prod(sign(factors("det_sign", c)), -1); }},
                  "sign(det(a)), even where that is out of range", {{"a"}}, squares),
      on_matrices({"log_abs_det",
                   [=](C c) { return sum(log(abs(factors("log_abs_det", c))), -1); },
                   {log_abs_det_rule}},
                  "log(abs(det(a))), likewise", {{"a"}}, squares),
  };
}

}  // namespace halfulp
