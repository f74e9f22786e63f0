#include <algorithm>

#include "fuzz/catalogue.hpp"
#include "ops/builtin.hpp"

namespace halfulp::fuzzing {
namespace {

Draw::Range range_of(const Builtin::Input& input) { return {input.low, input.high}; }

Values operands_for(Draw& d, const Builtin& builtin) {
  const std::int64_t least_rank = builtin.form == Form::product      ? 2
                                  : builtin.form == Form::along_axis ? 1
                                                                     : 0;
  const bool may_be_empty = builtin.form != Form::loss && builtin.form != Form::product;
  const Value first = d.floats(least_rank, range_of(builtin.operands[0]), may_be_empty);
  Values operands{first};
  Shape result = first.shape();
  for (const Builtin::Input& input : std::span(builtin.operands).subspan(1)) {
    if (input.optional && d.flag()) break;
    const bool is_factor = builtin.form == Form::product && operands.size() == 1;
    if (is_factor) result.back() = d.between(1, 3);
    const Shape shape = is_factor ? Shape{first.extent(-1), result.back()} : narrower(d, result);
    operands.push_back(beside(d, first, shape, range_of(input)));
  }
  return operands;
}

Values example_of(Draw& d, const Builtin& builtin) {
  const DType floats = d.floats().dtype();
  Values operands;
  for (const Shape& shape : builtin.examples[d.between(0, std::ssize(builtin.examples) - 1)]) {
    const Builtin::Input& input = builtin.operands.at(operands.size());
    operands.push_back(d.of_type({input.domain == Domain::integers ? i64 : floats, shape}, range_of(input)));
  }
  return operands;
}

Value record(Draw& d, const Builtin& builtin) {
  const Values operands = builtin.examples.empty() ? operands_for(d, builtin) : example_of(d, builtin);
  const bool has_defaults = std::ranges::all_of(builtin.attributes, &Parameter::optional);
  const std::int64_t variant = d.between(has_defaults ? 0 : 1, std::ssize(builtin.variants));
  Attributes attributes = variant > 0 ? builtin.variants[variant - 1] : Attributes();
  switch (builtin.form) {
    case Form::along_axis: attributes.push_back({"axis", any_axis(d, operands[0])}); break;
    case Form::over_axes:
      if (d.flag()) attributes.push_back({"axes", some_axes(d, operands[0])});
      attributes.push_back({"keep", d.between(0, 1)});
      break;
    case Form::loss: attributes.push_back({"reduction", d.between(0, 2)}); break;
    case Form::elementwise:
    case Form::product:
    case Form::layer: break;
  }
  return halfulp::apply(builtin.recipe.name(), operands, attributes);
}

}  // namespace

std::vector<FuzzOperation> builtin_rows(const std::vector<FuzzOperation>& written) {
  std::vector<FuzzOperation> rows;
  for (const Builtin& builtin : builtins()) {
    const std::string& name = builtin.recipe.name();
    if (std::ranges::count(written, name, &FuzzOperation::name) > 0) continue;
    if (builtin.form == Form::layer && builtin.examples.empty())
      throw UsageError(name + ": a layer's record needs examples");
    rows.push_back({name, [&builtin](Draw& d) { return record(d, builtin); }});
  }
  return rows;
}

}  // namespace halfulp::fuzzing
