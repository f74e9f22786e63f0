#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "onnx/onnx.hpp"

// An ONNX model as plain data, so that only two files need the protobuf headers.
namespace halfulp::onnx {

inline constexpr std::int64_t newest_opset = 29;

// The keys of a model's metadata that hold conventions other than the default.
inline constexpr const char* jax_kinks_key = "halfulp.jax_kinks";
inline constexpr const char* zero_annihilates_key = "halfulp.zero_annihilates";

struct GraphData;

/// In a function's body: the attribute of this name on the calling node.
struct AttributeReference {
  std::string name;
};
/// The first alternative stands for the kinds that no supported operator reads.
using AttributeValue = std::variant<std::monostate, std::int64_t, double, std::string, Tensor,
                                    std::shared_ptr<GraphData>, std::vector<std::int64_t>,
                                    std::vector<double>, std::vector<std::string>, AttributeReference>;
using AttributeMap = std::map<std::string, AttributeValue, std::less<>>;

struct NodeData {
  /// With its domain and overload, unless it is a standard one: "Add", "com.example.Block:2".
  std::string op_type;
  std::vector<std::string> inputs, outputs;  ///< an empty name is one left out
  AttributeMap attributes;
  std::string name;

  /// Its name, else its first output's.
  const std::string& label() const {
    return name.empty() && !outputs.empty() && !outputs[0].empty() ? outputs[0] : name;
  }
};

struct Declaration {
  std::string name;
  DType dtype = f32;
  std::optional<Shape> shape;           ///< -1 for a dynamic extent; empty if even the rank is unknown
  std::vector<std::string> dimensions;  ///< by axis
};

struct GraphData {
  std::vector<NodeData> nodes;
  std::vector<NamedTensor> initializers;
  /// Only the main graph's have types.
  std::vector<Declaration> inputs, outputs;
};

struct FunctionData {
  GraphData body;
  AttributeMap defaults;
  std::int64_t opset = 0;
};

using Functions = std::map<std::string, FunctionData, std::less<>>;  ///< by `NodeData::op_type`

struct ModelData {
  GraphData graph;
  std::int64_t opset = 0;
  /// Shared with the rules that are imported only when a gradient needs them.
  std::shared_ptr<Functions> functions = std::make_shared<Functions>();
  /// Its tensors that halfulp has no type for: for each kind, an example.
  std::map<std::string, std::string> unsupported;
  std::vector<ExternalTensor> external;  ///< in the order of reading
  /// Those of the network, if halfulp exported it.
  Conventions conventions;
  bool is_exported = false;
  /// The initializers that are no parameters, though they may be floats.
  std::set<std::string> settings;
};

ModelData read_model(std::span<const std::byte> bytes, const std::string& path,
                     const std::vector<ExternalTensor>& held = {});
/// Writes no subgraphs. Only the functions of format/own_functions.hpp can be written.
std::string write_model(const ModelData& model);

/// Puts the nodes of every graph in an order in which they can run, keeping the file's where it can. Refuses
/// cycles, and tensors that are defined twice or never.
void sort_nodes(ModelData& model);

/// Refuses a `TensorProto.DataType` that halfulp has no dtype for.
DType dtype_of_code(std::int64_t code);
std::optional<DType> find_dtype(std::int64_t code);
std::int64_t code_of(DType dtype);
/// "string", "int4", ...
std::string name_of_code(std::int64_t code);

}  // namespace halfulp::onnx
