#include "check/support.hpp"
#include "io/json.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

TEST(Input, AnEmptyComparisonIsNeverAPass) {
  const Tensor x = uniform({4}, 1);
  const Network network = network_of(x, relu);
  EXPECT_EQ(checked(network, {}).verdict, Verdict::inconclusive);
  EXPECT_EQ(checked(network, {{"x", x}}).verdict, Verdict::inconclusive);
  EXPECT_EQ(checked(network, {{"Y", x}}).verdict, Verdict::inconclusive);
  const Tensor nothing = Tensor::of({0}, {});
  EXPECT_EQ(checked(network_of(nothing, relu), {{"y", nothing}}).verdict, Verdict::inconclusive);
}

TEST(Input, MissingExtraAndMisshapenTensorsAreNamed) {
  const Network network = network_of(convnet(uniform({1, 2, 4, 4}, 1)));
  NamedTensors dump = dump_of(network, Exact{}, Dump::everything);
  dump.erase("loss");
  dump.erase("pool");
  dump.emplace("grad/w1", Tensor::scalar(0));
  dump.at("mean") = Tensor::of({8, 1}, dump.at("mean").values());
  const Report report = checked(network, dump);
  EXPECT_TRUE(blames(report, "mean"));
  EXPECT_EQ(report.find("mean")->reason, "its shape is [8, 1], and the model's is [1, 8]");
  EXPECT_EQ(report.find("logits")->verdict, Verdict::exact);
  EXPECT_EQ(report.unchecked, (std::vector<std::string>{"loss", "pool"}));
  EXPECT_EQ(report.unknown, std::vector<std::string>{"grad/w1"});
  EXPECT_TRUE(has(report.text(), "--grad"));
}

TEST(Input, AWeightThatTheBackendMisreadIsBlamed) {
  const Tensor x = uniform({4}, 1), other = uniform({4}, 2);
  const Report report = checked(network_of(x, [](const Value& v) { return -v; }),
                                {{"x", other}, {"y", transformed(other, [](double v) { return -v; })}});
  EXPECT_TRUE(blames(report, "x"));
  EXPECT_EQ(report.find("y")->verdict, Verdict::exact);
}

TEST(Input, GradientsOfIntermediatesCutTheBackwardPass) {
  const Network network = network_of(convnet(uniform({1, 2, 8, 8}, 1)));
  const Gradients gradients =
      network.forward(network.parameters(), {}, loop_for(f32)).backward(network["loss"]);
  NamedTensors dump = dump_of(network, loop_for(f32), Dump::everything);
  for (const std::string name : {"logits", "mean", "relu2", "conv2", "pool", "w2", "w1"}) {
    dump.emplace("grad/" + name, gradients.of(name));
  }
  dump.at("grad/pool") = transformed(dump.at("grad/pool"), [](double g) { return g * 1.001; });
  const Report report = checked(network, dump, {.grad = "loss"});
  EXPECT_TRUE(blames(report, "grad/pool"));
  EXPECT_FALSE(report.find("grad/pool")->statistical);
}

TEST(Report, DoesNotDependOnTheThreads) {
  const Network network = network_of(uniform({300, 64}, 1), uniform({64, 64}, 2),
                                     [](const Value& a, const Value& b) { return softmax(matmul(a, b)); });
  const NamedTensors dump = dump_of(network, loop_for(f32), Dump::outputs);
  EXPECT_EQ(checked(network, dump, {.execution = {.threads = 1}}).json(),
            checked(network, dump, {.execution = {.threads = 4}}).json());
}

TEST(Report, KeepsHostileNamesAsText) {
  const std::string name = "<script>\"'&\x1b[2J\n";
  const Network network = network_of([&](Builder& net) {
    const Tape::Scope scope = net.tape.label(name, name);
    net.output(name, exp(net.given("x" + name, uniform({8}, 1))));
  });
  const Report report = checked(network, {{name, uniform({8}, 2)}, {"extra" + name, uniform({1}, 3)}});
  EXPECT_FALSE(has(report.text(true), "\x1b"));
  EXPECT_FALSE(has(report.html(name), "<script"));
  EXPECT_TRUE(has(report.html(), "&#60;script&#62;"));
  const io::Json json = io::parse_json(report.json(), "the report");
  EXPECT_EQ(io::field<std::string>(json, "first_bad"), name);
  EXPECT_EQ(io::field<std::string>(json, "verdict"), "wrong");
}

TEST(Report, CountsElementsByTheirUlps) {
  const Network network = network_of(Tensor::filled({f32, {5}}, 1.5), [](const Value& v) { return -v; });
  const double ulp = 0x1p-23;
  const Report report = checked(
      network, {{"y", Tensor::of({5}, {-1.5, -1.5 - ulp, -1.5 + 2 * ulp, -1.5 + 3 * ulp, -1.5 + 4 * ulp})}});
  EXPECT_EQ(report.findings[0].histogram, (std::vector<std::int64_t>{1, 1, 1, 2}));
}

TEST(Memory, DoesNotGrowWithTheLengthOfTheNetwork) {
  const auto peak_of = [](int length) {
    const Network network = network_of([&](Builder& net) {
      Value x = net.given("x", uniform({1 << 13}, 1));
      for (int i = 0; i < length; ++i) x = sin(x) + 0.5;
      net.output("y", x);
    });
    const NamedTensors dump = dump_of(network, Fast{}, Dump::outputs);
    reset_storage_peak();
    EXPECT_TRUE(passes(checked(network, dump)));
    return storage_use().peak_bytes;
  };
  EXPECT_EQ(peak_of(40), peak_of(10));
}

}  // namespace
}  // namespace halfulp::test
