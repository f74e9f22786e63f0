#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/graph.hpp>
#include <halfulp/network.hpp>
#include <halfulp/recipe.hpp>

#include "tensor/program.hpp"

namespace halfulp {

/// A recipe at fixed operand types and attributes.
class Composite final : public Operation {
 public:
  /// A sub-network in f64. Its inputs are the operands in order, and its one output is the result.
  using Body = Network;
  using Record = std::function<Value(const Values& inputs)>;

  /// Records a body over inputs of `types`, widened.
  static Body record(const std::vector<TensorType>& types, const Conventions& conventions,
                     const Record& record);
  /// Records a body's nodes again, from `inputs`, and gives its result.
  static Value replay(const Body& body, const Values& inputs);

  /// For each input of a body, whether a cotangent of the result reaches it.
  static std::vector<bool> reached_inputs(const Body& body);

  /// The composite that a rule was made for, and which of its operands the rule serves.
  struct RuleOf {
    std::string name;
    Attributes attributes;
    std::vector<TensorType> operands;
    std::size_t operand;
  };

  struct Parts {
    std::string name;
    Attributes attributes;
    std::vector<TensorType> operands;
    Body recipe;
    /// By operand; true past its end.
    std::vector<bool> has_cotangent;
    /// The closed-form rule for an operand, over (cotangent, operands...), if it has one. Called when first
    /// needed, since a rule may use its own operation. May be null.
    std::function<std::optional<Body>(std::size_t operand)> rule;
    /// Composites that share it, their attributes and their operands are alike to any order. May be null.
    std::shared_ptr<const void> origin;
    /// Files do not keep it.
    std::optional<RuleOf> rule_of;
  };
  /// Refuses a recipe that does not fit the operands.
  explicit Composite(Parts parts);

  const Parts& parts() const { return parts_; }
  const TensorType& type() const { return type_; }
  /// The types of (cotangent, operands...).
  std::vector<TensorType> rule_inputs() const;
  /// The recipe flattened to primitives.
  const Program& program() const;

  /// Applies the rule that `derive` records, as a composite. `derive` is called once, with (cotangent,
  /// operands...) widened.
  Value derived_form(std::size_t operand, const Value& cotangent, std::span<const Value> operands,
                     const Record& derive) const;

  std::string_view name() const override { return parts_.name; }
  TensorType result_type(std::span<const Value> operands) const override;
  bool has_cotangent(std::size_t operand) const override { return parts_.has_cotangent.at(operand); }
  std::optional<Value> closed_form(std::size_t operand, const Value& cotangent,
                                   std::span<const Value> operands) const override;
  const Composite* composite() const override { return this; }

  /// What the engine took it for, on first use.
  mutable std::once_flag recognise_once;
  mutable std::shared_ptr<const void> recognised;

 private:
  /// A rule as a composite of only those of (cotangent, operands...) that it reads.
  struct Pullback {
    std::shared_ptr<const Composite> operation;  // null if there is no rule
    std::vector<std::size_t> reads;
    Value apply(const Value& cotangent, std::span<const Value> operands) const;
  };
  Pullback pullback_from(const Body& rule, std::size_t operand) const;
  const Pullback& remembered(std::optional<Pullback>& slot, std::size_t operand,
                             const std::function<std::optional<Body>()>& make) const;

  Parts parts_;
  TensorType type_;

  mutable std::mutex mutex_;
  mutable std::vector<std::optional<Pullback>> closed_, derived_;
  mutable std::unique_ptr<const Program> program_;
};

/// Whether two composites flatten to the same primitives. Their rules may differ.
bool has_same_steps(const Composite& a, const Composite& b);
/// Equal for composites that are alike to any order.
std::string identity_of(const Composite& composite);

/// The type that an operand has inside a recipe.
TensorType widened(TensorType type);

}  // namespace halfulp
