#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <fmt/core.h>

#include <halfulp/ops.hpp>

#include "fuzz/properties.hpp"
#include "fuzz/random.hpp"
#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "spec/structure.hpp"
#include "tensor/formats.hpp"

// Under `ideal` a step of 2^-56 is a real step, so central differences are good to some 30 digits. Each
// comparison is itself recorded and evaluated there, which needs only the precision that decides it.
namespace halfulp::fuzzing {
namespace {

using namespace primitive;

struct Resolution {
  double step;
  Ideal precision;
};
constexpr Resolution usual{0x1p-56, {.max_bits = 512}};
/// For a second look before a complaint: a function can turn many times within the usual step.
constexpr Resolution finest{0x1p-300, {.max_bits = 4096}};
/// A kink where three branches meet looks smooth along a third of all directions.
constexpr int confirming_directions = 16;

Value carried(const Value& x, DType dtype) { return cast(x, dtype, Cast::Mode::carrying); }
Value real(const Value& x) { return carried(x, f64); }

/// A graph as a function of real variables. Casts between floats do not round. What the graph holds constant,
/// by `stop_gradient` or by an operand without a cotangent, keeps the value that it has in `centre`.
Copier copy_as_real(const Case& tested, Tape& tape, const Values& variables, const Copier* centre) {
  const Graph& graph = tested.graph();
  const NodeId target = tested.target();
  const std::vector<bool> needed = graph.needed_for({&target, 1});
  Copier copier(graph, tape);
  auto variable = variables.begin();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation) {
      const bool varies = node.kind == Node::Kind::input && has_gradient(node.type.dtype);
      copier.give(id, varies ? carried(*variable++, node.type.dtype) : tape.constant(*node.value));
      continue;
    }
    if (!needed[id]) continue;
    Values operands = copier.of(node.operands);
    const Primitive* primitive = node.operation->primitive();
    for (std::size_t i = 0; centre != nullptr && i < operands.size(); ++i) {
      const bool held = primitive != nullptr
                            ? std::holds_alternative<StopGradient>(*primitive)
                            : is_floating(operands[i].dtype()) && !node.operation->has_cotangent(i);
      if (held) operands[i] = (*centre)[node.operands[i]];
    }
    const bool converts =
        primitive != nullptr && std::holds_alternative<Cast>(*primitive) && has_gradient(node.type.dtype);
    copier.give(id,
                converts ? carried(operands[0], node.type.dtype) : Recorder::apply(node.operation, operands));
  }
  return copier;
}

/// The length of a unit step from x: relative for a small x, which may lie beside a singularity.
double stride_at(double x) { return x == 0 ? 1 : std::min(std::abs(x), 1.0); }

Value flattened(const Values& parts) {
  Values flat;
  for (const Value& part : parts) flat.push_back(reshape(real(part), {part.size()}));
  return concat(flat, 0);
}

bool is_moderate(const Run& run) {
  for (const Binding& each : run.field()) {
    for (const double value : each.tensor.values()) {
      if (!(std::abs(value) <= 0x1p20 && (value == 0 || std::abs(value) >= 0x1p-30))) return false;
    }
  }
  return true;
}

/// Each further derivative of a product of n elements takes n times the memory.
bool is_affordable(const Graph& graph, NodeId wanted) {
  const auto is_small = [](const auto& step) { return element_count(step.type.shape) <= 1 << 15; };
  const std::vector<bool> needed = graph.needed_for({&wanted, 1});
  for (NodeId id = 0; id <= wanted; ++id) {
    const Node& node = graph.node(id);
    const Composite* composite = needed[id] && node.operation ? node.operation->composite() : nullptr;
    if (composite != nullptr && !std::ranges::all_of(composite->program().steps, is_small)) return false;
  }
  return true;
}

/// The values of `wanted` under `ideal`.
Run evaluated(const Network& network, const Symbols& wanted, const Resolution& resolution) {
  return network.plan({.roots = wanted, .numerics = resolution.precision}).run(network.parameters());
}

/// The same for the flags of a comparison. A second difference cancels most of the lowest precision, and the
/// largest cap that is tried in one pass nearly always decides it.
Run decided(const Network& network, const Symbols& flags, int order, const Resolution& resolution) {
  if (order <= 2 && resolution.step == usual.step) {
    Run quick = evaluated(network, flags, {usual.step, {.max_bits = 190}});
    if (std::ranges::none_of(flags, [&](Symbol flag) { return quick.enclosure(flag).has_value(); }))
      return quick;
  }
  return evaluated(network, flags, resolution);
}

bool is_surely(const Run& run, Symbol flag, std::int64_t position = 0) {
  const std::optional<Enclosure> enclosure = run.enclosure(flag);
  return run.of(flag).integer_at(position) != 0 &&
         (!enclosure || enclosure->uncertified.integer_at(position) == 0);
}

std::string shown(const Run& run, Symbol value, std::int64_t position = 0) {
  const std::optional<Enclosure> enclosure = run.enclosure(value);
  if (!enclosure || enclosure->uncertified.integer_at(position) == 0)
    return element_to_string(run.of(value), position);
  return fmt::format("about {:.6g}", (enclosure->lower.at(position) + enclosure->upper.at(position)) / 2);
}

/// phi(t) = <g, y> + <c, y^2> / 2 at y = f(x + t v). The square makes the cotangent depend on x, as it does
/// mid-graph.
class Line {
 public:
  Line(const Case& tested, const Probe& probe, Tape& tape, double step)
      : tested_(tested), tape_(tape), step_(step), random_(tested.seed, 2) {
    for (const NodeId id : tested.variables()) {
      const Tensor& given = *tested.graph().node(id).value;
      std::vector<double> point = given.values();
      std::vector<double> direction = random_.weights({f64, given.shape()}).values();
      for (std::size_t i = 0; i < point.size(); ++i) {
        direction[i] *= stride_at(point[i]);
        if (!probe.at_the_point) point[i] += stride_at(point[i]) * random_.real(0x1p-12, 0x1p-10);
      }
      point_.push_back(tape.constant(Tensor::of(given.shape(), point, f64)));
      direction_.push_back(tape.constant(Tensor::of(given.shape(), direction, f64)));
    }
    centre_.emplace(copy_as_real(tested, tape, point_, nullptr));
    const Shape& shape = tested.graph().node(tested.target()).type.shape;
    weights_ = {tape.constant(random_.weights({f64, shape})), tape.constant(random_.weights({f64, shape}))};
  }

  /// The central difference of that order, over steps of `width` times the step size.
  Value difference(int order, int width) {
    const double h = width * step_;
    if (order == 1) return (at(width) - at(-width)) / (2 * h);
    if (order == 2) return ((at(width) - at(0)) + (at(-width) - at(0))) / (h * h);
    if (order == 3) {
      return ((at(2 * width) - at(-2 * width)) - 2.0 * (at(width) - at(-width))) / (2 * h * h * h);
    }
    const auto even_part = [&](int steps) { return (at(steps) - at(0)) + (at(-steps) - at(0)); };
    return (even_part(2 * width) - 4.0 * even_part(width)) / (h * h) / (h * h);
  }

  Value derivative(const Differentiator& differentiator, const Probe& probe) {
    Value y = (*centre_)[tested_.target()];
    if (probe.way == Probe::Way::recipe) {
      const Case decomposed{decompose(tested_.network), tested_.seed};
      y = copy_as_real(decomposed, tape_, point_, nullptr)[decomposed.target()];
    }
    if (probe.way == Probe::Way::forward) {
      const Symbols point(point_.begin(), point_.end()), direction(direction_.begin(), direction_.end());
      Value change = phi(real(y));
      for (int order = 0; order < probe.order; ++order) change = tape_.jvp({change}, point, direction)[0];
      return change;
    }
    const Value direction = flattened(direction_);
    Value gradient =
        flattened(differentiator(tape_, y, carried(weights_[0] + weights_[1] * real(y), y.dtype()), point_));
    for (int order = 1; order < probe.order; ++order)
      gradient = flattened(differentiator(tape_, gradient, direction, point_));
    return sum(gradient * direction);
  }

 private:
  Value phi(const Value& y) const { return sum(y * (weights_[0] + 0.5 * weights_[1] * y)); }

  const Value& at(int steps) {
    if (const auto known = samples_.find(steps); known != samples_.end()) return known->second;
    Values moved;
    for (std::size_t i = 0; steps != 0 && i < point_.size(); ++i)
      moved.push_back(point_[i] + steps * step_ * direction_[i]);
    const NodeId target = tested_.target();
    const Value y = steps == 0 ? (*centre_)[target] : copy_as_real(tested_, tape_, moved, &*centre_)[target];
    return samples_.emplace(steps, phi(real(y))).first->second;
  }

  const Case& tested_;
  Tape& tape_;
  double step_;
  Random random_;
  Values point_, direction_, weights_;
  std::optional<Copier> centre_;
  std::map<int, Value> samples_;
};

/// The gradient by each variable under `exact`, with some leaves given other values.
std::vector<Tensor> exact_gradients(const Case& tested, const Differentiator& differentiator,
                                    const Tensor& cotangent, const std::map<NodeId, Tensor>& leaves = {}) {
  Tape tape(tested.graph().conventions());
  Copier copier(tested.graph(), tape);
  for (const auto& [id, value] : leaves) copier.give(id, tape.constant(value));
  const Value y = copier.copy_ancestry(tested.target());
  const Values gradients = differentiator(tape, y, tape.constant(cotangent), copier.of(tested.variables()));
  const Network network = std::move(tape).seal();
  const Run run = network.forward(network.parameters());
  std::vector<Tensor> results;
  for (const Value& gradient : gradients) results.push_back(run.of(gradient));
  return results;
}

Tensor times(double factor, const Tensor& tensor) {
  std::vector<double> values = tensor.values();
  for (double& value : values) value *= factor;
  return Tensor::of(tensor.shape(), values, tensor.dtype());
}

Comparison compare_along_a_line(const Case& tested, const Differentiator& differentiator, const Probe& probe,
                                const Resolution& resolution) {
  Tape tape(tested.graph().conventions());
  Line line(tested, probe, tape, resolution.step);
  const auto settles = [&](int order) {
    const Value fine = line.difference(order, 1);
    const Value drift = abs(fine - line.difference(order, 2));
    return drift <= 0x1p-36 * abs(fine) + 0x1p-48;
  };
  // A kink makes the second difference grow as the step shrinks, even where the first is the mean of two
  // slopes.
  Value smooth = settles(2);
  if (probe.order != 2) smooth = smooth & settles(probe.order);
  // Likewise a jump in a higher derivative, as in ELU's second at 0, shows only in the next difference. That
  // takes more precision, so it waits for the second look.
  if (probe.order > 1 && resolution.step == finest.step) smooth = smooth & settles(probe.order + 1);
  const Value expected = line.difference(probe.order, 1);
  const Value got = line.derivative(differentiator, probe);
  const Value error = abs(got - expected);
  const Value tolerance = 0x1p-30 * abs(expected) + 0x1p-40;
  // Within a graph, the chain rule itself can meet 0 * inf on a smooth function, and JAX's convention does at
  // 0^0.
  const bool forbids_nan = probe.at_the_point && tested.graph().conventions().kinks == Kinks::pytorch;
  const Value strays = forbids_nan ? ~(error <= tolerance) : (error > tolerance) & isfinite(got);
  const Value wrong = smooth & strays;

  const Network network = std::move(tape).seal();
  if (probe.order > 1 && !is_affordable(network.graph(), network.graph().id_of(wrong))) return {};
  const Run verdict = decided(network, {smooth, wrong}, probe.order, resolution);
  if (!is_surely(verdict, wrong))
    return {std::nullopt, is_surely(verdict, smooth) && !verdict.enclosure(wrong)};
  const Run values = evaluated(network, {got, expected}, resolution);
  constexpr std::array<std::string_view, 3> ways{"reverse mode", "forward mode", "the differentiated recipe"};
  return {fmt::format("along a random direction, {} gives {} for derivative {}, and differences give {}",
                      ways.at(static_cast<std::size_t>(probe.way)), shown(values, got), probe.order,
                      shown(values, expected)),
          true};
}

Complaint compare_slopes(const Case& tested, const Differentiator& differentiator,
                         const Resolution& resolution) {
  const Graph& graph = tested.graph();
  const DType dtype = graph.node(tested.target()).type.dtype;
  const NumberFormat& format = format_of(dtype);
  const std::vector<NodeId> variables = tested.variables();
  const std::vector<Tensor> gradients = exact_gradients(tested, differentiator, tested.cotangent());

  Tape tape(graph.conventions());
  Values point, expected, strays;
  for (const NodeId id : variables) point.push_back(real(tape.constant(*graph.node(id).value)));
  const Copier centre = copy_as_real(tested, tape, point, nullptr);
  const Value y = real(centre[tested.target()]);
  const Value g = real(tape.constant(tested.cotangent()));
  Value smooth = isfinite(y);
  // The step is small beside every operand, since one can set the scale on which another matters.
  Value h = full_like(y, resolution.step);
  for (const Value& operand : centre.of(graph.node(tested.target()).operands)) {
    if (!has_gradient(operand.dtype())) continue;
    smooth = smooth & isfinite(operand);
    h = where(isfinite(operand) & not_equal(operand, 0.0), minimum(h, resolution.step * abs(real(operand))),
              h);
  }
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const auto slope = [&](const Value& step) {
      Values moved = point;
      moved[i] = point[i] + step;
      return g * (real(copy_as_real(tested, tape, moved, &centre)[tested.target()]) - y) / step;
    };
    const Value right = slope(h), left = slope(-h);
    const Value middle = expected.emplace_back(0.5 * (right + left));
    // The longer step tells a jump, whose two sides can agree, from a slope.
    const Value doubt = abs(right - left) + abs(slope(3.0 * h) - right);
    smooth = smooth & (doubt <= 0x1p-30 * abs(middle) + 0x1p-40);
    const Value allowed =
        std::ldexp(1.0, 1 - format.precision) * abs(middle) + decode_float(1, dtype) + doubt;
    const Value error = abs(real(tape.constant(gradients[i])) - middle);
    const bool forbids_nan = graph.conventions().kinks == Kinks::pytorch;
    strays.push_back((abs(middle) < format.largest) & (forbids_nan ? ~(error <= allowed) : error > allowed));
  }
  Symbols wrong;
  for (const Value& each : strays) wrong.push_back(smooth & each);
  const Network network = std::move(tape).seal();
  const Run verdict = evaluated(network, wrong, resolution);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    for (std::int64_t position = 0; position < gradients[i].size(); ++position) {
      if (!is_surely(verdict, wrong[i], position)) continue;
      return fmt::format("where {} is {}, its gradient is {}, more than an ULP from {}",
                         graph.name_of(variables[i]),
                         element_to_string(*graph.node(variables[i]).value, position),
                         element_to_string(gradients[i], position),
                         shown(evaluated(network, {expected[i]}, resolution), expected[i], position));
    }
  }
  return std::nullopt;
}

}  // namespace

Comparison derivatives_match(const Case& tested, const Differentiator& differentiator, const Probe& probe) {
  if (tested.variables().empty() || !is_moderate(tested.forward())) return {};
  if (Comparison first = compare_along_a_line(tested, differentiator, probe, usual); !first.complaint)
    return first;
  for (int i = 1; probe.at_the_point && i <= confirming_directions; ++i) {
    const Case turned{tested.network, tested.seed + i};
    if (!compare_along_a_line(turned, differentiator, {probe.way, 1, true}, usual).judged) return {};
  }
  // `stop_gradient` can hold a graph on a kink beside its inputs too, where the whole may yet be smooth, as
  // in clip(stop_gradient(x), x, x). What a rule gives there is a convention.
  if (!probe.at_the_point && !compare_along_a_line(untied(tested), differentiator, probe, usual).complaint)
    return {};
  return compare_along_a_line(tested, differentiator, probe, finest);
}

bool is_elementwise(const Case& tested) {
  const Graph& graph = tested.graph();
  const Node& node = graph.node(tested.target());
  constexpr auto pointwise = spec::is_any_of<Map, Zip, Select>;
  if (tested.operations().size() != 1 || tested.variables().empty()) return false;
  for (const NodeId operand : node.operands) {
    if (graph.node(operand).type.shape != node.type.shape) return false;
  }
  // An operand used twice would add a rounding for the fan-in.
  if (graph.size() != node.operands.size() + 1) return false;
  if (const Primitive* primitive = node.operation->primitive()) return pointwise(*primitive);
  const std::vector<Program::Step>& steps = node.operation->composite()->program().steps;
  return std::ranges::all_of(steps, [&](const Program::Step& step) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    return primitive == nullptr || pointwise(*primitive) || std::holds_alternative<Cast>(*primitive) ||
           (std::holds_alternative<Broadcast>(*primitive) && steps[step.operands[0]].type.shape.empty());
  });
}

Complaint slopes_are_accurate(const Case& tested, const Differentiator& differentiator) {
  if (tested.graph().node(tested.target()).type.dtype == f64 || !is_elementwise(tested)) return std::nullopt;
  return compare_slopes(tested, differentiator, usual) ? compare_slopes(tested, differentiator, finest)
                                                       : std::nullopt;
}

Complaint unselected_operands_get_nothing(const Case& tested, const Differentiator& differentiator) {
  const Graph& graph = tested.graph();
  const Node& node = graph.node(tested.target());
  if (size_of(node.type.dtype) < 4 || !is_elementwise(tested)) return std::nullopt;
  // On random operands, a result that ignores one of them does so by its structure, and not by chance.
  Random random(tested.seed, 3);
  std::map<NodeId, Tensor> leaves;
  for (const NodeId id : node.operands) {
    if (is_floating(graph.node(id).type.dtype)) leaves.emplace(id, random.weights(graph.node(id).type));
  }
  const auto value_with = [&](NodeId scaled, double factor) {
    Tape tape(graph.conventions());
    Copier copier(graph, tape);
    for (const auto& [id, value] : leaves)
      copier.give(id, tape.constant(times(id == scaled ? factor : 1, value)));
    const Value y = copier.copy_ancestry(tested.target());
    const Network network = std::move(tape).seal();
    return network.forward(network.parameters()).of(y).values();
  };
  const std::vector<NodeId> variables = tested.variables();
  const std::vector<Tensor> gradients =
      exact_gradients(tested, differentiator, Tensor::filled(node.type, Draw::anywhere.high), leaves);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const std::vector<double> below = value_with(variables[i], 0.875), at = value_with(variables[i], 1),
                              above = value_with(variables[i], 1.125);
    for (std::size_t position = 0; position < at.size(); ++position) {
      if (below[position] == at[position] && above[position] == at[position] &&
          std::isnan(gradients[i].at(position))) {
        return fmt::format(
            "element {} does not depend on {}, yet an infinite cotangent gives it a NaN gradient", position,
            graph.name_of(variables[i]));
      }
    }
  }
  return std::nullopt;
}

}  // namespace halfulp::fuzzing
