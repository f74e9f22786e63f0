#include "onnx/import/operators.hpp"

// The operators of layers that carry a state of fixed size from token to token.
namespace halfulp::onnx {
namespace {

/// [batch, tokens, heads * d] as [tokens, batch, heads, d].
Value by_token(const Site& n, std::size_t input, int64_t heads) {
  const Value& x = n.ranked(input, 3, 3);
  n.require(extents_of(x, 0, 2) == extents_of(n[0], 0, 2) && x.extent(2) % heads == 0,
            "the inputs do not divide into the same tokens and heads");
  return transpose(reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads}), 0, 1);
}

enum Operand : std::size_t { query, key, value, past_state, decay, rate };

Items linear_attention(const Site& n) {
  const std::string rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool gated = rule.starts_with("gated"), delta = rule.ends_with("delta");
  n.require(n.has(decay) == gated && n.has(rate) == delta, "decay and beta do not fit update_rule");
  const Shape counts = n.bounded("the heads", {n.integer("q_num_heads"), n.integer("kv_num_heads")}, 2, 1);
  const int64_t stated = n.bounded("v_num_heads", {n.integer("v_num_heads", 0)}, 1, 0)[0];
  const int64_t heads = stated > 0 ? stated : counts[1];
  n.require(counts[0] % counts[1] == 0 && heads % counts[1] == 0 && (stated == 0 || counts[0] == counts[1]),
            "the numbers of heads do not fit each other");
  Values operands{by_token(n, query, counts[0]), by_token(n, key, counts[1]), by_token(n, value, heads)};
  n.require_unrollable(n[query].extent(1) * 32);
  const Shape state{n[query].extent(0), heads, operands[query].extent(3), operands[value].extent(3)};
  operands.push_back(n.has(past_state) ? n[past_state]
                                       : n.constant(Tensor::filled({n[query].dtype(), state}, 0)));
  if (gated) operands.push_back(by_token(n, decay, heads));
  if (delta) operands.push_back(by_token(n, rate, n.ranked(rate, 3, 3).extent(2) == 1 ? 1 : heads));

  Items results(3);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!n.wants(i)) continue;
    const Attributes attributes{
        {"rule", rule}, {"scale", n.real("scale", 0)}, {"result", static_cast<int64_t>(i)}};
    results[i] =
        apply_as(operands[i == 0 ? query : past_state].dtype(), "linear_attention", operands, attributes);
  }
  return results;
}

Items causal_convolution(const Site& n) {
  const Value &x = n.ranked(0, 3, 3), &filter = n.ranked(1, 3, 3);
  const Shape sizes =
      n.bounded("the kernel and dilation", {filter.extent(2), n.integer("dilation", 1)}, 2, 1);
  const int64_t channels = x.extent(1), length = x.extent(2), memory = (sizes[0] - 1) * sizes[1];
  const Shape state{x.extent(0), channels, memory};
  n.require(filter.shape() == Shape{channels, 1, sizes[0]} && (!n.has(3) || n[3].shape() == state),
            "the weight or the state does not fit the input");
  const bool activated = n.choice("activation", {"none", "silu", "swish"}) != "none";
  const Value history = concat({n.has(3) ? n[3] : n.constant(Tensor::filled({x.dtype(), state}, 0)), x}, 2);
  const Value present = slice(history, 2, length, length + memory);
  if (x.size() == 0) return {x, present};

  Values operands{history, filter};
  if (n.has(2)) operands.push_back(n[2]);
  return {halfulp::apply(activated ? "conv_silu" : "conv", operands,
                         {{"dilation", sizes[1]}, {"groups", channels}}),
          present};
}

constexpr Operator linear_attention_table[] = {
    {"CausalConvWithState", 4, "activation dilation", causal_convolution},
    {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
     linear_attention},
};

}  // namespace

Operators linear_attention_operators() { return linear_attention_table; }

}  // namespace halfulp::onnx
