#include "tensor/spares.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include <gtest/gtest.h>

namespace halfulp::test {
namespace {

constexpr std::size_t megabyte = 1 << 20;

bool is_mapped(std::byte* block, std::size_t bytes) { return msync(block, bytes, MS_ASYNC) == 0; }

TEST(Spares, AFreedBlockServesSmallerOnesAndThenALargeOneAgain) {
  Spares spares(64 * megabyte);
  std::byte* whole = spares.take(8 * megabyte);
  spares.give(whole, 8 * megabyte);
  std::vector<std::byte*> parts;
  for (int i = 0; i < 4; ++i) {
    parts.push_back(spares.take(2 * megabyte));
    EXPECT_TRUE(parts[i] >= whole && parts[i] <= whole + 6 * megabyte);
  }
  for (const int i : {0, 2, 3, 1}) spares.give(parts[i], 2 * megabyte);
  EXPECT_EQ(spares.take(8 * megabyte), whole);
  spares.give(whole, 8 * megabyte);
}

TEST(Spares, ASmallBlockDoesNotHoldOnToTheLargeOneThatItCameFrom) {
  Spares spares(64 * megabyte);
  std::byte* large = spares.take(60 * megabyte);
  std::byte* other = spares.take(60 * megabyte);
  spares.give(large, 60 * megabyte);
  std::byte* small = spares.take(megabyte);
  spares.give(other, 60 * megabyte);
  int mapped = 0;
  for (std::byte* block : {large, other}) {
    for (std::size_t i = 0; i < 60; ++i) mapped += is_mapped(block + i * megabyte, megabyte) ? 1 : 0;
  }
  EXPECT_EQ(mapped, 64 + 1);
  EXPECT_TRUE(is_mapped(small, megabyte));
  spares.give(small, megabyte);
}

TEST(Spares, LiveBlocksNeverOverlapAndKeepTheirBytes) {
  struct Block {
    std::byte* data;
    std::size_t size;
    std::byte fill;
  };
  Spares spares(2 * megabyte);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a fixed sequence is wanted
  std::vector<Block> live(24, Block{});
  for (int step = 0; step < 1500; ++step) {
    Block& block = live[random() % live.size()];
    if (block.data != nullptr) {
      for (std::size_t i = 0; i < block.size; i += 1024) ASSERT_EQ(block.data[i], block.fill);
      ASSERT_EQ(block.data[block.size - 1], block.fill);
      spares.give(block.data, block.size);
    }
    block.size = 1 + random() % (megabyte << 1 >> step % 7);
    block.data = spares.take(block.size);
    block.fill = static_cast<std::byte>(step);
    std::memset(block.data, step, block.size);
  }
  for (const Block& block : live) spares.give(block.data, block.size);
}

TEST(Spares, GivesNothingForMoreThanTheSystemHasAndGoesOn) {
  Spares spares(megabyte);
  EXPECT_EQ(spares.take(std::size_t{1} << 60), nullptr);
  std::byte* block = spares.take(megabyte);
  ASSERT_NE(block, nullptr);
  spares.give(block, megabyte);
}

}  // namespace
}  // namespace halfulp::test
