// Attention, MultiHeadAttention and RotaryEmbedding.
#include <algorithm>

#include "onnx/import/onnxruntime/operators.hpp"

namespace halfulp::onnx::onnxruntime {
namespace {

int64_t head_count(const Site& n) { return n.bounded("num_heads", {n.integer("num_heads")}, 1, 1)[0]; }

/// Which keys are no padding, for [batch, heads, queries, keys].
Value unpadded(const Site& n, const Value& mask, int64_t batch, int64_t keys) {
  if (mask.rank() == 4) n.unsupported("a mask of rank 4", "give it as [batch, queries, keys]");
  n.require(is_integer(mask.dtype()) && mask.rank() >= 1 && mask.rank() <= 3,
            "the mask must hold integers, with a rank of 1 to 3");
  if (mask.rank() > 1) return unsqueeze(mask > 0.0, mask.rank() == 2 ? Axes{1, 2} : Axes{1});
  // The ends of the sequences. Their starts may follow, or offsets that say no more than the ends do.
  const int64_t count = mask.size();
  n.require(count == batch || count == 2 * batch || count == 3 * batch + 2,
            "the mask does not fit the batch");
  const auto part = [&](int64_t first) { return unsqueeze(slice(mask, 0, first, first + batch), {1, 2, 3}); };
  const Value key = iota(mask, keys, mask.dtype()), before_end = key < part(0);
  return count == 2 * batch ? before_end & (key >= part(batch)) : before_end;
}

/// Padding only lowers a score, by `mask_filter_value`, but a later key is not seen at all.
Value masked_attention(const Site& n, const Value& q, const Value& k, const Value& v, int64_t past,
                       const OptionalValue& padding, const OptionalValue& bias) {
  const int64_t queries = q.extent(2), keys = k.extent(2);
  AttentionOptions options{.mask = bias};
  if (padding) {
    const double lowered = std::max(n.real("mask_filter_value", -10000), -format_of(q.dtype()).largest);
    const Value offset = where(unpadded(n, *padding, q.extent(0), keys), idioms::number(q, 0), lowered);
    options.mask = bias ? *bias + offset : offset;
  }
  if (n.flag("unidirectional") && queries > 1) {
    if (past + queries != keys)
      n.unsupported("unidirectional, with another number of new keys than of queries", "give a mask");
    options.causal = past == 0;
    if (past > 0) {
      const Value seen = iota(q, keys) <= positions_along(q, queries, 0, 2) + static_cast<double>(past);
      options.mask = options.mask ? where(seen, *options.mask, -idioms::infinity) : seen;
    }
  }
  return merged_heads(attend(n, q, k, v, options));
}

Items projecting_attention(const Site& n) {
  const Value &x = n.ranked(0, 3, 3), &weights = n.ranked(1, 2, 2);
  return self_attention(n, n.has(2) ? matmul_add(x, weights, n[2]) : matmul(x, weights), n.maybe(3),
                        n.maybe(4), n.maybe(5));
}

/// The queries, keys and values, as [batch, positions, heads * d]. Keys and values may be by head instead.
Values unpacked_inputs(const Site& n) {
  const auto unpack = [&](std::size_t input, int64_t count) {
    const Value& x = n.ranked(input, 5, 5);
    n.require(x.extent(2) == head_count(n) && x.extent(3) == count, "the packed input has the wrong shape");
    Values parts = split(x, Shape(count, 1), 3);
    for (Value& part : parts) part = reshape(part, {x.extent(0), x.extent(1), x.extent(2) * x.extent(4)});
    return parts;
  };
  if (!n.has(1)) return unpack(0, 3);
  if (n.has(2)) return {n.ranked(0, 3, 3), n.ranked(1, 3, 4), n.ranked(2, n[1].rank(), n[1].rank())};
  const Values rest = unpack(1, 2);
  return {n.ranked(0, 3, 3), rest[0], rest[1]};
}

Items multi_head_attention(const Site& n) {
  if (n.has(8) || n.has(9))
    n.unsupported("past_sequence_length or cache_indirection", "export it without a shared buffer");
  if (n.wants(3)) n.unsupported("the output qk", "export it without");
  n.require(n.has(6) == n.has(7), "past_key and past_value go together");
  // Without the present, onnxruntime does not read the past.
  n.require(!n.has(6) || (n.wants(1) && n.wants(2)), "the past needs the outputs of the present");
  Values inputs = unpacked_inputs(n);
  int64_t first = 0;
  for (Value& x : inputs) {
    // Keys and values that come by head are from a cache, and hold their bias already.
    if (x.rank() == 4) continue;
    if (n.has(3)) x = bias_add(x, slice(n.ranked(3, 1, 1), 0, first, first + x.extent(2)));
    first += x.extent(2);
    x = split_heads(n, x, head_count(n));
  }
  const Value k = n.has(6) ? concat({n[6], inputs[1]}, 2) : inputs[1];
  const Value v = n.has(7) ? concat({n[7], inputs[2]}, 2) : inputs[2];
  n.require(k.extent(1) == head_count(n) && v.extent(1) == head_count(n), "the numbers of heads differ");
  return {masked_attention(n, inputs[0], k, v, n.has(6) ? n[6].extent(2) : 0, n.maybe(4), n.maybe(5)), k, v};
}

Value rotary_embedding(const Site& n) {
  if (n.flag("is_packed_batching")) n.unsupported("is_packed_batching", "pad the sequences");
  // The kernels do not read it.
  if (n.real("scale", 1) != 1) n.unsupported("a scale", "scale the tables instead");
  const Value &x = n.ranked(0, 3, 4), &ids = n.ranked(1, 0, 2);
  const int64_t width = 2 * n.ranked(2, 2, 2).extent(1), stated = n.integer("rotary_embedding_dim", 0);
  n.require(width > 0 && (stated == 0 || stated == width), "the tables need half the rotated extent");
  const int64_t heads = n.integer("num_heads", 0) == 0 && stated == 0 ? x.extent(-1) / width : head_count(n);
  const Value by_head = x.rank() == 4 ? x : split_heads(n, x, heads);
  n.require(stated != 0 || by_head.extent(3) == width, "the tables need half the extent of a head");
  const int64_t length = by_head.extent(2);
  n.require(ids.rank() == 2 ? ids.extent(1) == length : ids.size() == 1,
            "position_ids must be [batch, positions], or the first position alone");
  const Value positions = ids.rank() == 2 ? ids : cast(ids, i64) + positions_along(x, length, 1, 2);
  const Value y = rotated(n, by_head, positions, 2, n.flag("interleaved"));
  return x.rank() == 4 ? y : merged_heads(y);
}

constexpr Operator attention_table[] = {
    {"com.microsoft.Attention", 7,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim "
     "scale unidirectional",
     projecting_attention},
    {"com.microsoft.MultiHeadAttention", 10, "mask_filter_value num_heads scale unidirectional",
     multi_head_attention},
    {"com.microsoft.RotaryEmbedding", 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale", rotary_embedding},
};

}  // namespace

Value attend(const Site& site, const Value& q, const Value& k, const Value& v, AttentionOptions options) {
  if (const double scale = site.real("scale", 0); scale != 0) options.scale = scale;
  return attention(q, k, v, options);
}

Value rotated(const Site& site, const Value& x, const Value& positions, std::size_t tables,
              bool interleaved) {
  const auto rows = [&](std::size_t input) {
    const Value& all = site.ranked(input, 2, 2);
    return unsqueeze(gather(all, idioms::non_negative_index(positions, all.extent(0))), {1});
  };
  return halfulp::apply("rotary_embedding", {x, rows(tables), rows(tables + 1)},
                        {{"interleaved", int64_t{interleaved}}});
}

Items self_attention(const Site& site, const Value& projected, const OptionalValue& mask,
                     const OptionalValue& past, const OptionalValue& bias) {
  if (site.flag("do_rotary")) site.unsupported("do_rotary", "use MultiHeadAttention and RotaryEmbedding");
  if (site.flag("past_present_share_buffer"))
    site.unsupported("past_present_share_buffer", "export it without a shared buffer");
  const Shape widths = site.integers("qkv_hidden_sizes", Shape(3, projected.extent(2) / 3));
  Values parts = split(projected, site.bounded("qkv_hidden_sizes", widths, 3, 1), 2);
  for (Value& part : parts) part = split_heads(site, part, head_count(site));
  if (past) {
    site.require(past->rank() == 5 && past->extent(0) == 2,
                 "the past must be [2, batch, heads, positions, d]");
    site.require(site.wants(1), "the past needs the output of the present");
    for (const int64_t i : {0, 1})
      parts[i + 1] = concat({squeeze(slice(*past, 0, i, i + 1), Axes{0}), parts[i + 1]}, 2);
  }
  Items results{masked_attention(site, parts[0], parts[1], parts[2], past ? past->extent(3) : 0, mask, bias)};
  if (site.wants(1)) results.emplace_back(stack({parts[1], parts[2]}));
  return results;
}

Operators attention_operators() { return attention_table; }

}  // namespace halfulp::onnx::onnxruntime
