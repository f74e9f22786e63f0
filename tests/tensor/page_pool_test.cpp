#include "tensor/page_pool.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include <gtest/gtest.h>

#include <halfulp/limits.hpp>

#include "tensor/pages.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

constexpr std::size_t megabyte = 1 << 20;

bool is_mapped(std::byte* block, std::size_t bytes) { return msync(block, bytes, MS_ASYNC) == 0; }

TEST(PagePool, AFreedBlockServesSmallerOnesAndThenALargeOneAgain) {
  PagePool pool(64 * megabyte);
  std::byte* whole = pool.take(8 * megabyte);
  pool.give(whole, 8 * megabyte);
  std::vector<std::byte*> parts;
  for (int i = 0; i < 4; ++i) {
    parts.push_back(pool.take(2 * megabyte));
    EXPECT_TRUE(parts[i] >= whole && parts[i] <= whole + 6 * megabyte);
  }
  for (const int i : {0, 2, 3, 1}) pool.give(parts[i], 2 * megabyte);
  EXPECT_EQ(pool.take(8 * megabyte), whole);
  pool.give(whole, 8 * megabyte);
}

TEST(PagePool, ASmallBlockDoesNotHoldOnToTheLargeOneThatItCameFrom) {
  PagePool pool(64 * megabyte);
  std::byte* large = pool.take(60 * megabyte);
  std::byte* other = pool.take(60 * megabyte);
  pool.give(large, 60 * megabyte);
  std::byte* small = pool.take(megabyte);
  pool.give(other, 60 * megabyte);
  int mapped = 0;
  for (std::byte* block : {large, other}) {
    for (std::size_t i = 0; i < 60; ++i) mapped += is_mapped(block + i * megabyte, megabyte) ? 1 : 0;
  }
  EXPECT_EQ(mapped, 64 + 1);
  EXPECT_TRUE(is_mapped(small, megabyte));
  pool.give(small, megabyte);
}

TEST(PagePool, LiveBlocksNeverOverlapAndKeepTheirBytes) {
  struct Block {
    std::byte* data;
    std::size_t size;
    std::byte fill;
  };
  PagePool pool(2 * megabyte);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a fixed sequence is wanted
  std::vector<Block> live(24, Block{});
  for (int step = 0; step < 1500; ++step) {
    Block& block = live[random() % live.size()];
    if (block.data != nullptr) {
      for (std::size_t i = 0; i < block.size; i += 1024) ASSERT_EQ(block.data[i], block.fill);
      ASSERT_EQ(block.data[block.size - 1], block.fill);
      pool.give(block.data, block.size);
    }
    block.size = 1 + random() % (megabyte << 1 >> step % 7);
    block.data = pool.take(block.size);
    block.fill = static_cast<std::byte>(step);
    std::memset(block.data, step, block.size);
  }
  for (const Block& block : live) pool.give(block.data, block.size);
}

std::size_t resident_bytes(std::byte* block, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> flags(bytes / page);
  if (mincore(block, bytes, flags.data()) != 0) return 0;  // unmapped
  return page * std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1) != 0; });
}

TEST(PagePool, EvenShortStretchesBetweenLiveBlocksYieldToTheMemoryLimit) {
  constexpr std::size_t size = megabyte / 4;
  std::vector<std::shared_ptr<std::byte>> live;
  std::vector<std::byte*> freed;
  for (int i = 0; i < 64; ++i) std::memset(live.emplace_back(allocate_storage(size)).get(), 1, size);
  for (int i = 0; i < 64; i += 2) freed.push_back(std::exchange(live[i], nullptr).get());

  set_limits({.memory_bytes = storage_use().live_bytes + static_cast<std::int64_t>(9 * megabyte)});
  const std::shared_ptr<std::byte> large = allocate_storage(8 * megabyte);
  std::size_t spare = 0;
  for (std::byte* block : freed) spare += resident_bytes(block, size);
  set_limits({});
  EXPECT_LE(spare, under_address_sanitizer ? 8 * megabyte : megabyte);  // the sanitizer keeps freed blocks
  for (int i = 1; i < 64; i += 2) EXPECT_EQ(live[i].get()[size - 1], std::byte{1});
}

TEST(PagePool, EmptiedPagesServeAgain) {
  PagePool pool(64 * megabyte);
  std::byte* before = pool.take(megabyte / 2);
  std::byte* block = pool.take(megabyte / 2);
  std::memset(block, 1, megabyte / 2);
  pool.give(block, megabyte / 2);
  pool.hold_at_most(0);
  EXPECT_EQ(resident_bytes(block, megabyte / 2), 0);
  EXPECT_EQ(pool.take(megabyte / 2), block);
  for (std::byte* each : {before, block}) pool.give(each, megabyte / 2);
}

TEST(PagePool, GivesNothingForMoreThanTheSystemHasAndGoesOn) {
  PagePool pool(megabyte);
  EXPECT_EQ(pool.take(std::size_t{1} << 60), nullptr);
  std::byte* block = pool.take(megabyte);
  ASSERT_NE(block, nullptr);
  pool.give(block, megabyte);
}

}  // namespace
}  // namespace halfulp::test
