#include <array>
#include <cmath>

#include <fmt/core.h>

#include <halfulp/run.hpp>

#include "attention/cases.hpp"
#include "engine/attention_form.hpp"
#include "ideal/program.hpp"
#include "ops/composite.hpp"
#include "support/tensors.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::test {
namespace {

using kernels::attention::Blocks;
using std::int64_t;

constexpr std::array output_names{"y", "dq", "dk", "dv"};

/// One of the four composites, with its operands.
struct Step {
  const Composite& composite;
  std::vector<Tensor> operands;
};

std::vector<Step> steps_of(const Network& network) {
  const Graph& graph = network.graph();
  std::vector<Step> steps;
  for (const char* name : output_names) {
    const Node& node = graph.node(graph.named(name));
    steps.push_back({*node.operation->composite(), {}});
    for (const NodeId operand : node.operands)
      steps.back().operands.push_back(graph.node(operand).value.value());
  }
  return steps;
}

std::vector<Tensor> in_blocks(const std::vector<Step>& steps, const kernels::Context& context,
                              const Blocks& blocks, int threads) {
  std::vector<Tensor> results;
  with_threads(threads, [&] {
    kernels::attention::Cache cache;
    for (const auto& [composite, operands] : steps) {
      results.push_back(
          cache.evaluate(*attention_form(composite), composite.program(), operands, context, blocks).value());
    }
  });
  return results;
}

std::vector<Kernels> instruction_sets() {
  std::vector<Kernels> sets = available_kernels();
  std::erase(sets, Kernels::spec);
  return sets;
}

/// The definition's bits on each instruction set, in blocks of several sizes, on one and two threads.
void expect_correct_rounding(const AttentionCase& drawn, TierCounts& tiers, Conventions conventions = {}) {
  const Network network = network_of(drawn, conventions);
  const std::vector<Step> steps = steps_of(network);
  std::vector<Tensor> right;
  right.reserve(steps.size());
  for (const Step& step : steps)
    right.push_back(ideal::correctly_rounded(step.composite.program(), step.operands));
  for (const Kernels kernels : instruction_sets()) {
    for (const auto& [blocks, threads] : {std::pair(Blocks{}, 1), std::pair(Blocks{2, 3}, 2)}) {
      const std::vector<Tensor> got = in_blocks(steps, {kernels, false, &tiers}, blocks, threads);
      for (std::size_t i = 0; i < steps.size(); ++i)
        ASSERT_TRUE(same_bits(got[i], right[i])) << output_names[i] << " on " << name_of(kernels);
    }
  }
}

/// `--gtest_repeat` goes on to new seeds.
TEST(AttentionInBlocks, IsCorrectlyRoundedOnEveryKindOfDataAndMask) {
  static std::mt19937_64 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  constexpr std::array dtypes{f32, f32, f32, bf16, bf16, f16, f8e4m3fn, f8e5m2, f8e4m3fnuz};
  for (int data = 0; data < static_cast<int>(Data::count); ++data) {
    for (int hiding = 0; hiding < static_cast<int>(Hiding::count); ++hiding) {
      const DType dtype = dtypes[random() % dtypes.size()];
      const int64_t heads = up_to(6);
      const Extents extents{heads == 1 ? 2 : 1,
                            heads == 2 ? 2 : 1,
                            heads > 4 ? heads - 3 : 1,
                            up_to(9),
                            up_to(9),
                            1 + up_to(4),
                            up_to(4)};
      const std::uint64_t seed = random();
      SCOPED_TRACE(fmt::format("data {}, hiding {}, {}, seed {}", data, hiding, name_of(dtype), seed));
      TierCounts tiers;
      expect_correct_rounding(draw_case(Data(data), Hiding(hiding), dtype, extents, seed), tiers);
    }
  }
}

TEST(AttentionInBlocks, IsCorrectlyRoundedAtAnyExtents) {
  for (const Extents& extents : {Extents{1, 1, 1, 3, 4, 70, 67}, Extents{1, 1, 1, 1, 300, 3, 2},
                                 Extents{1, 1, 3, 45, 5, 2, 9}, Extents{1, 1, 1, 1, 1, 1, 1}}) {
    for (const Hiding hiding : {Hiding::nothing, Hiding::holes_by_bools}) {
      TierCounts tiers;
      expect_correct_rounding(draw_case(Data::normal, hiding, f32, extents, 2), tiers);
    }
  }
}

TEST(AttentionInBlocks, IsCorrectlyRoundedUnderOtherConventions) {
  for (const Hiding hiding : {Hiding::causal, Hiding::holes_by_infinity, Hiding::padding_by_a_billion}) {
    TierCounts tiers;
    expect_correct_rounding(draw_case(Data::one_signed, hiding, bf16, {1, 1, 1, 5, 6, 3, 3}, 3), tiers,
                            {.kinks = Kinks::jax, .zero_annihilates = true});
  }
}

/// Brings one element of an f32 output in each head within about 2^-48 of a tie, which is as close as f64
/// gets. The values are linear in v and the gradients in the cotangent, so one element of those can steer it.
AttentionCase near_ties(AttentionCase drawn, const std::string& output) {
  Tensor AttentionCase::* const steering = output == "y" ? &AttentionCase::v : &AttentionCase::cotangent;
  const int64_t heads = drawn.q.shape()[0];
  const auto steer = [&](const std::vector<double>& by_head) {
    std::vector<double> values = (drawn.*steering).values();
    for (int64_t head = 0; head < heads; ++head)
      values[(head + 1) * values.size() / heads - 1] = by_head[head];
    drawn.*steering = Tensor::of((drawn.*steering).shape(), values);
  };
  const auto real_values = [&](double steered) {
    steer(std::vector(heads, steered));
    AttentionCase wide = drawn;
    for (Tensor* x : {&wide.q, &wide.k, &wide.v, &wide.cotangent, wide.mask ? &*wide.mask : &wide.q})
      *x = Tensor::of(x->shape(), x->values(), f64);
    const Network network = network_of(wide);
    const Entry entry{.roots = {network[output]}, .numerics = Ideal{}};
    return network.interpret(entry, network.parameters()).of(output).values();
  };
  const std::vector<double> at_zero = real_values(0), at_one = real_values(1);
  std::vector<double> steered;
  for (int64_t head = 0; head < heads; ++head) {
    const std::size_t last = (head + 1) * at_zero.size() / heads - 1;
    const auto nearest = static_cast<float>(at_zero[last]);
    const double tie = (double{nearest} + std::nextafter(nearest, HUGE_VALF)) / 2;
    steered.push_back((tie - at_zero[last]) / (at_one[last] - at_zero[last]));
  }
  steer(steered);
  return drawn;
}

TEST(AttentionInBlocks, ItsFirstTierDoesNotGuessAtNearTies) {
  constexpr Extents extents{24, 1, 1, 9, 6, 8, 4};
  for (const auto& [data, hiding] : {std::pair(Data::normal, Hiding::nothing),
                                     {Data::normal, Hiding::slopes},
                                     {Data::key_offset, Hiding::causal}}) {
    for (const char* output : output_names) {
      TierCounts tiers;
      expect_correct_rounding(near_ties(draw_case(data, hiding, f32, extents, 6), output), tiers);
      EXPECT_GE(tiers.second, extents.batch) << output;
      EXPECT_EQ(tiers.last, 0) << output;
    }
  }
}

TEST(AttentionInBlocks, ItsSecondTierSettlesLargeOffsets) {
  for (const Data data : {Data::key_offset, Data::huge_key_offset, Data::value_offset}) {
    TierCounts tiers;
    expect_correct_rounding(draw_case(data, Hiding::causal, f32, {1, 1, 2, 14, 14, 5, 6}, 4), tiers);
    EXPECT_GT(tiers.second, tiers.first / 10);
    EXPECT_EQ(tiers.last, 0);
  }
}

/// Each row has equal weights and keys that a finite mask hides, and sums of these elements are often ties.
AttentionCase ties_beside_a_mask(double mask, std::int64_t seen, std::uint64_t seed) {
  constexpr int64_t group = 3, queries = 2, keys = 5, width = 24;
  std::mt19937_64 random(seed);
  const auto draw = [&](Shape shape) {
    std::vector<double> values(element_count(shape));
    for (double& x : values)
      x = (random() % 3 == 0 ? -1 : 1) * (1 + static_cast<double>(random() % 16) / 128);
    return Tensor::of(std::move(shape), values, bf16);
  };
  std::vector<double> masks(keys, mask);
  std::fill_n(masks.begin() + 1, seen, 0);
  return {.q = seen == 1 ? draw({group, queries, 3}) : Tensor::filled({bf16, {group, queries, 3}}, 0),
          .k = draw({1, keys, 3}),
          .v = draw({1, keys, width}),
          .cotangent = draw({group, queries, width}),
          .mask = Tensor::of({keys}, masks, bf16)};
}

TEST(AttentionInBlocks, BreaksTiesBesideAFiniteMaskAsTheDefinitionDoes) {
  for (const double mask : {-1e3, -1e4, -1e9, -3e38}) {
    for (const int64_t seen : {1, 2, 3, 4}) {
      SCOPED_TRACE(fmt::format("mask {}, {} seen", mask, seen));
      TierCounts tiers;
      expect_correct_rounding(ties_beside_a_mask(mask, seen, seen), tiers);
      // At -1000 the definition sees how the hidden keys tip a tie.
      if (seen % 2 == 1 && mask < -1e3) {
        EXPECT_EQ(tiers.last, 0);
      }
    }
  }
}

TEST(AttentionInBlocks, LeavesOnlyAHeadThatIsNotFinite) {
  for (Tensor AttentionCase::* const operand :
       {&AttentionCase::q, &AttentionCase::k, &AttentionCase::v, &AttentionCase::cotangent}) {
    for (const double special : {nan, inf}) {
      AttentionCase drawn = draw_case(Data::normal, Hiding::causal, f32, {1, 3, 2, 4, 4, 3, 2}, 7);
      std::vector<double> values = (drawn.*operand).values();
      values[values.size() / 2] = special;
      drawn.*operand = Tensor::of((drawn.*operand).shape(), values);
      TierCounts tiers;
      expect_correct_rounding(drawn, tiers);
      EXPECT_GT(tiers.first, tiers.second + tiers.last);
    }
  }
}

// Too large for the definition. Other blocks and instruction sets round differently on the way, so they miss
// other elements, and a bound that was too small would show as a difference.
TEST(AttentionInBlocks, SettlesAwkwardDataItselfAndInAnyBlocks) {
  for (const Data data : {Data::normal, Data::constant_queries, Data::constant_keys, Data::constant_values,
                          Data::all_constant, Data::zero_queries, Data::cotangent_of_ones,
                          Data::padded_cotangent, Data::confident, Data::key_offset}) {
    for (const Hiding hiding : {Hiding::nothing, Hiding::causal, Hiding::padding_by_infinity,
                                Hiding::rows_by_lowest, Hiding::holes_by_bools}) {
      // Equal weights make ties, and only the last tier knows how a finite mask tips them.
      const bool has_ties =
          data == Data::constant_keys || data == Data::all_constant || data == Data::zero_queries;
      if (has_ties && hiding == Hiding::rows_by_lowest) continue;
      for (const DType dtype : {f32, bf16}) {
        SCOPED_TRACE(fmt::format("data {}, hiding {}, {}", static_cast<int>(data), static_cast<int>(hiding),
                                 name_of(dtype)));
        const Network network = network_of(draw_case(data, hiding, dtype, {1, 1, 1, 150, 160, 24, 24}, 5));
        const std::vector<Step> steps = steps_of(network);
        TierCounts tiers;
        const std::vector<Kernels> sets = instruction_sets();
        const std::vector<Tensor> first = in_blocks(steps, {sets[0], false, &tiers}, {}, 1);
        const std::vector<Tensor> second =
            in_blocks(steps, {sets[sets.size() / 2], false, &tiers}, {11, 17}, 2);
        for (std::size_t i = 0; i < steps.size(); ++i)
          EXPECT_TRUE(same_bits(first[i], second[i])) << output_names[i];
        EXPECT_EQ(tiers.last, 0);
      }
    }
  }
}

}  // namespace
}  // namespace halfulp::test
