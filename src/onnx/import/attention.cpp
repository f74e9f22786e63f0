#include <algorithm>

#include "onnx/import/operators.hpp"
#include "ops/idioms.hpp"

namespace halfulp::onnx {
namespace {

using idioms::infinity;

/// [batch, heads, positions, d], from that or from [batch, positions, heads * d].
Value by_head(const Site& n, std::size_t input, std::string_view count) {
  const Value& x = n.ranked(input, 3, 4);
  return x.rank() == 4 ? x : split_heads(n, x, n.bounded(count, {n.integer(count)}, 1, 1)[0]);
}

/// Undoes `by_head` for a result laid out as the first input.
Value as_first_input(const Site& n, const Value& y) { return n[0].rank() == 4 ? y : merged_heads(y); }

/// A mask that is too short hides the remaining keys.
Value full_mask(const Site& n, int64_t keys) {
  const Value& mask = n.ranked(3, 0, 4);
  // Opset 23 knows no short masks, so there an extent of 1 broadcasts, as it does on the other axes.
  if (mask.rank() == 0 || mask.extent(-1) >= keys || (mask.extent(-1) == 1 && n.opset() < 24)) return mask;
  Shape before(mask.rank()), after(mask.rank());
  after.back() = keys - mask.extent(-1);
  return pad(mask, before, after, is_floating(mask.dtype()) ? -infinity : 0);
}

/// Which keys each query sees: `causal` from the top left corner, and a mask for all the rest.
struct Visibility {
  bool causal = false;
  OptionalValue mask;

  void hide_unless(const Value& seen) {
    mask = !mask ? seen : mask->dtype() == boolean ? *mask & seen : where(seen, *mask, -infinity);
  }
};

Visibility visibility_of(const Site& n, const Value& q, int64_t keys) {
  Visibility visible;
  if (n.has(3)) visible.mask = full_mask(n, keys);
  if (visible.mask && is_integer(visible.mask->dtype())) visible.mask = cast(*visible.mask, q.dtype());
  const int64_t queries = q.extent(2), past = n.has(4) ? n[4].extent(2) : 0;
  const Shape window =
      n.bounded("the window", {n.integer("left_window_size", -1), n.integer("right_window_size", -1)}, 2, -1);
  visible.causal = n.flag("is_causal") && past == 0 && !n.has(6);
  const int64_t left = window[0], right = n.flag("is_causal") && !visible.causal ? 0 : window[1];
  if (left < 0 && right < 0 && !n.has(6)) return visible;

  // The queries are the last of the valid keys, or else follow the past ones.
  const Value key = iota(q, keys), order = positions_along(q, queries, 0, 2);
  Value position = order + static_cast<double>(past);
  if (n.has(6)) {
    const Value valid = unsqueeze(n.ranked(6, 1, 1), {1, 2, 3});
    position = order + (valid - static_cast<double>(queries));
    visible.hide_unless(key < valid);
  }
  if (left >= 0) visible.hide_unless(key >= position - static_cast<double>(left));
  if (right >= 0) visible.hide_unless(key <= position + static_cast<double>(right));
  return visible;
}

/// By qk_matmul_output_mode.
enum class Stage : int64_t { scaled, capped, masked, weights };

/// The optional output that shows the scores of `attention` at one stage.
Value scores_at(const Site& n, const Value& q, const Value& k, const Visibility& visible,
                Attributes attributes) {
  const int64_t mode = n.integer("qk_matmul_output_mode", 0);
  n.require(mode >= 0 && mode <= 3, "qk_matmul_output_mode is out of range");
  const auto stage = static_cast<Stage>(mode);
  Values operands{q, k};
  if (stage == Stage::scaled)
    std::erase_if(attributes, [](const Attribute& a) { return a.name == "softcap"; });
  if (stage >= Stage::masked && visible.mask) operands.push_back(*visible.mask);
  attributes.push_back({"causal", int64_t{stage >= Stage::masked && visible.causal}});
  attributes.push_back({"softmax", int64_t{stage == Stage::weights}});
  return apply_as(q.dtype(), "attention_scores", operands, attributes);
}

Items attend(const Site& n) {
  const Value q = by_head(n, 0, "q_num_heads");
  Value k = by_head(n, 1, "kv_num_heads"), v = by_head(n, 2, "kv_num_heads");
  n.require(n.has(4) == n.has(5), "past_key and past_value go together");
  n.require(!n.has(4) || !n.has(6), "past_key and nonpad_kv_seqlen exclude each other");
  if (n.has(4)) {
    k = concat({n[4], k}, 2);
    v = concat({n[5], v}, 2);
  }
  n.require(k.extent(1) == v.extent(1) && k.extent(1) > 0 && q.extent(1) % k.extent(1) == 0,
            "the query heads are no multiple of the key and value heads");
  const Visibility visible = visibility_of(n, q, k.extent(2));
  Attributes scoring{{"softcap", std::max(0.0, n.real("softcap", 0))}};
  if (n.has("scale")) scoring.push_back({"scale", n.real("scale", 1)});
  Attributes attributes = scoring;
  attributes.push_back({"causal", int64_t{visible.causal}});
  Values operands{q, k, v};
  if (visible.mask) operands.push_back(*visible.mask);
  const Value y = apply_as(q.dtype(), "attention", operands, attributes);
  Items results{as_first_input(n, y), k, v};
  if (n.wants(3)) results.emplace_back(scores_at(n, q, k, visible, scoring));
  return results;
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
  const Value y = halfulp::apply("rotary_embedding", {x, factors(1), factors(2)},
                                 {{"interleaved", int64_t{n.flag("interleaved")}}});
  return as_first_input(n, y);
}

constexpr Operator attention_table[] = {
    {"Attention", 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
     "softcap softmax_precision",
     attend},
    {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary_embedding},
};

}  // namespace

Value split_heads(const Site& site, const Value& x, int64_t heads) {
  site.require(x.rank() == 3 && heads > 0 && x.extent(2) % heads == 0,
               "the last axis does not divide into heads");
  return transpose(reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads}), 1, 2);
}

Value merged_heads(const Value& x) {
  return reshape(transpose(x, 1, 2), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Operators attention_operators() { return attention_table; }

}  // namespace halfulp::onnx
