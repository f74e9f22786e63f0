#include "fuzz/shell.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <thread>

#include <fmt/core.h>

#include <halfulp/error.hpp>

#include "io/signals.hpp"

namespace halfulp::fuzzing {
namespace {

constexpr std::chrono::milliseconds between_looks(2);

/// In a session of its own, which marks all that it starts.
pid_t start_shell(const std::string& command, std::string& argument, const std::string& log) {
  // The argument is a parameter of the shell, so that it is never read as code.
  std::string shell = "sh", flag = "-c", script = command + " \"$1\"";
  const std::array<char*, 6> arguments{shell.data(), flag.data(),     script.data(),
                                       shell.data(), argument.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t child = 0;
  const int error = posix_spawn(&child, "/bin/sh", &files, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) throw FileError(fmt::format("cannot start /bin/sh: {}", std::strerror(error)));
  return child;
}

bool is_zombie(const std::filesystem::path& process) {
  std::string status;
  std::getline(std::ifstream(process / "stat"), status);
  return status.empty() || status.compare(status.rfind(')'), 3, ") Z") == 0;
}

/// Tells whether any still ran. The process group would not do, since `timeout` and others make their own.
bool kill_members(pid_t session) {
  bool found = false;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    const auto process = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (process > 0 && getsid(process) == session && kill(process, SIGKILL) == 0) {
      found = found || !is_zombie(entry->path());
    }
  }
  return found;
}

/// Waits a little for them to end, so that none writes into a folder that is being removed.
int end_session(pid_t leader) {
  kill(-leader, SIGKILL);
  for (int look = 0; look < 1000 && kill_members(leader); ++look) std::this_thread::sleep_for(between_looks);
  int status = 0;
  waitpid(leader, &status, 0);
  return status;
}

/// It stays a zombie, so that its number cannot pass to another process before its session is ended.
bool has_ended(pid_t child) {
  siginfo_t info{};
  return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

}  // namespace

std::optional<int> run_in_shell(const std::string& command, std::string argument, const std::string& log,
                                double seconds) {
  const pid_t child = start_shell(command, argument, log);
  const auto start = std::chrono::steady_clock::now();
  bool is_late = false;
  try {
    while (!is_late && !has_ended(child)) {
      io::stop_if_signalled();
      is_late = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > seconds;
      std::this_thread::sleep_for(between_looks);
    }
  } catch (const Error&) {
    end_session(child);
    throw;
  }
  const int status = end_session(child);
  return is_late ? std::nullopt : std::optional(status);
}

}  // namespace halfulp::fuzzing
