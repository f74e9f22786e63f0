// RNN, GRU and LSTM. Each is one composite, whose recipe is unrolled over time.
#include <algorithm>
#include <array>
#include <sstream>

#include <fmt/core.h>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

enum class CellKind : int64_t { plain, gru, lstm };
enum class GateActivation : int64_t { sigmoid, tanh, relu };

CellKind kind_of(const Call& c) { return static_cast<CellKind>(c.integer("kind")); }

Value row(const Value& x, int64_t index) { return squeeze(slice(x, 0, index, index + 1), Axes{0}); }

/// One direction's pass from the first step to the last. Its attributes are those of the composite.
class Recurrence {
 public:
  enum Operand : std::size_t {
    projected,  ///< [steps, batch, gates * width]: the input's share of every gate, with the biases
    weights,    ///< [gates * width, width]
    initial,    ///< [1 or 2, batch, width]: the hidden state, then an LSTM's memory
    active,     ///< [steps, batch, 1]: where false, the state stays
    extra,      ///< an LSTM's peepholes, or the bias inside a GRU's reset
  };

  /// The hidden states before and after every step, then an LSTM's last memory: [steps + 1 or 2, batch,
  /// width].
  static Value record(const Values& operands, const Attributes& attributes) {
    static const Recipe recipe(
        "recurrence", [](const Call& c) { return Recurrence(c).states(); },
        {Rule(), [](const Call& c, const Value& g) { return Recurrence(c).weights_cotangent(g); }});
    return recipe(operands, attributes);
  }

 private:
  explicit Recurrence(const Call& call)
      : c_(call),
        width_(call[weights].extent(1)),
        gate_weights_(transpose(slice(call[weights], 0, 0, (is_gru() ? 2 : 4) * width_))),
        candidate_weights_(transpose(slice(call[weights], 0, 2 * width_, 3 * width_))) {}

  bool is_gru() const { return kind_of(c_) == CellKind::gru; }
  bool has_extra() const { return c_.size() > extra; }

  /// The part of the last axis for gates [first, last).
  Value gates(const Value& x, int64_t first, int64_t last) const {
    return slice(x, -1, first * width_, last * width_);
  }
  Value gate(const Value& x, int64_t which) const { return gates(x, which, which + 1); }

  Value unclipped(std::size_t which, const Value& x) const {
    const auto activation = static_cast<GateActivation>(c_.integers("activations").at(which));
    if (activation == GateActivation::sigmoid) return sigmoid(x);
    return activation == GateActivation::tanh ? tanh(x) : relu(x);
  }
  Value clipped(const Value& x) const {
    const double bound = c_.real("clip");
    return bound == idioms::infinity ? x : clip(x, -bound, bound);
  }
  Value activate(std::size_t which, const Value& x) const { return unclipped(which, clipped(x)); }
  /// One less the first activation, without cancelling where a sigmoid is near 1.
  Value complement(const Value& x) const {
    const bool logistic =
        static_cast<GateActivation>(c_.integers("activations").at(0)) == GateActivation::sigmoid;
    return logistic ? activate(0, -x) : 1.0 - activate(0, x);
  }

  Value gru_step(const Value& input, const Value& hidden) const {
    const Value both = matmul_add(hidden, gate_weights_, gates(input, 0, 2));
    const Value update = gate(both, 0), reset = activate(0, gate(both, 1));
    const Value recalled = has_extra()
                               ? gate(input, 2) + reset * matmul_add(hidden, candidate_weights_, c_[extra])
                               : matmul_add(reset * hidden, candidate_weights_, gate(input, 2));
    const Value fresh = complement(update) * activate(1, recalled);
    return fresh + activate(0, update) * hidden;
  }

  Values lstm_step(const Value& input, const Values& state) const {
    const Value all = matmul_add(state[0], gate_weights_, input);
    // The gates and the peepholes are in the order input, output, forget.
    const auto peeping = [&](int64_t which, const Value& memory) {
      const Value own = gate(all, which);
      return has_extra() ? own + gate(c_[extra], which) * memory : own;
    };
    const Value admit = peeping(0, state[1]);
    const Value forget =
        c_.integer("input_forget") != 0 ? complement(admit) : activate(0, peeping(2, state[1]));
    const Value kept = forget * state[1], candidate = activate(1, gate(all, 3));
    const Value memory = kept + activate(0, admit) * candidate;
    const Value output = activate(0, peeping(1, memory));
    return {output * unclipped(2, memory), memory};
  }

  /// As a recipe of its own, whose operands are one step's share of these.
  Value step() const {
    const Value &input = c_[projected], hidden = row(c_[initial], 0);
    const Value next = stack(kind_of(c_) == CellKind::lstm ? lstm_step(input, {hidden, row(c_[initial], 1)})
                             : is_gru()                    ? Values{gru_step(input, hidden)}
                                        : Values{activate(0, matmul_add(hidden, gate_weights_, input))});
    return c_.integer("ragged") != 0 ? where(c_[active], next, c_[initial]) : next;
  }

  Value states() const {
    static const Recipe recipe("recurrent_step", [](const Call& c) { return Recurrence(c).step(); });
    const Graph& graph = Recorder::of(c_[initial]).graph();
    // All steps share one operation, so that its rules are derived and kept once.
    std::shared_ptr<const Operation> operation;
    Values operands = c_.operands(), all{slice(c_[initial], 0, 0, 1)};
    Value& state = operands[initial];
    for (int64_t time = 0; time < c_[projected].extent(0); ++time) {
      operands[projected] = row(c_[projected], time);
      if (c_.integer("ragged") != 0) operands[active] = row(c_[active], time);
      state = operation ? Recorder::apply(operation, operands) : recipe(operands, c_.attributes());
      operation = graph.node(graph.id_of(state)).operation;
      all.push_back(slice(state, 0, 0, 1));
    }
    all.push_back(slice(state, 0, 1, 2));
    return concat(all, 0);
  }

  /// One product over all steps. The differentiated recipe would hold a matrix of this size for each step.
  Value weights_cotangent(const Value& g) const {
    const Value all = record(c_.operands(), c_.attributes());
    const Value by_gate = pullback(all, projected, g), hidden = slice(all, 0, 0, by_gate.extent(0));
    const auto summed_outer = [](const Value& a, const Value& b) {
      const int64_t rows = a.extent(0) * a.extent(1);
      const Value left = reshape(a, {rows, a.extent(2)});
      return matmul(left, reshape(b, {rows, b.extent(2)}), {.a = true});
    };
    if (!is_gru()) return summed_outer(by_gate, hidden);
    const Value reset_weights = gate(gate_weights_, 1);
    const Value reset = activate(0, matmul_add(hidden, reset_weights, gate(c_[projected], 1)));
    const Value candidate = gate(by_gate, 2);
    return concat(
        {summed_outer(gates(by_gate, 0, 2), hidden),
         has_extra() ? summed_outer(candidate * reset, hidden) : summed_outer(candidate, reset * hidden)},
        0);
  }

  const Call& c_;
  int64_t width_;
  Value gate_weights_, candidate_weights_;  // transposed; the second is a GRU's
};

// The operands of the composite. The call has its initial states apart.
enum Part : std::size_t { data, input_weights, state_weights, biases, lengths, initial_states, peepholes };

/// [steps + states, batch, width]: the outputs over time, then the last states.
Value one_direction(const Call& c, const Value& x, const Value& active, int64_t direction) {
  const int64_t steps = x.extent(0), all = c[state_weights].extent(1), width = c[state_weights].extent(2);
  const bool backwards = c.integer("reverse") != 0 || direction == 1;
  const auto in_order = [&](const Value& sequence) { return backwards ? flip(sequence, 0) : sequence; };

  const Value bias = row(c[biases], direction);
  Value outer_bias = slice(bias, 0, all, 2 * all);
  OptionalValue extra;
  if (c.size() > peepholes) extra = row(c[peepholes], direction);
  if (c.integer("linear_before_reset") != 0) {
    extra = slice(outer_bias, 0, 2 * width, all);
    outer_bias = pad(slice(outer_bias, 0, 0, 2 * width), {0}, {width});
  }
  outer_bias = slice(bias, 0, 0, all) + outer_bias;
  const Value weights = row(c[input_weights], direction);
  Values operands{in_order(linear(x, weights, outer_bias)), row(c[state_weights], direction),
                  row(c[initial_states], direction), in_order(active)};
  if (c.integer("starts_at_zero") != 0)
    operands[Recurrence::initial] = zeros_like(operands[Recurrence::initial]);
  if (extra) operands.push_back(*extra);

  const Shape& named = c.integers("activations");
  const int64_t count = std::ssize(named) / c[state_weights].extent(0);
  Attributes attributes = c.attributes();
  std::erase_if(attributes, [](const Attribute& a) { return a.name == "activations"; });
  attributes.push_back(
      {"activations", Shape(named.begin() + direction * count, named.begin() + (direction + 1) * count)});

  const Value states = Recurrence::record(operands, attributes);
  const Value outputs = in_order(slice(states, 0, 1, steps + 1)),
              last = slice(states, 0, steps, states.extent(0));
  if (c.integer("ragged") == 0) return concat({outputs, last}, 0);
  // A sequence of no steps ends in zeros, not in its initial state, as in ONNX Runtime.
  return concat({where(active, outputs, 0.0), where(unsqueeze(c[lengths] > 0.0, {1}), last, 0.0)}, 0);
}

/// [steps + states, directions, batch, width]
Value all_directions(const Call& c) {
  const int64_t steps = c[data].extent(0);
  // Looking each length up refuses one that is out of range.
  const Value counts = gather(iota(c[data], steps + 1), idioms::non_negative_index(c[lengths], steps + 1));
  const Value active = positions_along(counts, steps, 0, 3) < unsqueeze(counts, {1});
  // What lies past a sequence's end must not reach a gradient, even as a NaN.
  const Value x = c.integer("ragged") != 0 ? where(active, c[data], 0.0) : c[data];
  Values results;
  for (int64_t direction = 0; direction < c[state_weights].extent(0); ++direction) {
    results.push_back(one_direction(c, x, active, direction));
  }
  return stack(results, 1);
}

// Each operand of a composite has a rule of its own, and each such rule would go back through all the steps.
// So the floats travel as one vector, and the attributes "0", "1", ... hold their shapes.
Value packed(const Values& operands, Attributes& attributes) {
  Values vectors;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    attributes.push_back({std::to_string(i), operands[i].shape()});
    if (i != lengths) vectors.push_back(reshape(operands[i], {operands[i].size()}));
  }
  attributes.push_back({"operands", std::ssize(operands)});
  return concat(vectors, 0);
}

/// Of (the `packed` vector, the lengths).
Value unpacking_recipe(const Call& c) {
  Values operands;
  for (int64_t i = 0, start = 0; i < c.integer("operands"); ++i) {
    const Shape& shape = c.integers(std::to_string(i));
    const int64_t end = i == lengths ? start : start + element_count(shape);
    operands.push_back(i == lengths ? c[1] : reshape(slice(c[0], 0, start, end), shape));
    start = end;
  }
  return all_directions(Call(operands, c.attributes(), c.dtype()));
}

struct Cell {
  std::string_view name;
  CellKind kind;
  int64_t gates, states;
  std::string_view activations;  ///< by default
};

Shape activations_in(std::string_view operation, const std::string& text) {
  constexpr std::array<std::string_view, 3> known{"sigmoid", "tanh", "relu"};
  Shape activations;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    activations.push_back(std::ranges::find(known, word) - known.begin());
    if (activations.back() < std::ssize(known)) continue;
    throw ValueError(
        fmt::format("{}: unknown activation {}; use sigmoid, tanh or relu", operation, in_quotes(word)));
  }
  return activations;
}

/// Those of each direction in turn.
Shape activations_of(const Cell& cell, const std::string& text, int64_t directions) {
  const Shape usual = activations_in(cell.name, std::string(cell.activations)),
              named = activations_in(cell.name, text);
  Shape all = named.empty() ? usual : named;
  if (directions == 2 && all.size() == usual.size()) all = joined(all, all);
  if (std::ssize(all) == directions * std::ssize(usual)) return all;
  throw ValueError(
      fmt::format("{}: it needs {} activations, or as many for each direction", cell.name, usual.size()));
}

Values record_cells(const Cell& cell, const Arguments& a) {
  enum Direction : int64_t { forward, reverse, bidirectional };
  const Value &x = a[data], &recurrent = a[state_weights];
  if (x.rank() != 3 || recurrent.rank() != 3) {
    refuse_shapes(cell.name, {x, recurrent},
                  "expected [steps, batch, inputs] and [directions, gates * width, width]");
  }
  if (!(a.real("clip") >= 0)) throw ValueError(fmt::format("{}: clip must not be negative", cell.name));
  const int64_t directions = a.integer("direction") == bidirectional ? 2 : 1, width = recurrent.extent(2);
  const int64_t steps = x.extent(0), batch = x.extent(1), all = cell.gates * width;
  const auto given = [&](std::size_t i, const Shape& shape) {
    if (!a.optional(i)) return x.constant(Tensor::filled({x.dtype(), shape}, 0));
    if (a[i].shape() == shape) return a[i];
    refuse_shapes(cell.name, {x, a[i]},
                  "weights, lengths or states do not fit the input; expected " + to_string(shape));
  };
  Values initial;
  bool starts_at_zero = true;
  for (std::size_t i = initial_states; std::ssize(initial) < cell.states; ++i) {
    initial.push_back(given(i, {directions, batch, width}));
    starts_at_zero = starts_at_zero && !a.optional(i);
  }
  Values operands{x,
                  given(input_weights, {directions, all, x.extent(2)}),
                  given(state_weights, {directions, all, width}),
                  given(biases, {directions, 2 * all}),
                  a.optional(lengths)
                      ? given(lengths, {batch})
                      : x.constant(Tensor::filled({i64, {batch}}, static_cast<double>(steps))),
                  stack(initial, 1)};
  if (cell.kind == CellKind::lstm && a.optional(peepholes + 1))
    operands.push_back(given(peepholes + 1, {directions, 3 * width}));

  Attributes attributes{{"kind", static_cast<int64_t>(cell.kind)},
                        {"reverse", int64_t{a.integer("direction") == reverse}},
                        {"ragged", int64_t{a.optional(lengths) || steps == 0}},
                        {"starts_at_zero", int64_t{starts_at_zero}},
                        {"activations", activations_of(cell, a.text("activations"), directions)},
                        {"clip", a.real("clip")}};
  for (const char* flag : {"input_forget", "linear_before_reset"})
    attributes.push_back({flag, int64_t{a.has(flag) && a.flag(flag)}});
  const Value floats = packed(operands, attributes);
  const Value results = record_builtin(cell.name, {floats, operands[lengths]}, attributes);
  Values outputs{slice(results, 0, 0, steps)};
  for (int64_t k = 0; k < cell.states; ++k) outputs.push_back(row(results, steps + k));
  return outputs;
}

Builtin cells(const Cell& cell, std::string_view summary, const std::vector<Parameter>& own) {
  using namespace parameters;
  std::vector<Parameter> all{value("x"),
                             value("input_weights"),
                             value("state_weights"),
                             value("biases").or_absent(),
                             indices("lengths").or_absent(),
                             value("hidden").or_absent()};
  all.insert(all.end(), own.begin(), own.end());
  all.insert(
      all.end(),
      {choice("direction", {"forward", "reverse", "bidirectional"}).or_else("forward").by_keyword(),
       Parameter{"activations", Parameter::Kind::text}.or_else(std::string(cell.activations)).by_keyword(),
       real("clip").or_else(infinity).by_keyword()});
  const Signature::Many record = [cell](const Arguments& a) {
    return atomically(a[0], [&] { return record_cells(cell, a); });
  };
  return layer({std::string(cell.name), unpacking_recipe}, summary,
               {{"floats"}, {"lengths", false, Domain::integers}}, {all, record});
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::recurrent>() {
  using namespace parameters;
  return {cells({"rnn", CellKind::plain, 1, 1, "tanh"},
                "over x[steps, batch, inputs], with ONNX's layout of weights; gives the outputs [steps, "
                "directions, batch, width] and the last state",
                {}),
          cells({"gru", CellKind::gru, 3, 1, "sigmoid tanh"},
                "as rnn; the gates are in the order update, reset, candidate",
                {flag("linear_before_reset").by_keyword()}),
          cells({"lstm", CellKind::lstm, 4, 2, "sigmoid tanh tanh"},
                "as rnn, and the last memory; the gates are in the order input, output, forget, candidate",
                {value("memory").or_absent(), value("peepholes").or_absent(),
                 flag("input_forget").by_keyword()})};
}

}  // namespace halfulp
