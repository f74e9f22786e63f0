#pragma once

#include <optional>

#include <halfulp/ops.hpp>

// The layers of neural networks. docs/operations.md defines each one.
namespace halfulp {

using OptionalValue = std::optional<Value>;

// Activations.
Value relu(const Value& x);
Value leaky_relu(const Value& x, double slope = 0.01);
Value softplus(const Value& x);
Value silu(const Value& x);
Value gelu(const Value& x);
Value gelu_tanh(const Value& x);
/// silu(gate) * up
Value swiglu(const Value& gate, const Value& up);
/// The first half of the last axis is the gate.
Value swiglu(const Value& x);
Value softmax(const Value& x, std::int64_t axis = -1);
/// As `softmax`, but a row that is all -inf gives zeros.
Value safe_softmax(const Value& x, std::int64_t axis = -1);
Value log_softmax(const Value& x, std::int64_t axis = -1);

// Norms, with the biased variance and eps inside the root. Weight and bias broadcast to x, except in the
// group and batch norms, where x is [n, channels, ...] and they are [channels].
Value rms_norm(const Value& x, const OptionalValue& weight = {}, double eps = 1e-6, const Over& axes = -1);
Value layer_norm(const Value& x, const OptionalValue& weight = {}, const OptionalValue& bias = {},
                 double eps = 1e-5, const Over& axes = -1);
Value group_norm(const Value& x, std::int64_t groups, const OptionalValue& weight = {},
                 const OptionalValue& bias = {}, double eps = 1e-5);
Value group_norm_silu(const Value& x, std::int64_t groups, const OptionalValue& weight = {},
                      const OptionalValue& bias = {}, double eps = 1e-5);
/// Training: from the statistics of the batch.
Value batch_norm(const Value& x, const OptionalValue& weight = {}, const OptionalValue& bias = {},
                 double eps = 1e-5);
/// Inference: from running statistics.
Value batch_norm_inference(const Value& x, const Value& mean, const Value& variance,
                           const OptionalValue& weight = {}, const OptionalValue& bias = {},
                           double eps = 1e-5);
/// matmul(rms_norm(x, weight, eps), matrix)
Value rms_norm_matmul(const Value& x, const OptionalValue& weight, const Value& matrix, double eps = 1e-6);

// Convolution and pooling of x[n, channels, ...]. An empty list is all ones, or for padding all zeros.
struct ConvOptions {
  Shape stride, dilation, pad_before, pad_after;
  std::int64_t groups = 1;
};
/// filter[out, channels / groups, ...], bias[out]
Value conv(const Value& x, const Value& filter, const OptionalValue& bias = {},
           const ConvOptions& options = {});
/// filter[channels, out / groups, ...]. The padding crops the result; a negative amount extends it, which is
/// how to give an output padding.
Value conv_transpose(const Value& x, const Value& filter, const OptionalValue& bias = {},
                     const ConvOptions& options = {});
/// With `ceil`, a last partial window counts, unless it starts past the image.
Value max_pool(const Value& x, const Window& window, bool ceil = false);
/// The row-major position of each maximum in its [n, channel] plane; the first of a tie.
Value max_pool_indices(const Value& x, const Window& window, bool ceil = false);
Value avg_pool(const Value& x, const Window& window, bool count_padding = false, bool ceil = false);
/// The spatial axes stay, with extent 1.
Value global_avg_pool(const Value& x);
Value global_max_pool(const Value& x);
/// Element i of the result is element floor(i * extent / new extent).
Value upsample_nearest(const Value& x, const Shape& extents);

// Attention over q[..., heads, queries, d], k[..., kv heads, keys, d] and v[..., kv heads, keys, e].
struct RopeOptions {
  double theta = 10000;
  /// Pairs element 2i with 2i + 1, instead of i with i + d/2.
  bool interleaved = false;
};
/// Rotates x[..., positions, d] by the angles (position + offset) * theta^(-2i/d). The offset is a whole
/// number or an integer value of rank 0.
Value rope(const Value& x, const Operand& offset = 0.0, const RopeOptions& options = {});

struct AttentionOptions {
  /// Query i sees keys 0..i.
  bool causal = false;
  /// If positive, query i sees keys i-window+1..i.
  std::int64_t window = 0;
  /// Broadcasts to [..., heads, queries, keys]: bool, true where a key is seen, or floats to add to the
  /// scores.
  OptionalValue mask;
  /// In place of 1/sqrt(d).
  std::optional<double> scale;
  /// Rotates q and k first, from `rope_offset`.
  std::optional<RopeOptions> rope;
  Operand rope_offset = 0.0;
  /// If positive, each scaled score s becomes softcap * tanh(s / softcap), before the mask.
  double softcap = 0;
};
/// One composite, so neither the scores nor the weights are rounded. A query that sees no key gives zeros.
Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options = {});
/// A new cache[..., capacity, d], with `rows` written from `position` on.
Value cache_write(const Value& cache, const Value& rows, const Operand& position);
/// Query i sees rows 0..position+i of the caches. What later rows hold does not matter.
Value cached_attention(const Value& q, const Value& k_cache, const Value& v_cache, const Operand& position);

// Losses.
enum class LossReduction : std::uint8_t { none, mean, sum };
struct ClassOptions {
  LossReduction reduction = LossReduction::mean;
  std::optional<std::int64_t> ignore_index;
  /// [classes]. With class indices, the mean divides by the sum of the weights used.
  OptionalValue weight;
};
/// logits[n, classes, ...] or [classes]. `labels` are class indices without the class axis, or floats of the
/// logits' shape, which need not sum to 1.
Value cross_entropy(const Value& logits, const Value& labels, const ClassOptions& options = {});
/// The same from log-probabilities.
Value nll_loss(const Value& log_probabilities, const Value& labels, const ClassOptions& options = {});
Value binary_cross_entropy(const Value& probabilities, const Value& labels,
                           LossReduction reduction = LossReduction::mean);
Value binary_cross_entropy_with_logits(const Value& logits, const Value& labels,
                                       LossReduction reduction = LossReduction::mean);
Value mse_loss(const Value& x, const Value& target, LossReduction reduction = LossReduction::mean);
Value l1_loss(const Value& x, const Value& target, LossReduction reduction = LossReduction::mean);

}  // namespace halfulp
