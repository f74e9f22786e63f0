// A shell command as a backend. docs/fuzz.md describes the folder that it is given.
#include <sys/wait.h>

#include <cstring>
#include <filesystem>

#include <fmt/core.h>

#include <halfulp/io.hpp>

#include "fuzz/backend.hpp"
#include "fuzz/process.hpp"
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

std::string last_line_of(const std::string& log) {
  constexpr std::size_t longest = 300;
  const io::Bytes bytes = io::read_file(log);
  std::string_view text = bytes.text().substr(0, bytes.text().find_last_not_of("\r\n ") + 1);
  text.remove_prefix(text.rfind('\n') + 1);
  return printable(text.substr(0, longest));
}

BackendAnswer run_command(const std::string& command, double seconds, const FuzzCase& given) {
  const io::DeferredSignals until_cleared_up;
  io::stop_if_signalled();
  const TemporaryFolder scratch;
  const std::string folder = scratch.path() + "/case", log = scratch.path() + "/log";
  if (!write_case(given, folder)) return Unsupported();
  const std::optional<int> status = run_in_shell(command, folder, log, seconds);
  if (!status) return BackendFailure{"hang", fmt::format("it did not end within {} s", seconds)};
  if (WIFSIGNALED(*status))
    return BackendFailure{"crash", fmt::format("it was ended by signal {}", WTERMSIG(*status))};
  const int code = WEXITSTATUS(*status);
  if (code == not_found || code == not_executable) {
    throw UsageError(fmt::format("the backend command cannot be run: {}", last_line_of(log)));
  }
  if (code == declined) return Unsupported();
  if (code != 0)
    return BackendFailure{"crash", fmt::format("it ended with status {}: {}", code, last_line_of(log))};
  try {
    return load_tensors(folder + "/results.safetensors");
  } catch (const FileError&) {
    return BackendFailure{"no results", "it ended with status 0, but left no readable results.safetensors"};
  }
}

}  // namespace

FuzzBackend shell_backend(const std::string& command, double seconds) {
  return {.run = [=](const FuzzCase& given) { return run_command(command, seconds, given); },
          .gradients = FuzzBackend::Gives::sometimes,
          .needs_loss = true};
}

}  // namespace halfulp::fuzzing
