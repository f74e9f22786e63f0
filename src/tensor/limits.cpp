#include <halfulp/limits.hpp>

#include <atomic>
#include <forward_list>
#include <mutex>

#include <halfulp/error.hpp>

namespace halfulp {
namespace {

constexpr Limits defaults;
std::atomic<const Limits*> current_limits = &defaults;

}  // namespace

Limits limits() { return *current_limits.load(std::memory_order_acquire); }

void set_limits(const Limits& limits) {
  if (limits.rank < 1 || limits.elements < 1 || limits.nodes < 1 || limits.nesting < 1 ||
      limits.header_bytes < 1 || limits.memory_bytes < 0) {
    throw ValueError("a limit must be positive");
  }
  // Byte counts and node numbers must fit their types.
  if (limits.elements > std::int64_t{1} << 56 || limits.nodes > std::int64_t{1} << 31) {
    throw ValueError("the limit on elements can be at most 2^56, and the limit on nodes at most 2^31");
  }
  // Earlier settings stay alive, so that readers need no lock.
  static std::mutex mutex;
  static std::forward_list<Limits> settings;
  const std::lock_guard lock(mutex);
  current_limits.store(&settings.emplace_front(limits), std::memory_order_release);
}

}  // namespace halfulp
