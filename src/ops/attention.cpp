#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"

namespace halfulp {
namespace {

using namespace idioms;

Value rope_recipe(const Call& call) {
  const Value& x = call[0];
  if (x.rank() < 2 || x.extent(-1) % 2 != 0)
    refuse_shapes("rope", {x}, "expected [..., positions, d], d even");
  const std::int64_t half = x.extent(-1) / 2;
  const Value exponents = iota(x, half, f64) / static_cast<double>(-half);
  const Value positions =
      cast(iota(x, x.extent(-2)) + whole_number("rope", x, call[1]), f64, primitive::Cast::Mode::carrying);
  const Value angles = unsqueeze(positions, {1}) * pow(call.real("theta"), exponents);
  const Value cosines = cos(angles), sines = sin(angles);

  const bool interleaved = call.integer("interleaved") != 0;
  const Value first = interleaved ? slice(x, -1, 0, 2 * half, 2) : slice(x, -1, 0, half);
  const Value second = interleaved ? slice(x, -1, 1, 2 * half, 2) : slice(x, -1, half, 2 * half);
  const Values turned{first * cosines - second * sines, second * cosines + first * sines};
  return interleaved ? reshape(stack(turned, -1), x.shape()) : concat(turned, -1);
}

Value rotary_embedding_recipe(const Call& c) {
  const Value& x = c[0];
  if (x.rank() == 0 || c[1].rank() == 0 || 2 * c[1].extent(-1) > x.extent(-1)) {
    refuse_shapes("rotary_embedding", c.operands(),
                  "expected [..., d] and two of [..., pairs], with at most d / 2 pairs");
  }
  const std::int64_t width = 2 * c[1].extent(-1);
  const bool interleaved = c.integer("interleaved") != 0;
  const Value a = interleaved ? slice(x, -1, 0, width, 2) : slice(x, -1, 0, width / 2);
  const Value b = interleaved ? slice(x, -1, 1, width, 2) : slice(x, -1, width / 2, width);
  for (const Value& table : {c[1], c[2]}) require_broadcasts("rotary_embedding", table, a.shape());
  const Value pairs = stack({a * c[1] - b * c[2], a * c[2] + b * c[1]}, interleaved ? -1 : -2);
  Value rotated = reshape(pairs, joined(extents_of(x, 0, x.rank() - 1), {width}));
  if (width == x.extent(-1)) return rotated;
  return concat({rotated, slice(x, -1, width, x.extent(-1))}, -1);
}

/// [queries, keys]: how many places each key lies behind each query.
Value lag(const Value& q, const Value& k) {
  const Value queries = unsqueeze(iota(q, q.extent(-2)), {1});
  return queries - iota(q, k.extent(-2));
}

/// x[..., heads, rows, d] with the heads that share one of `shared` key heads stacked into one matrix. The
/// gradient of that key head is then one sum.
Value stacked_heads(const Value& x, std::int64_t shared) {
  Shape shape = x.shape();
  shape[shape.size() - 2] *= shape[shape.size() - 3] / shared;
  shape[shape.size() - 3] = shared;
  return reshape(x, std::move(shape));
}

/// matmul(x, other) where `other` may have fewer heads.
Value by_heads(const Value& x, const Value& other, Transposes transposes) {
  if (x.rank() < 3 || other.rank() < 3 || x.extent(-3) <= other.extent(-3))
    return matmul(x, other, transposes);
  if (other.extent(-3) == 0 || x.extent(-3) % other.extent(-3) != 0) {
    refuse_shapes("attention", {x, other}, "the query heads are no multiple of the key and value heads");
  }
  const Value product = matmul(stacked_heads(x, other.extent(-3)), other, transposes);
  Shape shape = product.shape();
  shape[shape.size() - 3] = x.extent(-3);
  shape[shape.size() - 2] = x.extent(-2);
  return reshape(product, std::move(shape));
}

void require_attention(const Value& q, const Value& k, const Value& v) {
  if (q.rank() < 2 || k.rank() < 2 || v.rank() < 2 || q.extent(-1) != k.extent(-1) ||
      k.extent(-2) != v.extent(-2)) {
    refuse_shapes("attention", {q, k, v}, "expected [..., queries, d] x [..., keys, d] x [..., keys, e]");
  }
}

/// The scale is inside, so that 1/sqrt(d) is not rounded to the dtype.
Value scores_of(const Call& call, std::size_t mask_operand) {
  const Value &q = call[0], &k = call[1];
  const Value scale = number(q, call.real("scale"));
  const Value depth = number(q, static_cast<double>(std::max<std::int64_t>(q.extent(-1), 1)));
  Value scores =
      by_heads(q, k, {.b = true}) * (call.integer("inverse_root") != 0 ? scale * rsqrt(depth) : scale);
  if (const double cap = call.real("softcap"); cap > 0) scores = cap * tanh(scores / cap);

  const bool masked = call.size() > mask_operand,
             causal = call.integer("causal") != 0 || call.integer("window") > 0;
  if (masked) {
    const Value& mask = call[mask_operand];
    if (mask.dtype() != boolean) require_domain("attention", mask, Domain::floats);
    require_broadcasts("attention", mask, scores.shape());
    scores = mask.dtype() == boolean ? where(mask, scores, -infinity) : scores + mask;
  }
  if (causal) {
    const Value behind = lag(q, k);
    const auto window = static_cast<double>(call.integer("window"));
    scores = where(window > 0 ? (behind >= 0.0) & (behind < window) : behind >= 0.0, scores, -infinity);
  }
  return scores;
}

Value attention_recipe(const Call& call) {
  require_attention(call[0], call[1], call[2]);
  const Value scores = scores_of(call, 3);
  const bool hides = call.size() > 3 || call.integer("causal") != 0 || call.integer("window") > 0;
  return by_heads(attention_weights(scores, hides), call[2], {});
}

Value attention_scores_recipe(const Call& call) {
  require_attention(call[0], call[1], call[1]);
  const Value scores = scores_of(call, 2);
  return call.integer("softmax") != 0 ? safe_softmax(scores) : scores;
}

Value score(const Arguments& a) {
  return record_builtin("attention_scores", a.values(),
                        {{"scale", a.has("scale") ? a.real("scale") : 1},
                         {"inverse_root", std::int64_t{!a.has("scale")}},
                         {"softcap", a.real("softcap")},
                         {"causal", a.integer("causal")},
                         {"window", std::int64_t{0}},
                         {"softmax", a.integer("softmax")}});
}

Value attend(const Arguments& a) {
  AttentionOptions options{.causal = a.flag("causal"),
                           .window = a.integer("window"),
                           .mask = a.optional(3),
                           .rope_offset = a.operand(4),
                           .softcap = a.real("softcap")};
  if (a.has("scale")) options.scale = a.real("scale");
  if (a.has("rope_theta")) options.rope = {a.real("rope_theta"), a.flag("rope_interleaved")};
  return attention(a[0], a[1], a[2], options);
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::attention>() {
  using namespace parameters;
  std::vector<Parameter> attending{value("q"), value("k"), value("v")};
  for (const Parameter& option :
       {flag("causal"), integer("window", 0), value("mask").or_absent(), real("scale").or_absent(),
        real("rope_theta").or_absent(), flag("rope_interleaved"), operand("rope_offset").or_else(0.0),
        real("softcap").or_else(0.0)}) {
    attending.push_back(option.by_keyword());
  }
  return {
      layer(
          {"rope", rope_recipe},
          "rotates pairs of x[..., positions, d] by (position + offset) * theta^(-2i/d)",
          {{"x"}, {"offset", false, Domain::integers}},
          {{value("x"), operand("offset").or_else(0.0), real("theta").or_else(10000.0), flag("interleaved")},
           [](const Arguments& a) {
             return rope(a[0], a.operand(1), {a.real("theta"), a.flag("interleaved")});
           }}),
      layer({"attention", attention_recipe},
            "over [..., heads, positions, d]; a mask is true where a key is seen, or is added to the capped "
            "scores",
            {{"q"}, {"k"}, {"v"}, {"mask", true, Domain::any}}, {attending, attend}),
      layer({"attention_scores", attention_scores_recipe},
            "those of attention, [..., queries, keys], or with `softmax` its weights",
            {{"q"}, {"k"}, {"mask", true, Domain::any}},
            {{value("q"), value("k"), value("mask").or_absent(), flag("causal"), real("scale").or_absent(),
              real("softcap").or_else(0.0), flag("softmax")},
             score}),
      {{"rotary_embedding", rotary_embedding_recipe},
       "as rope, by given cosines and sines; it leaves the elements that they do not reach",
       Form::layer,
       {{"x"}, {"cosines"}, {"sines"}},
       {flag("interleaved")}},
  };
}

Value rope(const Value& x, const Operand& offset, const RopeOptions& options) {
  return atomically(x, offset.value().value_or(x), [&] {
    return record_builtin("rope", {x, whole_number("rope", x, offset)},
                          {{"theta", options.theta}, {"interleaved", std::int64_t{options.interleaved}}});
  });
}

Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options) {
  return atomically(q, k, [&] {
    require_attention(q, k, v);
    const auto rotated = [&](const Value& x) {
      return options.rope ? rope(x, options.rope_offset, *options.rope) : x;
    };
    Values operands{rotated(q), rotated(k), v};
    if (options.mask) operands.push_back(*options.mask);
    const bool bounded = options.window > 0 && options.window < q.extent(-2);
    return record_builtin("attention", operands,
                          {{"scale", options.scale.value_or(1)},
                           {"inverse_root", std::int64_t{!options.scale}},
                           {"softcap", options.softcap},
                           {"causal", std::int64_t{options.causal || options.window > 0}},
                           {"window", bounded ? options.window : 0}});
  });
}

Value cache_write(const Value& cache, const Value& rows, const Operand& position) {
  return atomically(cache, rows, [&] {
    require_same_dtype("cache_write", cache, rows);
    if (cache.rank() < 2 || rows.rank() != cache.rank() || rows.extent(-2) > cache.extent(-2) ||
        kept_shape(rows.shape(), {rows.rank() - 2}) != kept_shape(cache.shape(), {rows.rank() - 2})) {
      refuse_shapes("cache_write", {cache, rows}, "expected [..., capacity, d] x [..., rows, d]");
    }
    if (rows.size() == 0) return cache;
    const Value order = iota(cache, rows.extent(-2));
    const Value places =
        non_negative_index(order + whole_number("cache_write", cache, position), cache.extent(-2));
    const Value source =
        scatter(cache.constant(Tensor::filled({i64, {cache.extent(-2)}}, -1)), places, order, 0);
    const Value written = gather(rows, source, -2);
    return where(unsqueeze(source >= 0.0, {1}), written, cache);
  });
}

Value cached_attention(const Value& q, const Value& k_cache, const Value& v_cache, const Operand& position) {
  return atomically(q, k_cache, [&] {
    Recorder::require_same(q, v_cache);
    require_attention(q, k_cache, v_cache);
    const Value first = whole_number("cached_attention", q, position);
    const Value rows = iota(q, k_cache.extent(-2));
    // Read through the rows, so that a position outside the cache is refused.
    const Value places = gather(rows, non_negative_index(iota(q, q.extent(-2)) + first, k_cache.extent(-2)));
    const Value sees = rows <= unsqueeze(places, {1});
    // A zero weight would not hide a NaN in a row that was never written.
    const Value used = unsqueeze(max(sees, 0), {1});
    const Value keys = where(used, k_cache, 0.0);
    return attention(q, keys, where(used, v_cache, 0.0), {.mask = sees});
  });
}

}  // namespace halfulp
