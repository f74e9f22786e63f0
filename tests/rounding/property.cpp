#include "property.hpp"

#include <algorithm>
#include <ctime>

#include <fmt/format.h>

#include <halfulp/run.hpp>

#include "engine/long_recipes.hpp"
#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "recipes.hpp"
#include "subjects.hpp"
#include "tensor/overloaded.hpp"

namespace halfulp::rounding {
namespace {

using std::int64_t;

// In interval operations, of about 0.2 microseconds each at the lowest precision.
constexpr int64_t work_for_a_subject = 15'000, most_work_for_a_trial = 600'000;
/// `ideal` and `Kernels::spec` raise the precision of a whole tensor for one open element. In a larger trial
/// `ideal` stops at 1,023 bits, and what that leaves open must only agree between the instruction sets.
constexpr int64_t most_work_at_the_cap = 4000;
constexpr int64_t most_trials = std::ssize(kind_names);

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

/// The narrow dtype that a composite rounds to, or for integer results that of its operands.
std::optional<DType> narrow_dtype(const Composite& composite) {
  DType dtype = composite.type().dtype;
  for (const TensorType& operand : composite.parts().operands)
    dtype = is_floating(dtype) ? dtype : operand.dtype;
  return is_floating(dtype) && dtype != f64 ? std::optional(dtype) : std::nullopt;
}

int64_t work_of(const Program& program) {
  int64_t work = 0;
  for (const Program::Step& step : program.steps) {
    const bool is_product = std::get_if<primitive::MatMul>(std::get_if<Primitive>(&step.source)) != nullptr;
    work +=
        element_count(step.type.shape) * (is_product ? program.steps[step.operands[0]].type.shape.back() : 1);
  }
  return work;
}

/// A composite of a subject, and a network of it alone, in which `ideal` starts from the same operands.
struct Isolated {
  NodeId id;
  Network network;
};

Isolated isolated(const Graph& graph, NodeId id) {
  Tape tape(graph.conventions());
  Values operands;
  for (const NodeId operand : graph.node(id).operands) {
    const TensorType& type = graph.node(operand).type;
    operands.push_back(tape.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  tape.output(Recorder::apply(graph.node(id).operation, operands), "y");
  return {id, std::move(tape).seal()};
}

std::string listed(const Tensor& x) {
  constexpr int64_t most = 64;
  std::string text = to_string(x.type());
  for (int64_t i = 0; i < std::min(x.size(), most); ++i) text += " " + element_to_string(x, i);
  return x.size() > most ? text + " ..." : text;
}

std::string steps_of(const Program& program) {
  const auto source =
      Overloaded{[](const Program::Operand& x) { return fmt::format("operand{}", x.position); },
                 [](const Tensor& x) { return x.size() > 0 ? element_to_string(x, 0) : ""; },
                 [](const Primitive& primitive) { return std::string(name_of(primitive)); }};
  std::string text;
  for (int id = 0; const Program::Step& step : program.steps) {
    text += fmt::format(" {}={}", id++, std::visit(source, step.source));
    if (!step.operands.empty()) text += fmt::format("({})", fmt::join(step.operands, ","));
  }
  return text;
}

std::string reproduction(const Composite& composite, const Feeds& operands) {
  const auto setting = Overloaded{[](const Shape& list) { return to_string(list); },
                                  [](const auto& value) { return fmt::format("{}", value); }};
  std::string text;
  for (const Attribute& attribute : composite.parts().attributes)
    text += fmt::format("\n  {} = {}", attribute.name, std::visit(setting, attribute.value));
  for (const Binding& operand : operands) text += "\n  " + listed(operand.tensor);
  if (composite.program().steps.size() <= 100 || composite.name().starts_with(random_recipe_name))
    text += "\n  steps:" + steps_of(composite.program());
  return text;
}

Feeds drawn(const Subject& subject, Kind kind, bool keep_defaults, Random& random) {
  const Graph& graph = subject.network.graph();
  Feeds feeds;
  for (const auto& [id, range] : subject.ranges) {
    if (keep_defaults) break;
    const TensorType& type = graph.node(id).type;
    const bool repeats = kind != Kind::ordinary && !feeds.empty() && feeds.back().tensor.type() == type &&
                         is_floating(type.dtype) && random.one_in(8);
    const Kind own = random.one_in(4) ? Kind::ordinary : kind;
    feeds.push_back({graph.symbol(id), repeats ? feeds.back().tensor : operand_of(own, type, range, random)});
  }
  for (const NodeId id : subject.cotangents)
    feeds.push_back({graph.symbol(id), cotangent_of(kind, graph.node(id).type, random)});
  return feeds;
}

/// A large random recipe that reaches the cap takes minutes. The small ones test what happens there.
bool may_reach_the_cap(const Network& network, const Feeds& feeds) {
  const Run run = network.forward(network.parameters(), feeds, Ideal{511}, {.threads = 1});
  return std::ranges::any_of(run.field(),
                             [&](const Binding& x) { return run.enclosure(x.symbol).has_value(); });
}

/// Runs one draw everywhere, and compares.
class Comparison {
 public:
  Comparison(const Network& network, Feeds feeds, bool is_large, Trial& trial)
      : network_(network), feeds_(std::move(feeds)), is_large_(is_large), trial_(trial) {
    for (const Kernels kernels : available_kernels()) {
      if (kernels == Kernels::spec) continue;
      const bool is_best = runs_.empty();
      TierCounts tiers;
      const double start = thread_seconds();
      add_run({.kernels = kernels, .threads = is_large && !is_best ? 2 : 1, .tiers = &tiers});
      if (!is_best) continue;
      trial.best_seconds = thread_seconds() - start;
      trial.tiers = {tiers.first, tiers.second, tiers.last};
    }
  }

  /// `Kernels::spec` costs as much as `ideal`, so it is not always run.
  void add_spec() {
    if (!is_large_ && runs_.back().first != Kernels::spec) add_run({.kernels = Kernels::spec, .threads = 1});
  }

  /// The composites come in order, and none has differed yet, so their operands are the same in every run.
  void compare(const Isolated& node) {
    const Graph &graph = network_.graph(), &alone = node.network.graph();
    Feeds operands;
    for (const NodeId operand : graph.node(node.id).operands)
      operands.push_back(
          {alone.symbol(alone.inputs()[operands.size()]), runs_[0].second.of(graph.symbol(operand))});
    const Run ideal = node.network.forward(node.network.parameters(), operands,
                                           is_large_ ? Ideal{1023} : Ideal{}, {.threads = 1});
    const std::optional<Enclosure> enclosure = ideal.enclosure(node.network["y"]);
    if (enclosure) add_spec();

    const Symbol symbol = graph.symbol(node.id);
    const Composite& composite = *graph.node(node.id).operation->composite();
    const Tensor& certified = ideal.of("y");
    trial_.elements += certified.size();
    for (int64_t i = 0; i < certified.size(); ++i) {
      const bool is_open = enclosure && enclosure->uncertified.bits_at(i) != 0;
      trial_.uncertified += is_open ? 1 : 0;
      const Tensor& right = is_open ? runs_.back().second.of(symbol) : certified;
      for (const auto& [kernels, run] : runs_) {
        if (run.of(symbol).bits_at(i) == right.bits_at(i)) continue;
        trial_.difference =
            fmt::format("{}: element {} is {} on {}, and {} {}{}", composite.name(), i,
                        element_to_string(run.of(symbol), i), name_of(kernels), element_to_string(right, i),
                        is_open ? "on " + std::string(name_of(runs_.back().first)) : "under ideal",
                        reproduction(composite, operands));
        return;
      }
    }
  }

 private:
  void add_run(const Execution& execution) {
    runs_.emplace_back(execution.kernels,
                       network_.forward(network_.parameters(), feeds_, Exact{}, execution));
  }

  const Network& network_;
  Feeds feeds_;
  bool is_large_;
  Trial& trial_;
  std::vector<std::pair<Kernels, Run>> runs_;
};

}  // namespace

Outcome test_subject(std::uint64_t seed, int64_t number, const std::string& only) {
  Random random(seed, number);
  const std::optional<Subject> tested = subject(number, random, only);
  if (!tested) return {};
  const Graph& graph = tested->network.graph();
  Outcome outcome{tested->row};
  std::vector<Isolated> nodes;
  int64_t work = 1;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Composite* composite = graph.node(id).operation ? graph.node(id).operation->composite() : nullptr;
    const std::optional<DType> dtype = composite != nullptr ? narrow_dtype(*composite) : std::nullopt;
    if (!dtype) continue;
    if (is_long(*composite)) {
      outcome.long_recipes.emplace_back(composite->name());
    } else if (const int64_t more = work_of(composite->program()); work + more <= most_work_for_a_trial) {
      work += more;
      nodes.push_back(isolated(graph, id));
      outcome.composites.emplace_back(composite->name(), *dtype);
    }
  }
  if (nodes.empty()) return outcome;

  const int64_t count = std::clamp<int64_t>(work_for_a_subject / work, 1, most_trials);
  const int64_t first = random.between(0, most_trials);
  for (int64_t turn = 0; turn < count; ++turn) {
    const double start = thread_seconds();
    Trial& trial =
        outcome.trials.emplace_back(Trial{static_cast<Kind>((first + turn) % std::ssize(kind_names))});
    try {
      Feeds feeds = drawn(*tested, trial.kind, tested->is_fuzzers && turn == 0, random);
      if (tested->row == random_recipe_name && work > work_for_a_subject &&
          may_reach_the_cap(tested->network, feeds)) {
        outcome.trials.pop_back();
        continue;
      }
      Comparison comparison(tested->network, std::move(feeds), work > most_work_at_the_cap, trial);
      if (random.one_in(16)) comparison.add_spec();
      for (const Isolated& node : nodes) {
        if (trial.difference.empty()) comparison.compare(node);
      }
    } catch (const Error& error) {
      trial.difference = error.what();
      // New floats may take an index or a divisor that the fuzzer's graph computes out of its range.
      if (tested->is_fuzzers && turn > 0 && dynamic_cast<const ValueError*>(&error) != nullptr) {
        outcome.trials.pop_back();
        continue;
      }
    }
    trial.seconds = thread_seconds() - start;
  }
  return outcome;
}

}  // namespace halfulp::rounding
