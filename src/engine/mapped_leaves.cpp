#include "engine/mapped_leaves.hpp"

#include "tensor/mapping.hpp"

namespace halfulp {

void require_leaves_unchanged(const Graph& graph, const Parameters& parameters, const Feeds& feeds) {
  if (!has_mapped_files()) return;
  for (const auto* bindings : {&parameters.field(), &feeds}) {
    for (const Binding& binding : *bindings) require_unchanged(binding.tensor);
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (node.value && node.kind != Node::Kind::parameter) require_unchanged(*node.value);
  }
}

}  // namespace halfulp
