#pragma once

#include <string>

// Each function returns the text of one Coq file, made from the library as it was built.
namespace halfulp::proofs {

/// The polynomials of the f32 kernels.
std::string print_coefficients();
/// The recipes and rules of the elementwise operations.
std::string print_elementwise();
/// Those of sum, mean, dot, softmax, log_softmax and RMS norm, for any length.
std::string print_rows();
/// Generated graphs, with what the library records, keeps and computes for them.
std::string print_cases();

}  // namespace halfulp::proofs
