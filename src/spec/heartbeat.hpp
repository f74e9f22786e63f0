#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>

namespace halfulp::spec {

/// One multiprecision node can take hours. While this lives, the thread that made it calls `beat` from inside
/// the work, about ten times a second. If `beat` throws, the work stops on every thread.
class Heartbeat {
 public:
  /// `bits` is the working precision, which tells how many steps may pass between looks at the clock.
  Heartbeat(std::function<void()> beat, int bits);
  ~Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

  /// Loops call this at each step of their arithmetic.
  static void step() {
    if (current_ != nullptr) current_->count_step();
  }

  /// `parallel_for` inside an `MpfrScope`, whose threads all heed the caller's heartbeat.
  static void share_out(std::int64_t count, std::int64_t grain,
                        const std::function<void(std::int64_t begin, std::int64_t end)>& body);

 private:
  using Clock = std::chrono::steady_clock;
  void count_step();

  static inline thread_local Heartbeat* current_ = nullptr;
  Heartbeat* outer_;
  std::function<void()> beat_;
  std::thread::id owner_ = std::this_thread::get_id();
  int steps_between_looks_;
  std::exception_ptr thrown_;
  std::atomic<bool> stopped_ = false;
  /// On a cache line of their own, since every thread reads what stands above.
  alignas(64) int steps_ = 0;
  Clock::time_point last_beat_ = Clock::now();
};

/// Calls `visit(i)` for each i below `count`, through `share_out`. Each piece of the work has its own copy of
/// `visit`, and so of any scratch space in it.
template <class Visit>
void for_each_index(std::int64_t count, std::int64_t grain, const Visit& visit) {
  Heartbeat::share_out(count, grain, [&](std::int64_t begin, std::int64_t end) {
    Visit own = visit;
    for (std::int64_t i = begin; i < end; ++i) {
      Heartbeat::step();
      own(i);
    }
  });
}

}  // namespace halfulp::spec
