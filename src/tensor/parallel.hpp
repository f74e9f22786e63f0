#pragma once

#include <cstdint>
#include <functional>

namespace halfulp {

/// Calls `body(begin, end)` on ranges that cover [0, count), in parallel, each under the default
/// floating-point environment. Ranges are not split once they hold `grain` or fewer.
void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t begin, std::int64_t end)>& body);

/// Runs `work` with `threads` threads for the `parallel_for` calls inside it; 0 keeps the caller's number.
/// With 1, TBB is never entered.
void with_threads(int threads, const std::function<void()>& work);

/// How many threads a `parallel_for` here may use.
int thread_count();

}  // namespace halfulp
