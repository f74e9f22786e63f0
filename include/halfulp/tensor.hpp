#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <halfulp/dtype.hpp>
#include <halfulp/error.hpp>

namespace halfulp {

using Shape = std::vector<std::int64_t>;
using Axes = std::vector<std::int64_t>;
/// Distances in elements. They may be zero (a broadcast) or negative (a flip).
using Strides = std::vector<std::int64_t>;

/// The product of the extents. Refuses a negative extent, and a shape past the `Limits`.
std::int64_t element_count(const Shape& shape);
/// "[32, 784]"
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype;
  Shape shape;
  friend bool operator==(const TensorType&, const TensorType&) = default;
};
/// "f32[32, 784]"
std::string to_string(const TensorType& type);

/// An immutable strided array: a cheap handle on shared storage. Positions count in row-major order.
class Tensor {
 public:
  /// Each value is rounded once to `dtype`. For integers and bool it must be exact.
  static Tensor of(Shape shape, const std::vector<double>& values, DType dtype = f32);
  static Tensor of_integers(Shape shape, const std::vector<std::int64_t>& values, DType dtype = i64);
  static Tensor scalar(double value, DType dtype = f32);
  /// Stores one element, whatever the shape.
  static Tensor filled(TensorType type, double value);
  /// Copies row-major elements in the host's byte order.
  static Tensor copy_of(TensorType type, std::span<const std::byte> bytes);
  /// Shares row-major elements that `owner` keeps alive and nobody changes. Copies them if they are
  /// misaligned.
  static Tensor adopt(TensorType type, std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  std::int64_t rank() const { return static_cast<std::int64_t>(shape().size()); }
  std::int64_t size() const;

  const Strides& strides() const;
  /// The element whose indices are all zero.
  const std::byte* data() const;
  bool is_contiguous() const;
  /// This tensor if it is row-major already, else a copy that is.
  Tensor contiguous() const;
  /// Another arrangement of the same storage, starting `offset` elements from `data()`.
  Tensor view(Shape shape, Strides strides, std::int64_t offset = 0) const;

  /// Exact for every dtype but the 64-bit integers.
  double at(std::int64_t position) const;
  /// For integers and bool. A u64 above 2^63 wraps.
  std::int64_t integer_at(std::int64_t position) const;
  std::uint64_t bits_at(std::int64_t position) const;
  /// The only element.
  double item() const;
  std::vector<double> values() const;
  std::vector<std::int64_t> integers() const;

 private:
  friend class TensorBuffer;
  struct Body;
  explicit Tensor(std::shared_ptr<const Body> body) : body_(std::move(body)) {}
  std::shared_ptr<const Body> body_;
};

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

/// The same dtype, shape and bits.
bool identical(const Tensor& a, const Tensor& b);
/// Of the row-major little-endian elements, in lower-case hex.
std::string sha256(const Tensor& tensor);
/// The shortest decimal that reads back as this element in its dtype.
std::string element_to_string(const Tensor& tensor, std::int64_t position);
/// The type and the first few elements.
std::string to_string(const Tensor& tensor);

}  // namespace halfulp
