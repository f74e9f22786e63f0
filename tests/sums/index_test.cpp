#include <cstdint>
#include <vector>

#include <gtest/gtest.h>

#include "kernels/sums/matrix.hpp"

namespace halfulp::kernels::sums {
namespace {

using Offsets = std::vector<std::int64_t>;

TEST(Index, EveryRangeHoldsTheOffsetsOfNestedLoops) {
  const Offsets uneven{7, 40, 31};
  OffsetMap index;
  index.append(4, 1000);
  index.append(uneven);
  index.append(2, -200);
  index.append(3, 2);
  Offsets expected;
  for (std::int64_t i = 0; i < 4; ++i) {
    for (const std::int64_t offset : uneven) {
      for (std::int64_t j = 0; j < 2; ++j) {
        for (std::int64_t k = 0; k < 3; ++k) expected.push_back(1000 * i + offset - 200 * j + 2 * k);
      }
    }
  }
  ASSERT_EQ(index.count(), std::ssize(expected));
  for (std::int64_t begin = 0; begin < index.count(); ++begin) {
    for (std::int64_t end = begin + 1; end <= index.count(); ++end) {
      Offsets got(end - begin);
      index.fill(begin, end - begin, got.data());
      ASSERT_EQ(got, Offsets(expected.begin() + begin, expected.begin() + end)) << begin << " to " << end;
    }
  }
}

}  // namespace
}  // namespace halfulp::kernels::sums
