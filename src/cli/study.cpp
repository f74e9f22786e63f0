#include <halfulp/study.hpp>

#include <functional>

#include <fmt/core.h>

#include "cli/shared_options.hpp"
#include "cli/terminal.hpp"
#include "io/file.hpp"

namespace halfulp::cli {
namespace {

class StudyCommand final : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    gradients_.declare(options);
    options.list("--arithmetic", "SETTINGS", settings_,
                 "In place of the standard grid: one of its names, or such as operands=bf16,accumulator=f32");
    options.flag("--all", all_, "List every tensor, not only the results");
    options.flag("--json", json_, "Print the report as JSON");
    options.text("--html", "FILE", html_, "Also write the report as a page with plots");
    execution_.declare(options);
  }

  void list_outputs(io::Outputs& outputs) const override { outputs.add_file("--html", html_); }

  Status run() override {
    const study::Study result = measure();
    if (!html_.empty()) io::write_file(html_, result.html(model_.path));
    print(json_ ? result.json() : result.text(all_));
    return Status::success;
  }

 private:
  study::Study measure() const {
    study::Options options{.grad = gradients_.grad,
                           .wrt = gradients_.wrt,
                           .cotangent = gradients_.request().cotangent,
                           .execution = execution_.execution()};
    const Model::Bound bound = model_.load().bound;
    for (const std::string& text : settings_) {
      const bool is_name = !text.empty() && text.find('=') == std::string::npos;
      options.grid.push_back({is_name ? text : fmt::format("a{}", options.grid.size() + 1),
                              study::numerics_for(bound.network, text)});
    }
    Progress progress("study");
    options.execution.progress = std::ref(progress);
    return study::measure(bound.network, bound.network.parameters(), bound.feeds, options);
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
