// A recipe's f64 result is rounded to a narrower dtype, so a value that is provably close to it mostly gives
// the same bits. The first tier estimates the elementary functions. A node that depends on an estimate is
// *approximate*, and this holds for its value y:
//
//   y or its bound is NaN; or the recipe's value has the sign of y and is within bound·2^-53·|y| of it.
//
// The bound is a constant, plus a node where it depends on the data. An operation adds 2 for its rounding
// here and in the recipe. Bounds stay below 2^-19 in relative terms, so over `most_nodes` operations the
// terms of second order stay within the hundredth that is added at the end.
#include "kernels/fused/region.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/elementwise/estimates.hpp"
#include "kernels/fused/rows.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace primitive;

constexpr std::size_t most_nodes = 1000;
/// Below this many elements the tier saves less than it costs to prepare.
constexpr std::int64_t fewest_elements = 32;

/// In units of 2^-53, and the same on each instruction set. Zero for a function with no estimate.
double estimate_error(Unary function) {
  return elementwise::estimate_of(Kernels::scalar, function).error * 0x1p53;
}

template <class Function>
bool is_among(Function function, std::initializer_list<Function> list) {
  return std::ranges::count(list, function) != 0;
}

/// Which nodes are never below zero, whatever the data.
std::vector<bool> never_negative(const std::vector<Node>& nodes) {
  std::vector<bool> known;
  for (const Node& node : nodes) {
    const auto operand = [&](std::size_t k) -> bool { return known[node.operands[k]]; };
    const auto of_map = [&](const Map& map) {
      const Unary f = map.function;
      if (f == Unary::log1p || f == Unary::tanh || f == Unary::erf) return operand(0);
      return f == Unary::exp || f == Unary::abs || f == Unary::sigmoid || f == Unary::erfc ||
             f == Unary::cosh;
    };
    // Not a quotient: -0 counts as not below zero, and 1 / -0 is.
    const auto of_zip = [&](const Zip& zip) {
      if (zip.function == Binary::mul && node.operands[0] == node.operands[1]) return true;
      if (zip.function == Binary::mul || zip.function == Binary::add) return operand(0) && operand(1);
      return is_comparison(zip.function);
    };
    known.push_back(
        std::visit(Overloaded{of_map, of_zip, [](const Constant& constant) { return constant.value >= 0; },
                              [&](const Select&) { return operand(1) && operand(2); },
                              [&](const Spread&) { return operand(0); },
                              [&](const ReduceRows& reduce) { return operand(0) && reduce.last_term >= 0; },
                              [](const auto&) { return false; }},
                   node.action));
  }
  return known;
}

class Rewrite {
 public:
  explicit Rewrite(const Region& region)
      : columns_(region.columns), exact_(region.exact.nodes), never_negative_(never_negative(exact_)) {
    std::vector<bool> may_be_approximate(exact_.size(), true);
    for (std::size_t id = exact_.size(); id-- > 0;) {
      if (may_be_approximate[id] && takes_approximate_operands(exact_[id])) continue;
      for (const NodeId operand : exact_[id].operands) may_be_approximate[operand] = false;
    }
    for (std::size_t id = 0; id < exact_.size(); ++id) {
      is_result_ = id == region.exact.result;
      values_.push_back(rewrite(exact_[id], may_be_approximate[id]));
    }
  }

  void install(Region& region) {
    const Value result = values_[region.exact.result];
    if (!result.approximate || largest_fixed_ > largest_bound) return;
    constexpr double unit = 1.01 * 0x1p-53;
    std::optional<NodeId> more;
    per_row_ = nodes_[result.node].per_row;
    if (result.varying) more = emit(Zip{Binary::mul}, {*result.varying, constant(unit)});
    region.first_tier.emplace(nodes_, result.node, result.fixed * unit, more);
    // Only its bound tells that a comparison met a NaN.
    region.unchecked = compares_ ? region.first_tier : Code(nodes_, result.node);
  }

 private:
  struct Value {
    NodeId node;
    bool approximate = false;
    double fixed = 0;
    std::optional<NodeId> varying;
    /// An absolute bound as well. It serves a later sum even where this one has cancelled to noise.
    std::optional<NodeId> absolute;
  };

  static bool takes_approximate_operands(const Node& node) {
    // Those that `map` and `zip` have a bound for.
    using enum Unary;
    using enum Binary;
    const auto of_map = [](const Map& of) {
      return is_among(of.function, {neg, abs, recip, sqrt, rsqrt, exp, log, log1p, tanh, sigmoid, erf});
    };
    const auto of_zip = [](const Zip& of) {
      return is_among(of.function, {add, sub, mul, div}) || is_comparison(of.function);
    };
    return std::visit(
        Overloaded{of_map, of_zip, [](const Select&) { return true; }, [](const Spread&) { return true; },
                   [](const ReduceRows& reduce) { return is_sum(reduce.kind); },
                   [](const auto&) { return false; }},
        node.action);
  }

  NodeId emit(const Node::Action& action, std::vector<NodeId> operands) {
    nodes_.push_back({action, std::move(operands), per_row_});
    return nodes_.size() - 1;
  }
  NodeId constant(double value) { return emit(Constant{value}, {}); }

  NodeId bound_of(const Value& x) {
    const NodeId fixed = constant(x.fixed);
    return x.varying ? emit(Zip{Binary::add}, {*x.varying, fixed}) : fixed;
  }

  /// |scale|·bound / |y|
  NodeId relative_bound(NodeId scale, NodeId bound, NodeId y) {
    const NodeId zero = constant(0);
    return emit(RelativeBound{}, {scale, bound, zero, zero, y});
  }

  Value rewrite(const Node& node, bool may_be_approximate) {
    per_row_ = node.per_row;
    std::vector<NodeId> operands;
    bool approximate = false;
    for (const NodeId operand : node.operands) {
      operands.push_back(values_[operand].node);
      approximate = approximate || values_[operand].approximate;
    }
    // A function of one value for each row is cheap enough as it is.
    if (const auto* map = std::get_if<Map>(&node.action)) {
      approximate = approximate || (may_be_approximate && !node.per_row && estimate_error(map->function) > 0);
    }
    if (!approximate) return {emit(node.action, std::move(operands))};

    const auto operand = [&](std::size_t k) { return values_[node.operands[k]]; };
    const bool same_sign = std::all_of(node.operands.begin(), node.operands.end(),
                                       [&](NodeId id) -> bool { return never_negative_[id]; });
    Value result = std::visit(
        Overloaded{
            [&](const Map& of) { return map(of.function, operand(0), same_sign); },
            [&](const Zip& of) { return zip(of.function, operand(0), operand(1), same_sign); },
            [&](const Select&) { return select(operand(0), operand(1), operand(2)); },
            [&](const ReduceRows& of) { return reduce(of, operand(0), same_sign && of.last_term >= 0); },
            [&](const auto&) { return spread(operand(0)); }},
        node.action);
    largest_fixed_ = std::max(largest_fixed_, result.fixed);
    return result;
  }

  /// An operand's error is multiplied by |x·f'(x) / f(x)|. That is at most |x| for exp and sigmoid, 1 /
  /// |f(x)| for log, |x / ((1 + x)·f(x))| for log1p, which is at most 1 from 0 up, and at most 1 for the
  /// others.
  Value map(Unary function, const Value& x, bool never_negative) {
    if (function == Unary::recip) return product(Binary::div, {constant(1)}, x);
    const double error = estimate_error(function);
    if (error == 0) return {emit(Map{function}, {x.node}), true, x.fixed + 2, x.varying};
    const NodeId y = emit(Estimated{function}, {x.node});
    if (x.approximate && (function == Unary::exp || function == Unary::sigmoid)) {
      return {y, true, error, relative_bound(x.node, bound_of(x), constant(1))};
    }
    if (x.approximate && function == Unary::log)
      return {y, true, error, relative_bound(constant(1), bound_of(x), y)};
    if (x.approximate && function == Unary::log1p && !never_negative) {
      const NodeId scale = emit(Zip{Binary::div}, {x.node, emit(Zip{Binary::add}, {x.node, constant(1)})});
      return {y, true, error, relative_bound(scale, bound_of(x), y)};
    }
    return {y, true, x.fixed + error, x.varying};
  }

  Value zip(Binary function, const Value& a, const Value& b, bool same_sign) {
    if (function == Binary::div && std::holds_alternative<Spread>(nodes_[b.node].action)) {
      return product(Binary::mul, a, reciprocal_of_spread(b));
    }
    if (function == Binary::mul || function == Binary::div) return product(function, a, b);
    if (is_comparison(function)) {
      // The sign of the difference is certain if it has a bound at all.
      compares_ = true;
      const NodeId doubt = *zip(Binary::sub, a, b, false).varying;
      return {emit(Zip{function}, {a.node, b.node}), true, 0, emit(Zip{Binary::mul}, {doubt, constant(0)})};
    }
    const NodeId y = emit(Guarded{function}, {a.node, b.node});
    if (function == Binary::add && same_sign && !a.varying && !b.varying) {
      return {y, true, std::max(a.fixed, b.fixed) + 2};
    }
    const auto error_of = [&](const Value& x) {
      return x.absolute ? std::pair(constant(1), *x.absolute) : std::pair(x.node, bound_of(x));
    };
    const auto [a_scale, a_bound] = error_of(a);
    const auto [b_scale, b_bound] = error_of(b);
    return {y, true, 2, emit(RelativeBound{}, {a_scale, a_bound, b_scale, b_bound, y})};
  }

  /// Divides once for each row.
  Value reciprocal_of_spread(const Value& x) {
    const NodeId each = nodes_[x.node].operands[0];
    per_row_ = true;
    const NodeId reciprocal = emit(Guarded{Binary::div}, {constant(1), each});
    per_row_ = false;
    return {emit(Spread{}, {reciprocal}), true, x.fixed + 1, x.varying};
  }

  Value product(Binary function, const Value& a, const Value& b) {
    std::optional<NodeId> varying = a.varying ? a.varying : b.varying;
    if (a.varying && b.varying) {
      const NodeId one = constant(1);
      varying = emit(RelativeBound{}, {one, *a.varying, one, *b.varying, one});
    }
    // A result that leaves the range of f64 rounds to the same zero or infinity either way.
    const bool safe = is_result_ || is_slight_scaling(a.node, b.node) || is_slight_scaling(b.node, a.node);
    const NodeId y = safe ? emit(Zip{function}, {a.node, b.node}) : emit(Guarded{function}, {a.node, b.node});
    return {y, true, a.fixed + b.fixed + 2, varying};
  }

  /// An estimate is exact, or within 2^±1010.
  bool is_slight_scaling(NodeId x, NodeId factor) const {
    const auto* constant = std::get_if<Constant>(&nodes_[factor].action);
    return std::holds_alternative<Estimated>(nodes_[x].action) && constant != nullptr &&
           std::abs(constant->value) >= 0x1p-8 && std::abs(constant->value) <= 0x1p8;
  }

  /// An approximate condition's bound is 0 or NaN.
  Value select(const Value& condition, const Value& a, const Value& b) {
    std::optional<NodeId> varying = condition.varying;
    if (a.varying || b.varying) {
      const NodeId zero = constant(0);
      varying = emit(Select{}, {condition.node, a.varying.value_or(zero), b.varying.value_or(zero)});
      if (condition.varying) varying = emit(Zip{Binary::add}, {*varying, *condition.varying});
    }
    return {emit(Select{}, {condition.node, a.node, b.node}), true, std::max(a.fixed, b.fixed), varying};
  }

  Value spread(const Value& x) {
    const auto spread_bound = [&](std::optional<NodeId> id) { return id ? emit(Spread{}, {*id}) : id; };
    return {emit(Spread{}, {x.node}), true, x.fixed, spread_bound(x.varying), spread_bound(x.absolute)};
  }

  /// The roundings of the sum, here and in the recipe, count as more error in each term.
  Value reduce(const ReduceRows& of, Value x, bool same_sign) {
    const double roundings = plain_sum_depth(columns_) + 1;
    x.fixed += roundings;
    Value sum{emit(PlainSum{of.last_term}, {x.node}), true, x.fixed};
    if (!same_sign || x.varying) {
      per_row_ = false;
      const NodeId errors = emit(Zip{Binary::mul}, {emit(Map{Unary::abs}, {x.node}), bound_of(x)});
      per_row_ = true;
      sum.fixed = 0;
      sum.absolute = emit(PlainSum{std::abs(of.last_term) * roundings}, {errors});
      sum.varying = relative_bound(*sum.absolute, constant(1), sum.node);
    }
    return of.kind == Reduction::sum ? sum
                                     : product(Binary::div, sum, {constant(static_cast<double>(columns_))});
  }

  std::int64_t columns_;
  const std::vector<Node>& exact_;
  std::vector<bool> never_negative_;
  std::vector<Value> values_;  // by exact node
  std::vector<Node> nodes_;
  bool per_row_ = false;  // of the nodes that are emitted next
  bool is_result_ = false;
  bool compares_ = false;
  double largest_fixed_ = 0;
};

}  // namespace

void add_first_tier(Region& region) {
  const DType dtype = region.type.dtype;
  if (dtype == f64 || !is_floating(dtype) || region.exact.nodes.size() > most_nodes ||
      region.rows * region.columns < fewest_elements) {
    return;
  }
  Rewrite(region).install(region);
}

}  // namespace halfulp::kernels::fused
