#include "onnx/import/site.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "onnx/import/operators.hpp"
#include "tensor/formats.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {

Site::Site(Importer& importer, const NodeData& node, const Scope& scope)
    : importer_(importer), node_(node), scope_(scope) {
  for (const std::string& input : node.inputs) items_.push_back(input.empty() ? Item{} : scope.find(input));
}

void Site::require(bool condition, std::string_view what) const {
  if (condition) return;
  std::string types;
  for (const Item& item : items_) {
    if (const Value* value = std::get_if<Value>(&item)) types += ", " + to_string(value->type());
  }
  throw FileError(fmt::format("{}{}: {}; check the inputs' shapes, or export the model again",
                              printable(op_type()), types.empty() ? "" : " of" + types.substr(1), what));
}

void Site::unsupported(std::string_view what, std::string_view remedy) const {
  throw UnsupportedError(fmt::format("{}: {} is not supported; {}", printable(op_type()), what, remedy));
}

void Site::require_unrollable(int64_t steps) const {
  if (steps <= unroll_limit) return;
  throw LimitError(fmt::format("{}: {} steps are past the limit of {}; use smaller inputs", op_type(), steps,
                               unroll_limit));
}

Shape Site::bounded(std::string_view name, Shape list, std::size_t count, int64_t least) const {
  require(list.size() == count, fmt::format("{} needs {} entries, not {}", name, count, list.size()));
  for (const int64_t entry : list) {
    require(entry >= least && entry <= INT32_MAX,
            fmt::format("{} has {}, which is out of range", name, entry));
  }
  return list;
}

bool Site::has(std::size_t input) const {
  return input < items_.size() && !std::holds_alternative<std::monostate>(items_[input]);
}

const Value& Site::operator[](std::size_t input) const {
  if (!has(input)) require(false, fmt::format("input number {} is missing", input + 1));
  const Value* value = std::get_if<Value>(&items_[input]);
  if (value == nullptr) require(false, fmt::format("input number {} must be a tensor", input + 1));
  return *value;
}

const Value& Site::ranked(std::size_t input, int64_t least, int64_t most) const {
  const Value& value = (*this)[input];
  if (value.rank() >= least && value.rank() <= most) return value;
  throw ShapeError(fmt::format("{}: input number {} is {}, but needs a rank of {}", op_type(), input + 1,
                               to_string(value.shape()),
                               least == most ? std::to_string(least) : fmt::format("{} to {}", least, most)));
}

OptionalValue Site::maybe(std::size_t input) const {
  return has(input) ? OptionalValue((*this)[input]) : std::nullopt;
}

const Sequence& Site::sequence(std::size_t input) const {
  require(has(input) && std::holds_alternative<Sequence>(items_[input]), "a sequence is needed");
  return std::get<Sequence>(items_[input]);
}

Values Site::tensors() const {
  Values values{(*this)[0]};
  for (std::size_t input = 1; input < items_.size(); ++input) values.push_back((*this)[input]);
  return values;
}

bool Site::wants(std::size_t output) const {
  return output < node_.outputs.size() && !node_.outputs[output].empty();
}

Tensor Site::known(const Value& value) const {
  return importer_.value_of(value, scope_.prefix + node_.label());
}

Tensor Site::known_list(std::size_t input) const {
  require((*this)[input].size() <= unroll_limit, "a list is far too long");
  return known((*this)[input]);
}

Shape Site::known_integers(std::size_t input) const {
  require(!is_floating((*this)[input].dtype()), fmt::format("input number {} must hold integers", input + 1));
  return known_list(input).integers();
}

std::vector<double> Site::known_reals(std::size_t input) const { return known_list(input).values(); }

int64_t Site::known_integer(std::size_t input) const {
  require((*this)[input].size() == 1, fmt::format("input number {} must have one element", input + 1));
  return known_integers(input)[0];
}

double Site::known_real(std::size_t input) const {
  require((*this)[input].size() == 1, fmt::format("input number {} must have one element", input + 1));
  return known_reals(input)[0];
}

const AttributeValue* Site::attribute(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  const auto* reference = std::get_if<AttributeReference>(&found->second);
  if (reference == nullptr) return &found->second;
  require(scope_.arguments != nullptr, "an attribute refers to a function's, outside any function");
  const auto argument = scope_.arguments->find(reference->name);
  return argument == scope_.arguments->end() ? nullptr : &argument->second;
}

template <class Kind>
Kind Site::typed(std::string_view name, const std::optional<Kind>& otherwise, std::string_view kind) const {
  const AttributeValue* value = attribute(name);
  if (value == nullptr && otherwise) return *otherwise;
  if (value == nullptr) require(false, fmt::format("the attribute {} is missing", name));
  if (!std::holds_alternative<Kind>(*value)) {
    require(false, fmt::format("the attribute {} must be {}", name, kind));
  }
  return std::get<Kind>(*value);
}

int64_t Site::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return typed(name, otherwise, "an integer");
}

double Site::real(std::string_view name, double otherwise) const {
  return typed<double>(name, round_to(otherwise, f32), "a float");
}

std::string Site::text(std::string_view name) const { return typed<std::string>(name, {}, "a string"); }

std::string Site::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  std::string chosen = typed<std::string>(name, std::string(*choices.begin()), "a string");
  if (std::find(choices.begin(), choices.end(), chosen) != choices.end()) return chosen;
  unsupported(fmt::format("{} {}", name, in_quotes(chosen)),
              fmt::format("use one of {}", fmt::join(choices, ", ")));
}

Shape Site::integers(std::string_view name, const std::optional<Shape>& otherwise) const {
  return typed(name, otherwise, "a list of integers");
}

std::vector<double> Site::reals(std::string_view name) const {
  return typed<std::vector<double>>(name, std::vector<double>{}, "a list of floats");
}

std::vector<std::string> Site::texts(std::string_view name) const {
  return typed<std::vector<std::string>>(name, std::vector<std::string>{}, "a list of strings");
}

Tensor Site::tensor(std::string_view name) const { return typed<Tensor>(name, {}, "a tensor"); }

const GraphData& Site::subgraph(std::string_view name) const {
  const auto graph = typed<std::shared_ptr<GraphData>>(name, {}, "a graph");
  // Its names would belong to the caller's scope.
  if (std::holds_alternative<AttributeReference>(node_.attributes.find(name)->second)) {
    unsupported("a graph as a function's attribute", "export the model with its functions inlined");
  }
  return *graph;
}

int64_t Site::axis(const Value& x, std::optional<int64_t> otherwise) const {
  return normal_axis(op_type(), integer("axis", otherwise), x.shape());
}

std::optional<Shape> Site::listed(std::string_view name, std::size_t input) const {
  if (has(input)) return known_integers(input);
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

Value Site::constant(const Shape& integers) const {
  return constant(Tensor::of_integers({std::ssize(integers)}, integers));
}

Items Site::call(const GraphData& graph, const Items& arguments, std::optional<int64_t> iteration) const {
  const std::string prefix =
      iteration ? fmt::format("{}{}/{}/", scope_.prefix, node_.label(), *iteration) : scope_.prefix;
  return importer_.call(
      graph, {opset(), &scope_, scope_.arguments, prefix, scope_.depth + 1, scope_.repeated || iteration},
      arguments);
}

Items Site::as(std::string_view op_type, Items inputs, AttributeMap attributes) const {
  const NodeData part{node_.op_type, {}, node_.outputs, std::move(attributes), node_.name};
  Site site(importer_, part, scope_);
  site.items_ = std::move(inputs);
  return lower(op_type, site);
}

Value Site::value_as(std::string_view op_type, Items inputs, AttributeMap attributes) const {
  return std::get<Value>(as(op_type, std::move(inputs), std::move(attributes)).at(0));
}

namespace {

/// Cast to e8m0, by its own attributes.
Value to_power_of_two(const Site& n, const Value& x, DType dtype) {
  const std::string mode = n.choice("round_mode", {"up", "down", "nearest"});
  const double least = format_of(dtype).smallest_normal(), largest = format_of(dtype).largest;
  // ONNX leaves negative numbers open, and its reference drops their sign.
  const Value size = abs(cast(x, f64));
  const Value inside = n.flag("saturate", true)
                           ? minimum(maximum(size, least), largest)
                           : where((size >= least) & (size <= largest), size, std::nan(""));
  Value nearest = cast(inside, dtype);
  if (mode == "nearest") return nearest;
  const Value power = cast(nearest, f64);
  return cast(
      mode == "up" ? where(power < inside, 2.0 * power, power) : where(power > inside, 0.5 * power, power),
      dtype);
}

}  // namespace

Value Site::converted(const Value& x, DType dtype) const {
  if (format_of(dtype).is_positive) return to_power_of_two(*this, x, dtype);
  // ONNX's tests have floats wrap around in the integers that are narrower than a byte.
  if (is_sub_byte(dtype)) return cast(is_integer(dtype) && is_floating(x.dtype()) ? cast(x, i64) : x, dtype);
  if (!is_floating(dtype) || size_of(dtype) > 1 || !flag("saturate", true)) return cast(x, dtype);
  // Before opset 24 an infinity does not saturate to the fnuz formats, but gives NaN.
  const bool loses_infinity =
      opset() < 24 && !format_of(dtype).has_negative_zero && format_of(x.dtype()).has_infinity;
  return cast(loses_infinity ? where(isinf(x), std::nan(""), x) : x, dtype,
              primitive::Cast::Mode::saturating);
}

}  // namespace halfulp::onnx
