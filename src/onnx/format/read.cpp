#include <algorithm>
#include <charconv>
#include <climits>

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include "onnx/format/external_data.hpp"
#include "onnx/format/model.hpp"
#include "onnx/format/own_functions.hpp"
#include "tensor/buffer.hpp"
#include "tensor/packing.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

namespace pb = ::onnx;
using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

// Fields that the installed schema may be too old to know.
constexpr int node_overload_field = 8;
constexpr int function_overload_field = 13;
constexpr int function_defaults_field = 11;

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Whether the bytes start as a message does, and end inside one of its fields.
bool ends_inside_a_field(std::string_view bytes) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  if (!bytes.starts_with('\x08')) return false;
  while (const std::uint32_t tag = stream.ReadTag()) {
    const bool has_length = tag % 8 == 2;
    std::uint64_t number = 0;
    if (!has_length && tag % 8 != 0) return false;
    if (!stream.ReadVarint64(&number)) return true;
    if (has_length && (number > INT_MAX || !stream.Skip(static_cast<int>(number)))) return true;
  }
  return false;
}

void parse(google::protobuf::MessageLite& message, std::string_view bytes, const std::string& path,
           std::string_view kind) {
  const auto refusal = [&](std::string_view reason) {
    return FileError(fmt::format("{} {}", in_quotes(path), reason));
  };
  if (bytes.empty()) throw refusal("is empty; copy or download it again");
  if (is_lfs_pointer(bytes)) throw refusal("is a Git LFS pointer; fetch the real file with `git lfs pull`");
  if (bytes.size() > INT_MAX) throw refusal("is past ONNX's limit of 2 GiB; save it with external data");
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
  if (ends_inside_a_field(bytes)) throw refusal("is truncated; copy or download it again");
  if (bytes.starts_with("PK\x03\x04")) {
    throw refusal(
        fmt::format("is a zip archive, such as a PyTorch checkpoint; export it as an ONNX {}", kind));
  }
  throw refusal(fmt::format("is not an ONNX {}, or is damaged", kind));
}

/// The length-delimited fields of this number, whether or not the schema knows them.
std::vector<std::string> fields_numbered(const google::protobuf::Message& message, int number) {
  UnknownFieldSet reparsed;
  const bool known = message.GetDescriptor()->FindFieldByNumber(number) != nullptr;
  if (known) reparsed.ParseFromString(message.SerializeAsString());
  const UnknownFieldSet& fields = known ? reparsed : message.GetReflection()->GetUnknownFields(message);
  std::vector<std::string> found;
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
      found.push_back(field.length_delimited());
    }
  }
  return found;
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(const std::string& domain, const std::string& name,
                      const std::vector<std::string>& overload) {
  std::string result = is_standard(domain) ? name : domain + "." + name;
  if (!overload.empty() && !overload.back().empty()) result += ":" + overload.back();
  return result;
}

std::int64_t standard_opset(const google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto>& imports,
                            std::int64_t otherwise) {
  for (const pb::OperatorSetIdProto& opset : imports) {
    if (is_standard(opset.domain())) return opset.version();
  }
  return otherwise;
}

ExternalData external_data_of(const pb::TensorProto& proto) {
  const auto number = [](const pb::StringStringEntryProto& entry) {
    std::uint64_t result = 0;
    const char* end = entry.value().data() + entry.value().size();
    const auto [stop, error] = std::from_chars(entry.value().data(), end, result);
    if (error != std::errc{} || stop != end) {
      throw FileError(fmt::format("the {} {} is not a number", entry.key(), in_quotes(entry.value())));
    }
    return result;
  };
  ExternalData data;
  for (const pb::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") data.location = entry.value();
    if (entry.key() == "offset") data.offset = number(entry);
    if (entry.key() == "length") data.length = number(entry);
  }
  return data;
}

void require_stored(const TensorType& type, std::size_t stored, std::size_t needed, const char* unit) {
  if (stored == needed) return;
  throw FileError(fmt::format("{} needs {} {}, but {} are stored; export it again", to_string(type), needed,
                              unit, stored));
}

/// From one of the typed fields. The narrow dtypes are stored as bit patterns in wider integers.
template <class Field>
Tensor from_field(const TensorType& type, const Field& field) {
  require_stored(type, field.size(), element_count(type.shape), "values");
  if constexpr (std::is_floating_point_v<typename Field::value_type>) {
    return Tensor::copy_of(type, std::as_bytes(std::span(field.data(), field.size())));
  } else {
    TensorBuffer buffer(type);
    for (int i = 0; i < field.size(); ++i)
      buffer.set_bits(i, type.dtype == boolean ? field[i] != 0 : field[i]);
    return std::move(buffer).finish();
  }
}

/// Where the external tensors of one file come from.
struct Externals {
  const std::string& path;
  const std::vector<ExternalTensor>& held;
  std::vector<ExternalTensor> taken;
  ExternalFiles files;

  Tensor take(const TensorType& type, const ExternalData& data) {
    if (held.empty()) return taken.emplace_back(read_external(type, data, path, files)).tensor;
    const std::size_t next = taken.size();
    if (next >= held.size() || held[next].location != data.location || held[next].tensor.type() != type) {
      throw FileError("its external data belongs to another model");
    }
    return taken.emplace_back(held[next]).tensor;
  }
};

Tensor stored_tensor(pb::TensorProto& proto, Externals& externals) {
  const TensorType type{dtype_of_code(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_location() == pb::TensorProto::EXTERNAL) {
    return externals.take(type, external_data_of(proto));
  }
  if (!proto.raw_data().empty()) {
    require_stored(type, proto.raw_data().size(), packed_size(type), "bytes");
    const auto owner = std::make_shared<const std::string>(std::move(*proto.mutable_raw_data()));
    return unpacked(type, std::as_bytes(std::span(*owner)), owner);
  }
  if (is_sub_byte(type.dtype)) {
    // Each int32 holds one packed byte.
    require_stored(type, proto.int32_data().size(), packed_size(type), "packed bytes");
    const std::vector<std::uint8_t> bytes(proto.int32_data().begin(), proto.int32_data().end());
    return unpacked(type, std::as_bytes(std::span(bytes)), nullptr);
  }
  // ONNX has fields for the wide types, and keeps the bits of every narrow one in an int32.
  if (size_of(type.dtype) < 4 || type.dtype == i32) return from_field(type, proto.int32_data());
  if (type.dtype == f32) return from_field(type, proto.float_data());
  if (type.dtype == f64) return from_field(type, proto.double_data());
  return type.dtype == i64 ? from_field(type, proto.int64_data()) : from_field(type, proto.uint64_data());
}

/// Takes the bytes out of `proto`.
Tensor tensor_of(pb::TensorProto& proto, const std::string& owner, Externals& externals) {
  const auto located = [&](const Error& error) {
    return fmt::format("{}: tensor {}: {}", in_quotes(externals.path), in_quotes(owner), error.what());
  };
  try {
    return stored_tensor(proto, externals);
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(located(error));
  } catch (const LimitError& error) {
    throw LimitError(located(error));
  } catch (const Error& error) {
    throw FileError(located(error));
  }
}

/// By a node or as an output, here or in a subgraph.
bool is_read(const std::string& name, const pb::GraphProto& graph) {
  const auto in_subgraph = [&](const pb::AttributeProto& each) {
    return each.has_g() && is_read(name, each.g());
  };
  const auto reads = [&](const pb::NodeProto& node) {
    return std::count(node.input().begin(), node.input().end(), name) > 0 ||
           std::any_of(node.attribute().begin(), node.attribute().end(), in_subgraph);
  };
  const auto is_it = [&](const pb::ValueInfoProto& output) { return output.name() == name; };
  return std::any_of(graph.node().begin(), graph.node().end(), reads) ||
         std::any_of(graph.output().begin(), graph.output().end(), is_it);
}

class Reader {
 public:
  Reader(const std::string& path, const std::vector<ExternalTensor>& held)
      : path_(path), externals_{path, held} {}

  ModelData read(pb::ModelProto& proto) && {
    if (!proto.has_graph()) throw FileError(in_quotes(path_) + " has no graph: it is not an ONNX model");
    if (proto.opset_import().empty()) {
      throw FileError(in_quotes(path_) + " names no opset: it is truncated or damaged; copy it again");
    }
    model_.opset = standard_opset(proto.opset_import(), newest_opset);
    model_.graph = graph(*proto.mutable_graph(), true);
    for (pb::FunctionProto& function : *proto.mutable_functions()) add_function(function);
    model_.external = std::move(externals_.taken);
    model_.is_exported = proto.producer_name() == own_domain;
    for (const pb::StringStringEntryProto& entry : proto.metadata_props()) {
      if (entry.key() == jax_kinks_key) model_.conventions.kinks = Kinks::jax;
      if (entry.key() == zero_annihilates_key) model_.conventions.zero_annihilates = true;
    }
    return std::move(model_);
  }

 private:
  DType supported_dtype(int code, const std::string& owner) {
    const std::optional<DType> dtype = find_dtype(code);
    if (!dtype) model_.unsupported.emplace("tensors of type " + name_of_code(code), owner);
    return dtype.value_or(f32);
  }

  Tensor tensor(pb::TensorProto& proto, const std::string& owner) {
    const DType dtype = supported_dtype(proto.data_type(), owner);
    return code_of(dtype) == proto.data_type() ? tensor_of(proto, owner, externals_) : Tensor::scalar(0);
  }

  Declaration declaration(const pb::ValueInfoProto& proto, bool is_input) {
    Declaration declared{proto.name()};
    const pb::TypeProto::Tensor& type = proto.type().tensor_type();
    if (!proto.type().has_tensor_type() && proto.type().value_case() != pb::TypeProto::VALUE_NOT_SET) {
      model_.unsupported.emplace("inputs and outputs that are not tensors", proto.name());
    } else if (is_input || type.elem_type() != pb::TensorProto::UNDEFINED) {
      declared.dtype = supported_dtype(type.elem_type(), proto.name());
    }
    if (type.has_shape()) declared.shape.emplace();
    for (const pb::TensorShapeProto::Dimension& axis : type.shape().dim()) {
      declared.shape->push_back(axis.has_dim_value() ? std::max<std::int64_t>(axis.dim_value(), -1) : -1);
      declared.dimensions.push_back(axis.dim_param());
    }
    return declared;
  }

  AttributeValue attribute(pb::AttributeProto& proto, const std::string& owner) {
    using Kind = pb::AttributeProto;
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    switch (proto.type()) {
      case Kind::INT: return proto.i();
      case Kind::FLOAT: return double{proto.f()};
      case Kind::STRING: return proto.s();
      case Kind::TENSOR: return tensor(*proto.mutable_t(), owner);
      case Kind::GRAPH: return std::make_shared<GraphData>(graph(*proto.mutable_g(), false));
      case Kind::INTS: return std::vector<std::int64_t>(proto.ints().begin(), proto.ints().end());
      case Kind::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Kind::STRINGS: return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      default: return {};
    }
  }

  std::vector<NodeData> nodes(google::protobuf::RepeatedPtrField<pb::NodeProto>& protos) {
    std::vector<NodeData> result;
    result.reserve(protos.size());
    for (pb::NodeProto& proto : protos) {
      NodeData& node = result.emplace_back();
      node.op_type = qualified(proto.domain(), proto.op_type(), fields_numbered(proto, node_overload_field));
      node.inputs.assign(proto.input().begin(), proto.input().end());
      node.outputs.assign(proto.output().begin(), proto.output().end());
      node.name = proto.name();
      for (pb::AttributeProto& entry : *proto.mutable_attribute()) {
        node.attributes[entry.name()] = attribute(entry, node.label());
      }
    }
    return result;
  }

  GraphData graph(pb::GraphProto& proto, bool is_main) {
    GraphData result{nodes(*proto.mutable_node())};
    std::set<std::string> unread;  // and of a type that halfulp lacks
    for (pb::TensorProto& initializer : *proto.mutable_initializer()) {
      if (!find_dtype(initializer.data_type()) && !is_read(initializer.name(), proto)) {
        unread.insert(initializer.name());
        continue;
      }
      result.initializers.push_back({initializer.name(), tensor(initializer, initializer.name())});
    }
    for (const pb::SparseTensorProto& sparse : proto.sparse_initializer()) {
      model_.unsupported.emplace("sparse initializers", sparse.values().name());
    }
    for (const pb::ValueInfoProto& input : proto.input()) {
      if (is_main && unread.contains(input.name())) continue;
      result.inputs.push_back(is_main ? declaration(input, true) : Declaration{input.name()});
    }
    for (const pb::ValueInfoProto& output : proto.output()) {
      result.outputs.push_back(is_main ? declaration(output, false) : Declaration{output.name()});
    }
    return result;
  }

  void add_function(pb::FunctionProto& proto) {
    FunctionData function{{nodes(*proto.mutable_node())}};
    function.opset = standard_opset(proto.opset_import(), model_.opset);
    for (const std::string& input : proto.input()) function.body.inputs.push_back({input});
    for (const std::string& output : proto.output()) function.body.outputs.push_back({output});
    for (const std::string& bytes : fields_numbered(proto, function_defaults_field)) {
      pb::AttributeProto entry;
      parse(entry, bytes, path_, "model");
      function.defaults[entry.name()] = attribute(entry, proto.name());
    }
    const std::string name =
        qualified(proto.domain(), proto.name(), fields_numbered(proto, function_overload_field));
    (*model_.functions)[name] = std::move(function);
  }

  const std::string& path_;
  Externals externals_;
  ModelData model_;
};

}  // namespace

ModelData read_model(std::span<const std::byte> bytes, const std::string& path,
                     const std::vector<ExternalTensor>& held) {
  pb::ModelProto proto;
  parse(proto, text_of(bytes), path, "model");
  return Reader(path, held).read(proto);
}

NamedTensor parse_tensor(std::span<const std::byte> bytes, const std::string& path,
                         std::vector<ExternalTensor>& external) {
  pb::TensorProto proto;
  parse(proto, text_of(bytes), path, "tensor");
  const std::vector<ExternalTensor> none;
  Externals externals{path, none};
  Tensor tensor = tensor_of(proto, proto.name(), externals);
  external = std::move(externals.taken);
  return {proto.name(), std::move(tensor)};
}

}  // namespace halfulp::onnx
