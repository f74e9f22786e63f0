#include "onnx/import/operators.hpp"
#include "ops/signature.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

enum Input : std::size_t { data, input_weights, state_weights, biases, lengths, hidden, memory, peepholes };

/// The first `count` of the node's, between spaces.
std::string activations_of(const Site& n, std::size_t count) {
  const std::vector<std::string> named = n.texts("activations");
  n.require(named.empty() || named.size() >= count, "it has too few activations");
  std::string text;
  for (std::size_t i = 0; i < count && !named.empty(); ++i) {
    if (named[i] != "Sigmoid" && named[i] != "Tanh" && named[i] != "Relu") {
      n.unsupported("the activation " + in_quotes(named[i]), "use Sigmoid, Tanh or Relu");
    }
    text += named[i] == "Sigmoid" ? "sigmoid " : named[i] == "Tanh" ? "tanh " : "relu ";
  }
  return text;
}

Items recurrent(const Site& n, std::string_view name, std::size_t activation_count, Attributes attributes) {
  const bool batch_first = n.flag("layout");
  const auto swapped = [&](const Value& x) { return batch_first ? transpose(x, 0, 1) : x; };
  const Value x = swapped(n.ranked(data, 3, 3));
  const std::string way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t width = n.ranked(state_weights, 3, 3).extent(2);
  n.require_unrollable(x.extent(0) * 32);
  n.require(n.integer("hidden_size", width) == width, "hidden_size is not that of the weights");
  std::vector<GivenOperand> operands{x, n[input_weights]};
  for (std::size_t i = state_weights; i < n.items().size(); ++i) {
    const bool is_state = n.has(i) && (i == hidden || i == memory);
    operands.emplace_back(is_state ? swapped(n.ranked(i, 3, 3)) : n.maybe(i));
  }
  attributes.push_back({"direction", way});
  attributes.push_back(
      {"activations", activations_of(n, activation_count * (way == "bidirectional" ? 2 : 1))});
  if (n.has("clip")) attributes.push_back({"clip", n.real("clip", 0)});
  const Values results = apply_given(name, operands, attributes);
  Items outputs{batch_first ? permute(results[0], {2, 0, 1, 3}) : results[0]};
  for (const Value& state : std::span(results).subspan(1)) outputs.emplace_back(swapped(state));
  return outputs;
}

constexpr Operator recurrent_table[] = {
    {"GRU", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
     +[](const Site& n) {
       return recurrent(n, "gru", 2, {{"linear_before_reset", int64_t{n.flag("linear_before_reset")}}});
     }},
    {"LSTM", 8, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
     +[](const Site& n) {
       return recurrent(n, "lstm", 3, {{"input_forget", int64_t{n.flag("input_forget")}}});
     }},
    {"RNN", 6, "activation_alpha activation_beta activations clip direction hidden_size layout",
     +[](const Site& n) { return recurrent(n, "rnn", 1, {}); }},
};

}  // namespace

Operators recurrent_operators() { return recurrent_table; }

}  // namespace halfulp::onnx
