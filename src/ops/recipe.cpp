#include <halfulp/recipe.hpp>

#include <algorithm>
#include <bit>
#include <mutex>

#include <fmt/core.h>

#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

template <class Kind>
const Kind* find_attribute(const Attributes& attributes, std::string_view name) {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return std::get_if<Kind>(&attribute.value);
  }
  return nullptr;
}

template <class Kind>
const Kind& required_attribute(const Attributes& attributes, std::string_view name, const char* kind) {
  if (const Kind* value = find_attribute<Kind>(attributes, name)) return *value;
  throw NameError(fmt::format("the recipe reads the attribute {}; pass it as {}", in_quotes(name), kind));
}

bool same_attribute(const Attribute& a, const Attribute& b) {
  if (a.name != b.name) return false;
  const auto* first = std::get_if<double>(&a.value);
  const auto* second = std::get_if<double>(&b.value);
  if (first == nullptr || second == nullptr) return a.value == b.value;
  return std::bit_cast<std::uint64_t>(*first) == std::bit_cast<std::uint64_t>(*second);
}

bool was_made_for(const Composite& composite, const Values& operands, const Attributes& attributes) {
  const Composite::Parts& parts = composite.parts();
  return std::equal(operands.begin(), operands.end(), parts.operands.begin(), parts.operands.end(),
                    [](const Value& operand, const TensorType& type) { return operand.type() == type; }) &&
         std::equal(attributes.begin(), attributes.end(), parts.attributes.begin(), parts.attributes.end(),
                    same_attribute) &&
         parts.recipe.graph().conventions() == operands[0].conventions();
}

}  // namespace

const Value& Call::operator[](std::size_t operand) const {
  if (operand >= size()) {
    throw ShapeError(fmt::format("the recipe reads operand {}, but was given {} operands", operand, size()));
  }
  return operands_[operand];
}

double Call::real(std::string_view name) const {
  if (const auto* whole = find_attribute<std::int64_t>(attributes_, name)) return static_cast<double>(*whole);
  return required_attribute<double>(attributes_, name, "a number");
}

std::int64_t Call::integer(std::string_view name) const {
  return required_attribute<std::int64_t>(attributes_, name, "an integer");
}

const std::vector<std::int64_t>& Call::integers(std::string_view name) const {
  return required_attribute<std::vector<std::int64_t>>(attributes_, name, "a list of integers");
}

const std::string& Call::text(std::string_view name) const {
  return required_attribute<std::string>(attributes_, name, "text");
}

Attributes attributes_of(const Operation& operation) {
  return operation.composite() != nullptr ? operation.composite()->parts().attributes : Attributes();
}

Rule Rule::no_cotangent() {
  Rule rule;
  rule.has_cotangent_ = false;
  return rule;
}

struct Recipe::Definition : std::enable_shared_from_this<Definition> {
  Definition(std::string called, Forward recipe, std::vector<Rule> by_operand)
      : name(std::move(called)), forward(std::move(recipe)), rules(std::move(by_operand)) {}

  std::shared_ptr<const Composite> specialise(const Values& operands, const Attributes& attributes) const {
    std::vector<TensorType> types;
    for (const Value& operand : operands) types.push_back(operand.type());
    const Conventions conventions = operands[0].conventions();
    const auto real = std::ranges::find_if(types, [](const TensorType& t) { return is_floating(t.dtype); });
    const DType dtype = real == types.end() ? f64 : real->dtype;
    Composite::Body body = Composite::record(
        types, conventions, [&](const Values& inputs) { return forward(Call(inputs, attributes, dtype)); });

    std::vector<bool> has_cotangent = Composite::reached_inputs(body);
    for (std::size_t i = 0; i < std::min(rules.size(), types.size()); ++i) {
      has_cotangent[i] = rules[i].has_cotangent() && (has_cotangent[i] || rules[i].closed_form());
    }
    std::vector<TensorType> rule_inputs{body.graph().node(body.graph().id_of(body.outputs()[0])).type};
    rule_inputs.insert(rule_inputs.end(), types.begin(), types.end());
    auto rule = [self = shared_from_this(), rule_inputs, attributes, dtype,
                 conventions](std::size_t operand) -> std::optional<Composite::Body> {
      if (operand >= self->rules.size() || !self->rules[operand].closed_form()) return std::nullopt;
      return Composite::record(rule_inputs, conventions, [&](const Values& inputs) {
        return self->rules[operand].closed_form()(Call({inputs.begin() + 1, inputs.end()}, attributes, dtype),
                                                  inputs[0]);
      });
    };
    return std::make_shared<const Composite>(Composite::Parts{name, attributes, std::move(types),
                                                              std::move(body), std::move(has_cotangent),
                                                              std::move(rule), shared_from_this()});
  }

  std::string name;
  Forward forward;
  std::vector<Rule> rules;
};

/// The latest specialisations, so that repeated layers and repeated scans record and compile a recipe once.
class Recipe::Cache {
 public:
  std::shared_ptr<const Composite> find(const Values& operands, const Attributes& attributes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const auto& entry) { return was_made_for(*entry, operands, attributes); });
    if (found == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front();
  }

  void add(std::shared_ptr<const Composite> composite) {
    std::shared_ptr<const Composite> evicted;  // destroyed after the lock is released
    const std::lock_guard lock(mutex_);
    entries_.insert(entries_.begin(), std::move(composite));
    if (entries_.size() <= capacity) return;
    evicted = std::move(entries_.back());
    entries_.pop_back();
  }

 private:
  static constexpr std::size_t capacity = 32;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const Composite>> entries_;  // the most recent first
};

Recipe::Recipe(std::string name, Forward forward, std::vector<Rule> rules)
    : definition_(std::make_shared<Definition>(std::move(name), std::move(forward), std::move(rules))),
      cache_(std::make_shared<Cache>()) {
  if (!definition_->forward) throw UsageError("a recipe needs a forward function");
}

const std::string& Recipe::name() const { return definition_->name; }

Value Recipe::operator()(const Values& operands, const Attributes& attributes) const {
  if (operands.empty()) throw ShapeError(printable(name()) + ": there are no operands");
  return atomically(operands[0], [&] {
    // Inside a recipe nothing is shared: a rule that used its own composite would own it, and neither be
    // freed.
    const bool shared = !Recorder::of(operands[0]).is_recipe();
    std::shared_ptr<const Composite> composite = shared ? cache_->find(operands, attributes) : nullptr;
    if (!composite) {
      composite = definition_->specialise(operands, attributes);
      if (shared) cache_->add(composite);
    }
    return Recorder::apply(std::move(composite), operands);
  });
}

}  // namespace halfulp
