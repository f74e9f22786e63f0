#pragma once

#include <optional>

#include <halfulp/study.hpp>

#include "io/schema.hpp"

namespace halfulp::study {

/// A study's figures and conclusions as plain data. docs/study.md describes the fields.
struct Summary {
  struct Arithmetic {
    std::string name, numerics, settings;
    std::optional<std::string> first_divergence, main_source, first_overflow, weakest_output,
        weakest_gradient;
    std::vector<std::string> also;
  };
  struct Amplifier {
    std::string name, operation;
    double factor;
  };
  struct Tensor {
    std::string name, operation;
    DType dtype;
    Shape shape;
    bool result, backward, noise;
    std::vector<double> bits, error, local_error, amplification;
    std::vector<std::string> names;
  };
  int contract;
  std::string reference;
  std::vector<Arithmetic> arithmetics;
  std::vector<Amplifier> amplifiers;
  std::vector<Tensor> tensors;
};

Summary summary_of(const Study& study);

HALFULP_FIELDS(Summary::Arithmetic, name, numerics, settings, first_divergence, main_source, first_overflow,
               weakest_output, weakest_gradient, also)
HALFULP_FIELDS(Summary::Amplifier, name, operation, factor)
HALFULP_FIELDS(Summary::Tensor, name, operation, dtype, shape, result, backward, noise, bits, error,
               local_error, amplification, names)
HALFULP_FIELDS(Summary, contract, reference, arithmetics, amplifiers, tensors)

}  // namespace halfulp::study
