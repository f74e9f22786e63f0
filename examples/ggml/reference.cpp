#include "reference.hpp"

#include <stdexcept>

namespace {

void require(halfulp_status status) {
  if (status != HALFULP_SUCCESS) throw std::runtime_error(halfulp_message());
}

/// Owns the handle that `make(arguments..., &handle)` gives.
template <class Handle>
std::shared_ptr<Handle> owned(void (*release)(Handle*), auto make, auto... arguments) {
  Handle* handle = nullptr;
  require(make(arguments..., &handle));
  return {handle, release};
}

halfulp_type type_of(const char* dtype, const Shape& shape) { return {dtype, shape.size(), shape.data()}; }

std::shared_ptr<halfulp_tensor> tensor_of(const Array& array, const char* dtype) {
  return owned(halfulp_tensor_free, halfulp_tensor_from_doubles, type_of(dtype, array.shape),
               array.numbers.data(), array.numbers.size());
}

std::vector<double> numbers_of(const std::shared_ptr<halfulp_tensor>& tensor) {
  std::size_t count = 0;
  require(halfulp_tensor_size(tensor.get(), &count, nullptr));
  std::vector<double> numbers(count);
  require(halfulp_tensor_to_doubles(tensor.get(), numbers.data(), count));
  return numbers;
}

}  // namespace

Array strided_array(const char* dtype, const Shape& shape, const Shape& strides,
                    const std::vector<std::uint8_t>& bytes) {
  return {dtype, shape,
          numbers_of(owned(halfulp_tensor_free, halfulp_tensor_strided, type_of(dtype, shape), strides.data(),
                           0, bytes.data(), bytes.size()))};
}

Array rounded(const Array& array, const char* dtype) {
  return {"f32", array.shape, numbers_of(tensor_of(array, dtype))};
}

Shape Value::shape() const { return reference->shape_of(*this); }

Reference::Reference()
    : tape_(owned(halfulp_tape_free, halfulp_tape_create)),
      inputs_(owned(halfulp_tensors_free, halfulp_tensors_create)) {}

Value Reference::input(const Array& array) {
  const std::string name = "input " + std::to_string(input_count_++);
  Value value{this};
  require(halfulp_input(tape_.get(), name.c_str(), type_of(array.dtype, array.shape), &value.handle));
  require(halfulp_tensors_put(inputs_.get(), name.c_str(), tensor_of(array, array.dtype).get()));
  return value;
}

Value Reference::constant(const Array& array) {
  Value value{this};
  require(halfulp_constant(tape_.get(), tensor_of(array, array.dtype).get(), &value.handle));
  return value;
}

Value Reference::apply(const char* operation, const std::vector<Operand>& operands,
                       const std::vector<halfulp_attribute>& attributes) {
  std::vector<halfulp_value> handles;
  for (const Operand& operand : operands) {
    handles.push_back(operand.value.handle);
    if (operand.value.reference == nullptr)
      require(halfulp_number(tape_.get(), operand.number, &handles.back()));
  }
  Value value{this};
  require(halfulp_apply(tape_.get(), operation, handles.data(), handles.size(), attributes.data(),
                        attributes.size(), &value.handle, 1));
  return value;
}

Value Reference::gradient(Value of, Value cotangent, Value by) {
  Value value{this};
  require(halfulp_differentiate(tape_.get(), of.handle, cotangent.handle, &by.handle, 1, &value.handle));
  return value;
}

Shape Reference::shape_of(Value value) const {
  halfulp_type type;
  require(halfulp_value_type(tape_.get(), value.handle, &type));
  return {type.shape, type.shape + type.rank};
}

void Reference::finish(Value result) {
  require(halfulp_output(tape_.get(), result.handle, "result"));
  model_ = owned(halfulp_model_free, halfulp_tape_seal, tape_.get());
}

Finding Reference::check(const Array& result, bool diagnose) const {
  const auto against = owned(halfulp_tensors_free, halfulp_tensors_create);
  require(halfulp_tensors_put(against.get(), "result", tensor_of(result, result.dtype).get()));
  const halfulp_check_options options{.fused = 1, .exact_shapes = 1, .no_diagnosis = !diagnose};
  const auto report =
      owned(halfulp_report_free, halfulp_check, model_.get(), inputs_.get(), against.get(), &options);

  halfulp_verdict verdict{};
  halfulp_finding finding;
  const char* text = nullptr;
  require(halfulp_report_verdict(report.get(), &verdict));
  require(halfulp_report_finding(report.get(), "result", &finding));
  require(halfulp_report_text(report.get(), &text));
  return {verdict, finding.local_error, text};
}

Value op(const char* operation, const std::vector<Operand>& operands,
         const std::vector<halfulp_attribute>& attributes) {
  Reference* reference = operands.at(0).value.reference;
  return (reference != nullptr ? reference : operands.at(1).value.reference)
      ->apply(operation, operands, attributes);
}
