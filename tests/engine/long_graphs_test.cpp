#include <map>

#include "support/networks.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

using std::int64_t;

/// The contract's scan, written with the public rules: one term for each edge, and one sum for each value.
std::map<NodeId, Value> by_the_rules(Tape& tape, const Values& seeds, const Values& cotangents) {
  const Graph& graph = tape.graph();
  std::vector<Values> terms(graph.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) terms[graph.id_of(seeds[i])].push_back(cotangents[i]);
  std::map<NodeId, Value> gradients;
  for (NodeId id = terms.size(); id-- > 0;) {
    if (terms[id].empty()) continue;
    const Value gradient =
        terms[id].size() == 1 ? terms[id][0] : apply_primitive(primitive::AddAll{}, terms[id]);
    gradients.emplace(id, gradient);
    const std::vector<NodeId> operands = graph.node(id).operands;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (graph.passes_cotangent(id, i))
        terms[operands[i]].push_back(pullback(tape.value(graph.symbol(id)), i, gradient));
    }
  }
  return gradients;
}

/// Values whose sums round, cancel and have signed zeros.
Tensor awkward(const Shape& shape, std::mt19937& random, DType dtype) {
  std::vector<double> values = uniform(shape, random(), dtype).values();
  for (double& value : values) {
    const std::vector<double> choices{-0.0, -0.0, 0, 1, -1, value * 0x1p-9, value, value};
    value = random() % 300 == 0 ? inf : choices[random() % choices.size()];
  }
  return Tensor::of(shape, values, dtype);
}

Value index(const Value& like, const Shape& shape, const std::vector<int64_t>& places) {
  return like.constant(Tensor::of_integers(shape, places));
}

Value at(const Value& x, int64_t axis, int64_t i) { return squeeze(slice(x, axis, i, i + 1), Axes{axis}); }

constexpr int64_t long_axis = 60;

/// Ways to read step t of x[2, long_axis, 4].
const std::vector<std::function<Value(const Value&, int64_t)>> readers{
    [](const Value& x, int64_t t) { return at(x, 1, t); },
    [](const Value& x, int64_t t) { return slice(x, 1, t, t + 2); },
    [](const Value& x, int64_t t) { return slice(x, 1, t, 0, -31); },
    [](const Value& x, int64_t /*t*/) { return slice(x, 1, 3, 3); },
    [](const Value& x, int64_t t) { return at(transpose(x, 0, 1), 0, t); },
    [](const Value& x, int64_t t) { return at(reshape(x, {-1, 2}), 0, t); },
    [](const Value& x, int64_t t) { return at(at(at(x, 0, t % 2), 0, t), 0, t % 3); },
    [](const Value& x, int64_t t) { return at(flip(x, Axes{1, 2}), 1, t); },
    [](const Value& x, int64_t t) {
      const Value view = permute(x, {1, 2, 0});
      return concat({at(view, 0, t), at(view, 0, t / 2 * 2), gather(view, index(x, {}, {t}))}, 0);
    },
    [](const Value& x, int64_t t) { return gather(x, index(x, {}, {t - long_axis}), 1); },
    [](const Value& x, int64_t t) { return gather(x, index(x, {3}, {t, 7, t - long_axis}), 1); },
    [](const Value& x, int64_t t) { return gather(at(x, 0, 1), argmax(at(at(x, 0, 0), 0, t), 0)); },
    [](const Value& x, int64_t t) { return gather_elements(x, index(x, {2, 2, 1}, {t, t, 0, -1}), 1); },
};

/// `reads` as one target, with a seed that gives each of them an awkward cotangent.
void expect_the_bits_of_the_rules(Tape& tape, const Value& x, const Values& reads, const Tensor& seed,
                                  const Numerics& numerics = Exact{}) {
  Values flat;
  for (const Value& read : reads) flat.push_back(reshape(read, {read.size()}));
  const Value target = concat(flat, 0);
  const Value cotangent = tape.constant(seed);
  const std::map<NodeId, Value> expected = by_the_rules(tape, {target}, {cotangent});
  const Value recorded = tape.vjp(target, cotangent, {x}).of(x);
  const Network network = std::move(tape).seal();
  const Graph& graph = network.graph();
  const halfulp::Run run = network.forward(network.parameters(), {}, numerics);
  const Tensor& of_x = run.of(expected.at(graph.id_of(x)));

  const auto planned = [&](const Entry& entry) { return network.plan(entry).run(network.parameters()); };
  ASSERT_TRUE(same_bits(planned({.roots = {recorded}, .numerics = numerics}).of(recorded), of_x));
  const halfulp::Run training =
      planned({.roots = {target}, .backward = true, .numerics = numerics, .wrt = {x}});
  ASSERT_TRUE(same_bits(training.vjp(target, seed).of(x), of_x));

  const Gradients all = run.vjp(target, seed);
  Symbols some;
  for (const auto& [id, gradient] : expected) {
    ASSERT_TRUE(same_bits(all.of(graph.symbol(id)), run.of(gradient))) << graph.describe(id);
    if (id % 3 == 0) some.push_back(graph.symbol(id));
  }
  const Gradients asked = run.vjp(target, seed, some);
  for (const Symbol symbol : some) ASSERT_TRUE(same_bits(asked.of(symbol), all.of(symbol)));
}

int64_t size_of_all(const Values& values) {
  int64_t size = 0;
  for (const Value& value : values) size += value.size();
  return size;
}

TEST(LongGraphs, ManyReadsGiveTheBitsOfTheirRules) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a fixed sequence is wanted
  for (std::size_t round = 0; round < 4 * readers.size(); ++round) {
    SCOPED_TRACE(round);
    const DType dtype = std::vector{f32, bf16, f64}[round % 3];
    Tape tape;
    const Value x = tape.parameter("x", uniform({2, long_axis, 4}, round, dtype));
    Values reads;
    if (round % 2 == 1) reads.push_back(x);
    // At first each way alone, and then mixed.
    for (int i = 0; i < 80; ++i) {
      const std::size_t way =
          round < 2 * readers.size() ? round / 2 : random() % (round / 2 % readers.size() + 1);
      reads.push_back(readers[way](x, static_cast<int64_t>(random() % long_axis)));
    }
    const Tensor seed = awkward({size_of_all(reads)}, random, dtype);
    const std::vector<Numerics> numerics{Exact{}, Exact{}, Exact{}, Ideal{}, Emulated{}};
    expect_the_bits_of_the_rules(tape, x, reads, seed, numerics[round % numerics.size()]);
  }
}

TEST(LongGraphs, OnlyAnElementThatEveryReadTakesCanBeMinusZero) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({400}, 1));
  Values reads;
  for (int64_t i = 1; i < 40; ++i) reads.push_back(slice(x, 0, 0, i + 1, i));
  const Value target = concat(reads, 0);
  const Tensor gradient = run_of(tape).vjp(target, Tensor::filled(target.type(), -0.0)).of(x);
  std::vector<double> expected(400);
  expected[0] = -0.0;
  EXPECT_TRUE(same_bits(gradient, row(expected)));
}

TEST(LongGraphs, ARecordedGradientOfManyGathersRefusesAnIndexOutOfRange) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({40, 2}, 1));
  Values reads;
  for (int64_t i = 1; i <= 40; ++i) reads.push_back(gather(x, index(x, {}, {i})));
  const Value gradient = tape.differentiate(sum(stack(reads)), {x}).of(x);
  const Network network = std::move(tape).seal();
  EXPECT_TRUE(refuses<ValueError>([&] { network.plan({.roots = {gradient}}).run(network.parameters()); },
                                  "index 40"));
}

TEST(LongGraphs, TermsThatAreAddedAsTheyComeAreRoundedOnce) {
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a fixed sequence is wanted
  constexpr int64_t size = 1100, count = 24;
  for (const auto& [dtype, range] : {std::pair{f64, 1023}, {f64, 60}, {f32, 127}, {f16, 15}, {f8e5m2, 15}}) {
    std::vector<double> terms = awkward({count, size}, random, dtype).values();
    for (int64_t i = 0; i < count * size; ++i) {
      terms[i] = std::ldexp(terms[i], static_cast<int>(random() % (2 * range + 1)) - range);
      if (i % size < 3) terms[i] = -0.0;
      // All but a few small terms cancel.
      if (i % size % 2 == 0 && i >= 13 * size) terms[i] = -terms[i - 13 * size];
    }
    Tape tape;
    const Value x = tape.parameter("x", uniform({size}, 1, dtype));
    expect_the_bits_of_the_rules(tape, x, Values(count, x), row(terms, dtype));
  }
}

struct Cost {
  int64_t peak_bytes, recorded_elements;
};

/// Of the gradient of the sum over t of read(x, t) squared, by every route.
Cost cost_of(const std::function<Value(const Value&, int64_t)>& read, const Shape& shape, int64_t steps) {
  Tape tape;
  const Value x = tape.parameter("x", uniform(shape, 1));
  Values squares;
  for (int64_t t = 0; t < steps; ++t) squares.push_back(sum(pow(read(x, t), 2.0)));
  const Value loss = sum(stack(squares));
  const NodeId forward_nodes = tape.graph().size();
  const Value recorded = tape.differentiate(loss, {x}).of(x);
  const Network network = std::move(tape).seal();

  Cost cost{};
  for (NodeId id = forward_nodes; id < network.graph().size(); ++id)
    cost.recorded_elements += element_count(network.graph().node(id).type.shape);
  const int64_t before = storage_use().live_bytes;
  reset_storage_peak();
  network.plan({.roots = {recorded}}).run(network.parameters());
  network.plan({.roots = {loss}, .backward = true, .wrt = {x}}).run(network.parameters()).backward(loss);
  if (shape[1] == steps) network.interpret({.roots = {loss}}, network.parameters()).backward(loss);
  cost.peak_bytes = storage_use().peak_bytes - before;
  return cost;
}

TEST(LongGraphs, TenTimesTheReadsCostTenTimesAsMuch) {
  for (const std::size_t way : {0, 1, 4, 5, 6, 7, 8, 9, 10, 11}) {
    SCOPED_TRACE(way);
    const Cost few = cost_of(readers[way], {2, long_axis, 4}, long_axis);
    const Cost many = cost_of(readers[way], {2, 10 * long_axis, 4}, 10 * long_axis);
    EXPECT_LE(many.peak_bytes, 12 * few.peak_bytes);
    EXPECT_LE(many.recorded_elements, 12 * few.recorded_elements);
  }
}

TEST(LongGraphs, TheTermsOfASharedWeightAreNotAllKept) {
  const auto step = [](const Value& w, int64_t t) {
    return matmul(w.constant(uniform({1, 64}, t)), w, {.b = true});
  };
  constexpr int64_t weight_bytes = 64 * 64 * 4;
  EXPECT_LE(cost_of(step, {64, 64}, 300).peak_bytes, 40 * weight_bytes);
}

/// The value of f, and its gradient by each operand, have the bits of their composites' primitives one by
/// one.
void expect_the_bits_of_the_steps(const std::function<Value(const Values&)>& f,
                                  const std::vector<Tensor>& tensors) {
  Tape tape;
  Values operands;
  for (const Tensor& tensor : tensors)
    operands.push_back(tape.parameter(std::to_string(operands.size()), tensor));
  const Value y = f(operands);
  const Tensor seed = uniform(y.shape(), 99, y.dtype());
  const Adjoints adjoints = tape.vjp(y, tape.constant(seed), {operands.begin(), operands.end()});
  tape.output(y, "y");
  for (std::size_t i = 0; i < operands.size(); ++i)
    tape.output(adjoints.gradients()[i], "by " + std::to_string(i));
  const Network network = std::move(tape).seal();
  const Network primitives = decompose(network);
  const halfulp::Run expected = primitives.forward(primitives.parameters());
  const halfulp::Run run = network.forward(network.parameters());
  for (const std::string& name : network.graph().outputs())
    EXPECT_TRUE(same_bits(run.of(name), expected.of(name))) << name;
  const Gradients scanned = run.vjp(y, seed);
  for (std::size_t i = 0; i < operands.size(); ++i)
    EXPECT_TRUE(same_bits(scanned.of(operands[i]), expected.of("by " + std::to_string(i))));
}

TEST(SharedWork, ALongRecipeAndItsRulesGiveTheBitsOfTheirSteps) {
  const Recipe recurrence("recurrence", [](const Call& call) {
    Value h = at(call[0], 0, 0);
    for (int64_t t = 1; t < call[0].extent(0); ++t) h = silu(matmul(h, call[1]) + at(call[0], 0, t));
    return h;
  });
  const Recipe twice("twice", [&](const Call& call) {
    return recurrence({call[0] * call[2], call[1]}) + recurrence({call[0], call[1]});
  });
  for (const DType dtype : {f32, f64}) {
    expect_the_bits_of_the_steps(
        [&](const Values& v) { return twice({v[0], v[1], v[2]}); },
        {uniform({150, 2, 3}, 1, dtype), uniform({3, 3}, 2, dtype), uniform({3}, 3, dtype)});
  }
}

TEST(SharedWork, AttentionAndItsRulesGiveTheBitsOfTheirSteps) {
  for (const DType dtype : {f32, bf16, f64}) {
    for (const bool causal : {false, true}) {
      const auto draw = [&](int seed) { return uniform({2, 40, 24}, seed, dtype, -3, 3); };
      expect_the_bits_of_the_steps(
          [&](const Values& v) { return attention(v[0], v[1], v[2], {.causal = causal}); },
          {draw(1), draw(2), draw(3)});
    }
  }
}

TEST(SharedWork, NeighboursWithOtherOperandsOrAttributesShareNothingThatDiffers) {
  const auto neighbours = [](const Values& v) {
    const Value turned = transpose(v[0]);
    return stack({attention(v[0], v[1], v[1]), attention(v[1], v[0], v[1]), attention(v[1], turned, v[1]),
                  attention(v[1], turned, v[1], {.scale = 2}), attention(v[1], turned, v[1], {.scale = 3})});
  };
  expect_the_bits_of_the_steps(neighbours, {uniform({16, 16}, 1), uniform({16, 16}, 2)});
}

TEST(SharedWork, TheRulesOfAnF64AttentionComputeEachProductOnce) {
  constexpr int64_t side = 32;
  Tape tape;
  Values v;
  for (const char* name : {"q", "k", "v"})
    v.push_back(tape.parameter(name, uniform({side, side}, v.size(), f64)));
  const Value y = attention(v[0], v[1], v[2]);
  TierCounts counts;
  run_of(tape).with({.tiers = &counts}).vjp(y, uniform({side, side}, 9, f64));
  // Five products and two exponentials, against eight and three, beside the three final casts.
  EXPECT_LT(counts.first + counts.second + counts.last, 11 * side * side);
}

}  // namespace
}  // namespace halfulp::test
