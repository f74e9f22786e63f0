#include "study/study.hpp"

#include <functional>

#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "cli/shared_options.hpp"
#include "cli/terminal.hpp"
#include "emulated/emulated.hpp"
#include "io/file.hpp"
#include "study/report.hpp"

namespace halfulp::cli {
namespace {

class StudyCommand final : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    gradients_.declare(options);
    options.list("--arithmetic", "SETTINGS", settings_,
                 "In place of the standard grid, such as operands=bf16,accumulator=f32,order=lanes");
    options.flag("--all", all_, "List every tensor, not only the results");
    options.flag("--json", json_, "Print the report as JSON");
    options.text("--html", "FILE", html_, "Also write the report as a page with plots");
    execution_.declare(options);
  }

  void list_outputs(io::Outputs& outputs) const override { outputs.add_file("--html", html_); }

  Status run() override {
    std::vector<study::Arithmetic> grid;
    grid.reserve(settings_.size());
    for (const std::string& settings : settings_) {
      grid.push_back({fmt::format("a{}", grid.size() + 1), emulated::parse(settings)});
    }
    const study::Study result = measure(grid.empty() ? study::standard_grid() : grid);

    if (!html_.empty()) io::write_file(html_, to_html(result, model_.path));
    if (json_) {
      print_json(to_json(result));
      return Status::success;
    }
    const char* gap = "";
    for (const study::Section& section :
         {overview(result), amplification(result), surviving_bits(result, all_)}) {
      print(fmt::format("{}{}\n{}\n{}", gap, section.title, section.note, table(section.table, "  ")));
      gap = "\n";
    }
    return Status::success;
  }

 private:
  study::Study measure(const std::vector<study::Arithmetic>& grid) const {
    const Model::Bound bound = model_.load().bound;
    const Network network = io::with_requested_outputs(bound.network, gradients_.request());
    Progress progress("study");
    Execution execution = execution_.execution();
    execution.progress = std::ref(progress);
    return study::measure(network, network.parameters(), bound.feeds, grid, bound.network.graph().size(),
                          execution);
  }

  ModelOptions model_;
  GradientOptions gradients_;
  ExecutionOptions execution_;
  std::vector<std::string> settings_;
  std::string html_;
  bool all_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> study_command() { return std::make_unique<StudyCommand>(); }

}  // namespace halfulp::cli
