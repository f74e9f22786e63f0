#include "spec/heartbeat.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "spec/multiprecision.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::spec {

Heartbeat::Heartbeat(std::function<void()> beat, int bits)
    : outer_(std::exchange(current_, this)), beat_(std::move(beat)), steps_between_looks_((1 << 15) / bits) {}

Heartbeat::~Heartbeat() { current_ = outer_; }

void Heartbeat::count_step() {
  if (stopped_) std::rethrow_exception(thrown_);
  if (std::this_thread::get_id() != owner_ || ++steps_ < steps_between_looks_) return;
  steps_ = 0;
  if (Clock::now() - last_beat_ < std::chrono::milliseconds(100)) return;
  try {
    beat_();
  } catch (...) {
    thrown_ = std::current_exception();
    stopped_ = true;
    throw;
  }
  last_beat_ = Clock::now();
}

void Heartbeat::share_out(std::int64_t count, std::int64_t grain,
                          const std::function<void(std::int64_t, std::int64_t)>& body) {
  // Each thread takes a grain at a time, so the one that beats is never idle for long while others work.
  Heartbeat* const heartbeat = current_;
  std::atomic<std::int64_t> next = 0;
  const std::int64_t takers = std::min<std::int64_t>(thread_count(), (count + grain - 1) / grain);
  parallel_for(takers, 1, [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    const MpfrScope scope;
    const std::shared_ptr<void> restore(
        nullptr, [own = std::exchange(current_, heartbeat)](void*) { current_ = own; });
    for (std::int64_t begin = next.fetch_add(grain); begin < count; begin = next.fetch_add(grain)) {
      body(begin, std::min(begin + grain, count));
    }
  });
}

}  // namespace halfulp::spec
