#include <algorithm>
#include <bit>
#include <numeric>

#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"
#include "tensor/buffer.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using primitive::Conv;

Shape spatial(std::string_view operation, const Value& x) {
  if (x.rank() < 3) refuse_shapes(operation, {x}, "it needs a batch axis, a channel axis and spatial axes");
  return {x.shape().begin() + 2, x.shape().end()};
}

Window filter_window(std::string_view operation, const Value& x, const Value& filter,
                     const ConvOptions& options) {
  if (x.rank() != filter.rank()) refuse_shapes(operation, {x, filter}, "the filter needs the same rank");
  const Shape size = spatial(operation, filter);
  return completed({size, options.stride, options.dilation, options.pad_before, options.pad_after},
                   size.size());
}

Value per_channel(std::string_view operation, const Value& bias, const Shape& result) {
  if (bias.shape() != Shape{result[1]}) {
    refuse_shapes(operation, {bias}, "the bias needs one element for each channel of " + to_string(result));
  }
  return broadcast(along(bias, 1, std::ssize(result)), result);
}

Window unpadded(Window window) {
  window.pad_before.assign(window.size.size(), 0);
  window.pad_after = window.pad_before;
  return window;
}

/// Amounts for the last axes, as amounts for all the axes of x.
Shape for_all_axes(const Value& x, Shape amounts) {
  amounts.insert(amounts.begin(), x.rank() - std::ssize(amounts), 0);
  return amounts;
}

/// The window with the padding after it that makes room for a last partial position.
Window with_partial_positions(std::string_view operation, Window window, const Shape& extents) {
  rules::require_window(operation, window, extents);
  Window widest = window;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) widest.pad_after[axis] += window.stride[axis] - 1;
  const Shape positions = rules::window_positions(operation, widest, extents);
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    std::int64_t last_start = (positions[axis] - 1) * window.stride[axis] - window.pad_before[axis];
    if (last_start >= extents[axis]) last_start -= window.stride[axis];
    window.pad_after[axis] = std::max<std::int64_t>(0, last_start + span_of(window, axis) - extents[axis]);
  }
  return window;
}

Value pooled_max(const Value& x, const Window& given, bool ceil, bool indices) {
  return atomically(x, [&] {
    const Shape extents = spatial("max_pool", x);
    Window window = completed(given, extents.size());
    if (ceil) window = with_partial_positions("max_pool", window, extents);
    return apply_primitive(primitive::MaxPool{std::move(window), indices}, {x});
  });
}

/// For each position along one axis, the number of its taps in [first, last).
Tensor taps_within(const Window& window, std::size_t axis, std::int64_t positions, std::int64_t first,
                   std::int64_t last) {
  TensorBuffer counts({f64, {positions}});
  const std::int64_t dilation = window.dilation[axis];
  for (std::int64_t position = 0; position < positions; ++position) {
    const std::int64_t start = position * window.stride[axis] - window.pad_before[axis];
    const auto taps_before = [&](std::int64_t bound) {
      return std::clamp<std::int64_t>((bound - start + dilation - 1) / dilation, 0, window.size[axis]);
    };
    counts.set(position, static_cast<double>(taps_before(last) - taps_before(first)));
  }
  return std::move(counts).finish();
}

/// The least common multiple of whole numbers, over the power of two that brings it just below 1. Where that
/// would be long, ties are rare, and it is 1.
double common_fraction(const Tensor& counts) {
  std::uint64_t multiple = 1;
  for (const double count : counts.values()) {
    if (count > 0) multiple = std::lcm(multiple, static_cast<std::uint64_t>(count));
    if (multiple > 1 << 16) return 1;
  }
  return static_cast<double>(multiple) / static_cast<double>(std::bit_ceil(multiple));
}

Value avg_pool_recipe(const Call& call) {
  const Value& x = call[0];
  const Shape extents = spatial("avg_pool", x);
  const Window given = window_in(call, extents.size());
  const Window window =
      call.integer("ceil") != 0 ? with_partial_positions("avg_pool", given, extents) : given;
  const Shape positions = rules::window_positions("avg_pool", window, extents);

  const bool counts_padding = call.integer("count_padding") != 0;
  Value count = number(x, 1);
  double common = 1;
  bool overlaps = false;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Tensor along_axis =
        taps_within(window, axis, positions[axis], counts_padding ? -given.pad_before[axis] : 0,
                    extents[axis] + (counts_padding ? given.pad_after[axis] : 0));
    count = unsqueeze(count, {-1}) * x.constant(along_axis);
    common *= common_fraction(along_axis);
    overlaps = overlaps || window.stride[axis] < idioms::span_of(window, axis);
  }
  const auto totals = [&](const Value& terms) {
    // -0 is the one value that adds nothing to any sum.
    const Value padded =
        pad(terms, for_all_axes(x, window.pad_before), for_all_axes(x, window.pad_after), -0.0);
    const Value taps = unfold(padded, unpadded(window)), total = sum(taps, axis_range(x.rank(), taps.rank()));
    // Padding that counts is +0, which only shows in the sign of a zero sum.
    return counts_padding && padded.shape() != x.shape() ? total + 0.0 : total;
  };
  if (call.dtype() != f64)
    return overlaps && common != 1 ? divided_last(x, totals, count, number(x, common)) : totals(x) / count;
  // A sum of f64 may overflow where the average does not.
  const Value plain = totals(x) / count;
  return where(isinf(plain), totals(x * 0x1p-64) / count * 0x1p64, plain);
}

Value conv_silu_recipe(const Call& call) {
  const Window window = window_in(call, spatial("conv_silu", call[0]).size());
  return silu(
      conv(call[0], call[1], call.size() > 2 ? OptionalValue(call[2]) : std::nullopt,
           {window.stride, window.dilation, window.pad_before, window.pad_after, call.integer("groups")}));
}

}  // namespace

Value unfold(const Value& x, const Window& window) {
  return atomically(x, [&] {
    const Window full = completed(window, window.size.size());
    if (std::ssize(full.size) > x.rank()) refuse_shapes("unfold", {x}, "the window has more axes");
    rules::window_positions("unfold", full, {x.shape().end() - std::ssize(full.size), x.shape().end()});
    const Value padded = pad(x, for_all_axes(x, full.pad_before), for_all_axes(x, full.pad_after));
    return apply_primitive(primitive::Unfold{unpadded(full)}, {padded});
  });
}

Value fold(const Value& x, const Window& window, const Shape& image_extents) {
  return atomically(x, [&] {
    const Window full = completed(window, image_extents.size());
    rules::window_positions("fold", full, image_extents);
    Shape extents = image_extents, crop_before, crop_after;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      extents[axis] += full.pad_before[axis] + full.pad_after[axis];
      crop_before.push_back(-full.pad_before[axis]);
      crop_after.push_back(-full.pad_after[axis]);
    }
    const Value padded = apply_primitive(primitive::Fold{unpadded(full), std::move(extents)}, {x});
    return pad(padded, for_all_axes(padded, crop_before), for_all_axes(padded, crop_after));
  });
}

Value conv(const Value& x, const Value& filter, const OptionalValue& bias, const ConvOptions& options) {
  Recorder::require_same(x, bias.value_or(x));
  return atomically(x, filter, [&] {
    const Conv form{Conv::Side::response, filter_window("conv", x, filter, options), options.groups,
                    spatial("conv", x)};
    Values operands{x, filter};
    if (bias) operands.push_back(per_channel("conv", *bias, rules::shape(form, operands).shape));
    return apply_primitive(form, operands);
  });
}

Value conv_transpose(const Value& x, const Value& filter, const OptionalValue& bias,
                     const ConvOptions& options) {
  constexpr std::string_view name = "conv_transpose";
  Recorder::require_same(x, bias.value_or(x));
  return atomically(x, filter, [&] {
    const Window given = filter_window(name, x, filter, options);
    const Shape positions = spatial(name, x);
    Conv form{Conv::Side::image, given, options.groups, {}};
    for (Shape* amounts : {&form.window.pad_before, &form.window.pad_after}) {
      for (std::int64_t& amount : *amounts)
        amount = amount < 0 ? -std::max(amount, -(std::int64_t{1} << 31)) : amount;
    }
    rules::require_window(name, form.window, positions);

    // The primitive reaches less than a stride past the last tap. Any margin beyond that has no terms.
    Shape extents, start{0, 0};
    for (std::size_t axis = 0; axis < positions.size(); ++axis) {
      const std::int64_t before = given.pad_before[axis], after = given.pad_after[axis],
                         stride = given.stride[axis];
      std::int64_t reach = 0;
      if (__builtin_mul_overflow(positions[axis] - 1, stride, &reach) || reach < 0 ||
          reach > std::int64_t{1} << 60) {
        refuse_shapes(name, {x, filter}, "the image is empty, or the stride is too large");
      }
      reach += span_of(given, axis);
      form.window.pad_before[axis] = std::max<std::int64_t>(before, 0);
      form.window.pad_after[axis] = std::max<std::int64_t>(after, 0);
      form.image_extents.push_back(reach - form.window.pad_before[axis] - std::max(after, 1 - stride));
      if (form.image_extents.back() < 0)
        refuse_shapes(name, {x, filter}, "the padding crops more than the result has");
      extents.push_back(reach - before - after);
      start.push_back(form.window.pad_before[axis] - before);
    }
    Values operands{x, filter};
    const Shape computed = rules::shape(form, operands).shape;
    if (bias) operands.push_back(per_channel(name, *bias, computed));
    Value image = apply_primitive(form, operands);
    const Shape result = joined({computed[0], computed[1]}, extents);
    if (result == computed) return image;
    const Value margin =
        bias ? per_channel(name, *bias, result) : x.constant(Tensor::filled({x.dtype(), result}, 0));
    return update_slice(margin, image, start);
  });
}

Value max_pool(const Value& x, const Window& window, bool ceil) { return pooled_max(x, window, ceil, false); }

Value max_pool_indices(const Value& x, const Window& window, bool ceil) {
  return pooled_max(x, window, ceil, true);
}

template <>
std::vector<Builtin> builtins_of<Family::pool>() {
  using namespace parameters;
  return {layer({"avg_pool", avg_pool_recipe}, "the mean of each window of x[n, channels, ...]", {{"x"}},
                {with_window({value("x")}, {flag("ceil"), flag("count_padding").by_keyword()}, true),
                 [](const Arguments& a) {
                   return avg_pool(a[0], a.window(), a.flag("count_padding"), a.flag("ceil"));
                 }}),
          layer({"conv_silu", conv_silu_recipe}, "silu(conv(x, filter, bias))",
                {{"x"}, {"filter"}, {"bias", true}},
                {with_window({value("x"), value("filter"), value("bias").or_absent()}, {integer("groups", 1)},
                             false),
                 [](const Arguments& a) {
                   return record_builtin("conv_silu", a.values(),
                                         with_attributes_of(a.window(), {{"groups", a.integer("groups")}}));
                 }})};
}

Value avg_pool(const Value& x, const Window& window, bool count_padding, bool ceil) {
  return atomically(x, [&] {
    const Window full = completed(window, spatial("avg_pool", x).size());
    return record_builtin("avg_pool", {x},
                          with_attributes_of(full, {{"count_padding", std::int64_t{count_padding}},
                                                    {"ceil", std::int64_t{ceil}}}));
  });
}

Value global_avg_pool(const Value& x) {
  return atomically(
      x, [&] { return mean(x, axis_range(2, 2 + std::ssize(spatial("global_avg_pool", x))), true); });
}

Value global_max_pool(const Value& x) {
  return atomically(x, [&] { return max_pool(x, {.size = spatial("global_max_pool", x)}); });
}

Value upsample_nearest(const Value& x, const Shape& extents) {
  return atomically(x, [&] {
    const Shape from = spatial("upsample_nearest", x);
    if (extents.size() != from.size() || (element_count(from) == 0 && element_count(extents) != 0)) {
      refuse_shapes("upsample_nearest", {x}, "it cannot be resized to " + to_string(extents));
    }
    // One gather from the flat image, so that each element's gradient is one sum.
    TensorBuffer sources({i64, extents});
    for (std::int64_t position = 0; position < sources.size(); ++position) {
      std::int64_t source = 0, stride = 1, rest = position;
      for (std::size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) {
        __extension__ const __int128 index = rest % extents[axis];
        source += static_cast<std::int64_t>(index * from[axis] / extents[axis]) * stride;
        stride *= from[axis];
      }
      sources.set_bits(position, source);
    }
    const Value planes = reshape(x, {x.extent(0), x.extent(1), element_count(from)});
    return gather(planes, x.constant(std::move(sources).finish()), 2);
  });
}

}  // namespace halfulp
