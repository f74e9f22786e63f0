// A sum, a product or a convolution and the activation after it, rounded once.
#include <halfulp/nn.hpp>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

struct Activation {
  std::string_view name;
  Value (*function)(const Value& x, double alpha, double beta);
};

using V = const Value&;
constexpr Activation activations[] = {
    {"none", [](V x, double, double) { return x; }},
    {"relu", [](V x, double, double) { return relu(x); }},
    {"tanh", [](V x, double, double) { return tanh(x); }},
    {"sigmoid", [](V x, double, double) { return sigmoid(x); }},
    {"softplus", [](V x, double, double) { return softplus(x); }},
    {"softsign", [](V x, double, double) { return apply("softsign", {x}); }},
    {"hard_swish", [](V x, double, double) { return apply("hard_swish", {x}); }},
    {"leaky_relu", [](V x, double alpha, double) { return leaky_relu(x, alpha); }},
    {"elu", [](V x, double alpha, double) { return apply("elu", {x}, {{"alpha", alpha}}); }},
    {"celu", [](V x, double alpha, double) { return apply("celu", {x}, {{"alpha", alpha}}); }},
    {"thresholded_relu",
     [](V x, double alpha, double) { return apply("thresholded_relu", {x}, {{"alpha", alpha}}); }},
    {"selu",
     [](V x, double alpha, double beta) { return apply("selu", {x}, {{"alpha", alpha}, {"gamma", beta}}); }},
    {"hard_sigmoid",
     [](V x, double alpha, double beta) {
       return apply("hard_sigmoid", {x}, {{"alpha", alpha}, {"beta", beta}, {"divisor", 1.0}});
     }},
    {"clip", [](V x, double alpha, double beta) { return clip(x, alpha, beta); }},
};

Value activated(const Value& x, const Call& call) {
  return activations[call.integer("activation")].function(x, call.real("activation_alpha"),
                                                          call.real("activation_beta"));
}

/// `others`, and then those that choose an activation.
std::vector<Parameter> with_activation(std::vector<Parameter> others) {
  std::vector<std::string_view> names;
  for (const Activation& activation : activations) names.push_back(activation.name);
  others.insert(others.end(), {parameters::choice("activation", names).or_else("relu"),
                               {"activation_alpha", 1.0},
                               {"activation_beta", 1.0}});
  return others;
}

Value activated_matmul_recipe(const Call& call) {
  const Attributes factors{{"alpha", call.real("alpha")}, {"beta", call.real("beta")}};
  return activated(apply("scaled_matmul_add", call.operands(), factors), call);
}

Value activated_conv_recipe(const Call& call) {
  const Window window = window_in(call, std::max<std::int64_t>(call[0].rank() - 2, 0));
  Value y =
      conv(call[0], call[1], call[2],
           {window.stride, window.dilation, window.pad_before, window.pad_after, call.integer("groups")});
  if (call.size() > 3) {
    require_broadcasts("activated_conv", call[3], y.shape());
    y = y + call[3];
  }
  return activated(y, call);
}

Value activated_conv(const Arguments& a) {
  return record_builtin("activated_conv", a.values(),
                        with_attributes_of(a.window(), {{"groups", a.integer("groups")},
                                                        {"activation", a.integer("activation")},
                                                        {"activation_alpha", a.real("activation_alpha")},
                                                        {"activation_beta", a.real("activation_beta")}}));
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::fused>() {
  using namespace parameters;
  using C = const Call&;
  const std::vector<Attributes> variants{{{"activation", "tanh"}},
                                         {{"activation", "leaky_relu"}, {"activation_alpha", 0.25}}};
  return {
      {{"bias_gelu", [](C c) { return gelu(c[0] + c[1]); }},
       "gelu(x + bias)",
       Form::elementwise,
       {{"x"}, {"bias"}}},
      {{"bias_gelu_tanh", [](C c) { return gelu_tanh(c[0] + c[1]); }},
       "gelu_tanh(x + bias)",
       Form::elementwise,
       {{"x"}, {"bias"}}},
      {{"activated_matmul", activated_matmul_recipe},
       "an activation of scaled_matmul_add; `activation_alpha` and `activation_beta` are its own attributes, "
       "or the bounds of clip",
       Form::product,
       {{"a"}, {"b"}, {"addend", true}},
       with_activation({{"alpha", 1.0}, {"beta", 1.0}}),
       variants},
      {.recipe = {"activated_conv", activated_conv_recipe},
       .summary = "an activation, as of activated_matmul, of conv(x, filter, bias) + addend",
       .form = Form::layer,
       .operands = {{"x"}, {"filter"}, {"bias"}, {"addend", true}},
       .variants = variants,
       .examples = {{{1, 2, 5}, {3, 2, 2}, {3}}, {{2, 1, 3, 4}, {2, 1, 2, 2}, {2}, {2, 2, 2, 3}}},
       .signature = {{with_window({value("x"), value("filter"), value("bias"), value("addend").or_absent()},
                                  with_activation({integer("groups", 1)}), false),
                      activated_conv}}},
  };
}

}  // namespace halfulp
