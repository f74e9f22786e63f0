#include "tensor/parallel.hpp"

#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

namespace halfulp {
namespace {

TEST(Parallel, NestedLoopsVisitEachPositionOnce) {
  constexpr std::int64_t rows = 7, columns = 101;
  for (const int threads : {1, 2, 8}) {
    std::vector<std::atomic<int>> visits(rows * columns);
    with_threads(threads, [&] {
      parallel_for(rows, 1, [&](std::int64_t first_row, std::int64_t end_row) {
        for (std::int64_t i = first_row; i < end_row; ++i) {
          parallel_for(columns, 3, [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t j = begin; j < end; ++j) ++visits[i * columns + j];
          });
        }
      });
    });
    for (const auto& count : visits) EXPECT_EQ(count, 1) << threads << " threads";
  }
}

TEST(Parallel, AnErrorReachesTheCallerThoughAnotherThreadWaitsForThatPiece) {
  for (const std::int64_t failing : {0, 1}) {
    const auto body = [&](std::int64_t begin, std::int64_t end) {
      const bool fails = begin <= failing && failing < end;
      std::this_thread::sleep_for(std::chrono::milliseconds(fails ? 20 : 10));
      if (fails) throw std::domain_error("from a piece");
    };
    EXPECT_THROW(with_threads(2, [&] { parallel_for(2, 1, body); }), std::domain_error);
  }
}

}  // namespace
}  // namespace halfulp
