#include "kernels/elementwise/chunk_loader.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/elementwise/convert.hpp"
#include "tensor/widths.hpp"

namespace halfulp::kernels::elementwise {
namespace {

void gather(std::size_t width, const std::byte* from, std::int64_t step, std::byte* to, std::int64_t count) {
  if (step == 1) {
    std::memcpy(to, from, count * width);
    return;
  }
  with_width(width, [=](auto bits) {
    constexpr std::int64_t size = sizeof bits;
    constexpr std::int64_t group = 64 / size;
    std::int64_t i = 0;
    if (step == 0 && count >= group) {
      std::byte pattern[group * size];
      for (std::int64_t k = 0; k < group; ++k) std::memcpy(pattern + k * size, from, size);
      for (; i + group <= count; i += group) std::memcpy(to + i * size, pattern, sizeof pattern);
    }
    for (; i < count; ++i) std::memcpy(to + i * size, from + i * step * size, size);
  });
}

template <class Wide>
void extend(DType dtype, Source from, Wide* to, std::size_t count) {
  if (is_sub_byte(dtype) && is_signed_integer(dtype)) {
    const auto sign = static_cast<int>(format_of(dtype).sign_bit());
    for (std::size_t i = 0; i < count; ++i)
      to[i] = static_cast<Wide>((*from.at<std::uint8_t>(i) ^ sign) - sign);
    return;
  }
  const auto from_each = [=]<class Element>(Element) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): i8 is a number
    for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<Wide>(*from.at<Element>(i));
  };
  with_width(size_of(dtype), [&]<class Bits>(Bits bits) {
    is_signed_integer(dtype) ? from_each(std::make_signed_t<Bits>()) : from_each(bits);
  });
}

}  // namespace

ChunkLoader::ChunkLoader(const Tensor& tensor)
    : dtype_(tensor.dtype()), data_(tensor.data()), size_(tensor.size()), period_(size_) {
  if (tensor.is_contiguous() || size_ == 0) return;
  const Shape& shape = tensor.shape();
  walk_.emplace(shape, std::array{&tensor.strides()});
  for (std::size_t axis = 0; axis < shape.size() && (shape[axis] == 1 || tensor.strides()[axis] == 0);
       ++axis) {
    period_ /= shape[axis];
  }
}

Source ChunkLoader::elements(std::int64_t begin, std::size_t count, void* buffer) const {
  const auto size = static_cast<std::int64_t>(size_of(dtype_));
  const auto length = static_cast<std::int64_t>(count);
  auto* to = static_cast<std::byte*>(buffer);
  if (!walk_) {
    if (begin + static_cast<std::int64_t>(padded(count)) <= size_) return {data_ + begin * size};
    std::memcpy(to, data_ + begin * size, count * size);
  } else {
    const std::int64_t step = walk_->step()[0];
    Source whole;
    walk_->runs(begin, begin + length, [&](std::int64_t position, const auto& offsets, std::int64_t run) {
      const std::byte* from = data_ + offsets[0] * size;
      if (run == length && step == 0) {
        gather(size, from, 0, to, block);
        whole = Source::repeating(to);
      } else if (run == length && step == 1 && count % block == 0) {
        whole = {from};
      } else {
        gather(size, from, step, to + (position - begin) * size, run);
      }
    });
    if (whole.data != nullptr) return whole;
  }
  std::memset(to + count * size, 0, (padded(count) - count) * size);
  return {to};
}

Source ChunkLoader::doubles(Kernels kernels, std::int64_t begin, std::size_t count, double* buffer,
                            void* scratch) const {
  if (dtype_ == f64) return elements(begin, count, buffer);
  const Source source = elements(begin, count, scratch);
  const std::size_t stored = source.repeats() ? block : padded(count);
  if (is_integer(dtype_)) {
    extend(dtype_, source, buffer, stored);
  } else {
    widen(kernels, dtype_, source.data, buffer, stored);
  }
  return {buffer, source.index_mask};
}

void ChunkLoader::integers(std::int64_t begin, std::size_t count, std::int64_t* to, void* scratch) const {
  extend(dtype_, elements(begin, count, scratch), to, count);
}

const double* spread(Source source, std::size_t count, double* buffer) {
  if (!source.repeats()) return source.at(0);
  const double value = *source.at(0);
  std::fill_n(buffer, padded(count), value);
  return buffer;
}

}  // namespace halfulp::kernels::elementwise
