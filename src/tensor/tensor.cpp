#include <halfulp/tensor.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "tensor/buffer.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/formats.hpp"
#include "tensor/storage.hpp"
#include "tensor/strided.hpp"

namespace halfulp {

struct Tensor::Body {
  explicit Body(TensorType of)
      : type(std::move(of)), size(element_count(type.shape)), strides(row_major_strides(type.shape)) {}

  TensorType type;
  std::int64_t size;
  Strides strides;
  bool contiguous = true;
  const std::byte* data = nullptr;
  std::span<const std::byte> storage;  // all that a view may reach
  std::shared_ptr<const void> owner;   // null if the storage is `small`
  alignas(8) std::byte small[16]{};    // saves a scalar its second allocation
};

namespace {

void require_count(const TensorType& type, std::size_t given, std::size_t per_element, const char* unit) {
  const auto needed = static_cast<std::size_t>(element_count(type.shape)) * per_element;
  if (given != needed) {
    throw ShapeError(
        fmt::format("a tensor of {} needs {} {}, but got {}", to_string(type), needed, unit, given));
  }
}

bool holds(DType dtype, std::int64_t value) {
  if (dtype == boolean) return value == 0 || value == 1;
  return (value >= 0 || is_signed_integer(dtype)) &&
         decode_integer(static_cast<std::uint64_t>(value), dtype) == value;
}

std::uint64_t encode(double value, DType dtype) {
  if (is_floating(dtype)) return encode_float(value, dtype);
  if (dtype == u64 && value >= 0x1p63 && value < 0x1p64) return static_cast<std::uint64_t>(value);
  if (value != std::trunc(value) || value < -0x1p63 || value >= 0x1p63 ||
      !holds(dtype, static_cast<std::int64_t>(value))) {
    throw ValueError(
        fmt::format("{} is not a value of {}; use a dtype that holds it", value, name_of(dtype)));
  }
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
}

bool uses_spare_bits(DType dtype, std::span<const std::byte> bytes) {
  const int bits = format_of(dtype).bits;
  return bits < 8 &&
         std::ranges::any_of(bytes, [&](std::byte byte) { return (byte >> bits) != std::byte{}; });
}

}  // namespace

TensorBuffer::TensorBuffer(TensorType type) : body_(std::make_shared<Tensor::Body>(std::move(type))) {
  const std::size_t bytes = body_->size * size_of(body_->type.dtype);
  if (bytes <= sizeof body_->small) {
    data_ = body_->small;
  } else {
    std::shared_ptr<std::byte> storage = allocate_storage(bytes);
    data_ = storage.get();
    body_->owner = std::move(storage);
  }
  body_->data = data_;
  body_->storage = {data_, bytes};
}

const TensorType& TensorBuffer::type() const { return body_->type; }
std::int64_t TensorBuffer::size() const { return body_->size; }

void TensorBuffer::set(std::int64_t position, double value) const {
  set_bits(position, encode(value, type().dtype));
}

void TensorBuffer::set_bits(std::int64_t position, std::uint64_t bits) const {
  const std::size_t width = size_of(type().dtype);
  store_bits(data_ + position * width, width, bits);
  if (is_sub_byte(type().dtype)) clear_spare_bits(type().dtype, {data_ + position, 1});
}

Tensor TensorBuffer::finish() && { return Tensor(std::move(body_)); }

Tensor Tensor::of(Shape shape, const std::vector<double>& values, DType dtype) {
  TensorType type{dtype, std::move(shape)};
  require_count(type, values.size(), 1, "values");
  TensorBuffer buffer(std::move(type));
  for (std::int64_t i = 0; i < buffer.size(); ++i) buffer.set(i, values[i]);
  return std::move(buffer).finish();
}

Tensor Tensor::of_integers(Shape shape, const std::vector<std::int64_t>& values, DType dtype) {
  if (is_floating(dtype)) throw DTypeError("of_integers makes integers or bool; use Tensor::of for floats");
  TensorType type{dtype, std::move(shape)};
  require_count(type, values.size(), 1, "values");
  TensorBuffer buffer(std::move(type));
  for (std::int64_t i = 0; i < buffer.size(); ++i) {
    if (!holds(dtype, values[i])) {
      throw ValueError(fmt::format("{} is not a value of {}; use a wider dtype", values[i], name_of(dtype)));
    }
    buffer.set_bits(i, static_cast<std::uint64_t>(values[i]));
  }
  return std::move(buffer).finish();
}

Tensor Tensor::scalar(double value, DType dtype) {
  TensorBuffer buffer({dtype, {}});
  buffer.set(0, value);
  return std::move(buffer).finish();
}

Tensor Tensor::filled(TensorType type, double value) {
  Tensor element = scalar(value, type.dtype);
  if (type.shape.empty()) return element;
  Strides strides(type.shape.size(), 0);
  return element.view(std::move(type.shape), std::move(strides));
}

Tensor Tensor::copy_of(TensorType type, std::span<const std::byte> bytes) {
  require_count(type, bytes.size(), size_of(type.dtype), "bytes");
  TensorBuffer buffer(std::move(type));
  std::copy(bytes.begin(), bytes.end(), buffer.data());
  clear_spare_bits(buffer.type().dtype, {buffer.data(), bytes.size()});
  return std::move(buffer).finish();
}

Tensor Tensor::adopt(TensorType type, std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  if (!owner || reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type.dtype) != 0 ||
      uses_spare_bits(type.dtype, bytes)) {
    return copy_of(std::move(type), bytes);
  }
  require_count(type, bytes.size(), size_of(type.dtype), "bytes");
  auto body = std::make_shared<Body>(std::move(type));
  body->data = bytes.data();
  body->storage = bytes;
  body->owner = std::move(owner);
  return Tensor(std::move(body));
}

const TensorType& Tensor::type() const { return body_->type; }
std::int64_t Tensor::size() const { return body_->size; }
const Strides& Tensor::strides() const { return body_->strides; }
const std::byte* Tensor::data() const { return body_->data; }
bool Tensor::is_contiguous() const { return body_->contiguous; }

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  TensorBuffer buffer(type());
  copy_strided(shape(), size_of(dtype()), data(), strides(), buffer.data(), row_major_strides(shape()));
  return std::move(buffer).finish();
}

Tensor Tensor::view(Shape shape, Strides strides, std::int64_t offset) const {
  if (shape.size() != strides.size()) throw ShapeError("a view needs one stride for each axis");
  auto body = std::make_shared<Body>(TensorType{dtype(), std::move(shape)});
  body->storage = body_->storage;
  body->owner = body_->owner ? body_->owner : body_;
  body->data = body_->data;
  if (body->size == 0) return Tensor(std::move(body));

  const auto width = static_cast<std::int64_t>(size_of(dtype()));
  __extension__ __int128 lowest = (data() - body_->storage.data()) / width;
  lowest += offset;
  auto highest = lowest;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const decltype(lowest) last = body->type.shape[axis] - 1;
    if (last == 0 || strides[axis] == body->strides[axis]) {
      highest += last * body->strides[axis];
      continue;
    }
    (strides[axis] < 0 ? lowest : highest) += last * strides[axis];
    body->strides[axis] = strides[axis];
    body->contiguous = false;
  }
  if (lowest < 0 || highest >= static_cast<std::int64_t>(body_->storage.size()) / width) {
    throw ShapeError(fmt::format("a view of shape {} with strides {} reaches outside its storage",
                                 to_string(body->type.shape), to_string(strides)));
  }
  body->data += offset * width;
  return Tensor(std::move(body));
}

std::uint64_t Tensor::bits_at(std::int64_t position) const {
  if (position < 0 || position >= size()) {
    throw ValueError(fmt::format("position {} is outside a tensor of {}", position, to_string(type())));
  }
  std::int64_t offset = position;
  if (!is_contiguous()) {
    offset = 0;
    for (std::size_t axis = shape().size(); axis-- > 0; position /= shape()[axis]) {
      offset += position % shape()[axis] * strides()[axis];
    }
  }
  const std::size_t width = size_of(dtype());
  return load_bits(data() + offset * static_cast<std::int64_t>(width), width);
}

double Tensor::at(std::int64_t position) const {
  const std::uint64_t bits = bits_at(position);
  if (is_floating(dtype())) return decode_float(bits, dtype());
  const DefaultFloatEnvironment environment;
  // Volatile, so that the conversion stays inside the environment.
  const volatile double value =
      dtype() == u64 ? static_cast<double>(bits) : static_cast<double>(decode_integer(bits, dtype()));
  return value;
}

std::int64_t Tensor::integer_at(std::int64_t position) const {
  if (is_floating(dtype())) {
    throw DTypeError(fmt::format("a tensor of {} was read as integers; cast it first", to_string(type())));
  }
  return decode_integer(bits_at(position), dtype());
}

double Tensor::item() const {
  if (size() != 1) throw ShapeError(fmt::format("item() needs one element, but got {}", to_string(type())));
  return at(0);
}

std::vector<double> Tensor::values() const {
  require_memory(8.0 * static_cast<double>(size()));
  std::vector<double> values(size());
  for (std::int64_t i = 0; i < size(); ++i) values[i] = at(i);
  return values;
}

std::vector<std::int64_t> Tensor::integers() const {
  require_memory(8.0 * static_cast<double>(size()));
  std::vector<std::int64_t> values(size());
  for (std::int64_t i = 0; i < size(); ++i) values[i] = integer_at(i);
  return values;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type()) return false;
  if (a.size() == 0 || (a.data() == b.data() && a.strides() == b.strides())) return true;
  return std::memcmp(a.contiguous().data(), b.contiguous().data(), a.size() * size_of(a.dtype())) == 0;
}

}  // namespace halfulp
