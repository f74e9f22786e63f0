#pragma once

#include <string>

#include <halfulp/graph.hpp>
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

/// "constant", "parameter", "input", or the name of its operation.
std::string_view kind_of(const Node& node);

/// Calls `visit(key, field)` for each field of a primitive or of the conventions.
template <class Visit, class Of>
void fields(Of& of, const Visit& visit) {
  if constexpr (requires { of.function; }) visit("function", of.function);
  if constexpr (requires { of.dtype; }) visit("dtype", of.dtype);
  if constexpr (requires { of.mode; }) visit("mode", of.mode);
  if constexpr (requires { of.kind; }) visit("kind", of.kind);
  if constexpr (requires { of.axis; }) visit("axis", of.axis);
  if constexpr (requires { of.axes; }) visit("axes", of.axes);
  if constexpr (requires { of.keep; }) visit("keep", of.keep);
  if constexpr (requires { of.reverse; }) visit("reverse", of.reverse);
  if constexpr (requires { of.exclusive; }) visit("exclusive", of.exclusive);
  if constexpr (requires { of.descending; }) visit("descending", of.descending);
  if constexpr (requires { of.side; }) visit("side", of.side);
  if constexpr (requires { of.groups; }) visit("groups", of.groups);
  if constexpr (requires { of.image_extents; }) visit("image_extents", of.image_extents);
  if constexpr (requires { of.indices; }) visit("indices", of.indices);
  if constexpr (requires { of.order; }) visit("order", of.order);
  if constexpr (requires { of.start; }) visit("start", of.start);
  if constexpr (requires { of.step; }) visit("step", of.step);
  if constexpr (requires { of.shape; }) visit("shape", of.shape);
  if constexpr (requires { of.kinks; }) visit("kinks", of.kinks);
  if constexpr (requires { of.zero_annihilates; }) visit("zero_annihilates", of.zero_annihilates);
  if constexpr (requires { of.window; }) {
    visit("size", of.window.size);
    visit("stride", of.window.stride);
    visit("dilation", of.window.dilation);
    visit("pad_before", of.window.pad_before);
    visit("pad_after", of.window.pad_after);
  }
}

}  // namespace halfulp::io
