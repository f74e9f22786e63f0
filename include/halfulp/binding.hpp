#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <halfulp/value.hpp>

// What a `Model` takes, whichever format it came from.
namespace halfulp {

struct ModelInput {
  std::string name;
  DType dtype;
  Shape shape;                          ///< -1 for a dynamic extent
  std::vector<std::string> dimensions;  ///< the name of each dynamic extent that has one, else empty
  bool has_default = false;
};

struct BindOptions {
  /// For an ONNX model. A .halfulp file has its own.
  Conventions conventions;
  /// Extents of dynamic axes by name, for those that no input gives.
  std::map<std::string, std::int64_t> dimensions;
  /// An input of another dtype is converted if that is exact. This lets it be rounded too.
  bool round_inputs = false;
  /// Values that will stand in for an ONNX model's initializers, such as trained ones. Those that decide a
  /// shape or a branch, or are no parameters, are built into the network. The rest are for the run to give.
  NamedTensors initializers;
};

}  // namespace halfulp
