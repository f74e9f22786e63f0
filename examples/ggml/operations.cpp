// The meaning of each ggml operation. A backward operation is not spelled out where halfulp can differentiate
// the forward one.
#include "operations.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

namespace {

using Flaw = Method::Flaw;

/// The type whose blocks ggml's CPU backend multiplies with those of a weight.
ggml_type partner_of(ggml_type weights) {
  if (!ggml_is_quantized(weights)) return weights;
  return weights == GGML_TYPE_Q4_K ? GGML_TYPE_Q8_K : GGML_TYPE_Q8_0;
}

/// Repeats the whole of `x`, which is how ggml broadcasts elementwise.
Value tiled(Value x, const Shape& shape) {
  Shape repeats = x.shape();
  for (std::size_t i = 0; i < shape.size(); ++i) repeats[i] = shape[i] / repeats[i];
  return op("tile", {x}, {list("repeats", repeats)});
}

/// Repeats each matrix of `x` in turn, which is how products share weights, and query heads a key head.
Value shared(Value x, const Shape& batch) {
  const Shape own = x.shape();
  const Shape spread{own[0], batch[0] / own[0], own[1], batch[1] / own[1], own[2], own[3]};
  x = op("broadcast", {reshape(x, {own[0], 1, own[1], 1, own[2], own[3]})}, {list("shape", spread)});
  return reshape(x, {batch[0], batch[1], own[2], own[3]});
}

Value transposed(Value x) { return op("transpose", {x}); }

/// `x`, with the error of rounding numbers of this size to f16. That is 0.43 of the roundoff on average, and
/// `off_by` counts in f32's. `check` allows 4 times what it expects, as it seldom knows where a backend
/// rounds. Here that is known, and 1.5 times is enough.
Value with_f16_error(Value x, Value size) { return op("off_by", {x, size * (0x1p13 * 0.43 * 1.5 / 4)}); }

class Recorder {
 public:
  Recorder(Reference& reference, const Node& node, const Method& method)
      : reference_(reference), node_(node), method_(method), shape_(shape_of(node.tensor)) {}

  Value result() {
    switch (node_.tensor->op) {
      case GGML_OP_DUP:
      case GGML_OP_CPY:
      case GGML_OP_CONT: return reshape(source(0), shape_);
      case GGML_OP_CONCAT: return op("concat", {source(0), source(1)}, {axis(3 - node_.integer(0))});
      case GGML_OP_REPEAT: return tiled(source(0), shape_);
      case GGML_OP_REPEAT_BACK:
        return backward(zeros(), [&](Value x) { return tiled(x, node_.source(0).shape); });
      case GGML_OP_GET_ROWS: return rows(source(0));
      case GGML_OP_GET_ROWS_BACK: return backward(zeros(), [&](Value x) { return rows(x); });

      case GGML_OP_ADD:
      case GGML_OP_ADD1: return source(0) + tiled(source(1), shape_);
      case GGML_OP_SUB: return source(0) - tiled(source(1), shape_);
      case GGML_OP_MUL: return source(0) * tiled(source(1), shape_);
      case GGML_OP_DIV: return source(0) / tiled(source(1), shape_);
      case GGML_OP_SCALE: return source(0) * node_.real(0) + node_.real(1);
      case GGML_OP_SQR: return source(0) * source(0);
      case GGML_OP_SQRT: return op("sqrt", {source(0)});
      case GGML_OP_LOG: return op("log", {source(0)});
      case GGML_OP_SIN: return op("sin", {source(0)});
      case GGML_OP_COS: return op("cos", {source(0)});
      case GGML_OP_UNARY: return node_.is("GELU") ? gelu() : op(unary_name(), {source(0)});
      case GGML_OP_GLU: return gated();
      case GGML_OP_SILU_BACK: return backward(source(1), [](Value x) { return op("silu", {x}); });

      case GGML_OP_SUM: return reshape(op("sum", {source(0)}), shape_);
      case GGML_OP_SUM_ROWS: return by_rows("sum", source(0));
      case GGML_OP_MEAN: return by_rows("mean", source(0));
      case GGML_OP_NORM: return op("layer_norm", {source(0)}, {eps(0)});
      case GGML_OP_RMS_NORM: return op("rms_norm", {source(0)}, {eps(0)});
      case GGML_OP_RMS_NORM_BACK: return rms_norm_gradient();
      case GGML_OP_L2_NORM: return source(0) / op("maximum", {by_rows("norm", source(0)), node_.real(0)});
      case GGML_OP_GROUP_NORM:
        if (shape_[1] % node_.integer(0) != 0) throw NotCovered("groups of unequal sizes");
        return op("group_norm", {source(0)}, {halfulp_integer("groups", node_.integer(0)), eps(1)});

      case GGML_OP_MUL_MAT: return times_rows(activations(1), 0, [&](Value w) { return shared(w, shape_); });
      case GGML_OP_MUL_MAT_ID: return by_experts();
      case GGML_OP_OUT_PROD: return op("matmul", {transposed(source(1)), shared(source(0), shape_)});

      case GGML_OP_SOFT_MAX: return softmax(source(0) * node_.real(0), 1);
      case GGML_OP_SOFT_MAX_BACK: {  // It is given the softmax, and not its operand.
        const Value g = source(0), y = source(1), centred = g - by_rows("sum", g * y);
        return centred * (method_.flaw == Flaw::overwritten_source ? centred : y) * node_.real(0);
      }
      case GGML_OP_FLASH_ATTN_EXT: return attention();
      case GGML_OP_ROPE: return rope(source(0));
      case GGML_OP_ROPE_BACK: return backward(zeros(), [&](Value x) { return rope(x); });
      case GGML_OP_CROSS_ENTROPY_LOSS: return cross_entropy(source(0), source(1));
      case GGML_OP_CROSS_ENTROPY_LOSS_BACK:
        if (method_.flaw == Flaw::unit_labels) {
          return (op("softmax", {source(1)}) - source(2)) *
                 (source(0) / static_cast<double>(ggml_nrows(node_.tensor)));
        }
        return backward(source(1), [&](Value x) { return cross_entropy(x, source(2)); });
      default: throw NotCovered(std::string("the operation ") + ggml_op_name(node_.tensor->op));
    }
  }

 private:
  Value source(int i) {
    const Value values = reference_.input(node_.source(i));
    return node_.sources[i]->minima ? values - reference_.input(*node_.sources[i]->minima) : values;
  }

  Value zeros() {
    return reference_.input({"f32", shape_, std::vector<double>(ggml_nelements(node_.tensor))});
  }
  halfulp_attribute eps(int parameter) const { return halfulp_real("eps", node_.real(parameter)); }

  /// The gradient of `forward` at `x`. Each backward operation has the cotangent as its first source.
  Value backward(Value x, const std::function<Value(Value)>& forward) {
    return reference_.gradient(forward(x), source(0), x);
  }

  Value rms_norm_gradient() {
    const auto forward = [&](Value x) { return op("rms_norm", {x}, {eps(0)}); };
    if (method_.flaw == Flaw::none) return backward(source(1), forward);
    // The cotangent has become a second copy of the correction that is added to it.
    const Value x = source(1), y = forward(x);
    return -2.0 * y * by_rows("mean", y * source(0)) * op("rsqrt", {by_rows("mean", x * x) + node_.real(0)});
  }

  Value rows(Value table) {
    const Shape own = table.shape(), ids = node_.source(1).shape;
    const Shape shape{ids[1], ids[2], ids[3], own[3]};
    const Value places =
        op("broadcast", {reshape(source(1), {ids[1], ids[2], ids[3], 1})}, {list("shape", shape)});
    return op("gather_elements", {table, places}, {axis(2)});
  }

  const char* unary_name() const {
    switch (ggml_get_unary_op(node_.tensor)) {
      case GGML_UNARY_OP_ABS: return "abs";
      case GGML_UNARY_OP_NEG: return "neg";
      case GGML_UNARY_OP_STEP: return "step";
      case GGML_UNARY_OP_RELU: return "relu";
      case GGML_UNARY_OP_EXP: return "exp";
      case GGML_UNARY_OP_TANH: return "tanh";
      case GGML_UNARY_OP_SIGMOID: return "sigmoid";
      case GGML_UNARY_OP_SILU: return "silu";
      case GGML_UNARY_OP_GELU_ERF: return "gelu";
      default: throw NotCovered(std::string("the operation ") + ggml_op_desc(node_.tensor));
    }
  }

  /// Below 10, the table is looked up at the nearest f16, and holds f16.
  Value gelu() {
    const Value x = source(0);
    if (method_.flaw == Flaw::none) return op("gelu_tanh", {x});
    const Value y = op("gelu_tanh", {reference_.input(rounded(node_.source(0), "f16"))});
    const Value entries = with_f16_error(y, op("maximum", {op("abs", {y}), 0x1p-14}));
    return op("where", {op("less", {x, 10.0}), entries, x});
  }

  /// With one source, its halves are the gate and the other factor, or the reverse if it is swapped.
  Value gated() {
    const Value gates = gate_function();
    if (node_.sources[1]) return gates * source(1);
    const auto half = [&](Value x, bool second) {
      return slice(x, 3, second * shape_[3], (second + 1) * shape_[3]);
    };
    return half(gates, node_.integer(1) != 0) * half(source(0), node_.integer(1) == 0);
  }

  Value gate_function() {
    switch (ggml_get_glu_op(node_.tensor)) {
      case GGML_GLU_OP_REGLU: return op("relu", {source(0)});
      case GGML_GLU_OP_SWIGLU: return op("silu", {source(0)});
      case GGML_GLU_OP_GEGLU: return gelu();
      case GGML_GLU_OP_GEGLU_ERF: return op("gelu", {source(0)});
      default: throw NotCovered(std::string("the operation ") + ggml_op_desc(node_.tensor));
    }
  }

  /// A source as the method multiplies it. Roundings with one right answer are made here, since `check` would
  /// count them as noise. The rounding to levels is recorded, so that a midpoint may go either way.
  Value activations(int i) {
    const Array& x = node_.source(i);
    const ggml_type type = method_.activations;
    if (!ggml_is_quantized(type)) return reference_.input(rounded(x, dtype_of(type)));

    const std::int64_t width = ggml_blck_size(type), blocks = std::ssize(x.numbers) / width;
    Array steps{"f32", {blocks, 1}};
    for (auto first = x.numbers.begin(); first != x.numbers.end(); first += width) {
      const auto [low, high] = std::minmax_element(first, first + width);
      const auto largest = static_cast<float>(std::max(-*low, *high));
      steps.numbers.push_back(largest == 0             ? 1
                              : type == GGML_TYPE_Q8_K ? 1 / (127 / largest)
                                                       : largest / 127);
    }
    const Value levels = op("round", {reshape(source(i), {blocks, width}) / reference_.input(steps)});
    return reshape(levels * reference_.input(type == GGML_TYPE_Q8_K ? steps : rounded(steps, "f16")),
                   x.shape);
  }

  /// Each row of `x` times each row of a source, which `arrange` lays out. Q4_K's minima are a product of
  /// their own, as in ggml, and the two may cancel.
  Value times_rows(Value x, int weights, const std::function<Value(Value)>& arrange) {
    const auto times = [&](const Array& w) {
      return op("matmul", {x, transposed(arrange(reference_.input(w)))});
    };
    const Contents& w = *node_.sources[weights];
    return w.minima ? times(w.values) - times(*w.minima) : times(w.values);
  }

  /// The result is [1, tokens, chosen experts, outputs].
  Value by_experts() {
    const Shape x = node_.source(1).shape, w = node_.source(0).shape;
    const Value rows = reshape(tiled(activations(1), {1, x[1], shape_[2], x[3]}), {x[1], shape_[2], 1, x[3]});
    const Value ids = reshape(source(2), {shape_[1], shape_[2]});
    const auto chosen = [&](Value all) { return op("gather", {reshape(all, {w[1], w[2], w[3]}), ids}); };
    return reshape(times_rows(rows, 0, chosen), shape_);
  }

  /// ALiBi's slope for each head.
  Value slopes(std::int64_t heads, double max_bias) {
    const auto whole = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
    Array powers{"f32", {heads, 1, 1}};
    for (std::int64_t h = 0; h < heads; ++h) powers.numbers.push_back(h < whole ? h + 1 : h - whole + 0.5);
    return op("pow", {op("pow", {2.0, reference_.constant({"f32", {}, {-max_bias / whole}})}),
                      reference_.constant(powers)});
  }

  /// Source `mask` is added, and the next one has a sink for each head: a score that takes weight and gives
  /// none.
  Value softmax(Value scores, int mask) {
    const Shape shape = scores.shape();
    if (node_.sources[mask]) {
      const Value bias = tiled(slice(source(mask), 2, 0, shape[2]), shape);
      scores = scores + (node_.real(1) > 0 ? bias * slopes(shape[1], node_.real(1)) : bias);
    }
    if (!node_.sources[mask + 1]) return op("safe_softmax", {scores});
    const Value sinks =
        tiled(reshape(source(mask + 1), {1, shape[1], 1, 1}), {shape[0], shape[1], shape[2], 1});
    return slice(op("softmax", {op("concat", {scores, sinks}, {axis(3)})}), 3, 0, shape[3]);
  }

  Value attention() {
    const Shape q = node_.source(0).shape;
    Value scores = times_rows(activations(0), 1, [&](Value k) { return shared(k, q); }) * node_.real(0);
    if (const double cap = node_.real(2); cap != 0) scores = cap * op("tanh", {scores / cap});
    const Value weights = softmax(scores, 3), v = shared(source(2), q);
    Value y = op("matmul", {weights, v});
    if (method_.flaw == Flaw::f16_sums) y = with_f16_error(y, norm_of_running_sums(weights, v));
    return permute(y, {0, 2, 1, 3});
  }

  /// Each key that is seen rounds the running sum to f16.
  static Value norm_of_running_sums(Value weights, Value v) {
    const auto widened = [](Value x, std::int64_t at) {
      return op("unsqueeze", {x}, {halfulp_integer("axes", at)});
    };
    const Value p = widened(weights, 4);
    const Value sums = op("cumsum", {p * widened(v, 2)}, {axis(3)}) * op("step", {p});
    return op("norm", {sums}, {halfulp_integer("axes", 3)});
  }

  Value plain_angles(double base, int pairs) {
    const Value positions = op("cast", {reshape(source(1), {-1, 1, 1})}, {halfulp_text("dtype", "f32")});
    const Value places =
        op("iota", {positions}, {halfulp_integer("count", pairs), halfulp_text("dtype", "f32")});
    return positions * op("pow", {base, places / -pairs});
  }

  /// Each is the one before times a ratio, in f32, so the ratio's rounding error grows with each pair.
  Value iterated_angles(double base, int pairs) {
    const std::vector<double>& positions = node_.source(1).numbers;
    const float ratio = std::pow(static_cast<float>(base), -1.0F / pairs);
    Array angles{"f32", {std::ssize(positions), 1, pairs}};
    for (const double position : positions) {
      auto angle = static_cast<float>(position);
      for (int i = 0; i < pairs; ++i, angle *= ratio) angles.numbers.push_back(angle);
    }
    return reference_.input(angles);
  }

  /// x is [batch, tokens, heads, d].
  Value rope(Value x) {
    const int turned = node_.integer(1), mode = node_.integer(2), pairs = turned / 2;
    const double base = node_.real(5), squeeze = node_.real(6), extrapolation = node_.real(7);
    if (mode != GGML_ROPE_TYPE_NORMAL && mode != GGML_ROPE_TYPE_NEOX) throw NotCovered("RoPE in sections");

    // YaRN leaves the pairs that turn often in the original context alone, squeezes the slow ones, and blends
    // those between.
    const auto pair_turning = [&](double times) {
      return pairs * std::log(node_.integer(4) / (2 * std::numbers::pi * times)) / std::log(base);
    };
    const double first = std::max(0.0, std::floor(pair_turning(node_.real(9))));
    const double last = std::min(turned - 1.0, std::ceil(pair_turning(node_.real(10))));
    Array blend{"f32", {pairs}};
    for (int i = 0; i < pairs; ++i) {
      const double kept =
          extrapolation * (1 - std::clamp((i - first) / std::max(0.001, last - first), 0.0, 1.0));
      blend.numbers.push_back(extrapolation == 0 ? squeeze : squeeze + (1 - squeeze) * kept);
    }
    const double gain = node_.real(8) * (extrapolation == 0 ? 1 : 1 - 0.1 * std::log(squeeze));

    Value angles =
        method_.flaw == Flaw::iterated_angles ? iterated_angles(base, pairs) : plain_angles(base, pairs);
    if (node_.sources[2]) angles = angles / slice(reshape(source(2), {-1}), 0, 0, pairs);
    angles = angles * reference_.constant(blend);
    return op("rotary_embedding", {x, op("cos", {angles}) * gain, op("sin", {angles}) * gain},
              {halfulp_integer("interleaved", mode == GGML_ROPE_TYPE_NORMAL)});
  }

  static Value cross_entropy(Value logits, Value labels) {
    const Shape rows{-1, logits.shape()[3]};
    return reshape(op("cross_entropy", {reshape(logits, rows), reshape(labels, rows)}), {1, 1, 1, 1});
  }

  Reference& reference_;
  const Node& node_;
  const Method& method_;
  const Shape shape_;
};

}  // namespace

std::vector<Method> methods_of(const Node& node) {
  const ggml_op operation = node.tensor->op;
  const bool attends = operation == GGML_OP_FLASH_ATTN_EXT;
  std::vector<Method> methods{{}};
  if (attends || operation == GGML_OP_MUL_MAT || operation == GGML_OP_MUL_MAT_ID) {
    const ggml_type partner = partner_of(node.sources[attends ? 1 : 0]->type);
    if (partner != GGML_TYPE_F32) {
      methods.push_back(
          {std::string(ggml_type_name(partner)) + (attends ? " queries" : " activations"), partner});
    }
    if (attends && node.sources[2]->type == GGML_TYPE_F16)
      methods.push_back({"f16 sums", partner, Flaw::f16_sums});
  }
  if (node.is("GELU") || node.is("GEGLU")) {
    methods.push_back({.name = "f16 table", .flaw = Flaw::f16_table});
  }
  if (operation == GGML_OP_CROSS_ENTROPY_LOSS_BACK) {
    methods.push_back({.name = "labels taken to sum to 1", .flaw = Flaw::unit_labels});
  }
  if (node.is("ROPE") || node.is("ROPE_BACK")) {
    methods.push_back({.name = "angles by repeated products", .flaw = Flaw::iterated_angles});
  }
  const auto overwrites = [&](int source) { return node.tensor->data == node.tensor->src[source]->data; };
  if ((node.is("RMS_NORM_BACK") && overwrites(0)) || (node.is("SOFT_MAX_BACK") && overwrites(1))) {
    methods.push_back({.name = "in place, reads what it overwrote", .flaw = Flaw::overwritten_source});
  }
  return methods;
}

Value record(Reference& reference, const Node& node, const Method& method) {
  return Recorder(reference, node, method).result();
}
