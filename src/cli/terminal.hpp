#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"
#include "io/table.hpp"

// Text from a model or a file must pass through `printable` before it comes here.
namespace halfulp::cli {

/// To standard output.
void print(std::string_view text);
void print_json(const io::Json& report);
/// A line on standard error.
void warn(std::string_view text);

using io::table;
/// "1.5 MiB"
std::string bytes_text(double bytes);
/// "12.3 ms"
std::string seconds_text(double seconds);

/// A bar on standard error, if that is a terminal and the work has lasted a moment. Erased at the end.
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
