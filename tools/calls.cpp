#include "calls.hpp"

#include <cmath>

#include <fmt/format.h>

#include "tensor/overloaded.hpp"

namespace halfulp::tools {
namespace {

using Kind = Parameter::Kind;

std::string default_of(const Parameter& parameter) {
  if (!parameter.fallback) return "None";
  return std::visit(Overloaded{[&](std::int64_t whole) -> std::string {
                                 if (parameter.kind != Kind::flag) return std::to_string(whole);
                                 return whole != 0 ? "True" : "False";
                               },
                               [](double real) { return std::isinf(real) ? "inf" : fmt::format("{}", real); },
                               [](const Shape& list) { return fmt::format("({})", fmt::join(list, ", ")); },
                               [](const std::string& text) { return fmt::format("\"{}\"", text); }},
                    *parameter.fallback);
}

std::string type_of(const Parameter& parameter) {
  std::string choices = fmt::format("Literal[\"{}\"]", fmt::join(parameter.choices, "\", \""));
  switch (parameter.kind) {
    case Kind::value:
    case Kind::operand:
    case Kind::indices:
    case Kind::rest: return parameter.choices.empty() ? "Operand" : "Operand | " + choices;
    case Kind::list: return "Sequence[Operand]";
    case Kind::integer: return "int";
    case Kind::flag: return "bool";
    case Kind::real: return "float";
    case Kind::integers: return "int | Sequence[int]";
    case Kind::dtype: return "DTypeLike";
    case Kind::text: return "str";
    case Kind::choice: break;
  }
  return choices;
}

}  // namespace

std::string call_of(const Definition& definition, bool typed) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  std::vector<std::string> texts;
  // Python allows a default only after the last parameter that must be given in its place.
  std::size_t required = parameters.size();
  while (required > 0 && parameters[required - 1].optional) --required;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (parameter.keyword_only && !parameters[i - 1].keyword_only) texts.emplace_back("*");
    std::string text = fmt::format("{}{}", parameter.kind == Kind::rest ? "*" : "", parameter.name);
    const bool may_be_none = parameter.optional && !parameter.fallback;
    if (typed) text += ": " + type_of(parameter) + (may_be_none ? " | None" : "");
    if (i >= required) text += (typed ? " = " : "=") + default_of(parameter);
    texts.push_back(std::move(text));
  }
  return fmt::format("{}({})", definition.name, fmt::join(texts, ", "));
}

}  // namespace halfulp::tools
