#include <halfulp/apply.hpp>

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "ops/builtin.hpp"
#include "ops/signature.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

const Definition& definition_named(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Definition*> index;
    for (const Definition& definition : definitions()) index.emplace(definition.name, &definition);
    return index;
  }();
  if (const auto found = by_name.find(name); found != by_name.end()) return *found->second;
  throw UsageError(
      fmt::format("apply: there is no operation {}; docs/operations.md lists them", in_quotes(name)));
}

}  // namespace

const std::vector<Definition>& definitions() {
  static const std::vector<Definition> all = [] {
    std::vector<Definition> rows = plain_definitions();
    for (const Builtin& builtin : builtins()) {
      // The build writes the manual and the Python stub from this list, so it fails here.
      const std::string& name = builtin.recipe.name();
      if (builtin.summary.empty() || builtin.operands.empty() ||
          std::ranges::count(rows, name, &Definition::name) > 0) {
        throw UsageError(name + ": a composite's record needs a summary, operands and a name of its own");
      }
      rows.push_back({name, builtin.summary, signature_of(builtin)});
    }
    return rows;
  }();
  return all;
}

Values apply_given(std::string_view name, std::vector<GivenOperand> operands, const Attributes& attributes) {
  const Definition& definition = definition_named(name);
  const Arguments arguments(definition.name, definition.signature.parameters, std::move(operands),
                            attributes);
  return std::visit(Overloaded{[&](const Signature::One& record) { return Values{record(arguments)}; },
                               [&](const Signature::Two& record) {
                                 const auto [first, second] = record(arguments);
                                 return Values{first, second};
                               },
                               [&](const Signature::Many& record) { return record(arguments); }},
                    definition.signature.record);
}

Values apply_all(std::string_view name, const Values& operands, const Attributes& attributes) {
  return apply_given(name, {operands.begin(), operands.end()}, attributes);
}

Value apply(std::string_view name, const Values& operands, const Attributes& attributes) {
  if (!std::holds_alternative<Signature::One>(definition_named(name).signature.record)) {
    throw UsageError(fmt::format("{}: it has several results; call apply_all", name));
  }
  return apply_all(name, operands, attributes)[0];
}

}  // namespace halfulp
