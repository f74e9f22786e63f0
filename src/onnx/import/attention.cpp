#include <limits>

#include "onnx/import/operators.hpp"

namespace halfulp::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// [batch, heads, positions, d], from that or from [batch, positions, heads * d].
Value by_head(const Site& n, std::size_t input, std::string_view count) {
  const Value& x = n.ranked(input, 3, 4);
  if (x.rank() == 4) return x;
  const int64_t heads = n.bounded(count, {n.integer(count)}, 1, 1)[0];
  return transpose(reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads}), 1, 2);
}

/// Undoes `by_head` for a result laid out as the first input.
Value as_first_input(const Site& n, const Value& y) {
  if (n[0].rank() == 4) return y;
  return reshape(transpose(y, 1, 2), {y.extent(0), y.extent(2), y.extent(1) * y.extent(3)});
}

Value repeated_heads(const Site& n, const Value& x, int64_t heads) {
  const int64_t given = x.extent(1);
  if (given == heads) return x;
  n.require(given > 0 && heads % given == 0, "the query heads are no multiple of the key heads");
  const Shape rows = extents_of(x, 2, 4);
  const Value copies = broadcast(unsqueeze(x, {2}), joined({x.extent(0), given, heads / given}, rows));
  return reshape(copies, joined({x.extent(0), heads}, rows));
}

/// A mask that is too short hides the remaining keys.
Value full_mask(const Site& n, int64_t keys) {
  const Value& mask = n.ranked(3, 1, 4);
  // An extent of 1 broadcasts, as it does on the other axes.
  if (mask.extent(-1) >= keys || mask.extent(-1) == 1) return mask;
  Shape before(mask.rank()), after(mask.rank());
  after.back() = keys - mask.extent(-1);
  return pad(mask, before, after, is_floating(mask.dtype()) ? -infinity : 0);
}

Value masked(const Site& n, Value scores) {
  const int64_t queries = scores.extent(2), keys = scores.extent(3);
  if (n.has(3)) {
    const Value mask = full_mask(n, keys);
    const Shape shape = scores.shape();
    scores =
        mask.dtype() == boolean ? where(mask, scores, -infinity) : scores + carried_to(mask, scores.dtype());
    n.require(scores.shape() == shape, "the mask does not broadcast to the scores");
  }
  if (n.flag("is_causal")) {
    const auto past = static_cast<double>(n.has(4) ? n[4].extent(2) : 0);
    const Value seen = positions_along(scores, keys, 1, 2) <= positions_along(scores, queries, 0, 2) + past;
    scores = where(seen, scores, -infinity);
  }
  if (!n.has(6)) return scores;
  return where(iota(scores, keys) < unsqueeze(n.ranked(6, 1, 1), {1, 2, 3}), scores, -infinity);
}

Value scaled(const Site& n, const Value& products, int64_t depth) {
  if (n.has("scale")) {
    return composite("scale", {products}, {{"by", n.real("scale", 1)}},
                     [](const Call& c) { return c[0] * c.real("by"); });
  }
  return composite("scale_by_rsqrt", {products}, {{"of", depth}}, [](const Call& c) {
    return c[0] * rsqrt(c[0].constant(Tensor::scalar(static_cast<double>(c.integer("of")), f64)));
  });
}

/// The cap follows the mask, but a hidden key stays hidden.
Value capped(const Value& scores, double cap) {
  return composite("softcap", {scores}, {{"cap", cap}}, [](const Call& c) {
    return where(equal(c[0], -infinity), -infinity, c.real("cap") * tanh(c[0] / c.real("cap")));
  });
}

Items attend(const Site& n) {
  const Value q = by_head(n, 0, "q_num_heads");
  Value k = by_head(n, 1, "kv_num_heads"), v = by_head(n, 2, "kv_num_heads");
  n.require(n.has(4) == n.has(5), "past_key and past_value go together");
  if (n.has(4)) {
    k = concat({n[4], k}, 2);
    v = concat({n[5], v}, 2);
  }
  const int64_t heads = q.extent(1);
  const double cap = n.real("softcap", 0);
  // By qk_matmul_output_mode.
  Values stages{scaled(n, matmul(q, repeated_heads(n, k, heads), {.b = true}), q.extent(3))};
  stages.push_back(masked(n, stages.back()));
  stages.push_back(cap > 0 ? capped(stages.back(), cap) : stages.back());
  stages.push_back(safe_softmax(stages.back()));
  const Value y = matmul(stages.back(), carried_to(repeated_heads(n, v, heads), q.dtype()));
  const int64_t stage = n.integer("qk_matmul_output_mode", 0);
  n.require(stage >= 0 && stage < std::ssize(stages), "qk_matmul_output_mode is out of range");
  return {as_first_input(n, y), k, v, stages[stage]};
}

Value rotary_embedding(const Site& n) {
  const Value x = by_head(n, 0, "num_heads");
  const int64_t stated = n.integer("rotary_embedding_dim", 0), width = stated == 0 ? x.extent(3) : stated;
  n.require(width > 0 && width <= x.extent(3) && width % 2 == 0, "the rotated extent must be even, and fit");
  const auto factors = [&](std::size_t input) {
    const Value rows = n.has(3) ? gather(n.ranked(input, 2, 2), n.ranked(3, 2, 2)) : n.ranked(input, 3, 3);
    n.require(rows.extent(2) == width / 2, "a cache needs half the rotated extent");
    return unsqueeze(rows, {1});
  };
  const Attributes attributes{{"width", width}, {"interleaved", n.integer("interleaved", 0)}};
  const Value y = composite("rotate", {x, factors(1), factors(2)}, attributes, [width](const Call& c) {
    const bool interleaved = c.integer("interleaved") != 0;
    const Value a = interleaved ? slice(c[0], 3, 0, width, 2) : slice(c[0], 3, 0, width / 2);
    const Value b = interleaved ? slice(c[0], 3, 1, width, 2) : slice(c[0], 3, width / 2, width);
    const Value pairs = stack({a * c[1] - b * c[2], a * c[2] + b * c[1]}, interleaved ? 4 : 3);
    Value rotated = reshape(pairs, joined(extents_of(c[0], 0, 3), {width}));
    if (width == c[0].extent(3)) return rotated;
    return concat({rotated, slice(c[0], 3, width, c[0].extent(3))}, 3);
  });
  return as_first_input(n, y);
}

constexpr Operator table[] = {
    {"Attention", 7,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision", attend},
    {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary_embedding},
};

}  // namespace

Operators attention_operators() { return table; }

}  // namespace halfulp::onnx
