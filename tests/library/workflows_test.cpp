// Only public headers, as a user of the installed library has.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>

#include <gtest/gtest.h>

#include <halfulp/halfulp.hpp>

namespace halfulp::test {
namespace {

Network two_steps(std::int64_t count) {
  Tape tape;
  const Value doubled = tape.input("x", Tensor::filled({f32, {count}}, 1.5)) * 2;
  tape.name(doubled, "doubled");
  tape.output(doubled + 1, "y");
  return std::move(tape).seal();
}

class Dump : public testing::Test {
 protected:
  ~Dump() override { std::filesystem::remove(path); }
  std::string path = testing::TempDir() + "halfulp-dump-" + std::to_string(getpid()) + ".safetensors";
};

TEST_F(Dump, IsJudgedFromItsFile) {
  const Network network = two_steps(4);
  save_tensors(path, {{"doubled", Tensor::filled({f32, {4}}, 3.5)}, {"y", Tensor::filled({f32, {4}}, 4.5)}});
  Report report;
  with_dump(path, {"y"},
            [&](const TensorFile& dump) { report = check_file(network, network.parameters(), {}, dump); });
  EXPECT_EQ(report.first_bad, "doubled");
  EXPECT_EQ(report.find("y")->verdict, Verdict::exact);
}

TEST_F(Dump, ThatShrinksWhileItIsMappedIsAnErrorAndNoVerdict) {
  save_tensors(path, {{"y", Tensor::filled({f32, {5'000'000}}, 4)}});
  const auto read_after_shrinking = [&](const TensorFile& dump) {
    std::filesystem::resize_file(path, 4096);
    dump.entries.at("y").read().values();
  };
  EXPECT_THROW(with_dump(path, {}, read_after_shrinking), FileError);
}

TEST_F(Dump, GivesTensorsThatOutliveItsFile) {
  const Tensor saved = Tensor::filled({f32, {5'000'000}}, 4).contiguous();
  save_tensors(path, {{"y", saved}});
  NamedTensors read;
  with_dump(path, {}, [&](const TensorFile& dump) { read = dump.read_all(); });
  std::filesystem::resize_file(path, 4096);
  EXPECT_TRUE(identical(read.at("y"), saved));
}

TEST(Library, StudiesGradientsUnderAChosenArithmetic) {
  Tape tape;
  const Value x = tape.input("x", Tensor::of({1, 1}, {1 + 0x1p-12}));
  tape.output(sum(matmul(x, tape.parameter("w", Tensor::of({1, 1}, {3})))), "loss");
  const Network network = std::move(tape).seal();
  const study::Study result =
      study::measure(network, network.parameters(), {},
                     {.grid = {study::standard_grid()[10]}, .grad = "loss", .wrt = {"w"}});
  ASSERT_EQ(result.arithmetics[1].name, "bf16");
  // The gradient is x, which is 1 in bf16.
  const study::Row* gradient = result.weakest_result(1, true);
  EXPECT_EQ(gradient->name, "grad/w");
  EXPECT_DOUBLE_EQ(gradient->under[1].error, 1.0 / 4097);
  EXPECT_NE(result.text().find("grad/w"), std::string::npos);
}

/// Every named value. `spoil` may change that of each operation.
FuzzBackend backend_with(
    const std::function<Tensor(std::string_view operation, const Tensor& right)>& spoil) {
  const auto run = [spoil](const FuzzCase& given) -> BackendAnswer {
    const auto [network, feeds] = Model(given.network).bind(given.inputs);
    const Run values = network.forward(network.parameters(), feeds);
    NamedTensors results;
    for (const auto& [name, id] : network.graph().names()) {
      if (const auto& operation = network.graph().node(id).operation)
        results.emplace(name, spoil(operation->name(), values.of(name)));
    }
    return results;
  };
  return {.run = run, .gradients = FuzzBackend::Gives::never};
}

FuzzBackend nan_in(std::string_view faulty) {
  return backend_with([faulty](std::string_view operation, const Tensor& right) {
    return operation == faulty ? Tensor::filled(right.type(), NAN) : right;
  });
}

Network network_of(const std::function<Value(const Value&)>& function, const std::vector<double>& x) {
  Tape tape;
  tape.output(function(tape.input("x", Tensor::of({std::ssize(x)}, x))), "y");
  return std::move(tape).seal();
}

TEST(BackendFuzzer, ShrinksACallbacksFaultToItsNodeOnAnyNumberOfThreads) {
  const auto campaign = [](int threads) {
    return fuzz({.cases = 24,
                 .operations = {{"tanh", [](Draw& draw) { return tanh(draw.of_type({f32, {3}})); }}},
                 .backend = nan_in("tanh"),
                 .execution = {.threads = threads}});
  };
  const FuzzReport report = campaign(3);
  ASSERT_FALSE(report.failures.empty());
  const FuzzFailure& failure = report.failures[0];
  EXPECT_EQ(failure.property, "backend value");
  EXPECT_EQ(failure.cause, "spurious NaN");
  EXPECT_EQ(failure.operations, std::vector<std::string>{"tanh"});
  EXPECT_GT(failure.occurrences, 12);
  EXPECT_EQ(failure.smallest->inputs.size(), 1U);
  EXPECT_EQ(campaign(1).json(), report.json());
}

TEST(BackendFuzzer, CutsDownToANodeThatGivesIndices) {
  const FuzzBackend backend = backend_with([](std::string_view operation, const Tensor& right) {
    return operation == "argmax" ? Tensor::filled(right.type(), 0) : right;
  });
  const auto function = [](const Value& x) { return cast(argmax(exp(x), 0), f32); };
  const FuzzReport report =
      fuzz({.cases = 1, .backend = backend, .network = network_of(function, {1, 5, 2})});
  ASSERT_EQ(report.failures.size(), 1U);
  EXPECT_EQ(report.failures[0].operations, std::vector<std::string>{"argmax"});
}

TEST(BackendFuzzer, ShrinksAFailureThatNeedsTwoNodesToThose) {
  FuzzBackend backend = nan_in("nothing");
  backend.run = [honest = backend.run](const FuzzCase& given) -> BackendAnswer {
    const Graph& graph = given.network.graph();
    const auto is = [&](NodeId id, const char* name) {
      return graph.node(id).operation && graph.node(id).operation->name() == name;
    };
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (is(id, "cos") && is(graph.node(id).operands[0], "sin"))
        return BackendFailure{"crash", "it fused them"};
    }
    return honest(given);
  };
  const auto function = [](const Value& x) { return tanh(cos(sin(exp(x)))); };
  const FuzzReport report = fuzz({.cases = 1, .backend = backend, .network = network_of(function, {0.3})});
  ASSERT_EQ(report.failures.size(), 1U);
  EXPECT_EQ(report.failures[0].operations, (std::vector<std::string>{"sin", "cos"}));
  EXPECT_EQ(report.failures[0].cause, "no result, only in a graph");
}

TEST(BackendFuzzer, ExcusesAConventionOnlyIfAskedAndOnlyInTheLibrarysOwnOperation) {
  FuzzBackend backend = backend_with([](std::string_view operation, const Tensor& right) {
    return operation == "gelu" && right.values()[0] == 0 ? Tensor::filled(right.type(), NAN) : right;
  });
  const std::vector x{-std::numeric_limits<double>::infinity()};
  const Network built_in = network_of([](const Value& x) { return gelu(x); }, x);
  EXPECT_EQ(fuzz({.cases = 1, .backend = backend, .network = built_in}).failures.size(), 1U);

  backend.own_conventions = true;
  const FuzzReport excused = fuzz({.cases = 1, .backend = backend, .network = built_in});
  EXPECT_TRUE(excused.failures.empty());
  EXPECT_EQ(excused.conventions, 1);

  const Recipe namesake("gelu", [](const Call& call) { return exp(call[0]); });
  const Network own = network_of([&](const Value& x) { return namesake({x}); }, x);
  EXPECT_EQ(fuzz({.cases = 1, .backend = backend, .network = own}).failures.size(), 1U);
}

TEST(BackendFuzzer, GradientsThatAreLeftOutAreNoPass) {
  FuzzBackend backend = nan_in("nothing");
  backend.gradients = FuzzBackend::Gives::always;
  const Network network = network_of([](const Value& x) { return exp(x); }, {1});
  EXPECT_EQ(fuzz({.cases = 1, .backend = backend, .network = network}).inconclusive, 1);
}

TEST(BackendFuzzer, RefusesANetworkWhoseInputsHaveNoValues) {
  Tape tape;
  tape.output(exp(tape.input("x", {2}, f32)), "y");
  const Network network = std::move(tape).seal();
  EXPECT_THROW(fuzz({.cases = 1, .backend = nan_in("exp"), .network = network}), UsageError);
}

}  // namespace
}  // namespace halfulp::test
