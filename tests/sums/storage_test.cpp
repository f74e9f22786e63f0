#include "tensor/storage.hpp"

#include "sums/draw.hpp"

namespace halfulp::test {
namespace {

TEST(Storage, BlocksAreAlignedDistinctAndCountedOnlyWhileTheyLive) {
  const std::int64_t before = storage_use().live_bytes;
  for_all(20, [](Draw& draw) {
    std::vector<std::pair<std::shared_ptr<std::byte>, std::int64_t>> blocks(8);
    for (int round = 0; round < 40; ++round) {
      const std::int64_t slot = draw.between(0, 7);
      auto& [block, size] = blocks[slot];
      const auto mark = static_cast<std::byte>(slot);
      if (block && (block.get()[0] != mark || block.get()[size - 1] != mark))
        throw std::runtime_error("overwritten");
      size = draw.among({1, 16384, 100000, 3 << 20}) + draw.between(0, 100);
      block = allocate_storage(size);
      if (reinterpret_cast<std::uintptr_t>(block.get()) % 64 != 0) throw std::runtime_error("misaligned");
      block.get()[0] = block.get()[size - 1] = mark;
    }
  });
  EXPECT_EQ(storage_use().live_bytes, before);
}

TEST(Storage, ACopyHasTheElementsOfItsView) {
  for_all(300, [](Draw& draw) {
    const Tensor view = draw.tensor(draw.shape(draw.between(1, 4), 8000), draw.any_dtype(), Data::special);
    const Tensor copy = view.contiguous();
    for (std::int64_t i = 0; i < view.size(); ++i) {
      if (copy.bits_at(i) != view.bits_at(i)) throw std::runtime_error(to_string(view.strides()));
    }
  });
}

}  // namespace
}  // namespace halfulp::test
