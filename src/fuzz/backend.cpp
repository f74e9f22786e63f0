#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include <fmt/core.h>

#include <halfulp/check.hpp>
#include <halfulp/graph.hpp>
#include <halfulp/io.hpp>

#include "fuzz/properties.hpp"
#include "fuzz/shell.hpp"
#include "io/file.hpp"
#include "io/signals.hpp"
#include "tensor/text.hpp"

namespace halfulp::fuzzing {
namespace {

constexpr int declined = 77;
constexpr int not_executable = 126, not_found = 127;

class TemporaryFolder {
 public:
  TemporaryFolder() : path_((std::filesystem::temp_directory_path() / "halfulp-case-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr) {
      throw FileError(fmt::format("cannot make {}: {}; set TMPDIR", in_quotes(path_), std::strerror(errno)));
    }
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

std::string last_line_of(const std::string& log) {
  constexpr std::size_t longest = 300;
  const io::Bytes bytes = io::read_file(log);
  std::string_view text = bytes.text().substr(0, bytes.text().find_last_not_of("\r\n ") + 1);
  text.remove_prefix(text.rfind('\n') + 1);
  return printable(text.substr(0, longest));
}

BackendVerdict judged(const FuzzCase& given, const std::string& results) {
  NamedTensors against;
  try {
    against = load_tensors(results);
  } catch (const FileError&) {
    return {"it ended with status 0, but left no readable results.safetensors", "no results"};
  }
  const Model::Bound bound = Model(given.network).bind(given.inputs);
  // A backend may give values alone, but gradients under names of its own must not pass for none.
  CheckOptions options;
  const auto is_value = [&](const auto& named) {
    return bound.network.graph().names().contains(named.first);
  };
  if (!std::all_of(against.begin(), against.end(), is_value)) options.grad = "loss";
  const Report report = check(bound.network, bound.network.parameters(), bound.feeds, against, options);
  if (report.findings.empty()) return {"results.safetensors has none of y, loss and grad/NAME", "no results"};
  if (!is_fault(report.verdict)) return {.inconclusive = report.verdict == Verdict::inconclusive};
  const Finding& finding = *report.find(*report.first_bad);
  std::string message =
      fmt::format("{} is {}: {}", printable(finding.name), name_of(finding.verdict), finding.reason);
  if (!finding.explanations.empty()) message += "; explained by " + finding.explanations[0].hypothesis;
  return {message, finding.name.starts_with("grad/") ? "backend gradient" : "backend value"};
}

}  // namespace

BackendVerdict try_backend(const Case& tested, const std::string& command, double seconds) {
  const io::DeferredSignals until_cleared_up;
  io::stop_if_signalled();
  const TemporaryFolder scratch;
  const std::string folder = scratch.path() + "/case", log = scratch.path() + "/log";
  const FuzzCase given = portable(tested, true);
  if (!write_case(given, folder)) return {.unsupported = true};
  const std::optional<int> status = run_in_shell(command, folder, log, seconds);
  if (!status) return {fmt::format("it did not end within {} s", seconds), "hang"};
  if (WIFSIGNALED(*status)) return {fmt::format("it was ended by signal {}", WTERMSIG(*status)), "crash"};
  const int code = WEXITSTATUS(*status);
  if (code == not_found || code == not_executable) {
    throw UsageError(fmt::format("the backend command cannot be run: {}", last_line_of(log)));
  }
  if (code == declined) return {.unsupported = true};
  if (code != 0) return {fmt::format("it ended with status {}: {}", code, last_line_of(log)), "crash"};
  return judged(given, folder + "/results.safetensors");
}

}  // namespace halfulp::fuzzing
