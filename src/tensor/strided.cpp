#include "tensor/strided.hpp"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "tensor/parallel.hpp"
#include "tensor/widths.hpp"

namespace halfulp {
namespace {

constexpr std::int64_t copy_grain = 1 << 15;

template <std::size_t Size>
void copy_line(const std::byte* from, std::int64_t from_step, std::int64_t count, std::byte* to,
               std::int64_t to_step) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, Size);
}

template <std::size_t Size>
void fill(const std::byte* element, std::int64_t count, std::byte* to) {
  if (std::all_of(element, element + Size, [&](std::byte byte) { return byte == element[0]; })) {
    std::memset(to, static_cast<int>(element[0]), count * Size);
    return;
  }
  std::byte line[64];
  constexpr std::int64_t per_line = sizeof line / Size;
  copy_line<Size>(element, 0, per_line, line, Size);
  for (; count >= per_line; count -= per_line, to += sizeof line) std::memcpy(to, line, sizeof line);
  std::memcpy(to, line, count * Size);
}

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
      if (from_step == 0 && to_step == bytes) return fill<Size>(source, count, target);
      copy_line<Size>(source, from_step, count, target, to_step);
    });
  });
}

/// Where the elements are neighbours along axis `near` in the source and `far` in the target, the copy goes
/// in strips, so that both sides use whole cache lines.
template <std::size_t Size>
void transpose(Shape shape, std::size_t near, std::size_t far, const std::byte* from,
               const Strides& from_strides, std::byte* to, const Strides& to_strides) {
  constexpr auto bytes = static_cast<std::int64_t>(Size);
  constexpr std::int64_t side = 32;
  const std::int64_t rows = std::exchange(shape[near], 1);
  const std::int64_t columns = std::exchange(shape[far], 1);
  const std::int64_t strips = (rows + side - 1) / side;
  const std::int64_t from_pitch = from_strides[far] * bytes;
  const std::int64_t to_pitch = to_strides[near] * bytes;
  const StridedWalk<2> planes(shape, {&from_strides, &to_strides});
  const std::int64_t grain = 1 + copy_grain / (std::min(side, rows) * columns);
  parallel_for(element_count(shape) * strips, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t strip = begin; strip < end; ++strip) {
      const std::int64_t first = strip % strips * side;
      const std::int64_t height = std::min(side, rows - first);
      planes.runs(strip / strips, strip / strips + 1, [&](std::int64_t, const auto& offsets, std::int64_t) {
        const std::byte* source = from + (offsets[0] + first) * bytes;
        std::byte* target = to + offsets[1] * bytes + first * to_pitch;
        for (std::int64_t column = 0; column < columns; column += side) {
          // Through a square of its own, since rows a power of two apart evict one another.
          std::byte square[side][side * Size];
          const std::int64_t width = std::min(side, columns - column);
          for (std::int64_t j = 0; j < width; ++j) {
            std::memcpy(square[j], source + (column + j) * from_pitch, height * Size);
          }
          for (std::int64_t i = 0; i < height; ++i) {
            copy_line<Size>(&square[0][i * Size], side * bytes, width, target + i * to_pitch + column * bytes,
                            bytes);
          }
        }
      });
    }
  });
}

/// A long axis along which the elements are neighbours, or the rank if there is none.
std::size_t dense_axis(const Shape& shape, const Strides& strides) {
  std::size_t axis = 0;
  while (axis < shape.size() && (strides[axis] != 1 || shape[axis] < 8)) ++axis;
  return axis;
}

template <std::size_t Size>
void copy(const Shape& shape, const std::byte* from, const Strides& from_strides, std::byte* to,
          const Strides& to_strides) {
  const std::int64_t size = element_count(shape);
  const std::size_t near = dense_axis(shape, from_strides);
  const std::size_t far = dense_axis(shape, to_strides);
  if (size > 0 && near != far && std::max(near, far) < shape.size() && std::abs(from_strides[far]) > 1) {
    return transpose<Size>(shape, near, far, from, from_strides, to, to_strides);
  }
  copy_runs<Size>(StridedWalk<2>(shape, {&from_strides, &to_strides}), size, from, to);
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
  with_width(element_size, [&](auto bits) { copy<sizeof bits>(shape, from, from_strides, to, to_strides); });
}

}  // namespace halfulp
