#include <nanobind/stl/variant.h>

#include "io/network_format.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "python/binding.hpp"

namespace halfulp::python {
namespace {

/// The fields of a primitive that its name and its result's type do not give.
nb::dict fields_of(const Primitive& operation) {
  nb::dict attributes;
  const auto add = [&]<class Field>(std::string_view key, const Field& field) {
    if constexpr (!std::is_enum_v<Field>) {
      if (key != "shape" && key != "image_extents" && key != "indices") attributes[nb::cast(key)] = field;
    }
  };
  std::visit([&](const auto& of) { io::fields(of, add); }, operation);
  if (const auto* cast = std::get_if<primitive::Cast>(&operation)) {
    attributes["saturate"] = cast->mode == primitive::Cast::Mode::saturating;
  }
  if (const auto* scatter = std::get_if<primitive::Scatter>(&operation)) {
    attributes["kind"] = name_of(scatter->kind);
  }
  return attributes;
}

/// The fields of Python's `Node`.
nb::dict describe_node(const Network& network, NodeId id) {
  const Node& node = network.graph().node(id);
  nb::dict fields;
  nb::dict attributes;
  fields["recipe"] = nb::none();
  fields["operation"] = io::kind_of(node);
  if (const Composite* composite = node.operation ? node.operation->composite() : nullptr) {
    fields["recipe"] = Network(composite->parts().recipe);
    for (const Attribute& attribute : composite->parts().attributes) {
      attributes[nb::cast(attribute.name)] = attribute.value;
    }
  } else if (node.operation) {
    attributes = fields_of(*node.operation->primitive());
  }
  std::vector<bool> passes(node.operands.size());
  for (std::size_t i = 0; i < passes.size(); ++i) passes[i] = network.graph().passes_cotangent(id, i);
  fields["attributes"] = attributes;
  fields["symbol"] = network.graph().symbol(id);
  fields["dtype"] = node.type.dtype;
  fields["shape"] = node.type.shape;
  fields["operands"] = node.operands;
  fields["passes_cotangent"] = passes;
  fields["value"] = node.value;
  fields["label"] = node.label ? node.label->name : "";
  fields["label_kind"] = node.label ? node.label->kind : "";
  return fields;
}

std::vector<std::string_view> names_of(const Graph& graph, const std::vector<NodeId>& ids) {
  std::vector<std::string_view> names;
  names.reserve(ids.size());
  for (const NodeId id : ids) names.push_back(graph.name_of(id));
  return names;
}

}  // namespace

void bind_inspection(nb::module_& module) {
  module.def("node", &describe_node)
      .def("is_builtin",
           [](const Network& network, NodeId id) {
             const Node& node = network.graph().node(id);
             return node.operation &&
                    (node.operation->composite() == nullptr || builtin_like(*node.operation->composite()));
           })
      .def("node_count", [](const Network& network) { return network.graph().size(); })
      .def("node_number",
           [](const Network& network, nb::handle key) {
             return network.graph().id_of(symbol_in(network.graph(), key));
           })
      .def("first_name", [](const Network& network, NodeId id) { return network.graph().name_of(id); })
      .def("names",
           [](const Network& network) {
             nb::dict names;
             for (const auto& [name, id] : network.graph().names()) names[nb::cast(name)] = id;
             return names;
           })
      .def("parameter_names",
           [](const Network& network) { return names_of(network.graph(), network.graph().parameters()); })
      .def("input_names",
           [](const Network& network) { return names_of(network.graph(), network.graph().inputs()); })
      .def("output_names", [](const Network& network) { return network.graph().outputs(); });
}

}  // namespace halfulp::python
