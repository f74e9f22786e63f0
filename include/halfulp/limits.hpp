#pragma once

#include <cstdint>

namespace halfulp {

/// What halfulp refuses with a `LimitError`. They hold for the whole process.
struct Limits {
  std::int64_t rank = 32;
  std::int64_t elements = std::int64_t{1} << 36;  ///< of one tensor
  std::int64_t nodes = 50'000'000;                ///< of one network
  std::int64_t nesting = 64;                      ///< of recipes, ONNX functions and subgraphs
  std::int64_t header_bytes = 1 << 30;            ///< of the JSON at the start of a file
  std::int64_t memory_bytes = 0;  ///< held by all tensors at once; 0 is what the machine gives the process
};

Limits limits();
void set_limits(const Limits& limits);

}  // namespace halfulp
