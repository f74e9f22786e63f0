#include <climits>

#include <onnx/onnx_pb.h>

#include "onnx/format/model.hpp"
#include "onnx/format/own_functions.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/packing.hpp"

namespace halfulp::onnx {
namespace {

namespace pb = ::onnx;

/// The first that knows an opset from 21 to 25.
std::int64_t ir_version(std::int64_t opset) { return opset < 23 ? 10 : opset - 12; }

[[noreturn]] void refuse_size() {
  throw LimitError("the model is past ONNX's limit of 2 GiB for one file; save it as .halfulp");
}

void write_tensor(pb::TensorProto& proto, const Tensor& tensor) {
  const std::size_t bytes = packed_size(tensor.type());
  if (bytes > INT_MAX) refuse_size();
  proto.set_data_type(static_cast<int>(code_of(tensor.dtype())));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  proto.mutable_raw_data()->assign(reinterpret_cast<const char*>(packed(tensor).contiguous().data()), bytes);
}

void write_attribute(pb::AttributeProto& proto, const AttributeValue& value) {
  using Kind = pb::AttributeProto;
  std::visit(Overloaded{
                 [&](std::int64_t integer) {
                   proto.set_type(Kind::INT);
                   proto.set_i(integer);
                 },
                 [&](double real) {
                   proto.set_type(Kind::FLOAT);
                   proto.set_f(static_cast<float>(real));
                 },
                 [&](const std::string& text) {
                   proto.set_type(Kind::STRING);
                   proto.set_s(text);
                 },
                 [&](const Tensor& tensor) {
                   proto.set_type(Kind::TENSOR);
                   write_tensor(*proto.mutable_t(), tensor);
                 },
                 [&](const std::vector<std::int64_t>& integers) {
                   proto.set_type(Kind::INTS);
                   proto.mutable_ints()->Assign(integers.begin(), integers.end());
                 },
                 [](const auto&) { throw UsageError("this kind of ONNX attribute is never written"); },
             },
             value);
}

void write_declaration(pb::ValueInfoProto& proto, const Declaration& declared) {
  proto.set_name(declared.name);
  pb::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(code_of(declared.dtype)));
  if (!declared.shape) return;
  pb::TensorShapeProto& shape = *type.mutable_shape();
  for (const std::int64_t extent : *declared.shape) shape.add_dim()->set_dim_value(extent);
}

/// Without the domain.
std::string own_name(const std::string& op_type) { return op_type.substr(own_domain.size() + 1); }

void write_node(pb::NodeProto& proto, const NodeData& node) {
  const bool own = !tag_of(node.op_type).empty();
  proto.set_op_type(own ? own_name(node.op_type) : node.op_type);
  if (own) proto.set_domain(std::string(own_domain));
  if (!node.name.empty()) proto.set_name(node.name);
  for (const std::string& input : node.inputs) proto.add_input(input);
  for (const std::string& output : node.outputs) proto.add_output(output);
  for (const auto& [name, value] : node.attributes) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    write_attribute(attribute, value);
  }
}

void write_opsets(google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto>& opsets,
                  const ModelData& model) {
  opsets.Add()->set_version(model.opset);
  if (model.functions->empty()) return;
  pb::OperatorSetIdProto& own = *opsets.Add();
  own.set_domain(std::string(own_domain));
  own.set_version(1);
}

void write_functions(pb::ModelProto& proto, const ModelData& model) {
  for (const auto& [op_type, function] : *model.functions) {
    pb::FunctionProto& written = *proto.add_functions();
    written.set_domain(std::string(own_domain));
    written.set_name(own_name(op_type));
    write_opsets(*written.mutable_opset_import(), model);
    for (const Declaration& input : function.body.inputs) written.add_input(input.name);
    for (const Declaration& output : function.body.outputs) written.add_output(output.name);
    for (const NodeData& node : function.body.nodes) write_node(*written.add_node(), node);
  }
}

void write_conventions(pb::ModelProto& proto, const Conventions& conventions) {
  for (const auto& [key, holds] : {std::pair(jax_kinks_key, conventions.kinks == Kinks::jax),
                                   std::pair(zero_annihilates_key, conventions.zero_annihilates)}) {
    if (!holds) continue;
    pb::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value("true");
  }
}

}  // namespace

std::string write_model(const ModelData& model) {
  pb::ModelProto proto;
  proto.set_ir_version(ir_version(model.opset));
  proto.set_producer_name(std::string(own_domain));
  write_opsets(*proto.mutable_opset_import(), model);
  write_conventions(proto, model.conventions);
  write_functions(proto, model);
  pb::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("main");
  for (const NodeData& node : model.graph.nodes) write_node(*graph.add_node(), node);
  for (const auto& [name, tensor] : model.graph.initializers) {
    pb::TensorProto& initializer = *graph.add_initializer();
    initializer.set_name(name);
    write_tensor(initializer, tensor);
  }
  for (const Declaration& input : model.graph.inputs) write_declaration(*graph.add_input(), input);
  for (const Declaration& output : model.graph.outputs) write_declaration(*graph.add_output(), output);
  if (proto.ByteSizeLong() > INT_MAX) refuse_size();
  return proto.SerializeAsString();
}

}  // namespace halfulp::onnx
