// Sends each primitive to its rule, and holds the rules that need no sums and no calculus.
#include <algorithm>
#include <cmath>

#include "check/budget/flags.hpp"
#include "check/budget/levels.hpp"
#include "check/budget/matrix_unit.hpp"
#include "check/budget/quantiser.hpp"
#include "check/budget/ties/candidates.hpp"
#include "check/storage.hpp"
#include "engine/widened.hpp"
#include "spec/unary.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using Role = Estimate::Role;

/// A primitive that only moves elements moves their errors with them.
Estimate moved(const Step& step) {
  Estimate result{step.apply(step.values())};
  const auto any = [&](const auto& has) {
    return std::any_of(step.operands.begin(), step.operands.end(), has);
  };
  if (step.bounds && any([](const Estimate& x) { return x.worst.has_value(); })) {
    result.worst = step.apply_to([](const Estimate& x) { return x.worst; });
    result.sigma = step.apply_to([](const Estimate& x) { return x.sigma; });
  }
  for (const int channel : step.channels()) {
    if (!any([&](const Estimate& x) { return x.deviations.contains(channel); })) continue;
    result.deviations.emplace(channel, step.carried(channel));
  }
  if (step.operands.size() == 1) {
    result.role = step.operands[0].role;
    if (step.operands[0].centre) result.centre = step.apply({*step.operands[0].centre});
  }
  return result;
}

/// Where the two sides agree to within their errors, the backend may have either: it is at the corner of a
/// ReLU, or has the plain formula where a recipe has a better one. The errors then come from the noisier
/// side.
Estimate selected(const Step& step) {
  const Arrays& arrays = step.arrays();
  const Estimate &condition = step.operands[0], &a = step.operands[1], &b = step.operands[2];
  // A guard that puts a constant nowhere changes nothing.
  if (a.is_certain() != b.is_certain() && is_everywhere(condition.value, b.is_certain())) {
    const Estimate& taken = b.is_certain() ? a : b;
    Estimate result{arrays.wide(taken.value)};
    if (step.bounds) result.worst = taken.worst, result.sigma = taken.sigma;
    if (step.members) result.deviations = taken.deviations;
    return result;
  }
  Estimate result = moved(step);
  const auto by_condition = [&](const Tensor& other) {
    const std::array operands{Estimate{other}, a, b};
    return moved({step, step.primitive, operands, step.type});
  };
  if (step.is_certain()) return result;
  // In a derivative rule, a side that is surely not taken passes on no error, even if both sides are near
  // zero.
  const bool only_if_fragile = step.backward;
  if (!only_if_fragile ||
      (step.state->effort == Effort::branches_as_noise && !condition.alternatives.empty())) {
    Tensor gap = arrays.each(a.value, b.value, [](double x, double y) { return std::abs(x - y); });
    if (only_if_fragile) {
      Tensor changes = zeros(step.type.shape);
      for (const Alternative& other : condition.alternatives) {
        changes = arrays.added(changes, arrays.magnitudes(arrays.added(other.value, condition.value, -1)));
      }
      gap =
          arrays.each(gap, changes, [](double apart, double count) { return count > 0 ? apart : HUGE_VAL; });
    }
    const Tensor noisier =
        arrays.each(reach_of(a), reach_of(b), [](double x, double y) { return x > y ? x : -y; });
    const Tensor vote = arrays.each(
        gap, noisier, [](double apart, double reach) { return apart < std::abs(reach) ? reach : 0; });
    const Tensor side =
        arrays.each(condition.value, vote, [](double taken, double v) { return v == 0 ? taken : v > 0; });
    const Tensor sides = arrays.converted(side, boolean);
    Estimate errors = identical(sides, condition.value) ? result : by_condition(sides);
    result.worst = errors.worst;
    result.sigma = errors.sigma;
    for (auto& [channel, deviation] : errors.deviations) {
      if (channel < step.state->members) result.deviations.insert_or_assign(channel, deviation);
    }
  }
  // A rule may set its value at a tie apart, as abs's does. The flips of what that hides are valid there too.
  for (const Alternative& other : condition.alternatives) {
    if (!other.kink || !other.shared) continue;
    for (const auto& [channel, hidden] : by_condition(other.value).deviations) {
      if (channel < step.state->members) continue;
      Tensor& shown = result.deviations.at(channel);
      shown = arrays.each(shown, hidden, [](double x, double y) { return x != 0 ? x : y; });
    }
  }
  return result;
}

/// As in a softmax.
bool is_max_of_rows(const Step& step) {
  const auto* reduce = std::get_if<p::Reduce>(&step.primitive);
  const Tensor& x = step.operands[0].value;
  return reduce != nullptr && reduce->kind == p::Reduction::max && reduce->axes == Axes{x.rank() - 1} &&
         x.size() > 0;
}

/// How the `maxima` of the rows change in a channel. This stores no moved operand.
Tensor change_of_maxima(const Step& step, const Tensor& maxima, int channel) {
  const Estimate& x = step.operands[0];
  const BlockReader values(step.arrays().readable(x.value)), deviations(x.deviation(channel));
  const std::int64_t columns = x.value.shape().back();
  const Tensor tops = maxima.contiguous();
  TensorBuffer changes({f64, maxima.shape()});
  parallel_for(changes.size(), 1 + part_size / columns, [&](std::int64_t begin, std::int64_t end) {
    Block spare_x, spare_by, most;
    const std::int64_t width = std::min(columns, block_size);
    on_vectors([&] {
      for (std::int64_t row = begin; row < end; ++row) {
        std::fill_n(most.begin(), width, -HUGE_VAL);
        for (std::int64_t first = 0; first < columns; first += block_size) {
          const std::int64_t count = std::min(block_size, columns - first);
          for_lanes(count, [to = most.data(), a = values.read(row * columns + first, count, spare_x),
                            by = deviations.read(row * columns + first, count, spare_by)](std::int64_t i) {
            to[i] = std::max(+to[i], a[i] + by[i]);
          });
        }
        for (std::int64_t left = width; left > 1; left -= left / 2) {
          for_lanes(left / 2, [to = most.data(), from = &most[left - left / 2]](std::int64_t i) {
            to[i] = std::max(+to[i], +from[i]);
          });
        }
        changes.data<double>()[row] = most[0] - doubles_of(tops)[row];
      }
    });
  });
  return std::move(changes).finish();
}

/// Extremes and products of many elements, by evaluating them again at moved operands. An extreme is monotone
/// in each operand, and a product in each magnitude.
Estimate reevaluated(const Step& step, bool multiplies) {
  const Arrays& arrays = step.arrays();
  Estimate result{step.reference(step.values())};
  if (!step.carries() || result.value.size() == 0 || (step.is_certain() && !multiplies)) return result;
  using Member = std::optional<Tensor> Estimate::*;
  const auto reach = [&](Member spread) {
    const auto at = [&](double sign) {
      return step.apply_to([&](const Estimate& x) {
        const Tensor start = multiplies ? arrays.magnitudes(x.value) : x.value;
        return x.*spread && sign != 0 ? arrays.added(start, *(x.*spread), sign) : start;
      });
    };
    const Tensor middle = at(0);
    Tensor up = arrays.added(at(1), middle, -1);
    if (multiplies) return up;
    return arrays.each(up, arrays.added(middle, at(-1), -1),
                       [](double a, double b) { return std::max(a, b); });
  };
  if (!step.is_certain() && step.bounds) {
    result.worst = reach(&Estimate::worst);
    result.sigma = reach(&Estimate::sigma);
  }
  for (const int channel : step.is_certain() ? std::vector<int>() : step.channels()) {
    if (is_max_of_rows(step) && step.operands[0].deviations.contains(channel)) {
      result.deviations.emplace(channel, change_of_maxima(step, result.value, channel));
      continue;
    }
    const Tensor there = step.apply_to([&](const Estimate& x) {
      const std::optional<Tensor> by = x.deviation(channel);
      return by ? arrays.added(x.value, *by) : x.value;
    });
    result.deviations.emplace(channel, arrays.added(there, result.value, -1));
  }

  double count = 0;
  if (const auto* scatter = std::get_if<p::Scatter>(&step.primitive); scatter != nullptr && multiplies) {
    count = static_cast<double>(step.operands[2].value.shape()[scatter->axis]);
  } else if (multiplies) {
    const Tensor& x = step.operands[0].value;
    const bool reduces = std::holds_alternative<p::Reduce>(step.primitive);
    count = static_cast<double>(reduces ? x.size() / result.value.size() : x.shape().back());
  }
  const BlockReader values(result.value);
  const NumberFormat stored = step.stored();
  return with_local(step, result, [&](Tile& tile) {
    Block spare;
    const double* y = values.read(tile.first, tile.count, spare);
    for (std::int64_t i = 0; i < tile.count; ++i) {
      const double tiny = multiplies && y[i] != 0 ? underflow(stored) : 0;
      tile.local_worst[i] = std::expm1(count * stored.unit()) * std::abs(y[i]) + tiny;
      tile.local_sigma[i] = typical_rounding * std::sqrt(count) * stored.unit() * std::abs(y[i]) + tiny;
    }
  });
}

/// A flip is too long a step for the slope of a function, so the function is evaluated at its end.
Estimate mapped(const Step& step) {
  Estimate result = pointwise(step);
  const Arrays& arrays = step.arrays();
  const Estimate& x = step.operands[0];
  if (step.backward || !step.members || x.jumps == Jumps::none) return result;
  const Tensor here = step.apply({x.value});
  for (const auto& [channel, by] : x.deviations) {
    if (channel < step.state->members) continue;
    const Tensor there = step.apply({arrays.added(x.value, by)});
    result.deviations.insert_or_assign(channel, arrays.each(there, here, [](double a, double b) {
      return std::isfinite(a - b) ? a - b : 0;
    }));
  }
  return result;
}

/// A flip's channel sees later branches as frozen, and a function makes two flips more than their sum.
Jumps inherited_jumps(const Step& step) {
  Jumps jumps = Jumps::none;
  for (const Estimate& operand : step.operands) jumps = std::max(jumps, operand.jumps);
  const bool entangles = std::holds_alternative<p::Map>(step.primitive) || !is_floating(step.type.dtype);
  return jumps != Jumps::none && entangles ? Jumps::entangled : jumps;
}

Estimate floating_result(const Step& step) {
  const auto reducing = [&](p::Reduction kind) {
    return is_sum(kind) ? linear_sum(step) : reevaluated(step, !is_extreme(kind));
  };
  return std::visit(
      Overloaded{[&](const p::Map& map) {
                   return spec::record_of(map.function).is_step_function() ? branch(step) : mapped(step);
                 },
                 [&](const p::Zip&) { return pointwise(step); },
                 [&](const p::Select&) { return selected(step); },
                 [&](const p::Cast& cast) { return converted(step, cast); },
                 [&](const p::AddAll&) { return linear_sum(step); },
                 [&](const p::CumSum&) { return linear_sum(step); },
                 [&](const p::Fold&) { return linear_sum(step); },
                 [&](const p::Reduce& reduce) { return reducing(reduce.kind); },
                 [&](const p::Scatter& scatter) { return reducing(scatter.kind); },
                 [&](const p::ProdOfOthers&) { return reevaluated(step, true); },
                 [&](const p::MaxPool&) { return reevaluated(step, false); },
                 [&](const p::MatMul&) { return contraction(step); },
                 [&](const p::Conv&) { return contraction(step); }, [&](const auto&) { return moved(step); }},
      step.primitive);
}

/// Follows x - mean(x), its square and their sum, which two hypotheses are about.
void follow_variance(const Step& step, Estimate& result) {
  const Estimate &a = step.operands[0], &b = step.operands.back();
  if (const auto* reduce = std::get_if<p::Reduce>(&step.primitive)) {
    if (reduce->kind != p::Reduction::mean && reduce->kind != p::Reduction::sum) return;
    result.role = a.role == Role::squared ? Role::none : Role::mean;
    if (a.role == Role::squared && step.assumptions().unbiased_variance &&
        a.value.size() > result.value.size()) {
      const auto count = static_cast<double>(a.value.size()) / static_cast<double>(result.value.size());
      result.value = step.arrays().each(result.value, [count](double x) { return x * count / (count - 1); });
    }
  } else if (const auto* zip = std::get_if<p::Zip>(&step.primitive)) {
    const bool squares =
        (zip->function == p::Binary::mul && b.role == Role::centred) || zip->function == p::Binary::pow;
    if (zip->function == p::Binary::div && a.role == Role::mean) {
      result.role = Role::mean;
    } else if (zip->function == p::Binary::sub && b.role == Role::mean) {
      result.role = Role::centred;
      result.centre = a.role == Role::centred ? *a.centre : b.value;
    } else if (zip->function == p::Binary::mul && a.role == Role::centred && b.role == Role::none &&
               b.is_certain()) {
      result.role = Role::centred;
      result.centre = a.centre;
    } else if (squares && a.role == Role::centred) {
      result.role = Role::squared;
      result.centre = a.centre;
    }
  }
}

Estimate flushed(const StepContext& context, Estimate x) {
  if (!is_floating(x.value.dtype())) return x;
  const double smallest = context.working().smallest_normal();
  x.value =
      context.arrays().each(x.value, [smallest](double a) { return std::abs(a) < smallest ? 0 * a : a; });
  return x;
}

}  // namespace

bool rounds(const Primitive& primitive) {
  if (const auto* map = std::get_if<p::Map>(&primitive))
    return spec::record_of(map->function).result != spec::Result::exact;
  if (const auto* reduce = std::get_if<p::Reduce>(&primitive)) return !is_extreme(reduce->kind);
  return !only_moves(primitive) && !std::holds_alternative<p::Cast>(primitive) &&
         !std::holds_alternative<p::MaxPool>(primitive) &&
         primitive != Primitive(p::Zip{p::Binary::maximum}) &&
         primitive != Primitive(p::Zip{p::Binary::minimum});
}

Estimate of_primitive(const Step& given) {
  // Eager code reads narrow tensors, and a matrix unit narrow factors.
  std::vector<Estimate> operands(given.operands.begin(), given.operands.end());
  const bool computes = is_floating(given.type.dtype) && rounds(given.primitive);
  for (std::size_t k = 0; computes && given.is_narrow() && k < operands.size(); ++k) {
    StepContext context = given;
    context.salt = mixed(given.salt, 3);
    if (given.rounds_to_storage || (contracts(given.primitive) && k < 2))
      operands[k] = held_in(context, operands[k], given.storage());
  }
  const bool quantises = is_quantiser(given);
  if (quantises) operands[0] = with_zero_point(given);
  const Step step{given, given.primitive, operands, given.type};

  const bool has_own_rule = quantises && step.state->midpoints != Midpoints::as_branches;
  Estimate result = has_own_rule                   ? quantised(step)
                    : is_floating(step.type.dtype) ? floating_result(step)
                                                   : branch(step);
  result.jumps = std::max(result.jumps, inherited_jumps(step));
  if (!has_own_rule) {
    result.candidates = candidates_of(step);
    result.samples = samples_of(step);
  }
  follow_levels(step, result);
  if (!std::holds_alternative<p::Cast>(step.primitive))
    result.digits = computes ? step.stored().precision : 1;
  for (const Estimate& operand : operands) {
    result.may_branch = result.may_branch || operand.may_branch;
    if (!computes && !std::holds_alternative<p::Cast>(step.primitive) && is_floating(operand.value.dtype()))
      result.digits = std::max(result.digits, operand.digits);
  }
  if (!is_floating(step.type.dtype)) {
    result.digits = 53;
    return result;
  }
  add_jumps(step, result);
  follow_open_sums(step, result);
  if (step.assumptions().machine.unit) follow_units(step, result);
  if (step.assumptions().one_pass_variance || step.assumptions().unbiased_variance)
    follow_variance(step, result);
  return result;
}

Estimate propagate(const StepContext& context, const Graph& graph, const Node& node,
                   const std::optional<RecipeRole>& role, std::span<const Estimate> operands) {
  // A composite's operands enter it by casts.
  const bool reads_tensors = !role || std::get_if<p::Cast>(node.operation->primitive()) != nullptr;
  std::vector<Estimate> without_subnormals;
  if (context.assumptions().machine.flush_subnormals && reads_tensors) {
    for (const Estimate& operand : operands) without_subnormals.push_back(flushed(context, operand));
    operands = without_subnormals;
  }
  if (role) return of_recipe_step(context, *role, node, operands);
  if (const Primitive* primitive = node.operation->primitive())
    return of_primitive({context, *primitive, operands, node.type});
  return of_composite(context, graph, node, operands);
}

}  // namespace halfulp::checking
