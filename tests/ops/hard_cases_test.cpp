#include <cstdlib>
#include <map>

#include "io/json.hpp"
#include "support/networks.hpp"
#include "tensor/formats.hpp"

// The expected values in tests/data/hard-cases.json were computed with mpmath at 6,000 bits, and rounded
// once.
namespace halfulp::test {
namespace {

using namespace io;
using V = const Value&;
using T = const Tape&;

Value flags(T tape, const Shape& shape, const std::vector<double>& values) {
  return tape.value("x").constant(Tensor::of(shape, values, boolean));
}

const std::map<std::string, Value (*)(V x, T tape)> programs{
    {"where-sqrt", [](V x, T) { return where(x > 0.0, sqrt(x), 3.0 * x); }},
    {"logsumexp-masked", [](V x, T t) { return logsumexp(where(flags(t, {3}, {1, 1, 0}), x, -inf)); }},
    {"pow-zero-base", [](V x, T t) { return pow(x, t.value("p")); }},
    {"sigmoid-grad-tail", [](V x, T) { return sigmoid(x); }},
    {"tanh-grad-tail", [](V x, T) { return tanh(x); }},
    {"gelu-tail", [](V x, T) { return gelu(x); }},
    {"bce-logits-tail",
     [](V x, T t) { return binary_cross_entropy_with_logits(x, t.value("y"), LossReduction::none); }},
    {"softplus-curvature", [](V x, T) { return softplus(x); }},
    {"sigmoid-value-tail", [](V x, T) { return sigmoid(x); }},
    {"layer-norm-offset", [](V x, T) { return layer_norm(x, {}, {}, 0x1p-17); }},
    {"layer-norm-weight-grad", [](V x, T t) { return layer_norm(t.value("a"), x, {}, 0x1p-17); }},
    {"attention-grad-offset", [](V x, T t) { return attention(t.value("q"), t.value("k"), x); }},
    {"norm-overflow", [](V x, T) { return norm(x); }},
    {"mean-overflow", [](V x, T) { return mean(x); }},
    {"prod-grad-overflow", [](V x, T) { return prod(x); }},
    {"conv-bias-grad",
     [](V x, T t) { return conv(t.value("a"), x.constant(Tensor::of({1, 1, 1, 1}, {1}, bf16)), x); }},
    {"cumsum-absorption", [](V x, T) { return cumsum(x, 0); }},
    {"cast-f64-f16", [](V x, T) { return cast(x, f16); }},
    {"cast-f32-fp8", [](V x, T) { return cast(x, f8e4m3fn); }},
    {"log-subnormal", [](V x, T) { return log(x); }},
    {"maximum-signed-zero", [](V x, T t) { return maximum(x, t.value("z")); }},
    {"max-nan-position", [](V x, T) { return max(x, 1); }},
    {"gelu-huge", [](V x, T) { return gelu(x); }},
    {"avg-pool-end-pad",
     [](V x, T) { return avg_pool(x, {.size = {3}, .pad_before = {1}, .pad_after = {1}}, true); }},
    {"avg-pool-dilation", [](V x, T) { return avg_pool(x, {.size = {2}, .dilation = {3}}); }},
    {"conv-transpose-same",
     [](V x, T t) { return conv_transpose(x, t.value("w"), {}, {.stride = {2}, .pad_after = {1}}); }},
    {"pad-max-pool-fusion", [](V x, T) { return max_pool(pad(x, {0, 0, 1}, {0, 0, 1}), {{2}, {2}}); }},
    {"gemm-identity-transpose",
     [](V x, T t) { return matmul(permute(x, {0, 1}), t.value("w")) + t.value("b"); }},
    {"cast-round-trip", [](V x, T) { return cast(cast(x, f16), f32); }},
    {"layer-norm-hessian", [](V x, T t) { return layer_norm(x, t.value("w"), {}, 0.125); }},
    {"pow-mixed-partial", [](V x, T) { return pow(slice(x, 0, 0, 1), slice(x, 0, 1, 2)); }},
    {"tanh-reverse-hessian", [](V x, T) { return tanh(x) * x * x; }},
    {"logsumexp-zero-weight", [](V x, T t) { return log(dot(x, exp(t.value("a")))); }},
};

Tensor tensor_of(const Json& shape, const Json& data, DType dtype) {
  const auto number = [](const Json& text) { return std::strtod(as<std::string>(text).c_str(), nullptr); };
  if (data.is_object()) return Tensor::filled({dtype, as<Shape>(shape)}, number(member(data, "fill")));
  std::vector<double> values;
  for (const Json& text : as<JsonArray>(data)) values.push_back(number(text));
  return Tensor::of(as<Shape>(shape), values, dtype);
}

Tensor computed(const Json& hard, const Numerics& numerics) {
  const std::string id = field<std::string>(hard, "id");
  Tape tape({.zero_annihilates = id == "where-sqrt"});
  for (const auto& [name, input] : field<JsonObject>(hard, "inputs")) {
    tape.input(name, tensor_of(member(input, "shape"), member(input, "data"),
                               dtype_named(field<std::string>(input, "dtype"))));
  }
  const Value x = tape.value("x");
  const Value y = programs.at(id)(x, tape);
  const std::string what = field<std::string>(hard, "what");
  if (what == "value") return run_of(tape, numerics).of(y);
  const Value total = sum(y);
  if (what == "grad") return run_of(tape, numerics).backward(total, {x}).of(x);
  const Value hessian = tape.hessian(total, x);
  const Network network = std::move(tape).seal();
  return network.plan({.roots = {hessian}, .numerics = numerics}).run(network.parameters()).of(hessian);
}

/// Calls `judge(got, right)` for each case that has one right value, which a chain rule can reach.
template <class Judge>
void for_each_case(const Numerics& numerics, const Judge& judge) {
  const Json cases = io::read_json("tests/data/hard-cases.json");
  std::size_t judged = 0;
  for (const Json& hard : as<JsonArray>(cases)) {
    const Json& right = member(hard, "right");
    if (optional_member(right, "hex") == nullptr || field<std::string>(hard, "id") == "norm-squared-hessian")
      continue;
    SCOPED_TRACE(field<std::string>(hard, "id"));
    judge(computed(hard, numerics), tensor_of(member(right, "shape"), member(right, "hex"),
                                              dtype_named(field<std::string>(hard, "dtype"))));
    ++judged;
  }
  EXPECT_EQ(judged, programs.size());
}

TEST(HardCases, ExactIsWithinOneUlpOrInF64AFew) {
  for_each_case(Exact{}, [](const Tensor& got, const Tensor& right) {
    ASSERT_EQ(got.type(), right.type());
    const DType dtype = right.dtype();
    for (std::int64_t i = 0; i < right.size(); ++i) {
      const std::int64_t apart = ordinal_of(got.bits_at(i), dtype) - ordinal_of(right.bits_at(i), dtype);
      EXPECT_LE(std::abs(apart), dtype == f64 ? 4 : 1) << got << " against " << right;
    }
  });
}

TEST(HardCases, IdealIsRightToTheBit) {
  for_each_case(Ideal{}, [](const Tensor& got, const Tensor& right) { EXPECT_TRUE(same_bits(got, right)); });
}

TEST(HardCases, ThoseThatNeedAConventionFollowPytorch) {
  EXPECT_TRUE(same_bits(gradient_of([](V x) { return logsumexp(x); }, row({-inf, -inf})), row({nan, nan})));
  const Function unseen = [](V v) {
    return attention(v, v, v, {.mask = v.constant(Tensor::scalar(0, boolean))});
  };
  const Tensor zeros = Tensor::of({2, 1}, {0, 0});
  EXPECT_TRUE(same_bits(value_of(unseen, Tensor::of({2, 1}, {1, 3})), zeros));
  EXPECT_EQ(gradient_of(unseen, Tensor::of({2, 1}, {1, 3})).values(), zeros.values());
}

}  // namespace
}  // namespace halfulp::test
