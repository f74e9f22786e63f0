#include <cmath>
#include <set>
#include <thread>

#include <halfulp/halfulp.hpp>

#include "io/job.hpp"
#include "io/model.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "support/tensors.hpp"

namespace halfulp::test {
namespace {

using namespace io;

Network reloaded(const Network& network) { return parse_network(bytes_of(network_to_string(network))); }

Json document_of(const Network& network) {
  return parse_json(parse_safetensors(bytes_of(network_to_string(network))).metadata.at(graph_key), "graph");
}

/// Loads the network's file with `from` replaced in one value of its metadata.
Network edited(const Network& network, const char* key, const std::string& from, const std::string& to) {
  TensorFile file = parse_safetensors(bytes_of(network_to_string(network)));
  std::string& text = file.metadata.at(key);
  text.replace(text.find(from), from.size(), to);
  StringSink sink;
  write_safetensors(sink, file.read_all(), file.metadata);
  return parse_network(bytes_of(sink.content));
}

Network network_of(const std::function<Value(const Value&)>& function, Conventions conventions = {}) {
  Tape tape(conventions);
  tape.output(sum(function(tape.parameter("x", uniform({2, 3}, 1)))), "y");
  return std::move(tape).seal();
}

/// The derivative of that order, along a fixed direction in all but the last.
Tensor derivative(const Network& network, int order) {
  Tape tape = network.reopen();
  const Value x = tape.value("x");
  Value y = tape.value("y");
  for (int i = 1; i < order; ++i) {
    y = sum(tape.differentiate(y, {x}).of(x) * x.constant(uniform(x.shape(), i, x.dtype())));
  }
  const Network longer = std::move(tape).seal();
  return longer.forward(longer.parameters()).backward(y, {x}).of(x);
}

void expect_same_values(const Network& got, const Network& expected) {
  const std::vector<Binding> ours = got.forward(got.parameters()).field();
  const std::vector<Binding> theirs = expected.forward(expected.parameters()).field();
  ASSERT_EQ(ours.size(), theirs.size());
  for (std::size_t i = 0; i < ours.size(); ++i) EXPECT_TRUE(same_bits(ours[i].tensor, theirs[i].tensor)) << i;
}

Network every_primitive() {
  Tape tape;
  const Value x = tape.parameter("x", uniform({2, 4, 7, 6}, 1));
  const Value w = tape.parameter("w", uniform({6, 2, 2, 3}, 2));
  const Window window{{2, 3}, {2, 1}, {1, 2}, {1, 0}, {0, 1}};
  const Value index = argsort(x, 2, true);
  const Values parts{conv(x, w, {}, {{2, 1}, {1, 2}, {1, 0}, {0, 1}, 2}),
                     max_pool(x, window),
                     unfold(x, window),
                     cumsum(x, 1, true, false),
                     cumsum(x, 2, false, true),
                     prod(x, {1, 3}, true),
                     matmul(x, x, {.b = true}),
                     concat({x, flip(x, 1)}, 3),
                     where(x > 0, exp(x), stop_gradient(x)),
                     gather_elements(x, index, 2),
                     scatter_reduce(primitive::Reduction::max, x, index, x, 2),
                     cast(cast(x * 1000, f8e4m3fn, primitive::Cast::Mode::saturating), f32)};
  Values sums;
  for (const Value& part : parts) sums.push_back(mean(part));
  tape.differentiate(add_all(sums), {x, w});
  tape.differentiate(sum(apply_primitive(primitive::ProdOfOthers{}, {x})), {x});
  return std::move(tape).seal();
}

TEST(NetworkFile, EveryPrimitiveComesBackEqual) {
  const Network network = every_primitive();
  const Network loaded = reloaded(network);
  std::set<std::size_t> families;
  for (NodeId id = 0; id < network.graph().size(); ++id) {
    const Operation* operation = network.graph().node(id).operation.get();
    if (operation == nullptr || operation->primitive() == nullptr) continue;
    families.insert(operation->primitive()->index());
    EXPECT_TRUE(*loaded.graph().node(id).operation->primitive() == *operation->primitive())
        << operation->name();
  }
  EXPECT_EQ(families.size(), std::variant_size_v<Primitive>);
  expect_same_values(loaded, network);
  EXPECT_EQ(network_to_string(loaded), network_to_string(network));
}

TEST(NetworkFile, CompositesKeepTheirBitsToTheThirdOrder) {
  const std::vector<std::function<Value(const Value&)>> functions{
      [](const Value& x) { return gelu(softplus(x) * silu(x)); },
      [](const Value& x) { return softmax(x) * log_softmax(x, 0); },
      [](const Value& x) { return layer_norm(x, sin(x), x) * rms_norm(x, x); },
      [](const Value& x) { return cross_entropy(x, iota(x, 2)) * norm(x) * logsumexp(x); },
      [](const Value& x) { return pow(abs(x), x) / tanh(x) + leaky_relu(x, 0.3) * variance(x); }};
  for (const Conventions conventions : {Conventions{}, Conventions{Kinks::jax, true}}) {
    for (const auto& function : functions) {
      const Network network = network_of(function, conventions);
      const Network loaded = reloaded(reloaded(network));
      EXPECT_EQ(loaded.graph().conventions(), conventions);
      expect_same_values(loaded, network);
      for (const int order : {1, 2, 3})
        EXPECT_TRUE(same_bits(derivative(loaded, order), derivative(network, order)));
    }
  }
}

/// Its rule is not its derivative, so only a stored rule can give 2^n e^x.
Value doubling_exp(const Value& x) {
  static const Recipe recipe(
      "doubling", [](const Call& call) { return exp(call[0]); },
      {[](const Call& call, const Value& g) { return 2 * g * doubling_exp(call[0]); }});
  return recipe({x});
}

TEST(NetworkFile, ARuleThatUsesItsOwnOperationHoldsToAnyOrder) {
  Tape tape;
  Value y = doubling_exp(tape.parameter("x", Tensor::scalar(0)));
  tape.output(y, "y");
  const Network network = reloaded(reloaded(std::move(tape).seal()));
  EXPECT_EQ(document_of(network).at("composites").as_array().size(), 2U);  // in f32, and in f64

  Tape longer = network.reopen();
  y = longer.value("y");
  for (int order = 0; order < 10; ++order) y = longer.differentiate(y, {network["x"]}).of(network["x"]);
  const Network tenth = std::move(longer).seal();
  EXPECT_EQ(tenth.forward(tenth.parameters()).of(y).item(), 1024);
}

/// Each derivative has new attributes, so its rules never close.
Value scaled_exp(const Value& x, double scale) {
  static const Recipe recipe(
      "scaled", [](const Call& call) { return call.real("scale") * exp(call[0]); },
      {[](const Call& call, const Value& g) { return g * scaled_exp(call[0], 3 * call.real("scale")); }});
  return recipe({x}, {{"scale", scale}});
}

TEST(NetworkFile, RulesThatNeverCloseEndInAnErrorPastTheEighthOrder) {
  const Network network = network_of([](const Value& x) { return scaled_exp(x, 0.1); });
  const Network loaded = reloaded(network);
  EXPECT_TRUE(same_bits(derivative(loaded, 8), derivative(network, 8)));
  EXPECT_TRUE(refuses<UnsupportedError>([&] { derivative(loaded, 9); }, "end at derivatives of order 8"));
}

TEST(NetworkFile, OperationsThatDifferOnlyInASecondDerivativeStayApart) {
  const auto identity = [](const Call& call) { return call[0]; };
  const auto with_curvature = [&](double curvature) {
    const Recipe slope("slope", identity, {[=](const Call&, const Value& g) { return g * curvature; }});
    return Recipe("twin", identity, {[=](const Call& call, const Value& g) { return g * slope({call[0]}); }});
  };
  const Network network = network_of([&](const Value& x) {
    return with_curvature(3)({x}) + with_curvature(5)({x}) + with_curvature(5)({x});
  });
  EXPECT_EQ(document_of(network).at("composites").as_array().size(), 4U);
  EXPECT_TRUE(same_bits(derivative(reloaded(network), 2), derivative(network, 2)));
}

TEST(NetworkFile, ARuleThatRefusesStillRefuses) {
  const Recipe recipe("opaque", [](const Call& call) { return call[0] * call[1]; },
                      {Rule::no_cotangent(),
                       [](const Call&, const Value&) -> Value { throw UnsupportedError("no slope here"); }});
  const Network first = reloaded(network_of([&](const Value& x) { return recipe({x, full_like(x, 2)}); }));
  EXPECT_TRUE(same_bits(derivative(first, 1), Tensor::filled({f32, {2, 3}}, 0)));
  const Network second = reloaded(network_of([&](const Value& x) { return recipe({x, x}); }));
  EXPECT_TRUE(refuses<UnsupportedError>([&] { derivative(second, 1); }, "no slope here"));
}

TEST(NetworkFile, KeepsNamesLabelsDefaultsAndNoGradScopes) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({3}, 1));
  const Value given = tape.input("zéro", uniform({3}, 2));
  tape.input("bare", {0, 2}, i8);
  const Value frozen = [&] {
    const auto label = tape.label("block \"1\"", "Mul");
    const auto scope = tape.no_grad();
    return x * given;
  }();
  tape.name(frozen, "second");
  tape.output(frozen, "first");
  tape.output(sum(frozen + x), "y");
  const Network network = std::move(tape).seal();

  const Parameters changed = network.parameters().with_named({{"x", uniform({3}, 3)}});
  const Network loaded = parse_network(bytes_of(network_to_string(network, changed)));
  const Graph& graph = loaded.graph();
  EXPECT_EQ(graph.names(), network.graph().names());
  EXPECT_EQ(graph.outputs(), network.graph().outputs());
  EXPECT_EQ(graph.name_of(graph.named("first")), "second");
  EXPECT_EQ(graph.node(graph.named("first")).label->name, "block \"1\"");
  EXPECT_EQ(graph.node(graph.named("first")).label->kind, "Mul");
  EXPECT_EQ(graph.node(graph.named("y")).label, nullptr);
  EXPECT_FALSE(graph.node(graph.named("bare")).value);
  EXPECT_TRUE(same_bits(*graph.node(graph.named("zéro")).value, uniform({3}, 2)));
  EXPECT_TRUE(same_bits(loaded.parameters().named().at("x"), uniform({3}, 3)));
  const auto run = loaded.interpret({.roots = loaded.outputs()}, loaded.parameters());
  EXPECT_TRUE(same_bits(run.backward(loaded["y"]).of("x"), Tensor::filled({f32, {3}}, 1)));
}

TEST(NetworkFile, ConstantsKeepTheirBitsAndFillsStaySmall) {
  Tape tape;
  for (const double value :
       {-0.0, 0x1p-1074, 0x1.fffffffffffffp-1023, 0x1.fffffffffffffp1023, -inf, 0.1, nan}) {
    tape.constant(Tensor::filled({f64, {2}}, value));
  }
  const std::uint64_t bits = 0xfff0'0000'ffc0'0123;
  for (const DType dtype : {f64, f32, bf16, i64, u64, i8, boolean}) {
    tape.constant(Tensor::copy_of({dtype, {}}, std::as_bytes(std::span(&bits, 1)).first(size_of(dtype))));
  }
  const Network network = std::move(tape).seal();
  expect_same_values(reloaded(network), network);

  Tape large;
  large.constant(Tensor::filled({f32, {1 << 15, 1 << 15}}, 3));
  large.constant(uniform({4}, 1).view({1 << 30, 4}, {0, 1}));
  const std::string file = network_to_string(std::move(large).seal());
  EXPECT_LT(file.size(), 1000U);
  EXPECT_EQ(parse_network(bytes_of(file)).graph().node(1).value->at(4001), uniform({4}, 1).at(1));
}

TEST(NetworkFile, DamageAndNewerVersionsAreRefusedWithTheirCause) {
  const Network network = network_of([](const Value& x) { return doubling_exp(x); });
  const auto refused = [&](const char* key, const char* from, const char* to, const char* cause) {
    return refuses<Error>([&] { derivative(edited(network, key, from, to), 1); }, cause);
  };
  EXPECT_TRUE(refused(format_key, "1", "2", ".halfulp format version 2"));
  EXPECT_TRUE(
      refused("halfulp.contract", std::to_string(contract_version).c_str(), "7", "contract version 7"));
  EXPECT_TRUE(
      refused(graph_key, R"("keep":false},"operands":[1])", R"("keep":false},"operands":[2])", "node 2"));
  EXPECT_TRUE(refused(graph_key, R"("axes":[0,1])", R"("axes":[0,9])", "node 2"));
  EXPECT_TRUE(refused(graph_key, R"("op":"reduce")", R"("op":"fft")", "unknown op \"fft\""));
  EXPECT_TRUE(refused(graph_key, R"("tensor":"x")", R"("tensor":"w")", "\"w\" is missing"));
  EXPECT_TRUE(refused(graph_key, R"("op":"map")", R"("op":"composite","composite":0)", "contains itself"));
  EXPECT_TRUE(refused(graph_key, "0x1p+1", "2.0", "a rule of composite 0"));
}

TEST(NetworkFile, RecipesThatDoubleAtEachLevelAreRefusedQuickly) {
  const std::string type = R"("dtype":"f64","shape":[])";
  const auto call = [&](int composite, int operand) {
    return R"(,{"op":"composite","composite":)" + std::to_string(composite) + R"(,"operands":[)" +
           std::to_string(operand) + "]," + type + "}";
  };
  std::string table;
  for (int i = 0; i < 60; ++i) {
    table += (i > 0 ? "," : "") + (R"({"name":"twice","attributes":[],)" + type);
    table += R"(,"operands":[{"has_cotangent":true,)" + type + R"(}],"recipe":{"nodes":[{"op":"input",)";
    table +=
        type + "}" + (i > 0 ? call(i - 1, 0) + call(i - 1, 1) + R"(],"result":2}})" : R"(],"result":0}})");
  }
  const std::string graph = R"("composites":[)" + table + R"(],"nodes":[{"op":"constant","fill":"0x1p0",)" +
                            type + "}" + call(59, 0) + "]";
  EXPECT_TRUE(
      refuses<LimitError>([&] { edited(Tape().seal(), graph_key, R"("composites":[],"nodes":[])", graph); },
                          "expands past the limit"));
}

TEST(NetworkFile, NoChangedCharacterOfTheGraphCrashes) {
  const std::string whole =
      network_to_string(network_of([](const Value& x) { return doubling_exp(flip(x, 0)); }));
  int ran = 0;
  for (std::size_t i = 8; i < whole.size(); ++i) {
    for (const char letter : {'0', '9', '-'}) {
      if (std::isalpha(static_cast<unsigned char>(whole[i])) != 0 && letter != '0') continue;
      std::string changed = whole;
      changed[i] = letter;
      ran += refuses<Error>([&] { derivative(parse_network(bytes_of(changed)), 1); }, "") ? 0 : 1;
    }
  }
  EXPECT_GT(ran, 0);
}

TEST(NetworkFile, NoExtremeAttributeOrExtentCrashes) {
  const TensorFile file = parse_safetensors(bytes_of(network_to_string(every_primitive())));
  const Json nodes = parse_json(file.metadata.at(graph_key), "graph").at("nodes");
  const Limits found = limits();
  set_limits({.elements = 100'000});
  int ran = 0;
  for (const Json& node : as<JsonArray>(nodes)) {
    const Json* attributes = optional_member(node, "attributes");
    const std::string text = attributes != nullptr ? one_line(*attributes) : "";
    for (std::size_t at = 0; (at = text.find_first_of("0123456789", at + 1)) != std::string::npos;) {
      if (text[at - 1] != '[' && text[at - 1] != ',' && text[at - 1] != ':') continue;
      for (const char* number :
           {"0", "-1", "5", "4294967296", "9223372036854775807", "-9223372036854775808"}) {
        JsonObject changed{{"op", member(node, "op")}};
        const std::size_t length = text.find_first_of(",]}", at) - at;
        changed["attributes"] = parse_json(std::string(text).replace(at, length, number), "attributes");
        const auto run = [&] {
          Tape tape;
          Values operands;
          for (const std::int64_t operand : field<Shape>(node, "operands")) {
            operands.push_back(tape.constant(Tensor::filled(type_from(nodes.at(operand)), 1)));
          }
          const Value result = apply_primitive(primitive_from(changed), operands);
          const Network network = std::move(tape).seal();
          network.forward(network.parameters()).vjp(result, Tensor::filled(result.type(), 1));
        };
        ran += refuses<Error>(run, "") ? 0 : 1;
      }
    }
  }
  set_limits(found);
  EXPECT_GT(ran, 0);
}

TEST(Model, RemembersANetworkForEachShapeAndEachValueThatDecidedOne) {
  // (float[n] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }
  const Model model = Model::load("tests/data/reshape.onnx");
  const auto bound = [&](std::int64_t size, const Shape& shape, const BindOptions& options = {}) {
    return model.bind({{"x", uniform({size}, shape[0])}, {"s", Tensor::of_integers({2}, shape, i32)}},
                      options);
  };
  std::vector<std::optional<Model::Bound>> shared(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(shared.size());
    for (auto& result : shared) threads.emplace_back([&] { result = bound(6, {2, -1}); });
  }
  const Symbol y = shared[0]->network["y"];
  for (const auto& result : shared) EXPECT_EQ(result->network["y"], y);

  const auto shape_of = [](const Model::Bound& of) {
    return of.network.forward(of.network.parameters(), of.feeds).of("y").shape();
  };
  EXPECT_EQ(shape_of(bound(6, {3, -1})), (Shape{3, 2}));
  EXPECT_EQ(shape_of(bound(8, {2, -1})), (Shape{2, 4}));
  EXPECT_EQ(bound(6, {2, -1}, {{Kinks::jax}}).network.graph().conventions().kinks, Kinks::jax);
  EXPECT_EQ(bound(6, {2, -1}).network["y"], y);
}

TEST(Conversion, IsAllowedExactlyWhenNoValueChanges) {
  const auto converts = [](const Tensor& tensor, DType dtype, bool may_round = false) {
    return !refuses<DTypeError>([&] { converted(tensor, dtype, "x", may_round); }, "cannot hold");
  };
  const auto integer = [](std::int64_t value) { return Tensor::of_integers({}, {value}); };
  EXPECT_TRUE(converts(Tensor::of({5}, {0.5, -0.0, inf, nan, 0x1p-149}, f64), f32));
  EXPECT_FALSE(converts(Tensor::scalar(0.1, f64), f32));
  EXPECT_FALSE(converts(Tensor::scalar(0x1p128, f64), f32));
  EXPECT_TRUE(converts(integer(1 << 24), f32));
  EXPECT_FALSE(converts(integer((1 << 24) + 1), f32));
  EXPECT_FALSE(converts(integer(std::numeric_limits<std::int64_t>::max()), f64));
  EXPECT_FALSE(converts(Tensor::scalar(0x1p63, f64), i64));
  EXPECT_FALSE(converts(integer(-1), u64));
  EXPECT_TRUE(converts(integer(1), boolean));
  EXPECT_FALSE(converts(integer(2), boolean, true));
  EXPECT_FALSE(converts(Tensor::scalar(nan), i32, true));
  EXPECT_TRUE(same_bits(converted(Tensor::scalar(0.1, f64), f32, "x", true), Tensor::scalar(0.1F)));
}

TEST(Job, GivesAGradientUnderEachNameOfAValue) {
  Tape tape;
  const Value x = tape.parameter("x", Tensor::scalar(3));
  tape.name(x, "alias");
  tape.output(x * x, "y");
  const Model::Bound bound = Model(std::move(tape).seal()).bind({});
  for (const Route route : {Route::scan, Route::recorded}) {
    const Results results = Job(bound, {.grad = "y", .wrt = {"x", "alias", "x", "y"}, .route = route}).run();
    std::vector<std::pair<std::string, double>> got;
    for (const Result& result : results) got.emplace_back(result.name, result.tensor.item());
    EXPECT_EQ(got, (decltype(got){{"y", 9}, {"grad/x", 6}, {"grad/alias", 6}, {"grad/y", 1}}));
  }
}

}  // namespace
}  // namespace halfulp::test
