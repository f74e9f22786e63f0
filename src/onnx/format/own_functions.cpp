#include "onnx/format/own_functions.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

namespace halfulp::onnx {

using namespace primitive;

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
  const bool tagged = primitive == Primitive(Zip{Binary::mod}) || std::holds_alternative<Map>(primitive) ||
                      std::holds_alternative<StopGradient>(primitive);
  return tagged ? std::string(name_of(primitive)) : "";
}

std::optional<Primitive> primitive_tagged(std::string_view tag) {
  std::vector<Primitive> candidates{StopGradient{}, Zip{Binary::mod}};
  for (int i = 0; i < unary_count; ++i) candidates.emplace_back(Map{static_cast<Unary>(i)});
  for (const DType dtype : {f64, f32, f16, bf16})
    candidates.emplace_back(Cast{dtype, Cast::Mode::saturating});
  const auto found = std::ranges::find(candidates, tag, [](const Primitive& each) { return tag_of(each); });
  return found == candidates.end() ? std::nullopt : std::optional(*found);
}

}  // namespace halfulp::onnx
