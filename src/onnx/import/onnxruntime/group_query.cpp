// GroupQueryAttention. Only `total_sequence_length` decides a shape: the lengths of the sequences stay
// inputs.
#include <algorithm>

#include "onnx/import/onnxruntime/operators.hpp"

namespace halfulp::onnx::onnxruntime {
namespace {

using idioms::infinity;
using idioms::non_negative_index;

enum Input : std::size_t {
  query,
  key,
  value,
  past_key,
  past_value,
  seqlens_k,
  total_sequence_length,
  cos_cache,
  sin_cache,
  position_ids,
  attention_bias,
  head_sink,
  k_scale,
  v_scale,
  q_norm_weight,
  k_norm_weight,
  query_seqlens,
  input_count
};

/// Where the tokens of one call lie. Positions count from the start of a sequence, and are [batch, count].
class Step {
 public:
  explicit Step(const Site& n)
      : n_(n),
        batch_(n[query].extent(0)),
        length_(n[query].extent(1)),
        total_(n.bounded("total_sequence_length", {n.known_integer(total_sequence_length)}, 1, length_)[0]),
        stored_(n.has(past_key) ? n.ranked(past_key, 4, 4).extent(2) : 0),
        window_(n.bounded("local_window_size", {n.integer("local_window_size", -1)}, 1, -1)[0]),
        evicts_(n.flag("sliding_window_cache")),
        end_(checked_ends()),
        // A first prompt may be padded on the right. Later tokens are the last of their sequences.
        start_(is_first() ? zeros_like(end_) : end_ - static_cast<double>(length_)) {
    if (evicts_) {
      n.require(window_ > 0 && window_ <= stored_, "the cache must hold the window");
    } else {
      n.require(is_first() || total_ <= stored_ || total_ == stored_ + length_,
                "total_sequence_length must be that of the past and the new tokens, or fit in the past");
    }
  }

  bool is_first() const { return total_ == length_; }
  bool evicts() const { return evicts_; }
  Value queries() const { return start_ + iota(end_, length_); }
  /// Those that the queries may attend to.
  Value keys() const { return oldest(start_) + iota(end_, evicts_ ? stored_ + length_ : total_); }

  /// Of the keys or values, those at `keys()`.
  Value visible(Input past, const Value& fresh) const { return rows_at(past, fresh, keys(), end_); }
  /// The next cache. It is the buffer of the past if that has room, and anything may follow its last token.
  Value present(Input past, const Value& fresh) const {
    const Value end = start_ + static_cast<double>(length_);
    const Value positions = oldest(end) + iota(end, evicts_ ? stored_ : std::max(stored_, total_));
    return halfulp::apply("unspecified",
                          {rows_at(past, fresh, positions, end), unsqueeze(positions >= end, {1, 3})});
  }

  /// [batch, 1, queries, keys]
  Value seen(bool pads_as_last) const {
    const Value at = unsqueeze(keys(), {1, 2});
    const Value from = unsqueeze(pads_as_last ? minimum(queries(), end_ - 1.0) : queries(), {1, 3});
    Value sees = at < unsqueeze(end_, {1, 2});
    if (n_.flag("causal", true)) sees = sees & (at <= from);
    n_.require(window_ < 0 || n_.flag("causal", true), "a local window must be causal");
    return window_ < 0 ? sees : sees & (at > from - static_cast<double>(window_));
  }

 private:
  /// They are read through a table of those that can be, so that a run with any other is refused.
  Value checked_ends() const {
    n_.require(n_[seqlens_k].size() == batch_, "seqlens_k needs one entry for each sequence");
    const int64_t least = is_first() && !evicts_ ? 1 : length_, count = total_ - least + 1;
    const Value beyond = cast(reshape(n_[seqlens_k], {batch_, 1}), i64) - static_cast<double>(least - 1);
    return gather(iota(beyond, count), non_negative_index(beyond, count)) + static_cast<double>(least);
  }

  /// The position in the first row of the cache, after `count` tokens. A full one drops as many rows at once
  /// as leave room for one token in the window.
  Value oldest(const Value& count) const {
    if (!evicts_) return zeros_like(count);
    const auto dropped = static_cast<double>(stored_ - window_ + 1);
    return (maximum(count - static_cast<double>(stored_), 0.0) + (dropped - 1)) / dropped * dropped;
  }

  /// Zeros from `end` on: a weight of zero would not hide a NaN in a row that was never written.
  Value rows_at(Input past, const Value& fresh, const Value& positions, const Value& end) const {
    const int64_t heads = fresh.extent(1), width = fresh.extent(3), rows = stored_ + length_ + 1;
    Values parts{fresh, n_.constant(Tensor::filled({fresh.dtype(), {batch_, heads, 1, width}}, 0))};
    if (n_.has(past)) parts.insert(parts.begin(), n_[past]);
    const Value pool = concat(parts, 2);
    n_.require(pool.extent(2) == rows, "past_key and past_value differ in length");
    const Value row = where(positions < start_, positions - oldest(start_),
                            where(positions < end, positions - start_ + static_cast<double>(stored_),
                                  static_cast<double>(rows - 1)));
    const Value firsts = reshape(iota(fresh, batch_ * heads), {batch_, heads, 1}) * static_cast<double>(rows);
    return gather(reshape(pool, {batch_ * heads * rows, width}), firsts + unsqueeze(row, {1}));
  }

  const Site& n_;
  int64_t batch_, length_, total_, stored_, window_;
  bool evicts_;
  /// [batch, 1]: past each sequence's last token, and of its first new one.
  Value end_, start_;
};

void refuse_options(const Site& n) {
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (n.has(name) && n.text(name) != "NONE")
      n.unsupported("a quantised cache", "build the model with a cache of floats");
  }
  if (n.has(query_seqlens)) n.unsupported("query_seqlens", "give chunks without padding");
  if (n.wants(3)) n.unsupported("the output output_qk", "export it without");
  n.require(n.has(key) == n.has(value) && n.has(past_key) == n.has(past_value) &&
                n.has(q_norm_weight) == n.has(k_norm_weight),
            "an input for the keys lacks its partner");
}

/// The new queries, keys and values by head, normalised and rotated.
Values new_tokens(const Site& n, const Step& step) {
  const Shape counts =
      n.bounded("num_heads and kv_num_heads", {n.integer("num_heads"), n.integer("kv_num_heads")}, 2, 1);
  const int64_t heads = counts[0], shared = counts[1];
  n.require(heads % shared == 0, "num_heads is no multiple of kv_num_heads");
  Values parts = n.has(key) ? Values{split_heads(n, n[query], heads), split_heads(n, n[key], shared),
                                     split_heads(n, n[value], shared)}
                            : split(split_heads(n, n[query], heads + 2 * shared), {heads, shared, shared}, 1);
  if (parts[1].extent(2) != parts[0].extent(2) || parts[2].extent(2) != parts[0].extent(2))
    n.unsupported("another number of new keys than of queries", "use MultiHeadAttention");
  if (n.has(q_norm_weight)) {
    const double eps = n.real("qk_norm_epsilon", 1e-6);
    parts[0] = rms_norm(parts[0], n[q_norm_weight], n.real("q_norm_epsilon", eps));
    parts[1] = rms_norm(parts[1], n[k_norm_weight], n.real("k_norm_epsilon", eps));
  }
  if (!n.flag("do_rotary")) return parts;
  Value positions = step.queries();
  if (n.has(position_ids)) {
    const Value ids = cast(n.ranked(position_ids, 2, 2), i64);
    // A first prompt counts on from the very first of them.
    positions = step.is_first() ? positions + slice(reshape(ids, {-1}), 0, 0, 1) : ids;
  }
  for (const int i : {0, 1})
    parts[i] = rotated(n, parts[i], positions, cos_cache, n.flag("rotary_interleaved"));
  return parts;
}

/// Its columns are by position.
Value bias_of(const Site& n, const Step& step) {
  const Value &bias = n.ranked(attention_bias, 4, 4), keys = step.keys();
  if (!step.evicts()) return bias;
  const Shape outer{keys.extent(0), bias.extent(1), bias.extent(2)};
  const Value columns = unsqueeze(minimum(keys, static_cast<double>(bias.extent(3) - 1)), {1, 2});
  return gather_elements(broadcast(bias, joined(outer, {bias.extent(3)})),
                         broadcast(columns, joined(outer, {keys.extent(1)})), 3);
}

Items group_query_attention(const Site& n) {
  n.ranked(query, 3, 3);
  refuse_options(n);
  const Step step(n);
  const Values fresh = new_tokens(n, step);
  const Value& q = fresh[0];
  const double softcap = std::max(0.0, n.real("softcap", 0));
  const bool has_sinks = n.has(head_sink) || n.integer("smooth_softmax", 0) == 1;
  // No document gives the window of a query that is padding. It moves on in the CPU's flash kernel, which has
  // none of these options, and stays that of the last token in the other kernel.
  Value mask = step.seen(softcap > 0 || has_sinks || q.dtype() != f32);
  Value k = step.visible(past_key, fresh[1]), v = step.visible(past_value, fresh[2]);
  if (n.has(attention_bias)) mask = where(mask, bias_of(n, step), -infinity);
  if (has_sinks) {
    // A sink is one more key, whose value is zero and whose score comes from the mask alone.
    const Value zero = idioms::number(q, 0);
    const Value sinks = n.has(head_sink) ? unsqueeze(n.ranked(head_sink, 1, 1), {1, 2}) : zero;
    const Shape rows = extents_of(q, 0, 3);
    const Value added = mask.dtype() == boolean ? where(mask, zero, -infinity) : mask;
    mask = concat({broadcast(added, joined(rows, {k.extent(2)})), broadcast(sinks, joined(rows, {1}))}, 3);
    for (Value* x : {&k, &v}) *x = pad(*x, {0, 0, 0, 0}, {0, 0, 1, 0});
  }
  Items results{merged_heads(attend(n, q, k, v, {.mask = mask, .softcap = softcap})), {}, {}};
  if (n.wants(1)) results[1] = step.present(past_key, fresh[1]);
  if (n.wants(2)) results[2] = step.present(past_value, fresh[2]);
  return results;
}

constexpr Operator group_query_table[] = {
    {"com.microsoft.GroupQueryAttention", input_count,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
     "num_heads "
     "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax "
     "softcap v_quant_type",
     group_query_attention},
};

}  // namespace

Operators group_query_operators() { return group_query_table; }

}  // namespace halfulp::onnx::onnxruntime
