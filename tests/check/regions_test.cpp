// Regions are judged in tiles, and each group of them by itself.
#include <cmath>
#include <future>

#include <halfulp/limits.hpp>

#include "check/support.hpp"

namespace halfulp::test {
namespace {

class MemoryLimit {
 public:
  explicit MemoryLimit(std::int64_t mebibytes) { set_limits({.memory_bytes = mebibytes << 20}); }
  ~MemoryLimit() { set_limits({}); }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
};

Network attention_of(DType dtype, std::int64_t tokens, std::int64_t depth, double scale = 1) {
  return network_of([=](Builder& net) {
    const Value q = net.given("q", uniform({2, tokens, depth}, 1, dtype, -2, 2));
    const Value k = net.given("k", uniform({1, tokens, depth}, 2, dtype, -2, 2));
    const Value v = net.given("v", uniform({1, tokens, depth}, 3, dtype));
    const Value y = net.output(
        "y", attention(q, k, v, {.causal = true, .scale = scale / std::sqrt(static_cast<double>(depth))}));
    net.output("loss", sum(y * y.constant(uniform(y.shape(), 4, dtype))));
  });
}

/// A tied embedding and head.
Network language_model(DType dtype, const Tamper& tamper = {}) {
  return network_of(
      [=](Builder& net) {
        const Value table = net.given("table", uniform({300, 32}, 1, dtype));
        Shape ids(48);
        for (std::int64_t i = 0; i < 48; ++i) ids[i] = i * i % 300;
        const Value tokens = table.constant(Tensor::of_integers({3, 16}, ids));
        const Value hidden = net.named("hidden", tanh(net.named("embedded", gather(table, tokens))));
        const Value logits = net.output("logits", linear(hidden, table));
        net.output("loss", cross_entropy(reshape(logits, {48, 300}), reshape(tokens, {48})));
      },
      tamper);
}

TEST(Tiles, PassHonestBackendsAndAddUpToTheSizesOfTheWhole) {
  for (const DType dtype : {f32, bf16}) {
    for (const Network& model : {language_model(dtype), attention_of(dtype, 70, 16)}) {
      NamedTensors dump = dump_of(model, loop_for(dtype), Dump::gradients);
      dump.merge(dump_of(model, loop_for(dtype), Dump::everything));
      const Report whole = checked(model, dump, {.grad = "loss"});
      const Report tiled = checked(model, dump, {.grad = "loss", .largest_value = 2000});
      ASSERT_TRUE(passes(whole));
      ASSERT_TRUE(passes(tiled));
      for (const Finding& expected : whole.findings) {
        const Finding& got = *tiled.find(expected.name);
        EXPECT_EQ(got.verdict, expected.verdict) << got.name;
        EXPECT_NEAR(got.local_error, expected.local_error, 1e-6 * expected.local_error) << got.name;
        EXPECT_NEAR(got.total_error, expected.total_error, 1e-6 * expected.total_error) << got.name;
        EXPECT_NEAR(got.eager_error, expected.eager_error, 0.3 * expected.eager_error) << got.name;
        EXPECT_LE(got.smallest_visible, 2 * expected.smallest_visible) << got.name;
      }
    }
  }
}

TEST(Tiles, PlaceAFaultInTheWholeTensor) {
  const Network model = language_model(bf16);
  NamedTensors dump = dump_of(model, loop_for(bf16), Dump::everything);
  std::vector<double> values = dump.at("logits").values();
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += i % 300 == 271 ? 0.5 : 0;
  dump.insert_or_assign("logits", Tensor::of({3, 16, 300}, values, bf16));
  const Report report = checked(model, dump, {.largest_value = 2000});
  ASSERT_TRUE(blames(report, "logits"));
  const Finding &got = *report.find("logits"), expected = *checked(model, dump).find("logits");
  EXPECT_EQ(got.where, "every position of axis 0; every row; column 271");
  EXPECT_EQ(got.worst->index[2], 271);
  EXPECT_EQ(got.histogram, expected.histogram);
  EXPECT_EQ(got.map.cells.size(), expected.map.cells.size());
}

TEST(Tiles, KeepTheDirectionOfAWrongScale) {
  const NamedTensors dump = dump_of(attention_of(bf16, 256, 32, 1.01), Exact{}, Dump::outputs);
  const Report report = checked(attention_of(bf16, 256, 32), dump, {.largest_value = 1 << 14});
  ASSERT_TRUE(blames(report, "y", "scaled-step"));
  EXPECT_NEAR(*report.find("y")->explanations[0].figure, 1.01, 0.002);
}

TEST(Memory, AttentionNeverHoldsItsScores) {
  // One of its many steps would take 128 MiB.
  const Network model = attention_of(f32, 2896, 4);
  const MemoryLimit limit(127);
  for (const Numerics& numerics : {Numerics(Exact{}), Numerics(Fast{})}) {
    const halfulp::Run run = model.forward(model.parameters(), {}, numerics);
    // The first query sees the first key alone.
    EXPECT_EQ(run.of("y").at(1), model.parameters().named().at("v").at(1));
    if (numerics.index() == 0) continue;
    EXPECT_EQ(run.backward(model["loss"]).of(model["q"]).at(1), 0);
  }
}

TEST(Memory, CheckOfAttentionNeverHoldsItsScores) {
  // The value of one step would take 9 MiB, and its ensemble eight times that.
  const Network model = attention_of(bf16, 768, 4);
  const NamedTensors dump = dump_of(model, Fast{}, Dump::gradients);
  const MemoryLimit limit(9);
  EXPECT_TRUE(passes(checked(model, dump, {.grad = "loss", .largest_value = 1 << 14})));
}

TEST(Memory, CheckNeverWidensAWholeWeightOrItsGradient) {
  // 2 MiB, and 8 MiB in f64.
  const Network model = network_of([](Builder& net) {
    const Value x = net.given("x", uniform({4, 1024}, 1, bf16));
    const Value y = net.output("y", linear(x, net.given("w", uniform({1024, 1024}, 2, bf16))));
    net.output("loss", sum(y * y));
  });
  const NamedTensors dump = dump_of(model, Fast{}, Dump::gradients);
  const MemoryLimit limit(11);
  EXPECT_TRUE(passes(checked(model, dump, {.grad = "loss", .largest_value = 1 << 14})));
}

TEST(Executor, GivesTheReportOfOneProcess) {
  const Tamper tamper = [](const std::string& name, const Value& value) {
    return name == "1.v" || name == "hidden" ? value * 1.05 : value;
  };
  for (const auto& [model, faulty] :
       {std::pair(network_of(transformer(bf16)), network_of(transformer(bf16), tamper)),
        std::pair(language_model(f32), language_model(f32, tamper))}) {
    NamedTensors dump = dump_of(faulty, loop_for(f32), Dump::gradients);
    dump.merge(dump_of(faulty, loop_for(f32), Dump::everything));
    CheckOptions options{.grad = "loss", .profile = Profile::load("jax"), .seed = 3, .largest_value = 2000};
    const Report here = checked(model, dump, options);
    int jobs = 0;
    options.executor = [&](std::string job) {
      ++jobs;
      return [result = std::async(std::launch::async, [job = std::move(job)] {
                         return judge_job(job);
                       }).share()] { return result.get(); };
    };
    EXPECT_TRUE(is_fault(here.verdict));
    EXPECT_EQ(checked(model, dump, options).json(), here.json());
    EXPECT_GT(jobs, 4);
  }
}

TEST(Executor, RefusesBytesThatWereChanged) {
  const Network model = language_model(f32);
  const auto through = [&](const std::function<std::string(const std::string&)>& run) {
    const auto executor = [&](const std::string& job) { return [&run, job] { return run(job); }; };
    checked(model, dump_of(model, Fast{}, Dump::outputs), {.executor = executor});
  };
  EXPECT_TRUE(refuses<UsageError>(
      [&] { through([](const std::string& job) { return judge_job(job.substr(0, job.size() / 2)); }); },
      "no whole job"));
  EXPECT_TRUE(refuses<UsageError>([&] { through([](const std::string&) { return "halfulp 0.0"; }); },
                                  "another version"));
}

}  // namespace
}  // namespace halfulp::test
