#pragma once

#include <string>

#include <halfulp/network.hpp>
#include <halfulp/primitive.hpp>
#include <halfulp/recipe.hpp>

#include "io/json.hpp"

// What the reader and the writer of .halfulp files share. docs/files.md describes the format.
namespace halfulp::io {

inline constexpr int format_version = 1;
inline constexpr const char* format_key = "halfulp.format";
inline constexpr const char* graph_key = "halfulp.graph";

/// The network of a graph's text and the tensors that it refers to. `path` is for later messages.
Network read_graph(std::string_view text, NamedTensors tensors, const std::string& path);

/// "0x1.8p+1", "-inf" or "nan"
std::string hex_of(double value);
double hex_from(const Json& json);

/// Adds "dtype" and "shape".
JsonObject with_type(JsonObject object, const TensorType& type);
TensorType type_from(const Json& json);

Json json_of(const Conventions& conventions);
Conventions conventions_from(const Json& json);

Json json_of(const Attributes& attributes);
Attributes attributes_from(const Json& json);

/// Adds "op" and, if it has any, "attributes".
void add_primitive(JsonObject& node, const Primitive& primitive);
Primitive primitive_from(const Json& node);

}  // namespace halfulp::io
