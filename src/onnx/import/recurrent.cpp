#include <algorithm>

#include "graph/recorder.hpp"
#include "onnx/import/operators.hpp"
#include "ops/idioms.hpp"
#include "tensor/text.hpp"

// RNN, GRU and LSTM. Each is one composite, whose recipe is unrolled over time.
namespace halfulp::onnx {
namespace {

enum class Kind : int64_t { plain, gru, lstm };
enum class Activation : int64_t { sigmoid, tanh, relu };

Kind kind_of(const Call& c) { return static_cast<Kind>(c.integer("kind")); }

Value row(const Value& x, int64_t index) { return squeeze(slice(x, 0, index, index + 1), Axes{0}); }

/// One direction's pass from the first step to the last. Its attributes are those of the operator.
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

  bool is_gru() const { return kind_of(c_) == Kind::gru; }
  bool has_extra() const { return c_.size() > extra; }

  /// The part of the last axis for gates [first, last).
  Value gates(const Value& x, int64_t first, int64_t last) const {
    return slice(x, -1, first * width_, last * width_);
  }
  Value gate(const Value& x, int64_t which) const { return gates(x, which, which + 1); }

  Value unclipped(std::size_t which, const Value& x) const {
    const auto activation = static_cast<Activation>(c_.integers("activations")[which]);
    if (activation == Activation::sigmoid) return sigmoid(x);
    return activation == Activation::tanh ? tanh(x) : relu(x);
  }
  Value clipped(const Value& x) const {
    const double bound = c_.real("clip");
    return bound == idioms::infinity ? x : clip(x, -bound, bound);
  }
  Value activate(std::size_t which, const Value& x) const { return unclipped(which, clipped(x)); }
  /// One less the first activation, without cancelling where a sigmoid is near 1.
  Value complement(const Value& x) const {
    const bool logistic = static_cast<Activation>(c_.integers("activations")[0]) == Activation::sigmoid;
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
    const Value next = stack(kind_of(c_) == Kind::lstm ? lstm_step(input, {hidden, row(c_[initial], 1)})
                             : is_gru()                ? Values{gru_step(input, hidden)}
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

// The operands of the composite. The node has its initial states apart.
enum Operand : std::size_t { data, input_weights, state_weights, biases, lengths, initial_states, peepholes };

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

Shape activations_of(const Site& n, const std::vector<std::string>& defaults, int64_t directions) {
  const std::vector<std::string> named = n.texts("activations"), known{"Sigmoid", "Tanh", "Relu"};
  const std::size_t count = directions * defaults.size();
  n.require(named.empty() || named.size() >= count, "it has too few activations");
  Shape activations;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& name = named.empty() ? defaults[i % defaults.size()] : named[i];
    const auto found = std::find(known.begin(), known.end(), name);
    if (found == known.end()) n.unsupported("the activation " + in_quotes(name), "use Sigmoid, Tanh or Relu");
    activations.push_back(found - known.begin());
  }
  return activations;
}

Items recurrent(const Site& n, Kind kind, int64_t gate_count, const std::vector<std::string>& activations) {
  static const Recipe recipes[] = {
      {"rnn", unpacking_recipe}, {"gru", unpacking_recipe}, {"lstm", unpacking_recipe}};
  constexpr std::size_t peephole_input = 7;
  const bool batch_first = n.flag("layout");
  const auto swapped = [&](const Value& x) { return batch_first ? transpose(x, 0, 1) : x; };
  const Value x = swapped(n.ranked(data, 3, 3));
  const std::string way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1, width = n.ranked(state_weights, 3, 3).extent(2);
  const int64_t steps = x.extent(0), batch = x.extent(1), all = gate_count * width;
  const int64_t state_count = kind == Kind::lstm ? 2 : 1;
  n.require_unrollable(steps * 32);

  const auto fitting = [&](const Value& operand, const Shape& shape) {
    n.require(operand.shape() == shape, "the weights, lengths or states do not fit the input");
    return operand;
  };
  const auto zeros = [&](const Shape& shape) { return n.constant(Tensor::filled({x.dtype(), shape}, 0)); };
  n.require(n.integer("hidden_size", width) == width, "hidden_size is not that of the weights");
  n.require(n.real("clip", 1) >= 0, "clip is negative");
  Values initial;
  for (std::size_t k = initial_states; std::ssize(initial) < state_count; ++k) {
    const Shape shape{directions, batch, width};
    initial.push_back(n.has(k) ? fitting(swapped(n.ranked(k, 3, 3)), shape) : zeros(shape));
  }
  Values operands{x,
                  fitting(n[input_weights], {directions, all, x.extent(2)}),
                  fitting(n[state_weights], {directions, all, width}),
                  n.has(biases) ? fitting(n[biases], {directions, 2 * all}) : zeros({directions, 2 * all}),
                  n.has(lengths) ? fitting(n[lengths], {batch})
                                 : n.constant(Tensor::filled({i64, {batch}}, static_cast<double>(steps))),
                  stack(initial, 1)};
  if (n.has(peephole_input)) operands.push_back(fitting(n[peephole_input], {directions, 3 * width}));

  Attributes attributes{{"kind", static_cast<int64_t>(kind)},
                        {"reverse", int64_t{way == "reverse"}},
                        {"ragged", int64_t{n.has(lengths) || steps == 0}},
                        {"starts_at_zero", int64_t{!n.has(initial_states) && !n.has(initial_states + 1)}},
                        {"activations", activations_of(n, activations, directions)},
                        {"clip", n.real("clip", idioms::infinity)},
                        {"input_forget", n.integer("input_forget", 0)},
                        {"linear_before_reset", n.integer("linear_before_reset", 0)}};
  const Value floats = packed(operands, attributes);
  const Value results = recipes[static_cast<std::size_t>(kind)]({floats, operands[lengths]}, attributes);
  const Value y = slice(results, 0, 0, steps);
  Items outputs{batch_first ? permute(y, {2, 0, 1, 3}) : y};
  for (int64_t k = 0; k < state_count; ++k) outputs.emplace_back(swapped(row(results, steps + k)));
  return outputs;
}

constexpr Operator table[] = {
    {"GRU", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
     +[](const Site& n) { return recurrent(n, Kind::gru, 3, {"Sigmoid", "Tanh"}); }},
    {"LSTM", 8, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     +[](const Site& n) { return recurrent(n, Kind::lstm, 4, {"Sigmoid", "Tanh", "Tanh"}); }},
    {"RNN", 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     +[](const Site& n) { return recurrent(n, Kind::plain, 1, {"Tanh"}); }},
};

}  // namespace

Operators recurrent_operators() { return table; }

}  // namespace halfulp::onnx
