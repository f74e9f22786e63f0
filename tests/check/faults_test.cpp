#include <bit>
#include <cmath>

#include "check/support.hpp"

namespace halfulp::test {
namespace {

using Format = Emulated::Format;

Tamper scaling(const std::string& victim, double factor) {
  return [=](const std::string& name, const Value& value) { return name == victim ? value * factor : value; };
}

/// What `backend` gives, judged as if it were `model`.
Report judged(const Network& model, const Network& backend, const Numerics& numerics = loop_for(f32),
              const CheckOptions& options = {}) {
  return checked(model, dump_of(backend, numerics, Dump::outputs), options);
}

TEST(Faults, AScaledResultIsBlamedOnItsOwnNodeAndNoOther) {
  for (const auto& [dtype, factor] :
       {std::pair(f32, 1 + 2e-4), std::pair(f64, 1 + 1e-12), std::pair(f16, 1.03)}) {
    const Network model = network_of(transformer(dtype));
    for (const std::string victim :
         {"0.norm", "0.k", "0.scores", "0.weights", "1.mixed", "1.gelu", "pooled", "loss"}) {
      const Network faulty = network_of(transformer(dtype), scaling(victim, factor));
      const Report report = checked(model, dump_of(faulty, loop_for(dtype), Dump::everything));
      EXPECT_TRUE(blames(report, victim, victim == "loss" ? "" : "scaled-result")) << dtype;
      for (const Finding& finding : report.findings)
        EXPECT_EQ(is_fault(finding.verdict), finding.name == victim);
    }
  }
}

TEST(Faults, LaterTensorsInheritTheErrorAndPass) {
  const Network faulty = network_of(transformer(f32), scaling("0.up", 1.001));
  const Report report =
      checked(network_of(transformer(f32)), dump_of(faulty, loop_for(f32), Dump::everything));
  EXPECT_NEAR(report.find("0.up")->local_error, 1e-3, 1e-6);
  EXPECT_LT(report.find("0.up")->inherited_error, 1e-6);
  const Finding& next = *report.find("0.gelu");
  EXPECT_LT(next.local_error, 1e-6);
  EXPECT_GT(next.inherited_error, 5e-4);
  EXPECT_NEAR(next.total_error, next.inherited_error, 1e-6);
}

TEST(Faults, OutputsAloneShowAFaultDeepInside) {
  const Network model = network_of(transformer(f32));
  for (const std::string victim : {"0.norm", "0.v", "1.gelu"}) {
    const Report report = judged(model, network_of(transformer(f32), scaling(victim, 1 + 2e-4)));
    EXPECT_TRUE(blames(report, "logits")) << victim;
    EXPECT_TRUE(report.find("logits")->statistical);
  }
}

TEST(Faults, AWrongGradientIsFoundAtAnyScale) {
  const Network model = network_of(transformer(f32), scaling("loss", 1e-9));
  const NamedTensors honest = dump_of(model, loop_for(f32), Dump::gradients);
  for (const std::string name : {"grad/0.q.weight", "grad/1.gain", "grad/x"}) {
    for (const auto& [factor, hypothesis] : {std::pair(0.0, "zeros"), std::pair(1 + 2e-4, "scaled-result")}) {
      NamedTensors dump = honest;
      dump.at(name) = transformed(dump.at(name), [factor = factor](double g) { return g * factor; });
      EXPECT_TRUE(blames(checked(model, dump, {.grad = "loss"}), name, hypothesis));
    }
  }
}

TEST(Faults, ManyUnlikelyClassesDoNotBluntTheGradients) {
  const Network model = network_of([](Builder& net) {
    const Value x = net.given("x", uniform({1, 32}, 1));
    const Value logits = net.output("logits", matmul(x, net.given("w", uniform({32, 1000}, 2, f32, -2, 2))));
    net.output("loss", cross_entropy(logits, x.constant(Tensor::of_integers({1}, {3}))));
  });
  const Report report = checked(model, dump_of(model, loop_for(f32), Dump::gradients), {.grad = "loss"});
  EXPECT_TRUE(passes(report));
  EXPECT_LT(report.find("grad/x")->smallest_visible, 1e-5);
}

TEST(Faults, OneWrongElementIsPointedAt) {
  const Network model = network_of(uniform({16, 64}, 1), uniform({64, 32}, 2), product);
  const Tensor honest = dump_of(model, loop_for(f32), Dump::outputs).at("y");
  std::vector<double> values = honest.values();
  values[5 * 32 + 7] += 1e-3;
  const Report report = checked(model, {{"y", Tensor::of({16, 32}, values)}});
  ASSERT_TRUE(blames(report, "y"));
  const Finding::Element& worst = *report.findings[0].worst;
  EXPECT_EQ(worst.index, (Shape{5, 7}));
  EXPECT_NEAR(worst.got - worst.expected, 1e-3, 1e-5);
  EXPECT_GT(worst.error_ulps, worst.budget_ulps);
}

TEST(Hypotheses, NameTheArithmeticOfAProduct) {
  const Network model =
      network_of(uniform({16, 256}, 1, f32, -0.5, 1), uniform({256, 16}, 2, f32, -0.5, 1), product);
  EXPECT_TRUE(blames(judged(model, model, Emulated{.operands = Format::tf32}), "y", "tf32-operands"));
  EXPECT_TRUE(blames(judged(model, model, Emulated{.operands = Format::f16}), "y", "f16-operands"));
  EXPECT_TRUE(blames(judged(model, model, Emulated{.operands = Format::bf16}), "y", "bf16-operands"));
  EXPECT_TRUE(blames(judged(model, model, Emulated{.accumulator = Format::f16}), "y", "f16-accumulation"));
  EXPECT_TRUE(
      blames(judged(model, model, Emulated{.rounding = Emulated::Rounding::truncate}), "y", "truncation"));

  const Network half = network_of(uniform({16, 512}, 1, f16), uniform({512, 16}, 2, f16), product);
  EXPECT_TRUE(blames(judged(half, half, Emulated{.accumulator = Format::f16}), "y", "f16-accumulation"));
}

TEST(Hypotheses, NameTheOperandThatWasNarrowed) {
  const Tensor a = uniform({64}, 1), b = uniform({64}, 2);
  const Report report =
      judged(network_of(a, b, [](const Value& x, const Value& y) { return x + y; }),
             network_of(a, b, [](const Value& x, const Value& y) { return x + cast(cast(y, bf16), f32); }));
  ASSERT_TRUE(blames(report, "y"));
  EXPECT_EQ(report.findings[0].explanations.at(0).description, "the operand \"b\" rounded to bf16");
}

TEST(Hypotheses, NameAnotherFormula) {
  const Tensor x = uniform({8, 64}, 1, f32, -3, 3);
  EXPECT_TRUE(blames(judged(network_of(x, gelu), network_of(x, gelu_tanh)), "y", "tanh-gelu"));

  const auto norm = [](const Value& v) { return layer_norm(v); };
  const auto unbiased = [](const Value& v) {
    return (v - mean(v, -1, true)) * rsqrt(variance(v, -1, true, 1) + 1e-5);
  };
  const Report report = judged(network_of(x, norm), network_of(x, unbiased));
  EXPECT_TRUE(blames(report, "y", "unbiased-variance"));

  const auto one_pass = [](const Value& v) {
    const Value centre = mean(v, -1, true);
    return (v - centre) * rsqrt(mean(v * v, -1, true) - centre * centre + 1e-5);
  };
  EXPECT_TRUE(passes(judged(network_of(x, norm), network_of(x, one_pass))));
  for (const double offset : {100.0, 30000.0}) {
    const Tensor shifted = transformed(x, [offset](double v) { return v + offset; });
    EXPECT_TRUE(
        blames(judged(network_of(shifted, norm), network_of(shifted, one_pass)), "y", "one-pass-variance"));
  }
}

TEST(Hypotheses, NameTruncationAndFlushing) {
  const Tensor x = uniform({64}, 1);
  const Tensor chopped = transformed(x, [](double v) {
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(v)) & 0xffff0000U);
  });
  const Network narrowing = network_of(x, [](const Value& v) { return cast(v, bf16); });
  EXPECT_TRUE(
      blames(checked(narrowing, {{"y", Tensor::of({64}, chopped.values(), bf16)}}), "y", "truncating-casts"));

  const Network logarithm = network_of(Tensor::of({2}, {0x1p-130, 1}), [](const Value& v) { return log(v); });
  EXPECT_TRUE(blames(checked(logarithm, {{"y", Tensor::of({2}, {-inf, 0})}}), "y", "flushed-subnormals"));
}

TEST(Faults, ACastPairMustNotBeDropped) {
  const Tensor x = uniform({16}, 1);
  EXPECT_TRUE(blames(
      checked(network_of(x, [](const Value& v) { return cast(cast(v, f16), f32); }), {{"y", x}}), "y"));
}

TEST(Faults, NanAndInfinityMustMatch) {
  const auto judge = [](double x, double got) {
    const Network network = network_of(Tensor::of({2}, {x, 1}), [](const Value& v) { return v * 4.0; });
    return checked(network, {{"y", Tensor::of({2}, {got, 4})}}).verdict;
  };
  EXPECT_EQ(judge(1, nan), Verdict::wrong);
  EXPECT_EQ(judge(1, inf), Verdict::wrong);
  EXPECT_EQ(judge(nan, 4), Verdict::wrong);
  EXPECT_EQ(judge(3e38, -inf), Verdict::wrong);
  EXPECT_EQ(judge(3e38, inf), Verdict::exact);
  EXPECT_EQ(judge(nan, -nan), Verdict::exact);
}

TEST(Faults, ABadIndexIsBlamedAndWhatReadsItIsNotJudged) {
  const Network network = network_of([](Builder& net) {
    const Value x = net.given("x", Tensor::of({3}, {1, 5, 2}));
    net.output("y", gather(x, net.named("index", argmax(x, 0))));
  });
  const Report report = checked(network, {{"index", Tensor::scalar(9, i32)}, {"y", Tensor::scalar(5)}});
  EXPECT_TRUE(blames(report, "index"));
  EXPECT_EQ(report.find("y")->verdict, Verdict::inconclusive);
  EXPECT_EQ(checked(network, {{"index", Tensor::scalar(1, i32)}, {"y", Tensor::scalar(5)}}).verdict,
            Verdict::exact);
}

TEST(Verdicts, ABudgetWiderThanTheValuesIsInconclusive) {
  const Network network = network_of(uniform({8}, 1), [](const Value& v) { return (v * 1e-3 + 1e5) - 1e5; });
  const Report report = checked(network, {{"y", Tensor::filled({f32, {8}}, 0.002)}});
  EXPECT_EQ(report.verdict, Verdict::inconclusive);
  EXPECT_GT(report.findings[0].smallest_visible, 1);
}

TEST(Profiles, AcceptWhatTheyNameAndNoMore) {
  const auto under = [](const char* json) { return CheckOptions{.profile = Profile::from_json(json)}; };
  const Network deep = network_of(transformer(f32));
  const CheckOptions tf32{.profile = Profile::load("tf32")};
  EXPECT_TRUE(blames(judged(deep, deep, Emulated{.operands = Format::tf32}), "logits", "tf32-operands"));
  EXPECT_TRUE(passes(judged(deep, deep, Emulated{.operands = Format::tf32}, tf32)));
  EXPECT_TRUE(
      passes(checked(deep, dump_of(deep, Emulated{.operands = Format::tf32}, Dump::everything), tf32)));
  EXPECT_TRUE(blames(checked(deep, dump_of(deep, Emulated{.operands = Format::bf16}, Dump::everything), tf32),
                     "0.q"));

  const Tensor x = uniform({64}, 1, f32, -3, 3);
  EXPECT_TRUE(passes(
      judged(network_of(x, gelu), network_of(x, gelu_tanh), Exact{}, under(R"({"accept": ["tanh-gelu"]})"))));
  EXPECT_TRUE(blames(
      judged(network_of(x, gelu), network_of(x, silu), Exact{}, under(R"({"accept": ["tanh-gelu"]})")), "y"));

  const Network power = network_of(x, [](const Value& v) { return exp(v); });
  const NamedTensors rough{{"y", transformed(x, [](double v) { return std::exp(v) * (1 + 3e-6); })}};
  EXPECT_TRUE(blames(checked(power, rough), "y"));
  EXPECT_TRUE(passes(checked(power, rough, under(R"({"allowances": {"exp": 200}})"))));
}

TEST(Profiles, AFloat16BackendPassesAFloat32ModelOnlyIfItSaysSo) {
  const Network model = network_of(transformer(f32)), half = network_of(transformer(f16));
  for (const Dump what : {Dump::outputs, Dump::everything}) {
    const NamedTensors dump = dump_of(half, loop_for(f16), what);
    EXPECT_TRUE(is_fault(checked(model, dump).verdict));
    EXPECT_TRUE(passes(checked(model, dump, {.profile = Profile::load("f16")})));
  }
}

TEST(Profiles, RefuseWhatTheyDoNotKnow) {
  for (const auto& [json, part] :
       {std::pair(R"({"acumulator": "f16"})", "accumulator"), std::pair(R"({"operands": "fp19"})", "tf32"),
        std::pair(R"({"accept": ["luck"]})", "tanh-gelu"),
        std::pair(R"({"allowances": {"exp": -1}})", "not negative"),
        std::pair(R"({"allowances": {"gamma": 1}})", "erfc"), std::pair("[]", "object")}) {
    EXPECT_TRUE(refuses<FileError>([json = json] { Profile::from_json(json); }, part)) << json;
  }
  EXPECT_TRUE(refuses<FileError>([] { Profile::load("cuda"); }, "built-in"));
  for (const std::string& name : Profile::built_in()) EXPECT_EQ(Profile::load(name).name(), name);
}

}  // namespace
}  // namespace halfulp::test
