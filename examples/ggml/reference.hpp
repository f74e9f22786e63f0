#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <halfulp/halfulp.h>

// A little C++ over halfulp.h, so that formulas read as formulas. A failed call throws its message.

using Shape = std::vector<std::int64_t>;

/// Row-major numbers, each of which `dtype` holds.
struct Array {
  const char* dtype = "f32";
  Shape shape;
  std::vector<double> numbers;
};

/// `strides` count elements.
Array strided_array(const char* dtype, const Shape& shape, const Shape& strides,
                    const std::vector<std::uint8_t>& bytes);
/// Each number rounded to `dtype`, in an array of f32.
Array rounded(const Array& array, const char* dtype);

class Reference;

struct Value {
  Reference* reference = nullptr;
  halfulp_value handle = HALFULP_ABSENT;

  Shape shape() const;
};

/// A value or a number.
struct Operand {
  Operand(Value given) : value(given) {}
  Operand(double given) : number(given) {}
  Value value;
  double number = 0;
};

/// What `halfulp_check` found.
struct Finding {
  halfulp_verdict verdict = HALFULP_INCONCLUSIVE;
  double error = 0;
  std::string report;
};

/// One function with its inputs: first recorded, and then asked about any number of results.
class Reference {
 public:
  Reference();
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  Value input(const Array& array);
  Value constant(const Array& array);
  Value apply(const char* operation, const std::vector<Operand>& operands,
              const std::vector<halfulp_attribute>& attributes);
  Value gradient(Value of, Value cotangent, Value by);
  Shape shape_of(Value value) const;

  void finish(Value result);
  Finding check(const Array& result, bool diagnose) const;

 private:
  std::shared_ptr<halfulp_tape> tape_;
  std::shared_ptr<halfulp_tensors> inputs_;
  std::shared_ptr<halfulp_model> model_;
  int input_count_ = 0;
};

/// Any call of docs/operations.md. One of the first two operands is a value.
Value op(const char* operation, const std::vector<Operand>& operands,
         const std::vector<halfulp_attribute>& attributes = {});

inline halfulp_attribute axis(std::int64_t which) { return halfulp_integer("axis", which); }
inline halfulp_attribute list(const char* name, const Shape& all) {
  return halfulp_integers(name, all.data(), all.size());
}

inline Value operator+(Operand a, Operand b) { return op("add", {a, b}); }
inline Value operator-(Operand a, Operand b) { return op("sub", {a, b}); }
inline Value operator*(Operand a, Operand b) { return op("mul", {a, b}); }
inline Value operator/(Operand a, Operand b) { return op("div", {a, b}); }
inline Value reshape(Value x, const Shape& shape) { return op("reshape", {x}, {list("shape", shape)}); }
inline Value permute(Value x, const Shape& order) { return op("permute", {x}, {list("order", order)}); }
inline Value slice(Value x, std::int64_t along, std::int64_t start, std::int64_t stop) {
  return op("slice", {x}, {axis(along), halfulp_integer("start", start), halfulp_integer("stop", stop)});
}
/// A reduction over the last axis, which stays with extent 1.
inline Value by_rows(const char* reduction, Value x) {
  return op(reduction, {x}, {halfulp_integer("axes", -1), halfulp_integer("keep", 1)});
}
