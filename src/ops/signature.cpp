#include "ops/signature.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "ops/idioms.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using Kind = Parameter::Kind;

std::int64_t place_of_choice(std::string_view operation, const Parameter& parameter,
                             const Attribute::Setting& given) {
  const auto& choices = parameter.choices;
  const auto* name = std::get_if<std::string>(&given);
  const auto* number = std::get_if<std::int64_t>(&given);
  const std::int64_t place = name != nullptr     ? std::ranges::find(choices, *name) - choices.begin()
                             : number != nullptr ? *number
                                                 : -1;
  if (place >= 0 && place < std::ssize(choices)) return place;
  throw ValueError(fmt::format("{}: unknown {}{}; use one of {}", operation, parameter.name,
                               name != nullptr ? " " + in_quotes(*name) : "", fmt::join(choices, ", ")));
}

Attribute::Setting checked(std::string_view operation, const Parameter& parameter,
                           const Attribute::Setting& given) {
  if (!parameter.choices.empty()) return place_of_choice(operation, parameter, given);
  const auto* whole = std::get_if<std::int64_t>(&given);
  const auto require = [&](bool holds, const char* kind) {
    if (!holds) throw DTypeError(fmt::format("{}: {} must be {}", operation, parameter.name, kind));
    return given;
  };
  switch (parameter.kind) {
    case Kind::integer: return require(whole != nullptr, "an integer");
    case Kind::flag: return require(whole != nullptr && (*whole == 0 || *whole == 1), "true or false");
    case Kind::real:
      if (whole != nullptr) return static_cast<double>(*whole);
      return require(std::holds_alternative<double>(given), "a number");
    case Kind::integers:
      return require(whole != nullptr || std::holds_alternative<Shape>(given), "a list of integers");
    case Kind::dtype:
    case Kind::choice:
    case Kind::text: return require(std::holds_alternative<std::string>(given), "text");
    case Kind::value:
    case Kind::operand:
    case Kind::indices:
    case Kind::list:
    case Kind::rest: break;
  }
  return require(false, "given among the operands");
}

Attributes completed(std::string_view operation, const std::vector<Parameter>& parameters,
                     const Attributes& given) {
  Attributes all;
  std::vector<std::string_view> names;
  for (const Parameter& parameter : parameters) {
    const auto found = std::ranges::find(given, parameter.name, &Attribute::name);
    const std::string name(parameter.name);
    if (found != given.end()) all.push_back({name, checked(operation, parameter, found->value)});
    if (parameter.is_operand()) continue;
    names.push_back(parameter.name);
    if (found != given.end()) continue;
    if (!parameter.optional) throw UsageError(fmt::format("{}: it needs the attribute {}", operation, name));
    if (parameter.fallback) all.push_back({name, checked(operation, parameter, *parameter.fallback)});
  }
  for (const Attribute& attribute : given) {
    if (std::ranges::count(parameters, attribute.name, &Parameter::name) > 0) continue;
    throw UsageError(fmt::format("{}: there is no attribute {}; it has [{}]", operation,
                                 in_quotes(attribute.name), fmt::join(names, ", ")));
  }
  return all;
}

std::vector<GivenOperand> completed(std::string_view operation, const std::vector<Parameter>& parameters,
                                    std::vector<GivenOperand> operands) {
  std::size_t position = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.kind == Kind::list || parameter.kind == Kind::rest) {
      if (std::ranges::all_of(operands, [](const GivenOperand& each) { return each.has_value(); }))
        return operands;
      throw ShapeError(fmt::format("{}: none of its {} may be absent", operation, parameter.name));
    }
    if (!parameter.is_operand()) continue;
    if (position == operands.size()) operands.emplace_back();
    GivenOperand& operand = operands[position++];
    if (!operand && parameter.fallback) operand = std::get<double>(*parameter.fallback);
    if (!operand && !parameter.optional) {
      throw ShapeError(fmt::format("{}: it needs the operand {}", operation, parameter.name));
    }
  }
  if (operands.size() > position) {
    throw ShapeError(fmt::format("{}: takes {} operands, but got {}", operation, position, operands.size()));
  }
  return operands;
}

}  // namespace

Parameter Parameter::or_absent() const {
  Parameter changed = *this;
  changed.optional = true;
  return changed;
}

Parameter Parameter::or_else(Attribute::Setting setting) const {
  Parameter changed = or_absent();
  changed.fallback = std::move(setting);
  return changed;
}

Parameter Parameter::by_keyword() const {
  Parameter changed = *this;
  changed.keyword_only = true;
  return changed;
}

Parameter parameters::integer(std::string_view name, std::int64_t fallback) {
  return integer(name).or_else(fallback);
}

Parameter parameters::flag(std::string_view name, bool fallback) {
  return Parameter{name, Kind::flag}.or_else(std::int64_t{fallback});
}

Parameter parameters::choice(std::string_view name, std::vector<std::string_view> choices) {
  Parameter made(name, Kind::choice);
  made.choices = std::move(choices);
  return made;
}

Parameter parameters::reduction() { return choice("reduction", {"none", "mean", "sum"}).or_else("mean"); }

std::vector<Parameter> parameters::with_window(std::vector<Parameter> before,
                                               const std::vector<Parameter>& after, bool has_size) {
  const auto each = [](std::string_view name, std::int64_t fallback) {
    return integers(name).or_else(fallback);
  };
  if (has_size) before.push_back(integers("size"));
  before.insert(before.end(), {has_size ? integers("stride").or_absent() : each("stride", 1),
                               each("padding", 0), each("dilation", 1)});
  before.insert(before.end(), after.begin(), after.end());
  before.push_back(integers("pad_after").or_absent().by_keyword());
  return before;
}

Arguments::Arguments(std::string_view operation, const std::vector<Parameter>& parameters,
                     std::vector<GivenOperand> operands, const Attributes& attributes)
    : operation_(operation),
      operands_(completed(operation, parameters, std::move(operands))),
      attributes_({}, completed(operation, parameters, attributes)) {}

const Value& Arguments::operator[](std::size_t position) const {
  const GivenOperand& operand = operands_.at(position);
  if (operand && operand->value()) return *operand->value();
  throw DTypeError(fmt::format("{}: expected a Value of halfulp, but got {}", operation_,
                               operand ? fmt::format("{}", operand->number()) : "nothing"));
}

std::optional<Value> Arguments::optional(std::size_t position) const {
  return operands_.at(position) ? std::optional((*this)[position]) : std::nullopt;
}

Values Arguments::values() const {
  std::size_t count = operands_.size();
  while (count > 0 && !operands_[count - 1]) --count;
  Values all;
  for (std::size_t i = 0; i < count; ++i) {
    all.push_back(operands_[i] || i == 0 ? (*this)[i] : idioms::number(all[0], 1));
  }
  return all;
}

bool Arguments::has(std::string_view name) const {
  return std::ranges::count(attributes(), name, &Attribute::name) > 0;
}

Window Arguments::window() const {
  const auto each = [&](std::string_view name) { return integers(name, (*this)[0].rank() - 2); };
  return {has("size") ? each("size") : Shape(), each(has("stride") ? "stride" : "size"), each("dilation"),
          each("padding"), each(has("pad_after") ? "pad_after" : "padding")};
}

Shape Arguments::integers(std::string_view name, std::int64_t count) const {
  const auto* single =
      std::get_if<std::int64_t>(&std::ranges::find(attributes(), name, &Attribute::name)->value);
  return single != nullptr ? Shape(std::max<std::int64_t>(count, 0), *single) : attributes_.integers(name);
}

}  // namespace halfulp
