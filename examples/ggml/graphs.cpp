#include "graphs.hpp"

#include <ggml-alloc.h>

#include <cmath>

namespace {

constexpr std::size_t most_nodes = 1024;
constexpr ggml_type f32 = GGML_TYPE_F32, f16 = GGML_TYPE_F16;
constexpr float eps = 1e-5F;

ggml_context_ptr new_context() {
  const std::size_t bytes =
      most_nodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(most_nodes, true);
  return ggml_context_ptr(ggml_init({bytes, nullptr, true}));
}

ggml_tensor* positions(Sample& s, int count, int first = 0) {
  return s.leaf(GGML_TYPE_I32, {count}, [=](std::int64_t i) { return first + i; });
}

/// The queries are the last of the keys.
ggml_tensor* causal_mask(Sample& s, ggml_type type, int keys, int queries, bool has_distances = false) {
  return s.leaf(type, {keys, queries}, [=](std::int64_t i) {
    const double behind = keys - queries + i / keys - i % keys;
    return behind < 0 ? -INFINITY : has_distances ? -behind : 0;
  });
}

void products(Sample& s, ggml_context* c) {
  for (const ggml_type type :
       {f32, f16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_K, GGML_TYPE_MXFP4}) {
    ggml_tensor* weights = s.normal(type, {2048, 64}, 0.02);
    for (const int tokens : {1, 33}) s.keep(ggml_mul_mat(c, weights, s.normal(f32, {2048, tokens})));
    s.keep(ggml_mul_mat(c, s.normal(type, {256, 16, 2}), s.normal(f32, {256, 5, 4, 2})));
    // Four activations of each row lie exactly between two levels.
    const auto midpoints = [](std::int64_t i) {
      return i % 32 == 0 ? 127 : i % 97 - 48 + (i % 64 == 7 ? 0.5 : 0);
    };
    s.keep(ggml_mul_mat(c, s.normal(type, {256, 64}), s.leaf(f32, {256, 3}, midpoints)));
  }
  ggml_tensor* chosen = s.leaf(GGML_TYPE_I32, {2, 5}, [](std::int64_t i) { return i * 3 % 4; });
  s.keep(ggml_mul_mat_id(c, s.normal(GGML_TYPE_MXFP4, {256, 32, 4}), s.normal(f32, {256, 1, 5}), chosen));
}

void rows(Sample& s, ggml_context* c) {
  ggml_tensor* x = s.normal(f32, {250, 6, 6}, 2);
  for (const auto norm : {ggml_norm, ggml_rms_norm, ggml_l2_norm}) s.keep(norm(c, x, eps));
  s.keep(ggml_group_norm(c, x, 3, eps));
  for (const auto function : {ggml_silu, ggml_gelu, ggml_gelu_erf, ggml_tanh, ggml_sigmoid, ggml_exp,
                              ggml_swiglu_swapped, ggml_geglu_erf, ggml_soft_max, ggml_mean, ggml_sum_rows}) {
    s.keep(function(c, x));
  }
  s.keep(ggml_geglu_split(c, s.normal(f32, {250, 6, 6}, 5), x));
  ggml_tensor* biased = ggml_soft_max_ext(c, x, causal_mask(s, f16, 250, 6, true), 0.5F, 8);
  ggml_soft_max_add_sinks(biased, s.normal(f32, {6}));
  s.keep(biased);
}

void rotations(Sample& s, ggml_context* c) {
  ggml_tensor* x = s.normal(f32, {128, 4, 16});
  ggml_tensor* factors = s.leaf(f32, {64}, [](std::int64_t i) { return 1 + i / 9.0; });
  for (const int first : {0, 4000, 131000}) {
    ggml_tensor* at = positions(s, 16, first);
    s.keep(ggml_rope(c, x, at, 128, GGML_ROPE_TYPE_NORMAL));
    s.keep(ggml_rope_ext(c, x, at, factors, 128, GGML_ROPE_TYPE_NEOX, 0, 5e5F, 1, 0, 1, 0, 0));
    s.keep(
        ggml_rope_ext(c, x, at, nullptr, 96, GGML_ROPE_TYPE_NEOX, 4096, 1e4F, 0.25F, 1, 1, 32, 1));  // YaRN
  }
}

void flash_attention(Sample& s, ggml_context* c) {
  const auto attend = [&](ggml_type cache, int queries, int keys, float max_bias = 0, float cap = 0) {
    ggml_tensor* q = s.normal(f32, {64, queries, 4});
    ggml_tensor* k = s.normal(cache, {64, keys, 2});
    ggml_tensor* v = s.normal(cache, {64, keys, 2});
    ggml_tensor* y = ggml_flash_attn_ext(c, q, k, v, causal_mask(s, f16, keys, queries, max_bias > 0), 0.125F,
                                         max_bias, cap);
    ggml_flash_attn_ext_set_prec(y, GGML_PREC_F32);
    if (cap > 0) ggml_flash_attn_ext_add_sinks(y, s.normal(f32, {4}));
    s.keep(y);
  };
  for (const ggml_type cache : {f32, f16, GGML_TYPE_BF16, GGML_TYPE_Q8_0}) {
    attend(cache, 64, 64);
    attend(cache, 2, 256);
  }
  attend(f16, 2, 4096);
  attend(f32, 8, 64, 8, 2);
}

/// One layer of a Llama, whose products have the weights of `types` in turn. Gives the logits.
ggml_tensor* decoder(Sample& s, ggml_context* c, const std::vector<ggml_type>& types, bool trains) {
  constexpr int width = 256, heads = 4, shared_heads = 2, depth = width / heads, tokens = 32, words = 64;
  std::size_t used = 0;
  const auto weight = [&](ggml_type type, const std::vector<std::int64_t>& extents, double deviation) {
    ggml_tensor* w = s.normal(type, extents, deviation);
    if (trains) ggml_set_param(w);
    return w;
  };
  const auto linear = [&](ggml_tensor* x, int outputs) {
    return ggml_mul_mat(c, weight(types[used++ % types.size()], {x->ne[0], outputs}, 1 / std::sqrt(x->ne[0])),
                        x);
  };
  const auto norm = [&](ggml_tensor* x) {
    return ggml_mul(c, ggml_rms_norm(c, x, eps), weight(f32, {width}, 1));
  };
  const auto split = [&](ggml_tensor* x, int count) {
    return ggml_reshape_3d(c, linear(x, count * depth), depth, count, tokens);
  };
  ggml_tensor* at = positions(s, tokens);
  const auto turned = [&](ggml_tensor* x) {
    return ggml_permute(c, ggml_rope(c, x, at, depth, GGML_ROPE_TYPE_NEOX), 0, 2, 1, 3);
  };
  const auto cached = [&](ggml_tensor* x) { return trains ? ggml_cont(c, x) : ggml_cast(c, x, f16); };

  ggml_tensor* table = weight(types[0], {width, words}, 1);
  ggml_tensor* x = ggml_get_rows(c, table, s.indices({tokens}, words));
  ggml_tensor* h = norm(x);
  ggml_tensor* q = turned(split(h, heads));
  ggml_tensor* k = cached(turned(split(h, shared_heads)));
  ggml_tensor* v = cached(ggml_permute(c, split(h, shared_heads), 1, 2, 0, 3));
  h = ggml_soft_max_ext(c, ggml_mul_mat(c, k, q), causal_mask(s, f32, tokens, tokens), 0.125F, 0);
  h = ggml_cont(c, ggml_permute(c, ggml_mul_mat(c, v, h), 0, 2, 1, 3));
  x = ggml_add(c, x, linear(ggml_reshape_2d(c, h, width, tokens), width));
  h = norm(x);
  ggml_tensor* gate = linear(h, width);
  x = ggml_add(c, x, linear(ggml_swiglu_split(c, gate, linear(h, width)), width));
  return linear(norm(x), words);
}

void inference(Sample& s, ggml_context* c) {
  s.keep(decoder(s, c, {GGML_TYPE_Q4_K, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_MXFP4, f16, GGML_TYPE_BF16},
                 false));
}

void training(Sample& s, ggml_context* c) {
  ggml_tensor* logits = decoder(s, c, {f32}, true);
  const auto one_hot = [words = logits->ne[0]](std::int64_t i) { return i % words == i / words * 7 % words; };
  ggml_tensor* loss =
      ggml_cross_entropy_loss(c, logits, s.leaf(f32, {logits->ne[0], logits->ne[1]}, one_hot));
  ggml_set_loss(loss);
  s.keep(loss);
  ggml_build_backward_expand(c, s.graph, nullptr);
}

void gradients(Sample& s, ggml_context* c) {
  // The allocator may put a result over a source that is no leaf.
  ggml_tensor* x = s.normal(f32, {250, 6});
  ggml_tensor* cotangent = s.normal(f32, {250, 6});
  s.keep(ggml_rms_norm_back(c, cotangent, x, eps));
  s.keep(ggml_soft_max_ext_back(c, cotangent, ggml_soft_max(c, x), 0.5F, 0));

  // Every other row has no label, as when the tokens of a prompt are left out of the loss.
  ggml_tensor* logits = s.normal(f32, {64, 8});
  ggml_set_param(logits);
  ggml_tensor* loss = ggml_cross_entropy_loss(
      c, ggml_scale(c, logits, 2), s.leaf(f32, {64, 8}, [](std::int64_t i) { return i % 128 == 5; }));
  ggml_set_loss(loss);
  s.keep(loss);
  ggml_build_backward_expand(c, s.graph, nullptr);
}

}  // namespace

Sample::Sample(unsigned seed)
    : nodes(new_context()),
      graph(ggml_new_graph_custom(nodes.get(), most_nodes, true)),
      leaves_(new_context()),
      random_(seed) {}

ggml_tensor* Sample::leaf(ggml_type type, const std::vector<std::int64_t>& extents,
                          const std::function<double(std::int64_t)>& number) {
  ggml_tensor* tensor =
      ggml_new_tensor(leaves_.get(), type, static_cast<int>(extents.size()), extents.data());
  std::vector<double>& numbers = numbers_.emplace_back(tensor, ggml_nelements(tensor)).second;
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = number(i);
  return tensor;
}

ggml_tensor* Sample::normal(ggml_type type, const std::vector<std::int64_t>& extents, double deviation) {
  std::normal_distribution<double> draw(0, deviation);
  return leaf(type, extents, [&](std::int64_t) { return draw(random_); });
}

ggml_tensor* Sample::indices(const std::vector<std::int64_t>& extents, int bound) {
  return leaf(GGML_TYPE_I32, extents, [&](std::int64_t) { return random_() % bound; });
}

ggml_backend_buffer_ptr Sample::upload(ggml_backend_t backend) const {
  ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(leaves_.get(), backend));
  for (const auto& [tensor, numbers] : numbers_) {
    std::vector<std::int32_t> words(numbers.size());  // room for any type
    if (tensor->type == GGML_TYPE_I32) {
      words.assign(numbers.begin(), numbers.end());
    } else {
      const std::vector<float> floats(numbers.begin(), numbers.end());
      ggml_quantize_chunk(tensor->type, floats.data(), words.data(), 0, ggml_nrows(tensor), tensor->ne[0],
                          nullptr);
    }
    ggml_backend_tensor_set(tensor, words.data(), 0, ggml_nbytes(tensor));
  }
  return buffer;
}

const std::vector<SampleKind>& sample_kinds() {
  static const std::vector<SampleKind> all{{"products", products},   {"rows", rows},
                                           {"rope", rotations},      {"flash-attention", flash_attention},
                                           {"inference", inference}, {"training", training},
                                           {"gradients", gradients}};
  return all;
}
