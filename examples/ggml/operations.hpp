#pragma once

#include "node.hpp"

/// One way to compute a node. ggml leaves the choice to its backends, and each way is held to rounding alone.
struct Method {
  std::string name;
  /// What the activations of a product are rounded or quantised to first.
  ggml_type activations = GGML_TYPE_F32;
  /// Ways of ggml's CPU backend that give less than the node asks for. They explain a fault, and are no pass.
  enum class Flaw {
    none,
    f16_table,
    f16_sums,
    iterated_angles,
    unit_labels,
    overwritten_source
  } flaw = Flaw::none;
};

/// The plain one first, and flaws last.
std::vector<Method> methods_of(const Node& node);

/// Records what the node means, in f32 and at its shape.
Value record(Reference& reference, const Node& node, const Method& method);
