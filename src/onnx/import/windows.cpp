#include <algorithm>

#include "onnx/import/operators.hpp"
#include "tensor/shape.hpp"

// Convolution and pooling.
namespace halfulp::onnx {
namespace {

std::string auto_pad(const Site& n) {
  return n.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
}
Shape spatial_extents(const Value& x) { return extents_of(x, 2, x.rank()); }

/// With the padding of `pads` alone.
Window stated_window(const Site& n, const Shape& image, const Shape& size) {
  const std::size_t rank = n.bounded("the image", image, image.size(), 0).size();
  const Shape pads = n.bounded(
      "pads", auto_pad(n) == "NOTSET" ? n.integers("pads", Shape(2 * rank)) : Shape(2 * rank), 2 * rank, 0);
  const auto middle = pads.begin() + std::ssize(image);
  return {n.bounded("kernel_shape", size, rank, 1),
          n.bounded("strides", n.integers("strides", Shape(rank, 1)), rank, 1),
          n.bounded("dilations", n.integers("dilations", Shape(rank, 1)), rank, 1),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

/// The odd element of a total goes after the image under SAME_UPPER, and otherwise before it.
int64_t share_before(const Site& n, int64_t total) {
  return std::max<int64_t>(0, auto_pad(n) == "SAME_UPPER" ? total / 2 : total - total / 2);
}

Shape kernel_of(const Site& n, const Value& x, const Value& filter) {
  n.require(x.rank() >= 3 && filter.rank() == x.rank(), "the filter needs the rank of the image, 3 or more");
  Shape size = spatial_extents(filter);
  n.require(n.integers("kernel_shape", size) == size, "kernel_shape is not that of the filter");
  return size;
}

ConvOptions options_of(const Site& n, const Window& window) {
  return {window.stride, window.dilation, window.pad_before, window.pad_after,
          n.bounded("group", {n.integer("group", 1)}, 1, 1)[0]};
}

Value transposed_convolution(const Site& n) {
  const Value& x = n[0];
  const Shape size = kernel_of(n, x, n[1]), image = spatial_extents(x);
  Window window = stated_window(n, image, size);
  const std::size_t rank = image.size();
  const Shape extra = n.bounded("output_padding", n.integers("output_padding", Shape(rank)), rank, 0);
  Shape wanted = n.integers("output_shape", Shape{});
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty()) n.bounded("output_shape", wanted, rank, 1);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || auto_pad(n).starts_with("SAME")) {
      const int64_t full = window.stride[axis] * (image[axis] - 1) + extra[axis] + span_of(window, axis);
      const int64_t total = full - (wanted.empty() ? image[axis] * window.stride[axis] : wanted[axis]);
      window.pad_before[axis] = share_before(n, total);
      window.pad_after[axis] = total - window.pad_before[axis];
    }
    window.pad_after[axis] -= extra[axis];
  }
  return conv_transpose(x, n[1], n.maybe(2), options_of(n, window));
}

Window pooling_window(const Site& n) {
  return window_of(n, spatial_extents(n.ranked(0, 3, any_rank)), n.integers("kernel_shape"));
}

/// The extents that the automatic paddings give do not depend on it.
bool ceil_mode(const Site& n) { return n.flag("ceil_mode") && auto_pad(n) == "NOTSET"; }

Items max_pooling(const Site& n) {
  const Value& x = n[0];
  const Window window = pooling_window(n);
  const Value y = max_pool(x, window, ceil_mode(n));
  if (!n.wants(1)) return {y};
  const Shape image = spatial_extents(x);
  Value within = max_pool_indices(x, window, ceil_mode(n));
  if (n.flag("storage_order")) {
    const Axes axes = axis_range(0, std::ssize(image));
    const Value column_major = permute(reshape(iota(x, element_count(image)), {image.rbegin(), image.rend()}),
                                       {axes.rbegin(), axes.rend()});
    within = gather(reshape(column_major, {element_count(image)}), within);
  }
  const Value planes =
      reshape(iota(x, x.extent(0) * x.extent(1)), joined(extents_of(x, 0, 2), Shape(image.size(), 1)));
  return {y, planes * static_cast<double>(element_count(image)) + within};
}

Value max_unpooling(const Site& n) {
  const Value& x = n.ranked(0, 3, any_rank);
  const Window window = stated_window(n, spatial_extents(x), n.integers("kernel_shape"));
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * window.stride[axis] + window.size[axis] -
                      window.pad_before[axis] - window.pad_after[axis];
  }
  // ONNX's reference reads the indices as positions in the natural shape, and runtimes in the given one.
  if (n.has(2) && n.known_integers(2) != shape) {
    n.unsupported("an output_shape that differs from the natural one", "use ScatterElements");
  }
  const Value zeros = n.constant(Tensor::filled({x.dtype(), {element_count(shape)}}, 0));
  return reshape(scatter(zeros, reshape(n[1], {x.size()}), reshape(x, {x.size()}), 0), shape);
}

int64_t order_of(const Site& n) { return n.bounded("p", {n.integer("p", 2)}, 1, 1)[0]; }

Value lp_pooling(const Site& n) {
  Window window = pooling_window(n);
  for (std::size_t axis = 0; ceil_mode(n) && axis < window.size.size(); ++axis) {
    const int64_t covered = n[0].shape()[axis + 2] + window.pad_before[axis], stride = window.stride[axis];
    const int64_t last =
        (covered + window.pad_after[axis] - span_of(window, axis) + stride - 1) / stride * stride;
    if (last < covered) window.pad_after[axis] = std::max<int64_t>(0, last + span_of(window, axis) - covered);
  }
  const Attributes attributes{{"p", order_of(n)},
                              {"size", window.size},
                              {"stride", window.stride},
                              {"dilation", window.dilation},
                              {"padding", window.pad_before},
                              {"pad_after", window.pad_after}};
  return halfulp::apply("lp_pool", {n[0]}, attributes);
}

Value global_lp_pooling(const Site& n) {
  return halfulp::apply("lp_norm", {n[0]},
                        {{"axes", axis_range(2, n[0].rank())}, {"keep", int64_t{1}}, {"p", order_of(n)}});
}

Value columns_to_image(const Site& n) {
  const Value& x = n.ranked(0, 3, 3);
  const Shape image = n.known_integers(1);
  const Window window = stated_window(n, image, n.known_integers(2));
  Shape shape{x.extent(0), x.extent(1) / element_count(window.size)};
  const Value columns = transpose(reshape(x, joined(shape, {element_count(window.size), x.extent(2)})));
  for (std::size_t axis = 0; axis < image.size(); ++axis)
    shape.push_back(window.positions(axis, image[axis]));
  return fold(reshape(columns, joined(shape, window.size)), window, image);
}

constexpr Operator window_table[] = {
    {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     +[](const Site& n) {
       return avg_pool(n[0], pooling_window(n), n.flag("count_include_pad"), ceil_mode(n));
     }},
    {"Col2Im", 3, "dilations pads strides", columns_to_image},
    {"Conv", 3, "auto_pad dilations group kernel_shape pads strides",
     +[](const Site& n) { return convolve(n, n[0], n[1], n.maybe(2)); }},
    {"ConvTranspose", 3, "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     transposed_convolution},
    {"GlobalAveragePool", 1, "", +[](const Site& n) { return global_avg_pool(n[0]); }},
    {"GlobalLpPool", 1, "p", global_lp_pooling},
    {"GlobalMaxPool", 1, "", +[](const Site& n) { return global_max_pool(n[0]); }},
    {"LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pooling},
    {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pooling},
    {"MaxUnpool", 3, "kernel_shape pads strides", max_unpooling},
};

}  // namespace

Window window_of(const Site& site, const Shape& image, const Shape& size) {
  Window window = stated_window(site, image, size);
  for (std::size_t axis = 0; auto_pad(site).starts_with("SAME") && axis < image.size(); ++axis) {
    const int64_t stride = window.stride[axis], positions = (image[axis] + stride - 1) / stride;
    const int64_t total =
        std::max<int64_t>(0, (positions - 1) * stride + span_of(window, axis) - image[axis]);
    window.pad_before[axis] = share_before(site, total);
    window.pad_after[axis] = total - window.pad_before[axis];
  }
  return window;
}

ConvOptions conv_options(const Site& site, const Value& x, const Value& filter) {
  const Shape size = kernel_of(site, x, filter);
  return options_of(site, window_of(site, spatial_extents(x), size));
}

Value convolve(const Site& site, const Value& x, const Value& filter, const OptionalValue& bias) {
  return conv(x, filter, bias, conv_options(site, x, filter));
}

Operators window_operators() { return window_table; }

}  // namespace halfulp::onnx
