#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <halfulp/value.hpp>

namespace halfulp {

struct Attribute {
  using Setting = std::variant<std::int64_t, double, std::vector<std::int64_t>, std::string>;
  std::string name;
  Setting value;
};
using Attributes = std::vector<Attribute>;

/// What a recipe or its rule works from: the operands, with floats widened to f64, and the attributes.
class Call {
 public:
  Call(Values operands, Attributes attributes, DType dtype = f64)
      : operands_(std::move(operands)), attributes_(std::move(attributes)), dtype_(dtype) {}

  std::size_t size() const { return operands_.size(); }
  const Value& operator[](std::size_t operand) const;
  const Values& operands() const { return operands_; }
  /// That of the floats before they were widened. Only those that were f64 can overflow when squared.
  DType dtype() const { return dtype_; }

  const Attributes& attributes() const { return attributes_; }
  double real(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  const std::vector<std::int64_t>& integers(std::string_view name) const;
  const std::string& text(std::string_view name) const;

 private:
  Values operands_;
  Attributes attributes_;
  DType dtype_;
};

/// How one operand of a recipe gets its cotangent.
class Rule {
 public:
  using ClosedForm = std::function<Value(const Call& call, const Value& cotangent)>;

  /// By differentiating the recipe.
  Rule() = default;
  template <class Function>
    requires std::is_invocable_r_v<Value, Function, const Call&, const Value&>
  Rule(Function closed_form) : closed_form_(std::move(closed_form)) {}
  static Rule no_cotangent();

  const ClosedForm& closed_form() const { return closed_form_; }
  bool has_cotangent() const { return has_cotangent_; }

 private:
  ClosedForm closed_form_;
  bool has_cotangent_ = true;
};

/// Defines a composite operation: one node whose steps are typed f64, rounded once to the dtype of its
/// floating-point operands. The built-in composites are made the same way, and nothing is registered
/// anywhere.
///
/// `forward` and the rules are called when a new combination of types and attributes is met, possibly long
/// after the recording and on another thread. They must depend on their arguments alone.
class Recipe {
 public:
  using Forward = std::function<Value(const Call& call)>;

  /// `rules` are by operand; those left out come from differentiating `forward`.
  Recipe(std::string name, Forward forward, std::vector<Rule> rules = {});

  const std::string& name() const;
  Value operator()(const Values& operands, const Attributes& attributes = {}) const;

 private:
  struct Definition;
  class Cache;
  std::shared_ptr<const Definition> definition_;
  std::shared_ptr<Cache> cache_;
};

class Operation;
/// Those that a composite was recorded with. A primitive has none.
Attributes attributes_of(const Operation& operation);

/// The share of `cotangent` that `node`'s rule gives its operand number `operand`, recorded on their tape.
/// With `Graph::passes_cotangent`, it is all that a reverse scan needs.
Value pullback(const Value& node, std::size_t operand, const Value& cotangent);

}  // namespace halfulp
