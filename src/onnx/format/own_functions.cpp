#include "onnx/format/own_functions.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include <fmt/format.h>

namespace halfulp::onnx {

using namespace primitive;

namespace {

constexpr std::string_view conv_tag = "padded_conv_";

/// The side and the groups, then six numbers for each axis. Without padding the formula is exact, and needs
/// no tag; with it, the formula would multiply the padding by an infinite weight.
std::string tag_of_conv(const Conv& form) {
  const Window& w = form.window;
  const Shape none(w.size.size());
  if (w.pad_before == none && w.pad_after == none) return "";
  Shape numbers{static_cast<std::int64_t>(form.side), form.groups};
  for (std::size_t i = 0; i < w.size.size(); ++i) {
    numbers.insert(numbers.end(), {w.size[i], w.stride[i], w.dilation[i], w.pad_before[i], w.pad_after[i],
                                   form.image_extents[i]});
  }
  return fmt::format("{}{}", conv_tag, fmt::join(numbers, "_"));
}

std::optional<Primitive> conv_tagged(std::string text) {
  std::ranges::replace(text, '_', ' ');
  std::istringstream stream(text);
  Shape numbers;
  for (std::int64_t number = 0; stream >> number;) numbers.push_back(number);
  if (numbers.size() % 6 != 2 || numbers[0] < 0 || numbers[0] > 2) return std::nullopt;
  Conv form{static_cast<Conv::Side>(numbers[0]), {}, numbers[1], {}};
  Window& w = form.window;
  for (auto next = numbers.begin() + 2; next != numbers.end();) {
    for (Shape* list : {&w.size, &w.stride, &w.dilation, &w.pad_before, &w.pad_after, &form.image_extents}) {
      list->push_back(*next++);
    }
  }
  return form;
}

}  // namespace

std::string own_function(std::string_view tag, std::size_t number) {
  std::string plain(tag);
  std::ranges::replace_if(plain, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return fmt::format("{}.{}_{}", own_domain, plain, number);
}

std::string_view tag_of(std::string_view op_type) {
  if (!op_type.starts_with(std::string(own_domain) + ".")) return {};
  op_type.remove_prefix(own_domain.size() + 1);
  return op_type.substr(0, op_type.rfind('_'));
}

std::string rule_function(std::string_view recipe, std::size_t operand) {
  return fmt::format("{}_rule_{}", recipe, operand);
}

std::string lost_rule_function(std::string_view recipe, std::size_t operand) {
  return fmt::format("{}_lost_{}", recipe, operand);
}

std::string tag_of(const Primitive& primitive) {
  if (const auto* cast = std::get_if<Cast>(&primitive)) {
    const bool saturates = cast->mode == Cast::Mode::saturating && is_floating(cast->dtype);
    return saturates ? fmt::format("saturate_{}", name_of(cast->dtype)) : "";
  }
  if (const auto* conv = std::get_if<Conv>(&primitive)) return tag_of_conv(*conv);
  const bool tagged = primitive == Primitive(Zip{Binary::mod}) || std::holds_alternative<Map>(primitive) ||
                      std::holds_alternative<StopGradient>(primitive);
  return tagged ? std::string(name_of(primitive)) : "";
}

std::optional<Primitive> primitive_tagged(std::string_view tag) {
  if (tag.starts_with(conv_tag)) return conv_tagged(std::string(tag.substr(conv_tag.size())));
  std::vector<Primitive> candidates{StopGradient{}, Zip{Binary::mod}};
  for (int i = 0; i < unary_count; ++i) candidates.emplace_back(Map{static_cast<Unary>(i)});
  for (const DType dtype : all_dtypes) {
    if (is_floating(dtype)) candidates.emplace_back(Cast{dtype, Cast::Mode::saturating});
  }
  const auto found = std::ranges::find(candidates, tag, [](const Primitive& each) { return tag_of(each); });
  return found == candidates.end() ? std::nullopt : std::optional(*found);
}

}  // namespace halfulp::onnx
