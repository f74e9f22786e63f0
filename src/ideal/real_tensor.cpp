#include "ideal/real_tensor.hpp"

#include <algorithm>
#include <cmath>
#include <new>

#include "ideal/scalar.hpp"
#include "spec/heartbeat.hpp"
#include "tensor/buffer.hpp"
#include "tensor/storage.hpp"

namespace halfulp::ideal {
namespace {

constexpr std::int64_t light_grain = 1024;

template <class OfValue, class OfInterval>
bool any_element(const RealTensor& x, const OfValue& of_value, const OfInterval& of_interval) {
  if (!is_floating(x.type().dtype)) return false;
  if (x.known() == nullptr) return std::any_of(x.intervals(), x.intervals() + x.size(), of_interval);
  for (std::int64_t i = 0; i < x.known()->size(); ++i) {
    if (of_value(x.known()->at(i))) return true;
  }
  return false;
}

}  // namespace

RealTensor::RealTensor(TensorType type, int bits) : type_(std::move(type)), elements_(nullptr) {
  // One block: the intervals, then the digits of their bounds.
  const std::int64_t count = size();
  const std::size_t digit_bytes = mpfr_custom_get_size(bits);
  const std::size_t element_bytes = sizeof(Interval) + 2 * digit_bytes;
  require_memory(static_cast<double>(count) * static_cast<double>(element_bytes));
  const std::shared_ptr<std::byte> block = allocate_storage(std::max<std::size_t>(count, 1) * element_bytes);
  std::byte* digits = block.get() + count * sizeof(Interval);
  for (std::int64_t i = 0; i < count; ++i, digits += 2 * digit_bytes) {
    Interval& element = *new (block.get() + i * sizeof(Interval)) Interval{};
    mpfr_custom_init_set(element.low, MPFR_NAN_KIND, 0, bits, digits);
    mpfr_custom_init_set(element.high, MPFR_NAN_KIND, 0, bits, digits + digit_bytes);
  }
  elements_ = block;
}

Interval* RealTensor::intervals() const {
  return reinterpret_cast<Interval*>(std::get<std::shared_ptr<std::byte>>(elements_).get());
}

RealTensor RealTensor::enclosed(int bits) const {
  if (known() == nullptr) return *this;
  const RealTensor result(type_, bits);
  const Tensor values = known()->contiguous();
  Interval* out = result.intervals();
  spec::for_each_index(size(), light_grain, [&](std::int64_t i) {
    if (is_floating(type_.dtype)) return set(out[i], values.at(i));
    set_integer(out[i], spec::integer_value(values.bits_at(i), type_.dtype));
  });
  return result;
}

RealTensor RealTensor::retyped(TensorType type) const {
  RealTensor result = *this;
  result.type_ = std::move(type);
  return result;
}

RealTensor RealTensor::simplified() const {
  if (known() != nullptr || is_floating(type_.dtype)) return *this;
  const spec::MpfrScope scope;
  TensorBuffer buffer(type_);
  const Interval* elements = intervals();
  for (std::int64_t i = 0; i < buffer.size(); ++i) {
    if (!elements[i].is_point()) return *this;
    buffer.set_bits(i, spec::integer_bits(integer_of(elements[i].low), type_.dtype));
  }
  return RealTensor(std::move(buffer).finish());
}

bool RealTensor::has_nan() const {
  return any_element(
      *this, [](double x) { return std::isnan(x); }, [](const Interval& x) { return x.is_nan(); });
}

bool RealTensor::has_infinity() const {
  return any_element(
      *this, [](double x) { return std::isinf(x); },
      [](const Interval& x) { return mpfr_inf_p(x.low) && x.is_point(); });
}

}  // namespace halfulp::ideal
