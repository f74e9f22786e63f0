// Runs sample graphs on a ggml backend, and judges each node through halfulp's C interface. See docs/ggml.md.
#include <algorithm>
#include <array>
#include <cstdio>
#include <map>

#include "graphs.hpp"
#include "judge.hpp"

namespace {

using Outcome = Judgement::Outcome;

constexpr const char* usage = R"(judge_ggml [--backend NAME] [--graph NAME] [--seed N]

Judges each node of some ggml graphs on a backend (CPU by default), and then a copy of its result with a fault.
Exits with 1 for a fault that no known flaw explains, or a planted one missed in a node that passed; with 3
if a node could not be judged; and with 2 for any other error.
)";

struct Totals {
  std::array<int, 5> outcomes{};
  int planted = 0, missed = 0, missed_in_passes = 0, contradictions = 0;

  int of(Outcome outcome) const { return outcomes.at(static_cast<std::size_t>(outcome)); }
};

/// "MUL_MAT q4_0", with the type of the cache for attention.
std::string kind_of(const ggml_tensor* node) {
  const ggml_tensor* main =
      node->op == GGML_OP_CPY ? node : node->src[node->op == GGML_OP_FLASH_ATTN_EXT ? 1 : 0];
  return std::string(ggml_op_desc(node)) + (main != nullptr && main->type != GGML_TYPE_F32
                                                ? std::string(" ") + ggml_type_name(main->type)
                                                : "");
}

void print_row(const std::string& backend, const std::vector<const Judgement*>& alike) {
  halfulp_verdict verdict = HALFULP_EXACT;
  double error = 0;
  int planted = 0, missed = 0;
  for (const Judgement* each : alike) {
    verdict = std::max(verdict, each->finding.verdict);
    error = std::max(error, each->finding.error);
    planted += each->planted;
    missed += static_cast<int>(each->missed.size());
  }
  std::printf("  %-24s %-7s %5zu  %-12s %7.1e  %2d of %2d  %s\n", kind_of(alike[0]->node).c_str(),
              backend.c_str(), alike.size(), halfulp_verdict_name(verdict), error, planted - missed, planted,
              alike[0]->note.c_str());
}

void print_details(const Judgement& judgement, Totals& totals) {
  if (const auto& testimony = judgement.testimony) {
    const bool agrees = std::abs(testimony->backend / judgement.finding.error - 1) < 0.01 &&
                        testimony->backend > 2 * testimony->same_loops_in_f32;
    std::printf("    long double %s: the backend is off by %.1e, and plain f32 loops by %.1e\n",
                agrees ? "agrees" : "does not agree", testimony->backend, testimony->same_loops_in_f32);
    totals.contradictions += !agrees;
  }
  for (const std::string& fault : judgement.missed)
    std::printf("    missed in %s: the planted %s\n", judgement.node->name, fault.c_str());
  if (judgement.outcome >= Outcome::inconclusive)
    std::printf("\n%s: %s\n", judgement.node->name, judgement.finding.report.c_str());
}

/// Passes of one kind share a row.
void report(const std::vector<Judgement>& judgements, ggml_backend_sched_t scheduler, Totals& totals) {
  std::vector<std::pair<std::string, std::vector<const Judgement*>>> rows;
  std::map<std::string, std::size_t> row_of;
  for (const Judgement& each : judgements) {
    const std::string backend = ggml_backend_name(
        ggml_backend_sched_get_tensor_backend(scheduler, const_cast<ggml_tensor*>(each.node)));
    const std::string key = each.outcome == Outcome::pass ? kind_of(each.node) + backend + each.note
                                                          : std::to_string(rows.size());
    const auto [row, is_new] = row_of.emplace(key, rows.size());
    if (is_new) rows.push_back({backend, {}});
    rows[row->second].second.push_back(&each);
    ++totals.outcomes.at(static_cast<std::size_t>(each.outcome));
    totals.planted += each.planted;
    totals.missed += static_cast<int>(each.missed.size());
    if (each.outcome == Outcome::pass) totals.missed_in_passes += static_cast<int>(each.missed.size());
  }
  for (const auto& [backend, alike] : rows) {
    print_row(backend, alike);
    for (const Judgement* each : alike) print_details(*each, totals);
  }
}

void judge_sample(const SampleKind& kind, std::vector<ggml_backend_t> backends, unsigned seed,
                  Totals& totals) {
  Sample sample(seed);
  kind.build(sample, sample.nodes.get());
  const ggml_backend_buffer_ptr leaves = sample.upload(backends[0]);
  const ggml_backend_sched_ptr scheduler(ggml_backend_sched_new(backends.data(), nullptr,
                                                                static_cast<int>(backends.size()),
                                                                ggml_graph_size(sample.graph), false, true));
  Judge judge;
  ggml_backend_sched_set_eval_callback(scheduler.get(), Judge::observe, &judge);
  if (!ggml_backend_sched_alloc_graph(scheduler.get(), sample.graph))
    throw std::runtime_error("ggml has no memory for the graph");
  ggml_graph_reset(sample.graph);  // sets the cotangent of a loss to 1
  if (ggml_backend_sched_graph_compute(scheduler.get(), sample.graph) != GGML_STATUS_SUCCESS)
    throw std::runtime_error("ggml failed to compute the graph");
  std::printf("\n%-26s backend nodes  verdict      error    caught    method\n", kind.name);
  report(judge.judgements, scheduler.get(), totals);
}

ggml_backend_ptr backend_named(const std::string& name) {
  if (ggml_backend_ptr backend{ggml_backend_init_by_name(name.c_str(), nullptr)}) return backend;
  std::string known;
  for (std::size_t i = 0; i < ggml_backend_dev_count(); ++i)
    known += std::string(" ") + ggml_backend_dev_name(ggml_backend_dev_get(i));
  throw std::runtime_error("ggml has no backend " + name + "; it has:" + known);
}

std::vector<SampleKind> kinds_named(const std::string& name) {
  if (name.empty()) return sample_kinds();
  std::string known;
  for (const SampleKind& kind : sample_kinds()) {
    if (name == kind.name) return {kind};
    known += std::string(" ") + kind.name;
  }
  throw std::runtime_error("there is no graph " + name + "; there are:" + known);
}

}  // namespace

int main(int argc, char** argv) try {
  std::map<std::string, std::string> options{{"--backend", "CPU"}, {"--graph", ""}, {"--seed", "0"}};
  for (int i = 1; i < argc; i += 2) {
    if (!options.contains(argv[i]) || i + 1 == argc) {
      const bool is_asked = std::string(argv[i]) == "--help";
      std::fputs(usage, is_asked ? stdout : stderr);
      return is_asked ? 0 : 2;
    }
    options[argv[i]] = argv[i + 1];
  }
  const std::vector<SampleKind> kinds = kinds_named(options["--graph"]);
  const auto seed = static_cast<unsigned>(std::stoul(options["--seed"]));

  // The CPU takes the nodes that the chosen backend does not support.
  ggml_backend_load_all();
  const ggml_backend_ptr chosen = backend_named(options["--backend"]), cpu = backend_named("CPU");
  std::vector<ggml_backend_t> backends{chosen.get()};
  if (ggml_backend_get_device(chosen.get()) != ggml_backend_get_device(cpu.get()))
    backends.push_back(cpu.get());
  std::printf("ggml %s on %s, judged by halfulp %s\n", ggml_version(), ggml_backend_name(chosen.get()),
              halfulp_version());

  Totals totals;
  for (const SampleKind& kind : kinds) judge_sample(kind, backends, seed, totals);
  const int unjudged = totals.of(Outcome::not_covered) + totals.of(Outcome::inconclusive);
  std::printf("\n%d nodes pass, %d have a known flaw, %d are otherwise at fault, and %d were not judged.\n",
              totals.of(Outcome::pass), totals.of(Outcome::flaw), totals.of(Outcome::fault), unjudged);
  std::printf("Of %d planted faults, each a fifth of ggml's tolerance, %d were caught.\n", totals.planted,
              totals.planted - totals.missed);
  if (totals.of(Outcome::fault) + totals.missed_in_passes + totals.contradictions > 0) return 1;
  return unjudged > 0 ? 3 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "judge_ggml: %s\n", error.what());
  return 2;
}
