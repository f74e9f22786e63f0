#include <algorithm>

#include "onnx/import/operators.hpp"
#include "tensor/text.hpp"

// RNN, GRU and LSTM, unrolled over time into ordinary operations.
namespace halfulp::onnx {
namespace {

enum Input : std::size_t {
  data,
  weights,
  recurrence,
  biases,
  lengths,
  initial_hidden,
  initial_cell,
  peepholes
};

/// The parameters of one direction.
struct Cell {
  const Site& n;
  int64_t direction, width;
  Value recurrent_weights, recurrent_bias;
  std::vector<std::string> activations;

  /// The part of the last axis for gates [first, last).
  Value gates(const Value& x, int64_t first, int64_t last) const {
    return slice(x, -1, first * width, last * width);
  }
  Value gate(const Value& x, int64_t which) const { return gates(x, which, which + 1); }

  /// The hidden state's share of gates [first, last).
  Value recurrent(const Value& hidden, int64_t first, int64_t last) const {
    return linear(hidden, slice(recurrent_weights, 0, first * width, last * width),
                  gates(recurrent_bias, first, last));
  }

  Value apply(std::size_t which, const Value& x) const {
    const std::string& name = activations[which];
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name != "Relu") n.unsupported("the activation " + in_quotes(name), "use Sigmoid, Tanh or Relu");
    return relu(x);
  }
  Value activate(std::size_t which, const Value& x) const {
    return apply(which, n.has("clip") ? clip(x, -n.real("clip", 0), n.real("clip", 0)) : x);
  }
};

/// The next state, from the input's share of every gate and the last state.
using Step = Values (*)(const Cell& cell, const Value& projected, const Values& state);

Values plain_step(const Cell& cell, const Value& projected, const Values& state) {
  return {cell.activate(0, projected + cell.recurrent(state[0], 0, 1))};
}

Values gru_step(const Cell& cell, const Value& projected, const Values& state) {
  const Value& hidden = state[0];
  const Value both = cell.activate(0, cell.gates(projected, 0, 2) + cell.recurrent(hidden, 0, 2));
  const Value update = cell.gate(both, 0), reset = cell.gate(both, 1);
  const Value recalled = cell.n.flag("linear_before_reset") ? reset * cell.recurrent(hidden, 2, 3)
                                                            : cell.recurrent(reset * hidden, 2, 3);
  const Value candidate = cell.activate(1, cell.gate(projected, 2) + recalled);
  return {composite("lerp", {candidate, hidden, update}, {},
                    [](const Call& c) { return (1.0 - c[2]) * c[0] + c[2] * c[1]; })};
}

Values lstm_step(const Cell& cell, const Value& projected, const Values& state) {
  const Site& n = cell.n;
  const Value all = projected + cell.recurrent(state[0], 0, 4);
  // The gates and the peepholes are in the order input, output, forget.
  const auto gate = [&](int64_t which, const Value& memory) {
    if (!n.has(peepholes)) return cell.activate(0, cell.gate(all, which));
    const Value peephole =
        cell.gate(slice(n.ranked(peepholes, 2, 2), 0, cell.direction, cell.direction + 1), which);
    return cell.activate(0, cell.gate(all, which) + peephole * memory);
  };
  const Value input = gate(0, state[1]);
  const Value forget = n.flag("input_forget") ? 1.0 - input : gate(2, state[1]);
  const Value candidate = cell.activate(1, cell.gate(all, 3));
  const Value memory = composite("lstm_cell", {forget, state[1], input, candidate}, {},
                                 [](const Call& c) { return c[0] * c[1] + c[2] * c[3]; });
  const Value output = gate(1, memory);
  return {output * cell.apply(2, memory), memory};
}

Value row(const Value& x, int64_t index) { return squeeze(slice(x, 0, index, index + 1), Axes{0}); }

/// The hidden states over time, then the last state.
Values run_direction(const Cell& cell, Step step, const Value& projected, Values state, bool backwards) {
  const int64_t steps = projected.extent(0);
  Values outputs;
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t time = backwards ? steps - 1 - i : i;
    Values next = step(cell, row(projected, time), state);
    outputs.push_back(next[0]);
    if (cell.n.has(lengths)) {
      const Value active = reshape(cell.n[lengths], {projected.extent(1), 1}) > static_cast<double>(time);
      outputs.back() = where(active, next[0], 0.0);
      for (std::size_t k = 0; k < next.size(); ++k) next[k] = where(active, next[k], state[k]);
    }
    state = std::move(next);
  }
  if (backwards) std::reverse(outputs.begin(), outputs.end());
  state.insert(state.begin(), stack(outputs));
  return state;
}

Items unrolled(const Site& n, Step step, int64_t gate_count, std::size_t state_count,
               const std::vector<std::string>& default_activations) {
  const bool batch_first = n.flag("layout");
  const auto batch_second = [&](const Value& x) { return batch_first ? transpose(x, 0, 1) : x; };
  const Value x = batch_second(n.ranked(data, 3, 3));
  const std::string way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1, width = n.ranked(recurrence, 3, 3).extent(2);
  const int64_t all = gate_count * width, per_direction = std::ssize(default_activations);
  n.require(x.extent(0) > 0 && n.integer("hidden_size", width) == width &&
                n[recurrence].shape() == Shape{directions, all, width} &&
                n[weights].shape() == Shape{directions, all, x.extent(2)} &&
                (!n.has(biases) || n[biases].shape() == Shape{directions, 2 * all}),
            "the weights do not fit the input");
  n.require_unrollable(x.extent(0) * 32);
  const std::vector<std::string> named = n.texts("activations");
  n.require(named.empty() || std::ssize(named) >= directions * per_direction, "it has too few activations");
  const auto zeros = [&](const Shape& shape) { return n.constant(Tensor::filled({x.dtype(), shape}, 0)); };

  std::vector<Values> results(1 + state_count);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Value bias = n.has(biases) ? row(n[biases], direction) : zeros({2 * all});
    Cell cell{n,
              direction,
              width,
              row(n[recurrence], direction),
              slice(bias, 0, all, 2 * all),
              default_activations};
    if (!named.empty())
      std::copy_n(named.begin() + direction * per_direction, per_direction, cell.activations.begin());
    Values state;
    for (std::size_t k = initial_hidden; k < initial_hidden + state_count; ++k) {
      state.push_back(n.has(k) ? row(batch_second(n.ranked(k, 3, 3)), direction)
                               : zeros({x.extent(1), width}));
    }
    const Value input_weights = row(n[weights], direction);
    const Value projected = linear(x, input_weights, slice(bias, 0, 0, all));
    const Values ends = run_direction(cell, step, projected, state, way == "reverse" || direction == 1);
    for (std::size_t k = 0; k < ends.size(); ++k) results[k].push_back(ends[k]);
  }
  const Value y = stack(results[0], 1);
  Items outputs{batch_first ? permute(y, {2, 0, 1, 3}) : y};
  for (std::size_t k = 1; k < results.size(); ++k)
    outputs.emplace_back(stack(results[k], batch_first ? 1 : 0));
  return outputs;
}

constexpr Operator table[] = {
    {"GRU", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
     +[](const Site& n) { return unrolled(n, gru_step, 3, 1, {"Sigmoid", "Tanh"}); }},
    {"LSTM", 8, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     +[](const Site& n) { return unrolled(n, lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}); }},
    {"RNN", 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     +[](const Site& n) { return unrolled(n, plain_step, 1, 1, {"Tanh"}); }},
};

}  // namespace

Operators recurrent_operators() { return table; }

}  // namespace halfulp::onnx
