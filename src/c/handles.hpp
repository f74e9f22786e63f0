#pragma once

#include <string>
#include <vector>

#include <halfulp/halfulp.h>
#include <halfulp/dump.hpp>
#include <halfulp/io.hpp>

// The handles that more than one file reads. Each also keeps the C arrays that it gives out.

struct halfulp_tensor {
  halfulp::Tensor tensor;
};

struct halfulp_tensors {
  explicit halfulp_tensors(halfulp::TensorFile held);
  halfulp_tensors(const halfulp_tensors&) = delete;
  halfulp_tensors& operator=(const halfulp_tensors&) = delete;

  halfulp::TensorFile file;
  std::vector<const char*> names;
};

struct halfulp_model {
  explicit halfulp_model(halfulp::Model held);
  halfulp_model(const halfulp_model&) = delete;
  halfulp_model& operator=(const halfulp_model&) = delete;

  /// Refuses inputs that are missing. Null is no inputs.
  halfulp::Model::Bound fed_with(const halfulp_tensors* given) const;

  halfulp::Model model;
  std::vector<halfulp::Model::Input> inputs;
  std::vector<std::string> outputs;
  std::vector<const char*> input_names, output_names;
  std::vector<halfulp_type> input_types;
};
