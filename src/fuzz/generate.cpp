#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include <halfulp/ops.hpp>

#include "engine/evaluator.hpp"
#include "fuzz/case.hpp"
#include "fuzz/catalogue.hpp"
#include "fuzz/random.hpp"

namespace halfulp::fuzzing {
namespace {

constexpr std::int64_t most_elements = 24;

/// Builds one graph, and computes it on the way, so that a result is only reused where its values fit.
class Generator final : public Draw {
 public:
  Generator(const Random& random, Flavour flavour, const std::vector<DType>& small_floats)
      : random_(random),
        tape_({random_.one_in(8) ? Kinks::jax : Kinks::pytorch, random_.one_in(10)}),
        dtype_(one_of_either(*this, {f32, f32, f32, f32, f32, f32, f32, f64, f64, f64, f16, f16, bf16, bf16},
                             small_floats)),
        flavour_(flavour) {}

  std::int64_t between(std::int64_t low, std::int64_t high) override { return random_.between(low, high); }

  Value floats(std::int64_t least_rank, Range range, bool may_be_empty) override {
    const auto fits = [&](const Value& value) {
      return is_floating(value.dtype()) && value.rank() >= least_rank &&
             value.rank() <= std::max<std::int64_t>(least_rank, 4) && value.size() <= 2 * most_elements &&
             (may_be_empty || value.size() > 0) && lies_in(value, range);
    };
    // Mostly the latest result, so that the operations form a chain.
    if (!pool_.empty() && fits(pool_.back()) && !random_.one_in(6)) return pool_.back();
    if (const std::optional<Value> earlier = any_that(fits)) return *earlier;
    return input({dtype_, new_shape(least_rank, may_be_empty)}, range);
  }

  Value of_type(const TensorType& type, Range range) override {
    const auto fits = [&](const Value& value) {
      // A computed index could leave its range once a property moves the floats.
      return value.type() == type && lies_in(value, range) && !is_integer(type.dtype);
    };
    if (const std::optional<Value> earlier = random_.one_in(3) ? any_that(fits) : std::nullopt)
      return *earlier;
    return input(type, range);
  }

  /// Records one use of a row. Gives its nodes.
  std::vector<NodeId> record(const FuzzOperation& row) {
    const NodeId first = tape_.graph().size();
    const Value result = row.record(*this);
    std::vector<NodeId> nodes;
    for (NodeId id = first; id < tape_.graph().size(); ++id) {
      if (tape_.graph().node(id).operation) nodes.push_back(id);
    }
    pool_.push_back(result);
    if (!is_floating(result.dtype())) pool_.push_back(cast(result, dtype_));
    return nodes;
  }

  NodeId latest() const { return tape_.graph().id_of(pool_.back()); }

  /// The result is the last that depends on `focus`, since a backend sees only the result's ancestors.
  Case finish(NodeId focus) && {
    const Value last = *std::find_if(pool_.rbegin(), pool_.rend(), [&](const Value& value) -> bool {
      const NodeId id = tape_.graph().id_of(value);
      return tape_.graph().needed_for({&id, 1})[focus];
    });
    // Joins another branch to it, for fan-out.
    const auto joins = [&](const Value& value) { return value.type() == last.type(); };
    const std::optional<Value> branch = random_.one_in(4) ? any_that(joins) : std::nullopt;
    const bool is_leaf = !tape_.graph().node(tape_.graph().id_of(last)).operation;
    tape_.output(branch ? last * *branch : (is_leaf ? -last : last), "y");
    return {std::move(tape_).seal(), random_.next()};
  }

 private:
  Shape new_shape(std::int64_t least_rank, bool may_be_empty) {
    const std::int64_t rank = std::max<std::int64_t>(least_rank, one_of({0, 1, 1, 2, 2, 2, 2, 3, 3, 4}));
    Shape shape(rank);
    for (std::int64_t& extent : shape) extent = one_of({1, 2, 2, 3, 3, 4, 5});
    while (element_count(shape) > most_elements) --*std::ranges::max_element(shape);
    if (may_be_empty && rank > 0 && random_.one_in(30)) shape[between(0, rank - 1)] = 0;
    return shape;
  }

  Value input(const TensorType& type, Range range) {
    const Flavour flavour = random_.one_in(5) ? Flavour::ordinary : flavour_;
    return pool_.emplace_back(
        tape_.input(fmt::format("x{}", tape_.graph().inputs().size()), random_.tensor(type, flavour, range)));
  }

  template <class Fits>
  std::optional<Value> any_that(const Fits& fits) {
    Values fitting;
    std::ranges::copy_if(pool_, std::back_inserter(fitting), fits);
    return fitting.empty() ? std::nullopt : std::optional(fitting[between(0, std::ssize(fitting) - 1)]);
  }

  bool lies_in(const Value& value, Range range) {
    if (std::isinf(range.low) && std::isinf(range.high)) return true;
    const Graph& graph = tape_.graph();
    for (auto id = static_cast<NodeId>(computed_.size()); id <= graph.id_of(value); ++id) {
      const Node& node = graph.node(id);
      std::vector<Tensor> operands;
      operands.reserve(node.operands.size());
      for (const NodeId operand : node.operands) operands.push_back(computed_[operand]);
      computed_.push_back(node.operation ? Evaluator()(*node.operation, operands, node.type)
                                         : node.value.value());
    }
    const std::vector<double> values = computed_[graph.id_of(value)].values();
    return std::ranges::all_of(values, [&](double x) { return x >= range.low && x <= range.high; });
  }

  Random random_;
  Tape tape_;
  DType dtype_;
  Flavour flavour_;
  Values pool_;
  std::vector<Tensor> computed_;
};

}  // namespace

Generated generate_around(const FuzzOperation& focus, const Catalogue& around, const Random& random,
                          std::int64_t turn) {
  using enum Flavour;
  constexpr std::array flavours{ordinary, whole, tails, ordinary, extreme, whole, scaled, special};
  Generator generator(random, flavours.at(turn % flavours.size()), around.small_floats);

  std::vector<std::pair<std::size_t, NodeId>> results;
  const auto surround = [&] {
    for (auto count = generator.one_of({0, 1, 1, 2}); count > 0 && !around.rows.empty(); --count) {
      const std::size_t row = generator.between(0, std::ssize(around.rows) - 1);
      generator.record(around.rows[row]);
      results.emplace_back(row, generator.latest());
    }
  };
  // Other operations would take the zeros, ties and tails out of the operands.
  if (generator.flag()) surround();
  std::vector<NodeId> nodes = generator.record(focus);
  const NodeId result = generator.latest();
  surround();
  Case made = std::move(generator).finish(result);

  const NodeId target = made.target();
  const std::vector<bool> needed = made.graph().needed_for({&target, 1});
  std::vector<std::size_t> rows;
  for (const auto& [row, id] : results) {
    if (needed[id]) rows.push_back(row);
  }
  return {.value = std::move(made), .rows = std::move(rows), .focus_nodes = std::move(nodes)};
}

Generated generate(std::uint64_t seed, std::int64_t number, const std::vector<FuzzOperation>& own) {
  const std::vector<FuzzOperation>& tested = own.empty() ? catalogue().rows : own;
  const std::int64_t turn = number / std::ssize(tested), row = number % std::ssize(tested);
  // Every pair of a row and a kind of numbers is met early, whatever the seed.
  Generated made = generate_around(tested[row], catalogue(), Random(seed, number), turn + row);
  made.focus = (own.empty() ? 0 : catalogue().rows.size()) + row;
  made.rows.push_back(made.focus);
  return made;
}

}  // namespace halfulp::fuzzing
