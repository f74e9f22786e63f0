#include <algorithm>
#include <atomic>

#include <fmt/core.h>

#include "c/boundary.hpp"
#include "c/handles.hpp"
#include "ops/signature.hpp"
#include "tensor/text.hpp"

using namespace halfulp;
using namespace halfulp::c;

/// A `halfulp_value` is the tape's serial number, over a place in its list. So one of another tape is
/// refused, even after that tape is freed.
struct halfulp_tape {
  Tape tape;

  halfulp_value add(const Operand& operand) {
    operands_.push_back(operand);
    return std::uint64_t{serial_} << 32 | operands_.size();
  }

  GivenOperand operand(halfulp_value value) const {
    if (value == HALFULP_ABSENT) return std::nullopt;
    return held(value);
  }

  const Value& value(halfulp_value value, const char* what) const {
    if (value == HALFULP_ABSENT) throw UsageError(fmt::format("the argument `{}` is absent", what));
    const Operand& operand = held(value);
    if (operand.value()) return *operand.value();
    throw UsageError(
        fmt::format("the argument `{}` is a bare number; record it with halfulp_constant", what));
  }

 private:
  const Operand& held(halfulp_value value) const {
    const std::uint32_t place = static_cast<std::uint32_t>(value) - 1;
    if (value >> 32 == serial_ && place < operands_.size()) return operands_[place];
    throw UsageError("a value is not of this tape; use those that it has recorded");
  }

  static inline std::atomic<std::uint32_t> last_serial = 0;
  std::uint32_t serial_ = ++last_serial;
  std::vector<Operand> operands_;
};

namespace {

Attribute::Setting setting_of(const halfulp_attribute& attribute) {
  switch (attribute.kind) {
    case HALFULP_INTEGER: return attribute.integer;
    case HALFULP_REAL: return attribute.real;
    case HALFULP_INTEGERS: {
      const std::span all = array(attribute.integers, attribute.count, "attribute.integers");
      return Shape(all.begin(), all.end());
    }
    case HALFULP_TEXT: return text(attribute.text, "attribute.text");
    default:
      throw UsageError(fmt::format("the attribute {} has no kind {}; make it with halfulp_real or the like",
                                   in_quotes(attribute.name), attribute.kind));
  }
}

Attributes attributes_from(std::span<const halfulp_attribute> all) {
  Attributes attributes;
  for (const halfulp_attribute& attribute : all) {
    std::string name = text(attribute.name, "attribute.name");
    if (std::ranges::count(attributes, name, &Attribute::name) > 0) {
      throw UsageError(fmt::format("the attribute {} is given twice", in_quotes(name)));
    }
    attributes.push_back({std::move(name), setting_of(attribute)});
  }
  return attributes;
}

/// Gives the caller the one value that `record` makes.
halfulp_status recorded(halfulp_tape* tape, halfulp_value* value, const auto& record) {
  return guarded([&] {
    auto& made = cleared(value, "value");
    auto& on = given(tape, "tape");
    made = on.add(record(on.tape));
  });
}

/// The same for several. `results` may be the array that held the operands, so it is written last.
halfulp_status recorded_all(halfulp_tape* tape, halfulp_value* results, std::size_t count, const char* what,
                            const auto& record) {
  return guarded([&] {
    const std::span room = array(results, count, what);
    const Values values = record(given(tape, "tape"));
    std::ranges::transform(values, room.begin(), [&](const Value& value) { return tape->add(value); });
  });
}

}  // namespace

halfulp_status halfulp_tape_create(halfulp_tape** tape) {
  return guarded([&] {
    auto& made = cleared(tape, "tape");
    made = new halfulp_tape;
  });
}

void halfulp_tape_free(halfulp_tape* tape) { delete tape; }

halfulp_status halfulp_input(halfulp_tape* tape, const char* name, halfulp_type type, halfulp_value* value) {
  return recorded(tape, value, [&](Tape& on) {
    const TensorType wanted = type_from(type);
    return on.input(text(name, "name"), wanted.shape, wanted.dtype);
  });
}

halfulp_status halfulp_parameter(halfulp_tape* tape, const char* name, const halfulp_tensor* tensor,
                                 halfulp_value* value) {
  return recorded(tape, value,
                  [&](Tape& on) { return on.parameter(text(name, "name"), given(tensor, "tensor").tensor); });
}

halfulp_status halfulp_constant(halfulp_tape* tape, const halfulp_tensor* tensor, halfulp_value* value) {
  return recorded(tape, value, [&](Tape& on) { return on.constant(given(tensor, "tensor").tensor); });
}

halfulp_status halfulp_number(halfulp_tape* tape, double number, halfulp_value* value) {
  return recorded(tape, value, [&](const Tape&) { return number; });
}

halfulp_status halfulp_value_type(const halfulp_tape* tape, halfulp_value value, halfulp_type* type) {
  return guarded([&] {
    auto& result = cleared(type, "type");
    const Value& held = given(tape, "tape").value(value, "value");
    result = type_to_c(held.dtype(), held.shape());
  });
}

halfulp_status halfulp_apply(halfulp_tape* tape, const char* operation, const halfulp_value* operands,
                             size_t operand_count, const halfulp_attribute* attributes,
                             size_t attribute_count, halfulp_value* results, size_t result_count) {
  return recorded_all(tape, results, result_count, "results", [&](const halfulp_tape& on) {
    std::vector<GivenOperand> all;
    for (const halfulp_value each : array(operands, operand_count, "operands"))
      all.push_back(on.operand(each));
    Values values = apply_given(text(operation, "operation"), std::move(all),
                                attributes_from(array(attributes, attribute_count, "attributes")));
    if (values.size() == result_count) return values;
    throw ShapeError(fmt::format("{}: the count of its results is {}, but the room is for {}", operation,
                                 values.size(), result_count));
  });
}

halfulp_status halfulp_differentiate(halfulp_tape* tape, halfulp_value target, halfulp_value cotangent,
                                     const halfulp_value* wrt, size_t count, halfulp_value* gradients) {
  return recorded_all(tape, gradients, count, "gradients", [&](halfulp_tape& on) {
    Symbols symbols;
    for (const halfulp_value each : array(wrt, count, "wrt")) symbols.push_back(on.value(each, "wrt"));
    const Symbol of = on.value(target, "target");
    const Adjoints adjoints = cotangent == HALFULP_ABSENT
                                  ? on.tape.differentiate(of, symbols)
                                  : on.tape.vjp(of, on.value(cotangent, "cotangent"), symbols);
    return adjoints.gradients();
  });
}

halfulp_status halfulp_name(halfulp_tape* tape, halfulp_value value, const char* name) {
  return guarded([&] {
    auto& on = given(tape, "tape");
    on.tape.name(on.value(value, "value"), text(name, "name"));
  });
}

halfulp_status halfulp_output(halfulp_tape* tape, halfulp_value value, const char* name) {
  return guarded([&] {
    auto& on = given(tape, "tape");
    on.tape.output(on.value(value, "value"), text(name, "name"));
  });
}

halfulp_status halfulp_tape_seal(halfulp_tape* tape, halfulp_model** model) {
  return guarded([&] {
    auto& made = cleared(model, "model");
    made = new halfulp_model(Model(std::move(given(tape, "tape").tape).seal()));
  });
}
