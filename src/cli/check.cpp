#include <algorithm>
#include <functional>
#include <limits>

#include <halfulp/check.hpp>

#include "check/subject.hpp"
#include "cli/shared_options.hpp"
#include "cli/terminal.hpp"
#include "io/model.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

class CheckCommand final : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    options.text("--against", "FILE", against_,
                 "The backend's tensors: any outputs, intermediates and gradients");
    options.text("--grad", "OUTPUT", gradients_.grad,
                 "The value whose gradients the tensors grad/<name> are");
    options.text("--cotangent", "ones|FILE", gradients_.cotangent,
                 "The seed for a --grad value that is not a scalar");
    options.text(
        "--profile", "NAME|FILE", profile_,
        "What the backend may do: default, tf32, f16, bf16, onnxruntime, pytorch, jax or a JSON file");
    options.flag("--all", all_, "List the tensors that pass too");
    options.flag("--json", json_, "Print the report as JSON");
    options.text("--html", "FILE", html_, "Also write the report as one page");
    options.text("--reproducer", "DIR", reproducer_, "Write the first failing region as a model of its own");
    options.flag("--no-diagnosis", no_diagnosis_, "Do not look for the cause of a failure");
    options.integer("--seed", 0, std::numeric_limits<std::int64_t>::max(), seed_,
                    "Of the ensemble that judges deep regions");
    execution_.declare(options);
  }

  Status run() override {
    if (against_.empty()) throw UsageError("check needs --against FILE, with the backend's tensors");
    if (!html_.empty()) io::require_writable(html_);
    const Report report = make_report();
    print(json_ ? report.json() : report.text(all_));
    // The text has them already, but a person may not be reading the JSON.
    for (const std::string& warning : json_ ? report.warnings : std::vector<std::string>())
      warn(printable(warning));
    if (!html_.empty()) io::write_file(html_, report.html(model_.path));
    if (!reproducer_.empty() && report.first_bad) {
      report.write_reproducer(reproducer_);
      warn("the failing region is in " + in_quotes(reproducer_));
    }
    if (is_fault(report.verdict)) return Status::fault;
    return report.verdict == Verdict::inconclusive ? Status::inconclusive : Status::success;
  }

 private:
  Report make_report() const {
    CheckOptions options{.profile = Profile::load(profile_),
                         .diagnose = !no_diagnosis_,
                         .seed = static_cast<std::uint64_t>(seed_),
                         .execution = execution_.execution(),
                         .cotangent = gradients_.request().cotangent};
    if (!gradients_.grad.empty()) options.grad = gradients_.grad;
    if (options.cotangent && !options.grad) throw UsageError("--cotangent needs --grad");

    const Model model = Model::load(model_.path);
    const io::TensorFile against = io::open_tensors(against_, model.outputs(), io::Side::outputs);
    NamedTensors inputs = model_.read_inputs(model);
    // A dump of everything has the inputs too.
    for (const Model::Input& input : model.inputs()) {
      const auto entry = against.entries.find(input.name);
      if (entry == against.entries.end() || input.has_default || inputs.contains(input.name)) continue;
      inputs.emplace(input.name, entry->second.read());
    }
    io::require_inputs(model, inputs);
    const Model::Bound bound = model_.bind(model, inputs);

    Progress progress("checking");
    options.execution.progress = std::ref(progress);
    return checking::check_file(bound.network, bound.network.parameters(), bound.feeds, against, options);
  }

  ModelOptions model_;
  GradientOptions gradients_;
  ExecutionOptions execution_;
  std::string against_, profile_ = "default", html_, reproducer_;
  bool all_ = false, json_ = false, no_diagnosis_ = false;
  std::int64_t seed_ = 0;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<CheckCommand>(); }

}  // namespace halfulp::cli
