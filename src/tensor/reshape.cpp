#include "tensor/reshape.hpp"

namespace halfulp {

std::optional<Strides> reshaped_strides(const Shape& from, const Strides& from_strides, const Shape& to) {
  Strides strides(to.size(), 0);
  std::size_t unused = from.size();
  std::int64_t stride = 0;     // of the innermost part of the array that no new axis has taken
  std::int64_t available = 1;  // elements at that stride
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (available % to[axis] != 0) {
      --unused;
      if (from[unused] == 1) continue;
      if (available == 1) stride = from_strides[unused];
      if (from_strides[unused] != stride * available) return std::nullopt;
      available *= from[unused];
    }
    strides[axis] = stride;
    stride *= to[axis];
    available /= to[axis];
  }
  return strides;
}

}  // namespace halfulp
