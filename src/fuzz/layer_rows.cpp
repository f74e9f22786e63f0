#include <halfulp/apply.hpp>
#include <halfulp/nn.hpp>

#include "fuzz/catalogue.hpp"
#include "ops/idioms.hpp"

namespace halfulp::fuzzing {
namespace {

OptionalValue perhaps(Draw& d, const Value& x, const Shape& shape, Draw::Range range = Draw::anywhere) {
  return d.between(0, 2) > 0 ? OptionalValue(beside(d, x, shape, range)) : std::nullopt;
}

double any_eps(Draw& d) { return d.one_of({1e-5, 0.125}); }

Value rms(Draw& d) {
  const Value x = d.floats(1);
  const OptionalValue weight = perhaps(d, x, {x.extent(-1)});
  return rms_norm(x, weight, any_eps(d));
}

Value rms_then_product(Draw& d) {
  const Value x = d.floats(1);
  const OptionalValue weight = perhaps(d, x, {x.extent(-1)});
  return rms_norm_matmul(x, weight, beside(d, x, {x.extent(-1), 2}));
}

struct Affine {
  OptionalValue weight, bias;
  double eps;
};
Affine affine(Draw& d, const Value& x, const Shape& shape) {
  return {perhaps(d, x, shape), perhaps(d, x, shape), any_eps(d)};
}

Value layer(Draw& d) {
  const Value x = d.floats(1);
  const Affine a = affine(d, x, narrower(d, x.shape()));
  return layer_norm(x, a.weight, a.bias, a.eps, d.flag() ? Axes{-1} : some_axes(d, x));
}

template <Value (*Norm)(const Value&, std::int64_t, const OptionalValue&, const OptionalValue&, double)>
Value grouped(Draw& d) {
  const Value x = d.floats(2);
  const Affine a = affine(d, x, {x.extent(1)});
  return Norm(x, x.extent(1) % 2 == 0 && d.flag() ? 2 : 1, a.weight, a.bias, a.eps);
}

Value batch(Draw& d) {
  const Value x = d.floats(2);
  const Affine a = affine(d, x, {x.extent(1)});
  return batch_norm(x, a.weight, a.bias, a.eps);
}

Value batch_inference(Draw& d) {
  const Value x = d.floats(2);
  const Affine a = affine(d, x, {x.extent(1)});
  const Value centre = beside(d, x, {x.extent(1)});
  return batch_norm_inference(x, centre, beside(d, x, {x.extent(1)}, positive), a.weight, a.bias, a.eps);
}

Value running(Draw& d, std::string_view name) {
  const Value x = d.floats(2);
  return apply(name, {x, beside(d, x, {x.extent(1)})}, {{"momentum", 0.75}});
}

Value mean_variance(Draw& d) {
  const Value x = d.floats(1);
  return apply("mean_variance_norm", {x}, {{"axes", some_axes(d, x)}, {"eps", any_eps(d)}});
}

Value local_response(Draw& d) {
  const Value x = d.floats(2);
  return apply("local_response_norm", {x}, {{"size", d.between(1, 3)}, {"alpha", 0.5}});
}

Value image(Draw& d) {
  if (d.flag()) return d.floats(3);
  const std::int64_t rank = d.between(1, 3);
  return floats_shaped(d, idioms::joined({1, 2}, list_between(d, rank, 1, 5 - rank)));
}

/// One that fits the image, and has a tap on it everywhere.
Window window_on(Draw& d, const Value& x) {
  Window window;
  for (const std::int64_t extent : std::span(x.shape()).subspan(2)) {
    const std::int64_t size = d.between(1, 2);
    window.size.push_back(size);
    window.stride.push_back(d.between(1, 2));
    window.dilation.push_back(extent > 2 ? d.between(1, 2) : 1);
    window.pad_before.push_back(d.between(extent < size ? 1 : 0, size - 1));
    window.pad_after.push_back(d.between(0, size - 1));
  }
  return window;
}

template <bool Transposed>
Value convolution(Draw& d) {
  const Value x = image(d);
  const Window window = window_on(d, x);
  const std::int64_t groups = x.extent(1) % 2 == 0 && d.flag() ? 2 : 1;
  const std::int64_t outputs = groups == 2 ? 2 : d.between(1, 2);
  const Shape channels{Transposed ? x.extent(1) : outputs, (Transposed ? outputs : x.extent(1)) / groups};
  const Value filter = beside(d, x, idioms::joined(channels, window.size));
  const OptionalValue bias = perhaps(d, x, {outputs});
  ConvOptions options{window.stride, window.dilation, window.pad_before, window.pad_after, groups};
  if (!Transposed) return conv(x, filter, bias, options);
  if (d.between(0, 2) == 0) options.pad_after[0] = d.between(-2, -1);
  return conv_transpose(x, filter, bias, options);
}

Attributes placing(const Window& window) {
  return {{"stride", window.stride},
          {"dilation", window.dilation},
          {"padding", window.pad_before},
          {"pad_after", window.pad_after}};
}

Value activated_convolution(Draw& d) {
  const Value x = image(d);
  const Window window = window_on(d, x);
  Values operands{x, beside(d, x, idioms::joined({1, x.extent(1)}, window.size))};
  if (d.flag()) operands.push_back(beside(d, x, {1}));
  return halfulp::apply("conv_silu", operands, placing(window));
}

Value lp_pooling(Draw& d) {
  const Value x = image(d);
  const Window window = window_on(d, x);
  Attributes attributes = placing(window);
  attributes.insert(attributes.end(), {{"size", window.size}, {"p", d.between(1, 3)}});
  return halfulp::apply("lp_pool", {x}, attributes);
}

template <Value (*Pool)(const Value&, const Window&, bool)>
Value max_pooling(Draw& d) {
  const Value x = image(d);
  const Window window = window_on(d, x);
  return Pool(x, window, d.flag());
}

Value average_pooling(Draw& d) {
  const Value x = image(d);
  const Window window = window_on(d, x);
  const bool count_padding = d.flag();
  return avg_pool(x, window, count_padding, d.flag());
}

Value global_pooling(Draw& d) {
  const Value x = image(d);
  return d.flag() ? global_avg_pool(x) : global_max_pool(x);
}

Value upsampling(Draw& d) {
  const Value x = image(d);
  Shape extents(x.shape().begin() + 2, x.shape().end());
  extents.back() += d.between(1, 3);
  return upsample_nearest(x, extents);
}

Operand place(Draw& d, std::int64_t last) {
  if (d.flag()) return static_cast<double>(d.between(0, last));
  return d.of_type({i64, {}}, {0, static_cast<double>(last)});
}

RopeOptions rotation(Draw& d) { return {d.one_of({10000.0, 3.0}), d.flag()}; }

Value rotating(Draw& d) {
  const Value x = floats_shaped(d, {d.between(1, 3), d.one_of<std::int64_t>({2, 4})});
  const Operand offset = place(d, 9);
  return rope(x, offset, rotation(d));
}

struct Heads {
  Value q, k, v;
};
Heads heads(Draw& d, std::int64_t queries, std::int64_t keys) {
  const Value q = floats_shaped(d, {d.between(1, 2), queries, 2});
  const std::int64_t shared = d.between(1, q.extent(0));
  return {q, beside(d, q, {shared, keys, 2}), beside(d, q, {shared, keys, d.between(1, 3)})};
}

Value attending(Draw& d) {
  const Shape scores = list_between(d, 2, 1, 3);
  const Heads h = heads(d, scores[0], scores[1]);
  AttentionOptions options{.causal = d.flag(), .window = d.one_of({0, 0, 1, 2})};
  if (d.flag()) options.mask = d.of_type({d.flag() ? boolean : h.q.dtype(), narrower(d, scores)});
  if (d.between(0, 3) == 0) options.scale = 0.75;
  if (d.between(0, 3) == 0) options.softcap = 2;
  if (d.between(0, 3) == 0) {
    options.rope = rotation(d);
    options.rope_offset = place(d, 9);
  }
  return attention(h.q, h.k, h.v, options);
}

Value scoring(Draw& d) {
  const Shape scores = list_between(d, 2, 1, 3);
  const Heads h = heads(d, scores[0], scores[1]);
  // Without the softmax, a hidden key's score is infinite.
  const std::int64_t weights = d.between(0, 1);
  Values operands{h.q, h.k};
  if (d.flag()) operands.push_back(d.of_type({weights != 0 ? boolean : h.q.dtype(), narrower(d, scores)}));
  return halfulp::apply(
      "attention_scores", operands,
      {{"softmax", weights}, {"causal", d.between(0, weights)}, {"softcap", d.one_of({0.0, 2.0})}});
}

Value attending_to_cache(Draw& d) {
  const std::int64_t queries = d.between(1, 2);
  const Heads h = heads(d, queries, 3);
  return cached_attention(h.q, h.k, h.v, place(d, 3 - queries));
}

Value writing_to_cache(Draw& d) {
  const Value cache = d.floats(2);
  Shape shape = cache.shape();
  shape[shape.size() - 2] = d.between(1, cache.extent(-2));
  const Value rows = beside(d, cache, shape);
  return cache_write(cache, rows, place(d, cache.extent(-2) - rows.extent(-2)));
}

LossReduction any_reduction(Draw& d) {
  return d.one_of({LossReduction::none, LossReduction::mean, LossReduction::sum});
}

template <Value (*Loss)(const Value&, const Value&, const ClassOptions&), bool Dense>
Value class_loss(Draw& d) {
  const Value scores = d.floats(1);
  const std::int64_t axis = scores.rank() > 1 ? 1 : 0;
  const std::int64_t classes = scores.extent(axis);
  ClassOptions options{any_reduction(d)};
  if (d.between(0, 2) == 0) options.weight = beside(d, scores, {classes}, positive);
  if (Dense) return Loss(scores, beside(d, scores, scores.shape(), {0, 1}), options);
  if (d.between(0, 2) == 0) options.ignore_index = -1;
  const Draw::Range range{options.ignore_index ? -1.0 : 0.0, static_cast<double>(classes - 1)};
  return Loss(scores, d.of_type({i64, idioms::reduced_shape(scores.shape(), {axis}, false)}, range), options);
}

}  // namespace

std::vector<FuzzOperation> layer_rows() {
  return {{"rms_norm", rms},
          {"rms_norm_matmul", rms_then_product},
          {"layer_norm", layer},
          {"group_norm", grouped<group_norm>},
          {"group_norm_silu", grouped<group_norm_silu>},
          {"batch_norm", batch},
          {"batch_norm_inference", batch_inference},
          {"running_mean", [](Draw& d) { return running(d, "running_mean"); }},
          {"running_variance", [](Draw& d) { return running(d, "running_variance"); }},
          {"mean_variance_norm", mean_variance},
          {"local_response_norm", local_response},
          {"conv_silu", activated_convolution},
          {"lp_pool", lp_pooling},
          {"conv", convolution<false>},
          {"conv_transpose", convolution<true>},
          {"max_pool", max_pooling<max_pool>},
          {"max_pool_indices", max_pooling<max_pool_indices>},
          {"avg_pool", average_pooling},
          {"global_pool", global_pooling},
          {"upsample_nearest", upsampling},
          {"rope", rotating},
          {"attention", attending},
          {"attention_scores", scoring},
          {"cached_attention", attending_to_cache},
          {"cache_write", writing_to_cache},
          {"cross_entropy", class_loss<cross_entropy, false>},
          {"dense_cross_entropy", class_loss<cross_entropy, true>},
          {"nll_loss", class_loss<nll_loss, false>}};
}

}  // namespace halfulp::fuzzing
