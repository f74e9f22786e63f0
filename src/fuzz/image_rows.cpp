// Operations that read an image between its elements.
#include <halfulp/apply.hpp>

#include "fuzz/catalogue.hpp"

namespace halfulp::fuzzing {
namespace {

Value small_image(Draw& d) {
  return floats_shaped(d, {1, d.between(1, 2), d.between(1, 2), d.between(2, 3)});
}

Value resizing(Draw& d, std::string_view name) {
  const Value x = small_image(d);
  const Shape size{d.between(1, 3), d.one_of<std::int64_t>({1, 4, 5})};
  return halfulp::apply(name, {x},
                        {{"size", size},
                         {"coordinates", d.between(0, 3)},
                         {"antialias", d.between(0, 1)},
                         {"exclude_outside", d.between(0, 1)}});
}

Value sampling(Draw& d) {
  const Value x = small_image(d);
  const Value grid = beside(d, x, {1, 1, d.between(1, 2), 2}, {-2, 2});
  return halfulp::apply(
      "grid_sample", {x, grid},
      {{"mode", d.between(0, 2)}, {"padding", d.between(0, 2)}, {"align_corners", d.between(0, 1)}});
}

Value affine(Draw& d) {
  const Value theta = floats_shaped(d, {1, 2, 3});
  return halfulp::apply("affine_grid", {theta},
                        {{"size", list_between(d, 2, 1, 3)}, {"align_corners", d.between(0, 1)}});
}

Value deforming(Draw& d) {
  const Value x = small_image(d);
  Values operands{x, beside(d, x, {1, x.extent(1), 1, 2})};
  operands.push_back(beside(d, x, {1, 4, x.extent(2), x.extent(3) - 1}, {-2, 2}));
  if (d.flag()) {
    operands.push_back(beside(d, x, {1}));
    operands.push_back(beside(d, x, {1, 2, x.extent(2), x.extent(3) - 1}));
  }
  return halfulp::apply("deform_conv", operands);
}

Value aligning(Draw& d) {
  const Value x = small_image(d);
  const Values operands{x, beside(d, x, {1, 4}, {0, 2}), d.of_type({i64, {1}}, {0, 0})};
  return halfulp::apply(
      "roi_align", operands,
      {{"size", list_between(d, 2, 1, 2)}, {"samples", d.between(1, 2)}, {"half_pixel", d.between(0, 1)}});
}

}  // namespace

std::vector<FuzzOperation> image_rows() {
  return {{"resize_linear", [](Draw& d) { return resizing(d, "resize_linear"); }},
          {"resize_cubic", [](Draw& d) { return resizing(d, "resize_cubic"); }},
          {"grid_sample", sampling},
          {"affine_grid", affine},
          {"deform_conv", deforming},
          {"roi_align", aligning}};
}

}  // namespace halfulp::fuzzing
