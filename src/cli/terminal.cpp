#include "cli/terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include <fmt/core.h>

#include "tensor/mapping.hpp"

namespace halfulp::cli {
namespace {

using namespace std::chrono_literals;

thread_local std::FILE* report_stream = stdout;

void write(std::FILE* stream, std::string_view text) { std::fwrite(text.data(), 1, text.size(), stream); }

}  // namespace

PrintingTo::PrintingTo(std::FILE* stream) : before_(std::exchange(report_stream, stream)) {}
PrintingTo::~PrintingTo() { report_stream = before_; }

void print(std::string_view text) {
  require_mapped_files_unchanged();
  if (report_stream != nullptr) write(report_stream, text);
}

void warn(std::string_view text) {
  if (report_stream == nullptr) return;
  std::fflush(stdout);
  write(stderr, fmt::format("halfulp: {}\n", text));
}

std::string bytes_text(double bytes) {
  if (bytes < 1024) return fmt::format("{:.0f} B", bytes);
  const int power = std::min(std::ilogb(bytes) / 10, 5);
  return fmt::format("{:.1f} {}iB", std::ldexp(bytes, -10 * power), "KMGTP"[power - 1]);
}

std::string seconds_text(double seconds) {
  return seconds < 1 ? fmt::format("{:.3f} ms", seconds * 1e3) : fmt::format("{:.3f} s", seconds);
}

Progress::Progress(std::string title)
    : title_(std::move(title)),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      next_(std::chrono::steady_clock::now() + 500ms) {}

Progress::~Progress() {
  if (drawn_) write(stderr, "\r\x1b[K");
}

void Progress::operator()(std::int64_t done, std::int64_t total) {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now < next_) return;
  next_ = now + 100ms;
  require_mapped_files_unchanged();
  if (!on_terminal_ || total <= 0) return;
  drawn_ = true;
  constexpr std::int64_t width = 30;
  const std::string filled(std::clamp<std::int64_t>(done, 0, total) * width / total, '#');
  write(stderr, fmt::format("\r{} [{:<{}}] {}/{}\x1b[K", title_, filled, width, done, total));
}

}  // namespace halfulp::cli
