#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include <fmt/core.h>

#include <halfulp/check.hpp>
#include <halfulp/io.hpp>

#include "fuzz/properties.hpp"
#include "io/file.hpp"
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

/// Runs `command FOLDER` in a process group of its own, with its output in `log`. Gives its wait status, or
/// nothing if it ran out of time.
std::optional<int> run_command(const std::string& command, std::string folder, const std::string& log,
                               double seconds) {
  // The folder is a parameter of the shell, so that it is never read as code.
  std::string shell = "sh", flag = "-c", script = command + " \"$1\"";
  const std::array<char*, 6> arguments{shell.data(), flag.data(),   script.data(),
                                       shell.data(), folder.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, "/bin/sh", &files, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw FileError(fmt::format("cannot start /bin/sh: {}", std::strerror(error)));

  const auto start = std::chrono::steady_clock::now();
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > seconds) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      return std::nullopt;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return status;
}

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
  const Report report =
      check(bound.network, bound.network.parameters(), bound.feeds, against, {.grad = "loss"});
  if (report.findings.empty()) return {"results.safetensors has none of y, loss and grad/NAME", "no results"};
  if (!report.first_bad) return {};
  const Finding& finding = *report.find(*report.first_bad);
  std::string message =
      fmt::format("{} is {}: {}", printable(finding.name), name_of(finding.verdict), finding.reason);
  if (!finding.explanations.empty()) message += "; explained by " + finding.explanations[0].hypothesis;
  return {message, finding.name.starts_with("grad/") ? "backend gradient" : "backend value"};
}

}  // namespace

BackendVerdict try_backend(const Case& tested, const std::string& command, double seconds) {
  const TemporaryFolder scratch;
  const std::string folder = scratch.path() + "/case", log = scratch.path() + "/log";
  const FuzzCase given = portable(tested, true);
  if (!write_case(given, folder)) return {.unsupported = true};
  const std::optional<int> status = run_command(command, folder, log, seconds);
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
