#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp {

inline std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }
inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << name_of(dtype); }

namespace test {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

inline ::testing::AssertionResult same_bits(const Tensor& got, const Tensor& expected) {
  if (identical(got, expected)) return ::testing::AssertionSuccess();
  if (got.type() != expected.type()) {
    return ::testing::AssertionFailure() << "got " << got << ", expected " << expected;
  }
  std::int64_t i = 0;
  while (got.bits_at(i) == expected.bits_at(i)) ++i;
  return ::testing::AssertionFailure()
         << "element " << i << " of " << to_string(got.type()) << " is " << element_to_string(got, i)
         << ", expected " << element_to_string(expected, i);
}

/// Uniform in [low, high), the same on every platform.
inline Tensor uniform(const Shape& shape, std::uint64_t seed, DType dtype = f32, double low = -1,
                      double high = 1) {
  std::mt19937_64 random(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = low + (high - low) * static_cast<double>(random() >> 11) * 0x1p-53;
  return Tensor::of(shape, values, dtype);
}

/// Whether `work` throws `Expected` with `part` in its message.
template <class Expected, class Work>
::testing::AssertionResult refuses(const Work& work, const std::string& part) {
  try {
    work();
  } catch (const Expected& error) {
    if (std::string(error.what()).find(part) != std::string::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message was: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace test
}  // namespace halfulp
