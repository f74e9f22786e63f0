#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <halfulp/nn.hpp>

#include "onnx/import/importer.hpp"

namespace halfulp::onnx {

using std::int64_t;

/// One ONNX node, as its lowering sees it. Whatever is missing or of the wrong kind is refused.
class Site {
 public:
  Site(Importer& importer, const NodeData& node, const Scope& scope);

  const NodeData& node() const { return node_; }
  const std::string& op_type() const { return node_.op_type; }
  int64_t opset() const { return scope_.opset; }

  // Inputs, by position.
  const Items& items() const { return items_; }
  bool has(std::size_t input) const;
  const Value& operator[](std::size_t input) const;
  /// The same, with a rank in [least, most].
  const Value& ranked(std::size_t input, int64_t least, int64_t most) const;
  OptionalValue maybe(std::size_t input) const;
  const Sequence& sequence(std::size_t input) const;
  /// At least one.
  Values tensors() const;
  bool wants(std::size_t output) const;

  // The values of inputs, computed now. The network then holds for those values only.
  Tensor known(const Value& value) const;
  Shape known_integers(std::size_t input) const;
  std::vector<double> known_reals(std::size_t input) const;
  /// Of an input with one element.
  int64_t known_integer(std::size_t input) const;
  double known_real(std::size_t input) const;

  // Attributes. Those without a default are required.
  const AttributeValue* attribute(std::string_view name) const;
  bool has(std::string_view name) const { return attribute(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  /// A default is rounded to f32, as a stored value is.
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name) const;
  /// One of `choices`; the first if it is absent.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Shape integers(std::string_view name, const std::optional<Shape>& otherwise = {}) const;
  /// Empty if absent.
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  const GraphData& subgraph(std::string_view name) const;
  /// The attribute, counted from zero among the axes of `x`.
  int64_t axis(const Value& x, std::optional<int64_t> otherwise = {}) const;
  /// As Cast converts: to float8 it saturates, unless the attribute `saturate` is 0.
  Value converted(const Value& x, DType dtype) const;
  /// A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Shape> listed(std::string_view name, std::size_t input) const;

  Value constant(Tensor tensor) const { return importer_.constant(std::move(tensor)); }
  /// An i64 vector.
  Value constant(const Shape& integers) const;
  /// Records a subgraph: a branch, or the body of a loop at one `iteration`.
  Items call(const GraphData& graph, const Items& arguments, std::optional<int64_t> iteration = {}) const;

  /// Records the operator `op_type` for a part of this node, whose name and outputs it keeps.
  Items as(std::string_view op_type, Items inputs, AttributeMap attributes = {}) const;
  /// Its first output.
  Value value_as(std::string_view op_type, Items inputs, AttributeMap attributes = {}) const;

  /// Refuses a malformed node.
  void require(bool condition, std::string_view what) const;
  /// Refuses a list without `count` entries in [least, 2^31), in which products of two cannot overflow.
  Shape bounded(std::string_view name, Shape list, std::size_t count, int64_t least) const;
  /// Refuses to record a step for each of too many.
  void require_unrollable(int64_t steps) const;
  [[noreturn]] void unsupported(std::string_view what, std::string_view remedy) const;

 private:
  template <class Kind>
  Kind typed(std::string_view name, const std::optional<Kind>& otherwise, std::string_view kind) const;
  Tensor known_list(std::size_t input) const;

  Importer& importer_;
  const NodeData& node_;
  const Scope& scope_;
  Items items_;
};

}  // namespace halfulp::onnx
