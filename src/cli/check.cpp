#include <algorithm>
#include <functional>
#include <limits>

#include <fmt/format.h>

#include <halfulp/check.hpp>

#include "check/names/dump.hpp"
#include "check/names/suggestions.hpp"
#include "check/reproducer.hpp"
#include "cli/cli.hpp"
#include "cli/shared_options.hpp"
#include "cli/terminal.hpp"
#include "io/model.hpp"
#include "io/reproducer.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

/// The declared extents, with the dynamic ones and any batch axes as a tensor of this shape needs them.
Shape shape_as_declared(const Model::Input& input, Shape shape) {
  if (std::ranges::count(input.shape, -1) == 0)
    return checking::differ_by_unit_axes(shape, input.shape) && !input.shape.empty() ? input.shape : shape;
  while (shape.size() < input.shape.size()) shape.insert(shape.begin(), 1);
  while (shape.size() > input.shape.size() && shape[0] == 1) shape.erase(shape.begin());
  return shape;
}

/// A dump of everything has the inputs too.
void add_inputs_from(const TensorFile& dump, const Model& model, const Renames& rules, NamedTensors& inputs) {
  const checking::RenamedDump renamed(dump, rules, model.outputs(), io::input_names(model));
  for (const Model::Input& input : model.inputs()) {
    const auto entry = renamed.tensors.entries.find(input.name);
    if (entry == renamed.tensors.entries.end() || input.has_default || inputs.contains(input.name)) continue;
    const Shape shape = shape_as_declared(input, entry->second.type.shape);
    inputs.emplace(input.name, checking::with_shape(entry->second, shape).read());
  }
}

class CheckCommand final : public Command {
 public:
  explicit CheckCommand(const Backends& backends) : backends_(backends) {}

  void declare(Options& options) override {
    model_.declare(options);
    options.text("--against", "FILE", against_,
                 "The backend's tensors: any outputs, intermediates and gradients");
    options.text("--rename", "FILE", rename_, "A JSON object from their names to the model's; * is any text");
    options.flag("--exact-shapes", exact_shapes_, "A missing or extra unit axis is a fault");
    if (backends_.run) {
      options.choice(
          "--backend", backends_.names, backend_,
          "Run the model there, in place of --against. Without --inputs, they are made from --seed");
    }
    options.text("--grad", "OUTPUT", gradients_.grad,
                 "The value whose gradients the tensors grad/<name> are");
    options.text("--cotangent", "ones|FILE", gradients_.cotangent,
                 "The seed for a --grad value that is not a scalar");
    const std::string profiles =
        fmt::format("What the backend may do: {} or a JSON file", fmt::join(Profile::built_in(), ", "));
    options.text("--profile", "NAME|FILE", profile_, profiles.c_str());
    options.choice("--precision", {"eager", "fused"}, precision_,
                   "In bf16, f16 and fp8: whether each step may be rounded, or only the result");
    options.flag("--all", all_, "List the tensors that pass too");
    options.flag("--json", json_, "Print the report as JSON");
    options.text("--html", "FILE", html_, "Also write the report as one page");
    options.text("--reproducer", "DIR", reproducer_, "Write the first failing region as a model of its own");
    options.flag("--no-diagnosis", no_diagnosis_, "Do not look for the cause of a failure");
    options.integer("--seed", 0, std::numeric_limits<std::int64_t>::max(), seed_,
                    "Of the ensemble that judges deep regions");
    execution_.declare(options);
  }

  void list_outputs(io::Outputs& outputs) const override {
    outputs.add_file("--html", html_);
    if (reproducer_.empty()) return;
    outputs.add_files("--reproducer", reproducer_, checking::reproducer_files());
    io::require_replaceable(reproducer_, checking::reproducer_files());
  }

  Status run() override {
    if (against_.empty() && backend_.empty()) {
      throw UsageError(fmt::format("check needs --against FILE, with the backend's tensors{}",
                                   backends_.run ? ", or --backend" : ""));
    }
    if (!against_.empty() && !backend_.empty()) {
      throw UsageError("--backend and --against both give the tensors to judge; leave one out");
    }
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
                         .cotangent = gradients_.request().cotangent,
                         .precision = precision_ == "fused" ? Precision::fused : Precision::eager,
                         .rename = rename_.empty() ? Renames() : load_renames(rename_),
                         .exact_shapes = exact_shapes_ || !backend_.empty()};
    if (!gradients_.grad.empty()) options.grad = gradients_.grad;
    if (options.cotangent && !options.grad) throw UsageError("--cotangent needs --grad");

    const Model model = Model::load(model_.path);
    NamedTensors inputs = model_.read_inputs(model);
    Report report;
    const auto judge = [&](const TensorFile& against) {
      io::require_inputs(model, inputs);
      const Model::Bound bound = model_.bind(model, inputs);
      Progress progress("checking");
      options.execution.progress = std::ref(progress);
      report = check_file(bound.network, bound.network.parameters(), bound.feeds, against, options);
    };
    if (!backend_.empty()) {
      judge(TensorFile::of(run_backend(options, inputs)));
      return report;
    }
    with_dump(against_, model.outputs(), [&](const TensorFile& dump) {
      add_inputs_from(dump, model, options.rename, inputs);
      judge(dump);
    });
    return report;
  }

  NamedTensors run_backend(const CheckOptions& options, NamedTensors& inputs) const {
    BackendJob job{backend_,     model_.path,  model_.bind_options(), inputs,
                   options.seed, options.grad, options.cotangent};
    if (model_.inputs_path.empty()) {
      job.inputs.reset();
      warn("no --inputs, so they are made from seed " + std::to_string(seed_));
    }
    NamedTensors results = backends_.run(job);
    inputs = job.inputs.value();
    return results;
  }

  const Backends& backends_;
  ModelOptions model_;
  GradientOptions gradients_;
  ExecutionOptions execution_;
  std::string against_, rename_, backend_, profile_ = "default", precision_ = "eager", html_, reproducer_;
  bool exact_shapes_ = false, all_ = false, json_ = false, no_diagnosis_ = false;
  std::int64_t seed_ = 0;
};

}  // namespace

std::unique_ptr<Command> check_command(const Backends& backends) {
  return std::make_unique<CheckCommand>(backends);
}

}  // namespace halfulp::cli
