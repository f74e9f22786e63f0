// Rewrites a region's steps as estimates, which estimate.hpp defines.
#include <algorithm>
#include <cmath>

#include "kernels/fused/propagation.hpp"
#include "kernels/fused/region.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace primitive;

Estimate in_dtype(NodeId node, DType dtype) {
  const NumberFormat& format = format_of(dtype);
  Estimate x{node};
  x.low = is_floating(dtype) ? format.min_exponent - format.precision + 1 : 0;
  x.high = format.max_exponent + 1;
  x.bits = std::min(format.precision, 53);
  x.sign = dtype == boolean ? 1 : 0;
  return x;
}

class Rewrite {
 public:
  /// If `measured`, a sum has an error only where it is rounded.
  Rewrite(const Region& region, std::span<const InputFacts> inputs, bool measured)
      : exact_(region.exact),
        inputs_(inputs),
        measured_(measured),
        narrows_(region.narrows()),
        writer_(region.columns) {
    for (const Node& node : exact_.nodes)
      values_.push_back(std::visit([&](const auto& action) { return rewrite(action, node); }, node.action));
  }

  Code stored(bool needs_radius) {
    Estimate y = values_[exact_.result];
    if (!y.has_error() && !y.may_be_unknown && !needs_radius) return code(y.node, {});
    // The floor of a sum that cancels is an error even of a zero.
    if (y.floor > 0) y = writer_.certain(y);
    const NodeId error = writer_.sum_of_terms(widened_terms(y, true));
    return code(y.node, {writer_.emit(Operation::radius, {error, y.node, writer_.constant(y.floor)})});
  }

  FirstTier rounded() {
    Estimate y = values_[exact_.result];
    if (y.floor > 0 || y.is_relative()) y = writer_.certain(y);
    if (y.is_relative() && !y.row_relative) return {code(y.node, {}), y.relative * margin};
    std::vector<NodeId> terms = widened_terms(y, false);
    if (terms.size() > 4) terms = {writer_.constant(1), writer_.sum_of_terms(terms)};
    terms.resize(4, writer_.constant(0));
    return {code(y.node, terms), y.relative * margin};
  }

  /// The two ends, if the result may be known to be a tie or to lie just beside one.
  std::optional<Code> ends() {
    const Node& last = exact_.nodes[exact_.result];
    const bool subtracts = is_zip(last, Binary::sub), adds = subtracts || is_zip(last, Binary::add);
    Estimate a = values_[adds ? last.operands[0] : exact_.result];
    Estimate b = adds ? values_[last.operands[1]] : on_.number(-0.0);
    if (subtracts) b = on_.negated(b);
    if (a.relative > 0) std::swap(a, b);
    if (a.relative > 0 || a.floor > 0 || (!adds && values_[exact_.result].relative > 0) ||
        std::min(a.high, b.high) > 960)
      return std::nullopt;
    // A faint term leaves the sum on its side of a, if a is zero or far larger.
    if (b.floor > 0)
      a = writer_.in_range(writer_.certain(a), std::ilogb(b.floor) + 60, a.high), b = writer_.certain(b);
    const bool per_row = writer_.is_per_row(a.node) && writer_.is_per_row(b.node);
    Estimate errors{a.node};
    for (const Estimate* x : {&a, &b}) {
      const std::vector<ErrorTerm> terms = writer_.absolute_terms(*x, per_row);
      errors.terms.insert(errors.terms.end(), terms.begin(), terms.end());
    }
    const std::vector<NodeId> operands{writer_.error(errors), a.node, b.node};
    return code(writer_.emit(Operation::lower_end, operands), {writer_.emit(Operation::upper_end, operands)});
  }

 private:
  std::vector<NodeId> widened_terms(Estimate y, bool with_relative) {
    y.relative *= margin;
    for (ErrorTerm& term : y.terms) term.factor *= margin;
    if (y.row_relative) y.terms.push_back({margin, std::exchange(y.row_relative, std::nullopt), y.node});
    return writer_.error_terms(y, with_relative);
  }

  Code code(NodeId result, std::vector<NodeId> others) {
    if (!exact_.nodes[exact_.result].per_row) {
      result = writer_.spread(result);
      for (NodeId& id : others) id = writer_.spread(id);
    }
    return {writer_.nodes(), result, others};
  }

  static bool is_zip(const Node& node, Binary function) {
    const auto* zip = std::get_if<Zip>(&node.action);
    return zip != nullptr && zip->function == function;
  }
  const Node& operand_of(const Node& node, std::size_t k) const { return exact_.nodes[node.operands[k]]; }
  const Estimate& value(const Node& node, std::size_t k) const { return values_[node.operands[k]]; }

  /// Whether it is x less the largest of x's row.
  bool is_below_top(const Node& node) const {
    if (!is_zip(node, Binary::sub) || !std::holds_alternative<Spread>(operand_of(node, 1).action))
      return false;
    const Node& top = operand_of(operand_of(node, 1), 0);
    const auto* reduce = std::get_if<ReduceRows>(&top.action);
    return reduce != nullptr && reduce->kind == Reduction::max && top.operands[0] == node.operands[0];
  }

  /// Whether it selects -x where x < 0, and x elsewhere.
  bool is_magnitude(const Node& select) const {
    const Node &test = operand_of(select, 0), &negative = operand_of(select, 1);
    const auto* map = std::get_if<Map>(&negative.action);
    return is_zip(test, Binary::less) && writer_.constant_of(value(test, 1).node) == 0 && map != nullptr &&
           map->function == Unary::neg && test.operands[0] == select.operands[2] &&
           negative.operands[0] == select.operands[2];
  }

  /// Such a sum may cancel, as in the rule of a softmax, and then the errors of its terms count for more.
  bool is_summed_in_a_product(const Node& factor) const {
    std::vector<bool> follows(exact_.nodes.size());
    follows[&factor - exact_.nodes.data()] = true;
    for (NodeId id = 0; id < follows.size(); ++id) {
      const Node& node = exact_.nodes[id];
      if (std::ranges::none_of(node.operands, [&](NodeId operand) -> bool { return follows[operand]; }))
        continue;
      if (std::holds_alternative<ReduceRows>(node.action) && is_zip(operand_of(node, 0), Binary::mul))
        return true;
      follows[id] = is_zip(node, Binary::mul) || is_zip(node, Binary::div);
    }
    return false;
  }

  /// An exact x is still unknown where a check of its range failed. Then `witness` is NaN, and so must y be.
  Estimate known_with(const Estimate& x, NodeId witness, Estimate y) {
    y.may_be_unknown = x.may_be_unknown;
    if (x.may_be_unknown) y.node = writer_.emit(Operation::if_known, {witness, y.node});
    return y;
  }

  Estimate rewrite(const Load& load, const Node& node) {
    const InputFacts& input = inputs_[load.input];
    if (input.uniform) {
      const auto [centre, radius] = *input.uniform;
      if (radius <= certain_error * std::abs(centre) && std::abs(centre) > 0x1p-900)
        return on_.number(centre, radius / std::abs(centre) * margin);
    }
    const bool is_real = input.has_radius && is_floating(input.dtype);
    Estimate x = in_dtype(writer_.load(load.input, node.per_row), is_real ? f64 : input.dtype);
    if (!input.has_radius) return x;
    const NodeId radius = writer_.load(load.input + inputs_.size(), node.per_row);
    x.may_be_unknown = true;
    if (is_real) {
      x.terms = {{1, {}, radius}};
      x.certain_to.reset();
    } else {
      x.node = writer_.emit(Binary::add, x.node, radius);
    }
    return x;
  }

  Estimate rewrite(const Constant& constant, const Node& /*node*/) { return on_.number(constant.value); }
  Estimate rewrite(const Spread& /*spread*/, const Node& node) { return value(node, 0); }
  Estimate rewrite(const Map& map, const Node& node) {
    const Estimate& x = value(node, 0);
    const bool of_softmax = map.function == Unary::exp && is_below_top(operand_of(node, 0)) &&
                            x.is_relative() && !x.row_relative && x.relative <= unit && x.floor == 0;
    return of_softmax && is_summed_in_a_product(node) ? on_.exponential_below_top(x)
                                                      : on_.map(map.function, x);
  }
  Estimate rewrite(const Select& /*select*/, const Node& node) {
    Estimate y = on_.select(value(node, 0), value(node, 1), value(node, 2));
    if (is_magnitude(node)) y.sign = 1;
    return y;
  }
  Estimate rewrite(const Round& round, const Node& node) {
    const Estimate& x = value(node, 0);
    return known_with(x, x.node, in_dtype(writer_.emit(round, {x.node}), round.dtype));
  }

  Estimate rewrite(const Zip& zip, const Node& node) {
    const Estimate &a = value(node, 0), &b = value(node, 1);
    if (is_comparison(zip.function)) return on_.compare(zip.function, a, b);
    switch (zip.function) {
      case Binary::add: return on_.add(a, b, false, measured_);
      case Binary::sub: {
        Estimate y = on_.add(a, b, true, measured_);
        if (is_below_top(node)) y.sign = -1;
        return y;
      }
      case Binary::mul: return product(node);
      case Binary::div: return on_.multiply(a, on_.map(Unary::recip, b));
      case Binary::maximum:
      case Binary::minimum: return on_.extreme(zip.function, a, b);
      case Binary::pow: return on_.power(a, exponent(operand_of(node, 1), b));
      case Binary::bit_and:
      case Binary::bit_or:
      case Binary::bit_xor: return on_.logic(zip.function, a, b);
      default: break;
    }
    // The remainder of exact operands is exact, or for `mod` takes one addition.
    Estimate y{writer_.emit(zip, {a.node, b.node}), zip.function == Binary::mod ? unit : 0};
    y.may_be_unknown = a.may_be_unknown || b.may_be_unknown;
    return y;
  }

  bool follows_inexact_extreme(const Node& node) const {
    if (!is_zip(node, Binary::sub) || !std::holds_alternative<Spread>(operand_of(node, 1).action))
      return false;
    const auto* reduce = std::get_if<ReduceRows>(&operand_of(operand_of(node, 1), 0).action);
    return reduce != nullptr && is_extreme(reduce->kind);
  }

  /// Whether the plain product, by one number for each row, leaves operand k's sign open anyway.
  bool stays_open(const Node& product, std::size_t k) const {
    const Estimate &x = value(product, k), &factor = value(product, 1 - k);
    return writer_.is_per_row(factor.node) && x.floor + factor.floor == 0 && x.low > -800 && x.high < 800;
  }

  Estimate product(const Node& node) {
    Estimate &a = values_[node.operands[0]], &b = values_[node.operands[1]];
    // A stored value may be summed later, where one NaN would spoil a whole line. And what has its own
    // largest element taken off is uncertain somewhere in every row.
    for (const std::size_t k : {0, 1}) {
      const bool is_lenient = !narrows_ || follows_inexact_extreme(operand_of(node, k));
      if (is_lenient && !value(node, k).certain_to && node.operands[0] != node.operands[1] &&
          !stays_open(node, k))
        return on_.multiply_openly(value(node, k), value(node, 1 - k));
    }
    // What has been made certain stays so for its later readers.
    if (!writer_.is_per_row(a.node) && !writer_.is_per_row(b.node))
      a = writer_.certain(a), b = writer_.certain(b);
    Estimate y = on_.multiply(a, b);
    if (const Node& first = operand_of(node, 0); is_zip(first, Binary::mul)) {
      // A square, by way of a multiple.
      for (const std::size_t k : {0, 1}) {
        if (first.operands[k] == node.operands[1] && writer_.constant_of(value(first, 1 - k).node))
          y.sign = value(first, 1 - k).sign;
      }
    }
    return y;
  }

  /// The rule of a power lowers its exponent by one, which must stay whole.
  Estimate exponent(const Node& node, const Estimate& plain) {
    const bool subtracts = is_zip(node, Binary::sub);
    if ((!subtracts && !is_zip(node, Binary::add)) || value(node, 0).has_error() ||
        value(node, 1).has_error())
      return plain;
    return on_.exactly(on_.add(value(node, 0), value(node, 1), subtracts, true));
  }

  Estimate rewrite(const ReduceRows& reduce, const Node& node) {
    const Estimate& x = value(node, 0);
    if (reduce.kind == Reduction::mean) return on_.mean(x);
    if (is_extreme(reduce.kind)) return on_.row_extreme(reduce.kind, x);
    if (is_index(reduce.kind))
      return known_with(x, writer_.emit(ReduceRows{Reduction::max}, {x.node}),
                        in_dtype(writer_.emit(reduce, {x.node}), i32));

    // The exponentials of a softmax have one term that is 1.
    const Node& terms = operand_of(node, 0);
    const auto* map = std::get_if<Map>(&terms.action);
    const bool has_one = map != nullptr && map->function == Unary::exp && is_below_top(operand_of(terms, 0));
    if (has_one && reduce.last_term == -1 && !value(operand_of(terms, 0), 0).has_error()) {
      // Its errors are relative ones even if sums are measured.
      Estimate shifted = on_.add(value(operand_of(terms, 0), 0), value(operand_of(terms, 0), 1), true, false);
      shifted.sign = -1;
      return on_.sum_past_one(on_.map(Unary::exp, shifted), shifted.node);
    }
    Estimate y = on_.sum(x, reduce.last_term);
    if (!has_one || reduce.last_term < 0) return y;
    y.low = -1;
    return writer_.in_range(y, y.low, y.high);
  }

  /// The others are the first tier's own.
  Estimate rewrite(const auto& /*action*/, const Node& /*node*/) { return on_.number(std::nan("")); }

  const Code& exact_;
  std::span<const InputFacts> inputs_;
  bool measured_, narrows_;
  NodeWriter writer_;
  Propagation on_{writer_};
  std::vector<Estimate> values_;  // by exact node
};

}  // namespace

FirstTier first_tier_of(const Region& region, std::span<const InputFacts> inputs) {
  Rewrite plain(region, inputs, false);
  if (!region.narrows()) return {plain.stored(region.sums_rows)};
  FirstTier tier = plain.rounded();
  tier.careful = Rewrite(region, inputs, true).ends();
  return tier;
}

}  // namespace halfulp::kernels::fused
