#include "kernels/sums/matrix.hpp"

#include <algorithm>
#include <cstring>

#include "tensor/buffer.hpp"
#include "tensor/widths.hpp"

namespace halfulp::kernels::sums {

using std::int64_t;

void OffsetMap::push(Axis axis) {
  for (Axis& outer : axes_) outer.inner *= axis.extent;
  count_ *= axis.extent;
  axes_.push_back(std::move(axis));
}

void OffsetMap::append(int64_t extent, int64_t stride) {
  if (extent == 1) return;
  if (extent > 0 && count_ > 0 && !axes_.empty() && axes_.back().offsets.empty() &&
      step() == stride * extent) {
    const int64_t outer = axes_.back().extent;
    axes_.pop_back();
    for (Axis& axis : axes_) axis.inner /= outer;
    count_ /= outer;
    extent *= outer;
  }
  push({extent, stride});
}

void OffsetMap::append(std::vector<int64_t> offsets) {
  const int64_t extent = std::ssize(offsets);
  const int64_t stride = extent > 1 ? offsets[1] - offsets[0] : 0;
  for (int64_t i = 2; i < extent; ++i) {
    if (offsets[i] - offsets[i - 1] != stride) return push({extent, 0, std::move(offsets)});
  }
  if (extent > 0) origin_ += offsets[0];
  append(extent, stride);
}

int64_t OffsetMap::at(int64_t number) const {
  int64_t offset = origin_;
  for (const Axis& axis : axes_) {
    if (axis.inner == 1) return offset + axis.at(number);
    offset += axis.at(number / axis.inner);
    number %= axis.inner;
  }
  return offset;
}

void OffsetMap::fill(int64_t begin, int64_t count, int64_t* offsets) const {
  if (count == 0) return;
  if (axes_.empty()) {
    *offsets = origin_;
  } else {
    fill(0, origin_, begin, begin + count, offsets);
  }
}

void OffsetMap::fill(std::size_t axis, int64_t start, int64_t begin, int64_t end, int64_t*& offsets) const {
  const Axis& own = axes_[axis];
  if (axis + 1 < axes_.size()) {
    const int64_t inner = own.inner;
    const int64_t* pattern = nullptr;  // the first whole stretch, of which the later ones are shifted copies
    int64_t pattern_start = 0;
    for (int64_t i = begin == 0 ? 0 : begin / inner; i * inner < end; ++i) {
      const int64_t first = std::max<int64_t>(begin - i * inner, 0);
      const int64_t last = std::min(end - i * inner, inner);
      if (pattern != nullptr) {
        const int64_t shift = own.at(i) - pattern_start;
        offsets = std::transform(pattern, pattern + last, offsets, [shift](int64_t x) { return x + shift; });
        continue;
      }
      if (last - first == inner) {
        pattern = offsets;
        pattern_start = own.at(i);
      }
      fill(axis + 1, start + own.at(i), first, last, offsets);
    }
    return;
  }
  int64_t* next = offsets;
  if (own.offsets.empty()) {
    const int64_t stride = own.stride;
#pragma GCC unroll 4
    for (int64_t i = begin; i < end; ++i) *next++ = start + i * stride;
  } else {
    for (int64_t i = begin; i < end; ++i) *next++ = start + own.offsets[i];
  }
  offsets = next;
}

OffsetList::OffsetList(const OffsetMap& index, int64_t begin, int64_t length) : count(length) {
  index.fill(begin, count, offsets);
  repeated = index.is_even() && index.step() == 0;
  const int64_t run = index.run_length();
  if (run == 1) {
    find_runs();
    return;
  }
  for (int64_t end = run - begin % run; end < count; end += run)
    run_ends[runs++] = static_cast<std::int16_t>(end);
  run_ends[runs++] = static_cast<std::int16_t>(count);
}

OffsetList::OffsetList(const int64_t* list, int64_t length) : count(length) {
  std::copy_n(list, count, offsets);
  find_runs();
}

OffsetList::OffsetList(const OffsetList& whole, int64_t begin, int64_t length)
    : count(length), repeated(whole.repeated) {
  std::copy_n(whole.offsets + begin, count, offsets);
  if (whole.runs > 1) {
    find_runs();
  } else {
    run_ends[runs++] = static_cast<std::int16_t>(count);
  }
}

void OffsetList::find_runs() {
  int64_t found = 0;
  for (int64_t i = 1; i < count; ++i) {
    run_ends[found] = static_cast<std::int16_t>(i);
    found += offsets[i] != offsets[i - 1] + 1 ? 1 : 0;
  }
  run_ends[found] = static_cast<std::int16_t>(count);
  runs = found + 1;
}

namespace {

template <class Element>
void read_line(const Element* line, const OffsetMap& depth, int64_t begin, int64_t count, double* to) {
  if (depth.is_even()) {
    const Element* from = line + depth.at(begin);
    for (int64_t i = 0, step = depth.step(); i < count; ++i) to[i] = value_of(from[i * step]);
    return;
  }
  constexpr int64_t chunk = 512;
  int64_t offsets[chunk];
  for (int64_t done = 0; done < count; done += chunk) {
    const int64_t length = std::min(chunk, count - done);
    depth.fill(begin + done, length, offsets);
    for (int64_t i = 0; i < length; ++i) to[done + i] = value_of(line[offsets[i]]);
  }
}

}  // namespace

float value_of(HalfFloat x) {
  const auto bits = static_cast<std::uint32_t>(x);
  const std::uint32_t magnitude = bits & 0x7fff;
  const std::uint32_t rebias = magnitude < 0x7c00 ? 112 : 224;  // the highest exponent stays the highest
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + (rebias << 23));
  return bits == magnitude ? value : -value;
}

void Matrix::read(int64_t offset, int64_t begin, int64_t count, double* to) const {
  if (count == 0) return;
  with_element(tensor.dtype(), [&]<class Element>(Element) {
    read_line(elements_of<Element>(tensor) + offset, depth, begin, count, to);
  });
}

void write_places(const std::byte* from, std::size_t size, const OffsetList& places, std::byte* to) {
  if (places.runs * 8 <= places.count) {
    for (int64_t run = 0, begin = 0; run < places.runs; begin = places.run_ends[run++]) {
      std::memcpy(to + places.offsets[begin] * size, from + begin * size,
                  (places.run_ends[run] - begin) * size);
    }
    return;
  }
  with_width(size, [=, offsets = &places.offsets[0], count = places.count](auto bits) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + offsets[i] * sizeof bits, from + i * sizeof bits, sizeof bits);
  });
}

}  // namespace halfulp::kernels::sums
