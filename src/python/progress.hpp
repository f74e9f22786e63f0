#pragma once

#include <chrono>

#include "python/binding.hpp"

// What a computation tells Python while it runs. halfulp/progress.py draws the bar.
namespace halfulp::python {

/// An `Execution::progress` that raises a pending KeyboardInterrupt.
void raise_pending_signal(std::int64_t done, std::int64_t total);
/// The same, and it moves this thread's bar.
void show_progress(std::int64_t done, std::int64_t total);

/// While this lives, `show_progress` may start a bar. A short call never gets that far, and so costs no call
/// into Python. Made and ended with the GIL held.
class ShownCall {
 public:
  explicit ShownCall(const char* label);
  ~ShownCall();
  ShownCall(const ShownCall&) = delete;
  ShownCall& operator=(const ShownCall&) = delete;

 private:
  friend void show_progress(std::int64_t done, std::int64_t total);

  const char* label_;
  ShownCall* outer_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  nb::object bar_;
};

}  // namespace halfulp::python
