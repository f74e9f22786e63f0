#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>
#include <string_view>

#include "render/table.hpp"

// Text from a model or a file must pass through `printable` before it comes here.
namespace halfulp::cli {

/// While it lives, this thread prints to another stream than standard output. With none, it also gives no
/// warnings.
class PrintingTo {
 public:
  explicit PrintingTo(std::FILE* stream);
  ~PrintingTo();
  PrintingTo(const PrintingTo&) = delete;
  PrintingTo& operator=(const PrintingTo&) = delete;

 private:
  std::FILE* before_;
};

/// A command's report. Refuses if an input has changed under the command.
void print(std::string_view text);
/// A line on standard error.
void warn(std::string_view text);

using render::Rows;
using render::table;
/// "1.5 MiB"
std::string bytes_text(double bytes);
/// "12.3 ms"
std::string seconds_text(double seconds);

/// A bar on standard error, if that is a terminal and the work has lasted a moment. Erased at the end.
/// It also stops work whose input has changed.
class Progress {
 public:
  explicit Progress(std::string title);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Fits `Execution::progress`, through `std::ref`.
  void operator()(std::int64_t done, std::int64_t total);

 private:
  std::string title_;
  bool on_terminal_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point next_;
  std::mutex mutex_;
};

}  // namespace halfulp::cli
