#include <gtest/gtest.h>

#include <halfulp/halfulp.hpp>

#include "onnx/format/model.hpp"
#include "support/tensors.hpp"

namespace halfulp::onnx {
namespace {

using test::refuses;
using test::same_bits;
using test::uniform;

ParsedModel parsed(const std::string& bytes) { return {std::as_bytes(std::span(bytes)), "model.onnx"}; }
ParsedModel parsed(GraphData graph) { return parsed(write_model({std::move(graph), 21})); }

std::vector<std::string> exported_operators(const Network& network) {
  const std::string bytes = export_model(network);
  std::vector<std::string> operators;
  for (const NodeData& node : read_model(std::as_bytes(std::span(bytes)), "").graph.nodes) {
    operators.push_back(node.op_type);
  }
  return operators;
}

TEST(OnnxImport, GivesEachTensorANodeOfItsOwnWithItsNodesLabel) {
  const Network network = parsed({.nodes = {{"Identity", {"x"}, {"a"}, {}, "first"},
                                            {"Cast", {"a"}, {"b"}, {{"to", code_of(f32)}}},
                                            {"Dropout", {"b"}, {"c"}}},
                                  .inputs = {{"x", f32, Shape{2}}},
                                  .outputs = {{"c"}}})
                              .import({})
                              .network;
  const Graph& graph = network.graph();
  EXPECT_EQ(std::set({graph.named("x"), graph.named("a"), graph.named("b"), graph.named("c")}).size(), 4);
  EXPECT_EQ(graph.node(graph.named("a")).label->name, "first");
  EXPECT_EQ(graph.node(graph.named("b")).label->name, "b");
  EXPECT_EQ(graph.node(graph.named("b")).label->kind, "Cast");
}

TEST(OnnxImport, BakesOnlyTheInputsWhoseValuesDecideAShape) {
  const ParsedModel model = parsed({.nodes = {{"Shape", {"x"}, {"extents"}},
                                              {"Mul", {"extents", "times"}, {"shape"}},
                                              {"Expand", {"x", "shape"}, {"y"}},
                                              {"Gather", {"y", "index"}, {"z"}}},
                                    .inputs = {{"x", f32}, {"times", i64}, {"index", i64}},
                                    .outputs = {{"z"}}});
  const Imported imported = model.import({{"x", uniform({1, 3}, 1)},
                                          {"times", Tensor::of_integers({2}, {4, 1})},
                                          {"index", Tensor::scalar(3, i64)}});
  const Graph& graph = imported.network.graph();
  EXPECT_EQ(imported.baked, std::vector<std::string>{"times"});
  EXPECT_EQ(graph.node(graph.named("times")).kind, Node::Kind::constant);
  EXPECT_EQ(graph.node(graph.named("index")).kind, Node::Kind::input);
  EXPECT_EQ(graph.node(graph.named("y")).type.shape, (Shape{4, 3}));
}

TEST(OnnxImport, AsksForAnInputWhoseValuesItNeeds) {
  const ParsedModel model = parsed({.nodes = {{"ConstantOfShape", {"extents"}, {"y"}}},
                                    .inputs = {{"extents", i64, Shape{2}}},
                                    .outputs = {{"y"}}});
  EXPECT_TRUE(refuses<UsageError>([&] { model.import({}); }, "\"extents\" decide a shape"));
}

TEST(OnnxImport, SharesTheWeightsAmongItsNetworks) {
  const ParsedModel model = parsed({.initializers = {{"w", uniform({64}, 1)}}, .outputs = {{"w"}}});
  const Network first = model.import({}).network, second = model.import({}).network;
  EXPECT_EQ(first.parameters().of(first["w"]).data(), second.parameters().of(second["w"]).data());
}

TEST(OnnxImport, RefusesEveryTruncationOfAModel) {
  const std::string whole = write_model(
      {{.nodes = {{"Neg", {"w"}, {"y"}}}, .initializers = {{"w", uniform({3}, 1)}}, .outputs = {{"y"}}}, 21});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(parsed(whole.substr(0, size)), FileError) << size;
  }
}

TEST(OnnxExport, KeepsNamesDefaultsAndTheGivenParameters) {
  Tape tape;
  const Value w = tape.parameter("w", Tensor::of({2}, {0, 0}));
  const Value hidden = w * tape.input("x", Tensor::of({2}, {3, 4}));
  tape.name(hidden, "hidden");
  tape.name(hidden, "y/0");  // as a helper of "y" would be called
  tape.output(sum(hidden), "y");
  tape.output(w, "weights");
  const Network network = std::move(tape).seal();

  const ParsedModel model =
      parsed(export_model(network, network.parameters().with({{w, Tensor::of({2}, {1, 2})}})));
  EXPECT_EQ(model.outputs(), (std::vector<std::string>{"y", "weights"}));
  EXPECT_TRUE(model.inputs().at(0).has_default);
  const Network read = model.import({}).network;
  const halfulp::Run run = read.forward(read.parameters());
  EXPECT_TRUE(same_bits(run.of("y"), Tensor::scalar(11)));
  EXPECT_TRUE(same_bits(run.of("y/0"), Tensor::of({2}, {3, 8})));
  EXPECT_TRUE(same_bits(run.backward(read["y"]).of("w"), Tensor::of({2}, {3, 4})));
}

TEST(OnnxExport, TakesAnOperatorForARecipeNotForItsName) {
  const auto operators_of = [](const std::function<Value(const Value&)>& function) {
    Tape tape;
    tape.output(function(tape.input("x", {3}, f32)), "y");
    return exported_operators(std::move(tape).seal());
  };
  const Recipe impostor("relu", [](const Call& call) { return abs(call[0]); });
  EXPECT_EQ(operators_of([](const Value& x) { return relu(x); }), std::vector<std::string>{"Relu"});
  EXPECT_EQ(operators_of([&](const Value& x) { return impostor({x}); }),
            std::vector<std::string>{"halfulp.rounded_2"});
  Tape tape;
  tape.output(impostor({tape.constant(Tensor::of({2}, {-1, 2}))}), "y");
  const Network read = parsed(export_model(std::move(tape).seal())).import({}).network;
  EXPECT_TRUE(same_bits(read.forward(read.parameters()).of("y"), Tensor::of({2}, {1, 2})));
}

TEST(OnnxExport, RefusesANetworkWithoutOutputs) {
  EXPECT_TRUE(refuses<UsageError>([] { export_model(Tape().seal()); }, "Tape::output"));
}

TEST(OnnxExport, DocumentsTheOperatorsOfAnOperation) {
  EXPECT_EQ(lowering_of("tanh"), "Tanh");
  EXPECT_EQ(lowering_of("greater_equal"), "GreaterOrEqual");
  EXPECT_EQ(lowering_of("layer_norm"), "LayerNormalization");
  EXPECT_EQ(lowering_of("swiglu"), "");
}

}  // namespace
}  // namespace halfulp::onnx
