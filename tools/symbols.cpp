#include "symbols.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "tensor/overloaded.hpp"

namespace halfulp::tools {
namespace {

/// The numbers that a constant may be, as text, by their symbols.
std::map<std::string, std::string> meanings_in(const Example& example) {
  std::map<std::string, std::string> meanings;
  const auto add = [&](const std::string& symbol, auto number) {
    meanings[symbol] = fmt::format("{}", number);
  };
  if (element_count(example.result) > 0)
    add("n", element_count(example.operand) / element_count(example.result));
  for (const Attribute& attribute : example.attributes) {
    const auto add_count = [&](const Shape& axes) {
      if (attribute.name != "axes") return;
      std::int64_t count = 1;
      for (const std::int64_t axis : axes) count *= example.operand.at(axis);
      add("n", count);
    };
    std::visit(Overloaded{add_count, [&](const auto& value) { add(attribute.name, value); }},
               attribute.value);
  }
  return meanings;
}

}  // namespace

std::vector<std::string> symbols_of(std::vector<Example> examples) {
  const Outline shown = examples.at(0).outline;
  std::erase_if(examples, [&](const Example& other) {
    return other.outline.steps != shown.steps || other.outline.constants.size() != shown.constants.size() ||
           element_count(other.operand) == 0;
  });
  std::vector<std::map<std::string, std::string>> meanings;
  std::ranges::transform(examples, std::back_inserter(meanings), meanings_in);

  std::vector<std::string> symbols = shown.constants;
  std::map<std::vector<std::string>, std::string> unnamed;
  for (std::size_t place = 0; place < symbols.size() && !examples.empty(); ++place) {
    std::vector<std::string> values;
    values.reserve(examples.size());
    for (const Example& example : examples) values.push_back(example.outline.constants[place]);
    if (std::ranges::count(values, values[0]) == std::ssize(values) || symbols[place] == "table") continue;
    const auto follows = [&](const auto& meaning) {
      return std::ranges::equal(meanings, values, {},
                                [&](auto& of_example) { return of_example[meaning.first]; });
    };
    const auto found = std::ranges::find_if(meanings[0], follows);
    symbols[place] = found != meanings[0].end()
                         ? found->first
                         : unnamed.try_emplace(values, fmt::format("k{}", unnamed.size() + 1)).first->second;
  }
  return symbols;
}

}  // namespace halfulp::tools
