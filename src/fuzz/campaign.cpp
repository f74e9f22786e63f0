#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "fuzz/backend.hpp"
#include "fuzz/catalogue.hpp"
#include "fuzz/properties.hpp"
#include "fuzz/random.hpp"
#include "io/signals.hpp"
#include "tensor/parallel.hpp"

namespace halfulp {
namespace {

using namespace fuzzing;

/// The cases of a batch run in parallel, and are then counted in order, so threads do not show in the report.
constexpr std::int64_t batch_size = 64;
/// One wrong rule fails case after case, and more of them would tell nothing.
constexpr std::int64_t enough_failures = 8;

using Property = std::function<Complaint(const Case&)>;

/// A property that throws has failed.
Complaint tried(const Property& property, const Case& tested) {
  try {
    return property(tested);
  } catch (const Error& error) {
    return std::string("it threw: ") + error.what();
  }
}

struct Outcome {
  std::vector<std::size_t> rows;
  std::size_t focus = 0;
  std::array<bool, 3> orders_judged{};
  Judgement judgement;
};

/// One case, against the properties of halfulp's own kernels and of the derivative rules.
class Trial {
 public:
  Trial(Generated generated, const Differentiator& differentiator)
      : differentiator_(differentiator),
        generated_(std::move(generated)),
        random_(generated_.value.seed, 4),
        outcome_{generated_.rows, generated_.focus} {}

  Outcome run() && {
    if (test_bits()) test_derivatives();
    return std::move(outcome_);
  }

 private:
  bool holds(std::string name, const Case& tested, const Property& property) {
    if (!tried(property, tested)) return true;
    Case smallest =
        shrunk(tested, [&](const Case& candidate) { return tried(property, candidate).has_value(); });
    outcome_.judgement = {Ending::failed, std::move(name), "",
                          tried(property, smallest).value_or("it failed only once"), std::move(smallest)};
    return false;
  }

  Property under_test(Complaint (*property)(const Case&, const Differentiator&)) const {
    return [this, property](const Case& tested) { return property(tested, differentiator_); };
  }

  bool test_bits() {
    const Case& whole = generated_.value;
    return holds("kernels", whole, kernels_equal_the_specification) && holds("routes", whole, routes_agree) &&
           holds("arrangement", whole, under_test(arrangement_changes_nothing)) &&
           (!random_.one_in(4) || holds("saving", whole, saving_changes_nothing));
  }

  bool test_against_differences(const Case& tested, const Probe& probe, bool counts) {
    constexpr std::array names{"derivatives", "transpose", "recipe"};
    return holds(names.at(static_cast<std::size_t>(probe.way)), tested, [&](const Case& each) {
      const Comparison comparison = derivatives_match(each, differentiator_, probe);
      if (counts && comparison.judged) outcome_.orders_judged.at(probe.order - 1) = true;
      return comparison.complaint;
    });
  }

  int any_order() { return random_.one_in(4) ? 3 : 2; }

  bool test_node(const Run& run, NodeId id) {
    using enum Probe::Way;
    const Node& node = generated_.value.graph().node(id);
    const Case alone = isolated(generated_.value, run, id);
    if (!test_against_differences(alone, {reverse, 1, true}, true) ||
        !holds("selection", alone, under_test(unselected_operands_get_nothing))) {
      return false;
    }
    // A rule can be wrong on a rare value alone, so the node also gets values that the graph did not give it.
    for (const Flavour flavour : {Flavour::whole, Flavour::whole}) {
      if (!test_against_differences(redrawn(alone, random_, flavour), {reverse, 1, true}, true)) return false;
    }
    if (is_elementwise(alone)) {
      if (!holds("accuracy", alone, under_test(slopes_are_accurate))) return false;
      for (const Flavour flavour : {Flavour::tails, Flavour::extreme, Flavour::extreme}) {
        if (!holds("accuracy", redrawn(alone, random_, flavour), under_test(slopes_are_accurate)))
          return false;
      }
    }
    const Probe::Way other_way =
        node.operation->composite() != nullptr && random_.one_in(2) ? recipe : forward;
    const Probe::Way way = random_.one_in(3) ? other_way : reverse;
    return test_against_differences(alone, {way, any_order(), true}, true);
  }

  void test_derivatives() {
    const Case& whole = generated_.value;
    const Graph& graph = whole.graph();
    // Of the focus, its last node that does more than rearrange, and one at random.
    std::vector<NodeId> nodes = generated_.focus_nodes;
    std::erase_if(nodes, [&](NodeId id) { return !has_gradient(graph.node(id).type.dtype); });
    if (!nodes.empty()) {
      const auto computes = [&](NodeId id) { return graph.node(id).operation->name() != "reshape"; };
      const auto last = std::find_if(nodes.rbegin(), nodes.rend() - 1, computes);
      const NodeId another = nodes[random_.between(0, std::ssize(nodes) - 1)];
      const Run run = whole.forward();
      if (!test_node(run, *last) || (another != *last && !test_node(run, another))) return;
    }
    const Probe::Way way = random_.one_in(4) ? Probe::Way::forward : Probe::Way::reverse;
    test_against_differences(whole, {way, random_.one_in(4) ? 2 : 1, false}, false);
  }

  const Differentiator& differentiator_;
  Generated generated_;
  Random random_;
  Outcome outcome_;
};

std::optional<FuzzBackend> backend_of(const FuzzOptions& options) {
  const auto* command = std::get_if<std::string>(&options.backend);
  if (command == nullptr) return std::get<FuzzBackend>(options.backend);
  return command->empty() ? std::nullopt : std::optional(shell_backend(*command, options.backend_seconds));
}

Outcome run_case(const FuzzOptions& options, const std::optional<FuzzBackend>& backend,
                 const Differentiator& differentiator, std::int64_t number) {
  Generated made = options.network ? Generated{{*options.network, Random(options.seed, number).next()}}
                                   : generate(options.seed, number, options.operations);
  if (!backend) return Trial(std::move(made), differentiator).run();
  return {.rows = made.rows, .judgement = test_backend(made.value, *backend)};
}

void require_case(const Network& network) {
  const Graph& graph = network.graph();
  const Node& y = graph.node(graph.named("y"));
  const auto has_default = [&](NodeId id) { return graph.node(id).value.has_value(); };
  if (!y.operation || !has_gradient(y.type.dtype) || !std::ranges::all_of(graph.inputs(), has_default))
    throw UsageError("fuzz: the network must compute a floating-point \"y\", from inputs that have defaults");
}

void count(const FuzzOptions& options, bool with_loss, Outcome outcome, FuzzReport& report) {
  const std::int64_t number = options.first + report.cases++;
  const Judgement& judgement = outcome.judgement;
  switch (judgement.ending) {
    case Ending::unsupported: ++report.unsupported; return;
    case Ending::inconclusive: ++report.inconclusive; return;
    case Ending::convention: ++report.conventions; return;
    case Ending::passed:
    case Ending::failed: break;
  }
  std::sort(outcome.rows.begin(), outcome.rows.end());
  outcome.rows.erase(std::unique(outcome.rows.begin(), outcome.rows.end()), outcome.rows.end());
  for (const std::size_t row : outcome.rows) ++report.coverage[row].cases;
  for (std::size_t i = 0; i < outcome.orders_judged.size(); ++i) {
    report.coverage[outcome.focus].orders[i] += outcome.orders_judged[i] ? 1 : 0;
  }
  if (judgement.ending == Ending::passed) return;

  const Case& smallest = *judgement.smallest;
  FuzzFailure failure{.property = judgement.property,
                      .message = judgement.message,
                      .number = number,
                      .operations = smallest.operations(),
                      .listing = smallest.listing(),
                      .cause = judgement.cause};
  for (FuzzFailure& known : report.failures) {
    if (known.property != failure.property || known.operations != failure.operations ||
        known.cause != failure.cause)
      continue;
    ++known.occurrences;
    return;
  }
  failure.smallest = std::make_shared<const FuzzCase>(portable(smallest, with_loss));
  if (!options.out.empty()) {
    failure.folder = fmt::format("{}/seed-{}-case-{}", options.out, options.seed, number);
    const io::DeferredSignals until_whole;
    save_failure(failure, options.seed);
  }
  report.failures.push_back(std::move(failure));
}

std::int64_t failed_cases(const FuzzReport& report) {
  std::int64_t count = 0;
  for (const FuzzFailure& failure : report.failures) count += failure.occurrences;
  return count;
}

}  // namespace

FuzzReport fuzz(const FuzzOptions& options) {
  constexpr std::int64_t most = std::int64_t{1} << 60;
  if (options.cases < 1 || options.first < 0 || options.cases > most || options.first > most) {
    throw ValueError("fuzz: give at least one case, and a first case from 0");
  }
  if (options.network) require_case(*options.network);
  const std::optional<FuzzBackend> backend = backend_of(options);
  const Differentiator own = [](Tape& tape, const Value& target, const Value& seed, const Values& wrt) {
    return tape.vjp(target, seed, {wrt.begin(), wrt.end()}).gradients();
  };
  const Differentiator& differentiator = options.differentiator ? options.differentiator : own;
  FuzzReport report;
  for (const auto* rows : {&catalogue().rows, &options.operations}) {
    for (const FuzzOperation& row : *rows) report.coverage.push_back({row.name});
  }

  const auto has_seen_enough = [&] { return !backend && failed_cases(report) >= enough_failures; };
  with_threads(options.execution.threads, [&] {
    while (report.cases < options.cases && !has_seen_enough()) {
      std::vector<Outcome> outcomes(std::min(batch_size, options.cases - report.cases));
      parallel_for(std::ssize(outcomes), 1, [&](std::int64_t begin, std::int64_t end) {
        with_threads(1, [&] {
          for (std::int64_t i = begin; i < end; ++i) {
            outcomes[i] = run_case(options, backend, differentiator, options.first + report.cases + i);
          }
        });
      });
      for (Outcome& outcome : outcomes) {
        if (!has_seen_enough()) count(options, backend && backend->needs_loss, std::move(outcome), report);
      }
      if (options.execution.progress) options.execution.progress(report.cases, options.cases);
    }
  });
  return report;
}

FuzzCase fuzz_case(std::uint64_t seed, std::int64_t number) {
  if (number < 0) throw ValueError("fuzz_case: cases count from 0");
  std::optional<FuzzCase> made;
  with_threads(1, [&] { made = portable(generate(seed, number, {}).value, true); });
  return *made;
}

}  // namespace halfulp
