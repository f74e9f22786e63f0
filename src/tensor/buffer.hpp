#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <halfulp/tensor.hpp>

namespace halfulp {

/// A row-major tensor while it is being written. It starts uninitialised. Threads may write distinct
/// elements.
class TensorBuffer {
 public:
  explicit TensorBuffer(TensorType type);

  const TensorType& type() const;
  std::int64_t size() const;
  template <class Element = std::byte>
  Element* data() const {
    return reinterpret_cast<Element*>(data_);
  }

  /// Rounds once to a floating-point dtype.
  void set(std::int64_t position, double value) const;
  /// Takes the low bits, so integers wrap.
  void set_bits(std::int64_t position, std::uint64_t bits) const;

  Tensor finish() &&;

 private:
  std::shared_ptr<Tensor::Body> body_;
  std::byte* data_;
};

template <class Element>
const Element* elements_of(const Tensor& tensor) {
  return reinterpret_cast<const Element*>(tensor.data());
}

}  // namespace halfulp
