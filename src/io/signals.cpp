#include "io/signals.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

#include <halfulp/error.hpp>

namespace halfulp::io {
namespace {

constexpr std::array ending_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

std::mutex mutex;
int holders = 0;
std::atomic<int> held = 0;

void hold(int signal) { held = signal; }

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : ending_signals) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

DeferredSignals::DeferredSignals() {
  const std::lock_guard lock(mutex);
  if (holders++ == 0) replace_handlers(SIG_DFL, hold);
}

DeferredSignals::~DeferredSignals() {
  const std::lock_guard lock(mutex);
  if (--holders > 0) return;
  replace_handlers(hold, SIG_DFL);
  if (const int signal = held.exchange(0); signal != 0) kill(getpid(), signal);
}

void stop_if_signalled() {
  if (held != 0) throw Error("interrupted");
}

}  // namespace halfulp::io
