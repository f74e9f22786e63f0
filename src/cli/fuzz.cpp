#include <functional>
#include <limits>

#include <halfulp/fuzz.hpp>

#include "cli/command.hpp"
#include "cli/terminal.hpp"
#include "io/file.hpp"
#include "mutants.hpp"

namespace halfulp::cli {
namespace {

class FuzzCommand final : public Command {
 public:
  void declare(Options& options) override {
    constexpr std::int64_t most = std::int64_t{1} << 60;
    options.integer("--seed", 0, std::numeric_limits<std::int64_t>::max(), seed_, "Chooses the cases");
    options.integer("--cases", 1, most, fuzz_.cases, "How many to try");
    options.integer("--first", 0, most, fuzz_.first,
                    "The number of the first, to replay a case or split a campaign");
    options.text("--backend", "COMMAND", backend_, "Judge this command, which is given each case's folder");
    options.real("--timeout", "SECONDS", fuzz_.backend_seconds, "How long the backend may take for a case");
    options.text("--mutant", "NAME", mutant_, "Test a reverse mode with this planted fault");
    options.flag("--list-mutants", list_mutants_, "Print their names");
    options.text("--out", "DIR", fuzz_.out, "Save each distinct failure here");
    options.integer("--threads", 0, 1024, threads_, "0 is all cores");
    options.flag("--json", json_, "Print JSON");
  }

  void list_outputs(io::Outputs& outputs) const override {
    // The failures' folders are named as they are found, and the command reads no file.
    if (!fuzz_.out.empty()) outputs.add_files("--out", fuzz_.out, {});
  }

  Status run() override {
    if (list_mutants_) {
      for (const std::string& name : mutants::names()) print(name + "\n");
      return Status::success;
    }
    if (!mutant_.empty() && !backend_.empty()) throw UsageError("give --mutant or --backend, not both");
    if (!(fuzz_.backend_seconds > 0)) throw UsageError("--timeout must be positive");
    if (!mutant_.empty()) fuzz_.differentiator = mutants::named(mutant_);
    if (!fuzz_.out.empty()) io::make_folder(fuzz_.out);
    fuzz_.backend = backend_;
    fuzz_.seed = static_cast<std::uint64_t>(seed_);
    const FuzzReport report = [&] {
      Progress progress("fuzz");
      fuzz_.execution = {.threads = static_cast<int>(threads_), .progress = std::ref(progress)};
      return fuzz(fuzz_);
    }();
    print(json_ ? report.json() : report.text());
    if (!report.failures.empty()) return Status::fault;
    return report.unsupported + report.inconclusive == report.cases ? Status::inconclusive : Status::success;
  }

 private:
  FuzzOptions fuzz_;
  std::int64_t seed_ = 0;
  std::int64_t threads_ = 0;
  std::string backend_, mutant_;
  bool list_mutants_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> fuzz_command() { return std::make_unique<FuzzCommand>(); }

}  // namespace halfulp::cli
