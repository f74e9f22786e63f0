#include "fuzz/conventions.hpp"

#include <algorithm>
#include <cmath>

#include <halfulp/ops.hpp>

#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "ops/idioms.hpp"

namespace halfulp::fuzzing {
namespace {

using idioms::infinity;
/// In the domain of each operation below, and exact in each dtype.
constexpr double plain = 0.5;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names) {
  const Composite* composite = node.operation->composite();
  return std::ranges::count(names, node.operation->name()) > 0 &&
         (composite == nullptr || builtin_like(*composite));
}

bool is_padded_convolution(const Node& node) {
  const auto pads = [](const Shape& before, const Shape& after) {
    return std::ranges::count(before, 0) + std::ranges::count(after, 0) <
           std::ssize(before) + std::ssize(after);
  };
  if (const auto* conv = std::get_if<primitive::Conv>(node.operation->primitive()))
    return pads(conv->window.pad_before, conv->window.pad_after);
  const Call call({}, attributes_of(*node.operation));
  return is_one_of(node, {"activated_conv", "conv_silu"}) &&
         pads(call.integers("pad_before"), call.integers("pad_after"));
}

bool is_gated(const Node& node) {
  return is_one_of(node, {"bias_gelu", "bias_gelu_tanh", "gelu", "gelu_tanh", "hard_swish", "mish", "silu",
                          "swiglu", "swish"});
}

bool is_norm(const Node& node) { return is_one_of(node, {"norm"}); }

/// Whether a step of its recipe passes the test. A backend runs that step with its own function.
bool has_step(const Node& node, bool (*test)(const Node&)) {
  const Composite* composite = node.operation->composite();
  if (composite == nullptr) return false;
  const Graph& recipe = composite->parts().recipe.graph();
  for (NodeId id = 0; id < recipe.size(); ++id) {
    const Node& step = recipe.node(id);
    if (step.operation && (test(step) || has_step(step, test))) return true;
  }
  return false;
}

/// The elements of the operand `x`, in f64, at which the node's value is a convention.
std::optional<Value> open_values(const Node& node, std::size_t position, const Value& x) {
  if (is_one_of(node, {"argmax", "argmin", "argsort", "max_pool_indices"})) return isnan(x);
  if (is_gated(node)) return equal(x, -infinity);
  // Not at -inf, which is how everyone masks them.
  if (is_one_of(node, {"softmax", "safe_softmax", "log_softmax"})) return equal(x, infinity);
  // In q or k, -inf may make a score of +inf. In the mask it hides a key.
  if (is_one_of(node, {"attention"})) return isnan(x) | (position == 3 ? equal(x, infinity) : isinf(x));
  // A backend that flushes subnormals is at the pole there too.
  if (is_one_of(node, {"digamma"})) return abs(x) < (node.type.dtype == f64 ? 0x1p-1022 : 0x1p-126);
  if (is_one_of(node, {"add_layer_norm", "add_rms_norm", "batch_norm", "batch_norm_inference", "group_norm",
                       "group_norm_silu", "layer_norm", "rms_norm", "binary_cross_entropy_with_logits",
                       "cross_entropy", "nll_loss", "softsign"})) {
    return isinf(x);
  }
  if (is_padded_convolution(node)) return isnan(x) | isinf(x);
  // An infinity of either sign may reach the activation as -inf.
  if (has_step(node, is_gated)) return isinf(x);
  // It has no zero and no sign.
  if (is_one_of(node, {"cast"}) && node.type.dtype == DType::e8m0) return x <= 0;
  if (is_one_of(node, {"cast"}) && is_integer(node.type.dtype)) {
    // One past the largest 64-bit integer comes back unchanged, since f64 cannot hold the largest.
    const Value is_past = equal(x, is_signed_integer(node.type.dtype) ? 0x1p63 : 0x1p64);
    return not_equal(cast(cast(x, node.type.dtype), f64), trunc(x)) | is_past;
  }
  return std::nullopt;
}

/// The same for its gradient.
std::optional<Value> open_gradients(const Node& node, std::size_t position, const Value& x) {
  if (position > 0) return std::nullopt;
  if (is_one_of(node, {"atan2", "hypot"}) || has_step(node, is_norm)) return equal(x, 0);
  if (is_norm(node))
    return equal(sum(abs(x), Call({}, attributes_of(*node.operation)).integers("axes"), true), 0);
  // The loss jumps to infinity beside a certain and right prediction.
  if (is_one_of(node, {"binary_cross_entropy"})) return equal(x, 0) | equal(x, 1);
  return std::nullopt;
}

bool has(const Tensor& tensor, bool (*test)(double)) { return std::ranges::any_of(tensor.values(), test); }

}  // namespace

bool has_derivatives(const FuzzCase& given) {
  const Network& network = given.network;
  const Run run = network.forward(network.parameters(), feeds_of(given));
  const Gradients gradients =
      given.grad == "y" ? run.vjp(network["y"], given.cotangent) : run.backward(network["loss"]);
  const auto is_special = [](double x) { return !std::isfinite(x); };
  return std::ranges::none_of(network.graph().names(), [&](const auto& named) {
    const Tensor& value = run.of(named.first);
    return is_floating(value.dtype()) &&
           (has(value, is_special) || has(gradients.of(named.first), is_special));
  });
}

std::map<NodeId, Tensor> plain_operands(const Case& tested, bool of_gradient) {
  const Graph& graph = tested.graph();
  const Run run = tested.forward();
  std::map<NodeId, Tensor> replaced;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (std::size_t position = 0; position < node.operands.size(); ++position) {
      const Tensor& operand = run.of(graph.symbol(node.operands[position]));
      if (!is_floating(operand.dtype())) continue;
      Tape tape;
      const Value x = cast(tape.constant(operand), f64);
      const std::optional<Value> places = (of_gradient ? open_gradients : open_values)(node, position, x);
      if (!places) continue;
      const Value mended = cast(where(*places, plain, x), operand.dtype());
      const Network network = std::move(tape).seal();
      const Run found = network.forward(network.parameters());
      if (has(found.of(*places), [](double flag) { return flag != 0; }))
        replaced.emplace(node.operands[position], found.of(mended));
    }
  }
  return replaced;
}

bool overflows_a_narrow_format(const Case& tested) {
  const Graph& graph = tested.graph();
  const Run run = tested.forward();
  const auto has_infinity = [&](NodeId id) {
    return has(run.of(graph.symbol(id)), [](double x) { return std::isinf(x); });
  };
  for (NodeId id = 0; id < tested.target(); ++id) {
    const Node& node = graph.node(id);
    if (node.operation && size_of(node.type.dtype) < size_of(f32) && has_infinity(id) &&
        std::ranges::none_of(node.operands, has_infinity)) {
      return true;
    }
  }
  return false;
}

}  // namespace halfulp::fuzzing
