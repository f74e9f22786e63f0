#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp {

Strides row_major_strides(const Shape& shape);

/// Walks N arrays of one shape in row-major order, in runs that are as long as their strides allow.
template <std::size_t N>
class StridedWalk {
 public:
  using Offsets = std::array<std::int64_t, N>;

  StridedWalk(const Shape& shape, const std::array<const Strides*, N>& strides) {
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      Axis next{shape[axis], {}};
      bool continues = !axes_.empty();
      for (std::size_t k = 0; k < N; ++k) {
        next.step[k] = (*strides[k])[axis];
        continues = continues && next.step[k] == axes_.back().step[k] * axes_.back().extent;
      }
      if (continues) {
        axes_.back().extent *= next.extent;
      } else {
        axes_.push_back(next);
      }
    }
    if (axes_.empty()) axes_.push_back({1, {}});
  }

  /// The distance between neighbours of a run in each array.
  const Offsets& step() const { return axes_[0].step; }
  std::int64_t run_length() const { return axes_[0].extent; }

  /// Calls `visit(position, offsets, count)` for each run of the positions [begin, end).
  template <class Visit>
  void runs(std::int64_t begin, std::int64_t end, const Visit& visit) const {
    while (begin < end) {
      Offsets offsets{};
      std::int64_t rest = begin;
      for (const Axis& axis : axes_) {
        for (std::size_t k = 0; k < N; ++k) offsets[k] += rest % axis.extent * axis.step[k];
        rest /= axis.extent;
      }
      // The runs along the second axis follow by addition.
      std::int64_t skipped = begin % run_length();
      std::int64_t rows = axes_.size() > 1 ? axes_[1].extent - begin / run_length() % axes_[1].extent : 1;
      while (true) {
        const std::int64_t count = std::min(run_length() - skipped, end - begin);
        visit(begin, offsets, count);
        begin += count;
        if (--rows == 0 || begin == end) break;
        for (std::size_t k = 0; k < N; ++k) offsets[k] += axes_[1].step[k] - skipped * axes_[0].step[k];
        skipped = 0;
      }
    }
  }

 private:
  struct Axis {
    std::int64_t extent;
    Offsets step;
  };
  std::vector<Axis> axes_;  // the innermost first
};

/// Copies elements of `element_size` bytes between two arrangements of `shape`.
void copy_strided(const Shape& shape, std::size_t element_size, const std::byte* from,
                  const Strides& from_strides, std::byte* to, const Strides& to_strides);

}  // namespace halfulp
