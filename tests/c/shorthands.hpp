#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <halfulp/halfulp.h>

// Shorthands over halfulp.h, for the calls that a test expects to succeed.
namespace halfulp::test {

using Extents = std::vector<std::int64_t>;
using Numbers = std::vector<double>;
template <class Handle>
using Owned = std::shared_ptr<Handle>;

inline void ok(halfulp_status status) {
  if (status != HALFULP_SUCCESS) throw std::runtime_error(halfulp_message());
}

/// What `make(arguments..., &handle)` makes.
template <class Handle>
Owned<Handle> made(void (*free)(Handle*), auto make, const auto&... arguments) {
  Handle* handle = nullptr;
  ok(make(arguments..., &handle));
  return {handle, free};
}

inline halfulp_type type_of(const char* dtype, const Extents& shape) {
  return {dtype, shape.size(), shape.data()};
}

inline Owned<halfulp_tensor> tensor(const Extents& shape, const Numbers& numbers, const char* dtype = "f32") {
  return made(halfulp_tensor_free, halfulp_tensor_from_doubles, type_of(dtype, shape), numbers.data(),
              numbers.size());
}

inline Owned<halfulp_tensors> named(const std::vector<std::pair<const char*, Owned<halfulp_tensor>>>& all) {
  auto tensors = made(halfulp_tensors_free, halfulp_tensors_create);
  for (const auto& [name, each] : all) ok(halfulp_tensors_put(tensors.get(), name, each.get()));
  return tensors;
}

inline Numbers numbers_of(const Owned<halfulp_tensor>& tensor) {
  std::size_t count = 0;
  ok(halfulp_tensor_size(tensor.get(), &count, nullptr));
  Numbers numbers(count);
  ok(halfulp_tensor_to_doubles(tensor.get(), numbers.data(), count));
  return numbers;
}

inline Numbers numbers_of(const Owned<halfulp_tensors>& tensors, const char* name) {
  return numbers_of(made(halfulp_tensor_free, halfulp_tensors_get, tensors.get(), name));
}

inline Owned<halfulp_tensors> run(const Owned<halfulp_model>& model,
                                  const Owned<halfulp_tensors>& inputs = {},
                                  const halfulp_run_options& options = {}) {
  return made(halfulp_tensors_free, halfulp_run, model.get(), inputs.get(), &options);
}

class Recording {
 public:
  halfulp_tape* tape() const { return tape_.get(); }

  halfulp_value input(const char* name, const Extents& shape) const {
    return value(halfulp_input, name, type_of("f32", shape));
  }
  halfulp_value constant(const Extents& shape, const Numbers& numbers, const char* dtype = "f32") const {
    return value(halfulp_constant, tensor(shape, numbers, dtype).get());
  }
  halfulp_value number(double number) const { return value(halfulp_number, number); }

  halfulp_status attempt(const char* operation, const std::vector<halfulp_value>& operands,
                         const std::vector<halfulp_attribute>& attributes = {}) {
    return halfulp_apply(tape(), operation, operands.data(), operands.size(), attributes.data(),
                         attributes.size(), &last_, 1);
  }
  halfulp_value apply(const char* operation, const std::vector<halfulp_value>& operands,
                      const std::vector<halfulp_attribute>& attributes = {}) {
    ok(attempt(operation, operands, attributes));
    return last_;
  }

  Owned<halfulp_model> seal(const std::vector<std::pair<const char*, halfulp_value>>& outputs) const {
    for (const auto& [name, each] : outputs) ok(halfulp_output(tape(), each, name));
    return made(halfulp_model_free, halfulp_tape_seal, tape());
  }

 private:
  halfulp_value value(auto record, const auto&... arguments) const {
    halfulp_value recorded = HALFULP_ABSENT;
    ok(record(tape(), arguments..., &recorded));
    return recorded;
  }

  Owned<halfulp_tape> tape_ = made(halfulp_tape_free, halfulp_tape_create);
  halfulp_value last_ = HALFULP_ABSENT;
};

/// Whether a call gave this status, and a message with these words.
inline testing::AssertionResult fails(halfulp_status status, halfulp_status expected,
                                      const std::string& words) {
  const std::string message = halfulp_message();
  if (status == expected && message.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

}  // namespace halfulp::test
