#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace halfulp::kernels::sums {

/// Uninitialised memory on a 64-byte boundary, from a stack that belongs to this thread, so that it is warm
/// in the cache. Blocks must die in the reverse order of their birth.
class ScratchBytes {
 public:
  explicit ScratchBytes(std::size_t bytes);
  ~ScratchBytes();
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  std::size_t taken_ = 0;
  std::shared_ptr<std::byte> spilled_;  // what the stack has no room for
};

template <class Element>
class Scratch {
 public:
  explicit Scratch(std::int64_t count) : bytes_(count * sizeof(Element)) {}

  Element* data() const { return reinterpret_cast<Element*>(bytes_.data()); }
  Element& operator[](std::int64_t position) const { return data()[position]; }

 private:
  ScratchBytes bytes_;
};

}  // namespace halfulp::kernels::sums
