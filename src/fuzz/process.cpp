#include "fuzz/process.hpp"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include <boost/process/child.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/io.hpp>
#include <boost/process/posix.hpp>

#include <halfulp/error.hpp>

#include "io/signals.hpp"

namespace halfulp::fuzzing {
namespace {

namespace process = boost::process;
using Seconds = std::chrono::duration<double>;

/// A deferred signal only sets a flag, so a wait is cut into pieces of this length.
constexpr Seconds between_signal_checks(0.05);

/// In a session of its own, which marks all that it starts.
process::child start_shell(const std::string& command, const std::string& argument, const std::string& log) {
  try {
    // The argument is a parameter of the shell, so that it is never read as code.
    return process::child("/bin/sh", "-c", command + " \"$1\"", "sh", argument,
                          process::std_in<process::null, (process::std_out & process::std_err)> log,
                          process::posix::use_vfork,
                          process::extend::on_exec_setup([](auto& /*launcher*/) { setsid(); }));
  } catch (const process::process_error& error) {
    throw FileError(std::string("cannot start /bin/sh: ") + error.what());
  }
}

bool is_zombie(const std::filesystem::path& folder) {
  std::string status;
  std::getline(std::ifstream(folder / "stat"), status);
  return status.empty() || status.compare(status.rfind(')'), 3, ") Z") == 0;
}

/// Tells whether any still ran. The process group would not do, since `timeout` and others make their own.
bool kill_members(pid_t session) {
  bool found = false;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end; entry.increment(error)) {
    const auto id = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (id > 0 && getsid(id) == session && kill(id, SIGKILL) == 0) {
      found = found || !is_zombie(entry->path());
    }
  }
  return found;
}

/// Waits a little for them to end, so that none writes into a folder that is being removed.
void end_session(pid_t leader) {
  kill(-leader, SIGKILL);
  for (int look = 0; look < 1000 && kill_members(leader); ++look) std::this_thread::sleep_for(Seconds(0.002));
}

}  // namespace

std::optional<int> run_in_shell(const std::string& command, const std::string& argument,
                                const std::string& log, double seconds) {
  process::child shell = start_shell(command, argument, log);
  const pid_t session = shell.id();
  // Boost's own timed wait replaces the handler of SIGCHLD, which threads and a host such as Python share.
  std::future<int> status = std::async(std::launch::async, [&] {
    shell.wait();
    return shell.native_exit_code();
  });
  const std::shared_ptr<void> at_the_end(nullptr, [session](void*) { end_session(session); });
  for (Seconds left(seconds); left.count() > 0; left -= between_signal_checks) {
    if (status.wait_for(std::min(left, between_signal_checks)) == std::future_status::ready)
      return status.get();
    io::stop_if_signalled();
  }
  return std::nullopt;
}

}  // namespace halfulp::fuzzing
