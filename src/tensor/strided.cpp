#include "tensor/strided.hpp"

#include <cstring>

#include "tensor/parallel.hpp"

namespace halfulp {
namespace {

constexpr std::int64_t copy_grain = 1 << 15;

template <std::size_t Size>
void copy_runs(const StridedWalk<2>& walk, std::int64_t size, const std::byte* from, std::byte* to) {
  constexpr auto bytes = static_cast<std::int64_t>(Size);
  const std::int64_t from_step = walk.step()[0] * bytes;
  const std::int64_t to_step = walk.step()[1] * bytes;
  parallel_for(size, copy_grain, [&](std::int64_t begin, std::int64_t end) {
    walk.runs(begin, end, [&](std::int64_t, const auto& offsets, std::int64_t count) {
      const std::byte* source = from + offsets[0] * bytes;
      std::byte* target = to + offsets[1] * bytes;
      if (from_step == bytes && to_step == bytes) {
        std::memcpy(target, source, count * Size);
        return;
      }
      for (std::int64_t i = 0; i < count; ++i)
        std::memcpy(target + i * to_step, source + i * from_step, Size);
    });
  });
}

}  // namespace

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

void copy_strided(const Shape& shape, std::size_t element_size, const std::byte* from,
                  const Strides& from_strides, std::byte* to, const Strides& to_strides) {
  const StridedWalk<2> walk(shape, {&from_strides, &to_strides});
  const std::int64_t size = element_count(shape);
  switch (element_size) {
    case 8: return copy_runs<8>(walk, size, from, to);
    case 4: return copy_runs<4>(walk, size, from, to);
    case 2: return copy_runs<2>(walk, size, from, to);
    default: return copy_runs<1>(walk, size, from, to);
  }
}

}  // namespace halfulp
