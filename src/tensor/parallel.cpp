#include "tensor/parallel.hpp"

#include <optional>
#include <utility>

#include <fmt/core.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <halfulp/error.hpp>

#include "tensor/float_environment.hpp"

namespace halfulp {
namespace {

constexpr int most_threads = 1024;

thread_local bool serial = false;

class SerialScope {
 public:
  explicit SerialScope(bool on) : before_(std::exchange(serial, on)) {}
  ~SerialScope() { serial = before_; }
  SerialScope(const SerialScope&) = delete;
  SerialScope& operator=(const SerialScope&) = delete;

 private:
  bool before_;
};

}  // namespace

void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t, std::int64_t)>& body) {
  if (count <= 0) return;
  const auto piece = [&](std::int64_t begin, std::int64_t end) {
    const DefaultFloatEnvironment environment;
    body(begin, end);
  };
  if (serial || count <= grain || count == 1) return piece(0, count);
  // Isolated, so that a thread that waits here does not start an outer task on top of its scratch buffers.
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(tbb::blocked_range<std::int64_t>(0, count, grain < 1 ? 1 : grain),
                      [&](const auto& range) { piece(range.begin(), range.end()); });
  });
}

void with_threads(int threads, const std::function<void()>& work) {
  if (threads < 0 || threads > most_threads) {
    throw ValueError(fmt::format("{} threads: give 1 to {}, or 0 for all cores", threads, most_threads));
  }
  const SerialScope scope(threads == 0 ? serial : threads == 1);
  const auto guarded = [&] {
    const DefaultFloatEnvironment environment;
    work();
  };
  if (threads <= 1 || threads == tbb::this_task_arena::max_concurrency()) return guarded();
  std::optional<tbb::global_control> oversubscription;
  if (threads > tbb::info::default_concurrency()) {
    oversubscription.emplace(tbb::global_control::max_allowed_parallelism, threads);
  }
  tbb::task_arena(threads).execute(guarded);
}

int thread_count() { return serial ? 1 : tbb::this_task_arena::max_concurrency(); }

}  // namespace halfulp
