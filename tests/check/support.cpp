#include "check/support.hpp"

#include <cmath>

namespace halfulp::test {

Value Builder::named(const std::string& name, const Value& value) {
  Value result = tamper_ ? tamper_(name, value) : value;
  tape.name(result, name);
  return result;
}

Value Builder::output(const std::string& name, const Value& value) {
  Value result = named(name, value);
  tape.output(result, name);
  return result;
}

Network network_of(const Build& build, const Tamper& tamper, Conventions conventions) {
  Builder builder(tamper, conventions);
  build(builder);
  return std::move(builder.tape).seal();
}

Network network_of(const Tensor& a, const Tensor& b,
                   const std::function<Value(const Value&, const Value&)>& formula) {
  return network_of([&](Builder& net) {
    const Value first = net.given("a", a);
    net.output("y", formula(first, net.given("b", b)));
  });
}

Network network_of(const Tensor& x, const std::function<Value(const Value&)>& formula) {
  return network_of([&](Builder& net) { net.output("y", formula(net.given("x", x))); });
}

Build transformer(DType dtype, std::uint64_t seed) {
  return [dtype, seed](Builder& net) {
    constexpr std::int64_t tokens = 6, width = 16;
    std::uint64_t next = 100 * seed;
    const auto weight = [&](const std::string& name, const Shape& shape, double low = -0.4,
                            double high = 0.4) {
      return net.given(name, uniform(shape, ++next, dtype, low, high));
    };
    const auto dense = [&](const std::string& name, const Value& x, std::int64_t outputs) {
      const Value w = weight(name + ".weight", {outputs, x.extent(-1)});
      return net.named(name, linear(x, w, weight(name + ".bias", {outputs})));
    };
    Value x = weight("x", {tokens, width}, -1, 1);
    const Value seen = x.constant(Tensor::filled({dtype, {tokens, tokens}}, dtype == f16 ? -65504 : -3e38));
    for (const std::string block : {"0.", "1."}) {
      const Value h = net.named(block + "norm", layer_norm(x, weight(block + "gain", {width}, 0.8, 1.2)));
      const Value q = dense(block + "q", h, width), k = dense(block + "k", h, width);
      const Value scores = net.named(block + "scores", matmul(q, k, {.b = true}) * 0.25);
      const Value weights = net.named(block + "weights", softmax(scores + triu(seen, 1)));
      const Value v = dense(block + "v", h, width);
      x = net.named(block + "mixed", x + matmul(weights, v));
      const Value up = net.named(block + "gelu", gelu(dense(block + "up", x, 2 * width)));
      x = net.named(block + "out", x + dense(block + "down", up, width));
    }
    const Value logits = dense("logits", net.named("pooled", tanh(x)), 5);
    net.tape.output(logits, "logits");
    net.output("loss", cross_entropy(logits, x.constant(Tensor::of_integers({tokens}, {0, 3, 1, 4, 2, 0}))));
  };
}

Build convnet(const Tensor& image, std::uint64_t seed) {
  return [image, seed](Builder& net) {
    std::uint64_t next = 100 * seed;
    const auto weight = [&](const std::string& name, const Shape& shape) {
      return net.given(name, uniform(shape, ++next, image.dtype(), -0.4, 0.4));
    };
    const ConvOptions padded{.pad_before = {1, 1}, .pad_after = {1, 1}};
    Value x = net.given("image", image);
    const Value first = weight("w1", {6, image.shape()[1], 3, 3});
    x = net.named("relu1", relu(net.named("conv1", conv(x, first, weight("b1", {6}), padded))));
    x = net.named("pool", max_pool(x, {.size = {2, 2}, .stride = {2, 2}}));
    x = net.named("relu2", relu(net.named("conv2", conv(x, weight("w2", {8, 6, 3, 3}), {}, padded))));
    const Value logits =
        net.output("logits", linear(net.named("mean", mean(x, {2, 3})), weight("w3", {4, 8})));
    net.output("loss", cross_entropy(logits, x.constant(Tensor::filled({i64, {image.shape()[0]}}, 2))));
  };
}

Emulated loop_for(DType dtype) {
  return {.accumulator = dtype == f64 ? Emulated::Format::f64 : Emulated::Format::f32, .fma = false};
}

NamedTensors dump_of(const Network& network, const Numerics& numerics, Dump what) {
  const Run run = network.forward(network.parameters(), {}, numerics);
  const Graph& graph = network.graph();
  NamedTensors dump;
  for (const std::string& name : graph.outputs()) dump.emplace(name, run.of(name));
  for (const auto& [name, id] : graph.names()) {
    if (what == Dump::everything && graph.node(id).operation) dump.emplace(name, run.of(name));
  }
  if (what != Dump::gradients) return dump;
  for (const auto& [name, gradient] : run.backward(network["loss"]).parameters().named()) {
    dump.emplace("grad/" + name, gradient);
  }
  return dump;
}

Report checked(const Network& network, const NamedTensors& against, const CheckOptions& options) {
  return check(network, network.parameters(), {}, against, options);
}

Tensor transformed(const Tensor& x, const std::function<double(double)>& function) {
  std::vector<double> values = x.values();
  for (double& value : values) value = function(value);
  return Tensor::of(x.shape(), values, x.dtype());
}

::testing::AssertionResult passes(const Report& report) {
  return report.verdict <= Verdict::ok ? ::testing::AssertionSuccess()
                                       : ::testing::AssertionFailure() << report.text();
}

::testing::AssertionResult blames(const Report& report, const std::string& name,
                                  const std::string& hypothesis) {
  bool explained = hypothesis.empty();
  if (report.first_bad == name) {
    for (const auto& explanation : report.find(name)->explanations) {
      explained = explained || explanation.hypothesis == hypothesis;
    }
  }
  if (is_fault(report.verdict) && report.first_bad == name && explained) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "expected " << name << " " << hypothesis << ", but:\n"
                                       << report.text();
}

}  // namespace halfulp::test
