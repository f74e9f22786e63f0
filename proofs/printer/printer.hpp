#pragma once

#include <string>

// Each function but the last returns the text of one Coq file, made from the library as it was built.
namespace halfulp::proofs {

/// The polynomials of the f32 kernels.
std::string print_coefficients();
/// The recipes and rules of the elementwise operations.
std::string print_elementwise();
/// Those of the operations that combine or move elements, for any extents.
std::string print_tensors();
/// Generated graphs, with what the library records, keeps and computes for them.
std::string print_cases();

/// The names, one on each line, of the elementwise composites that `print_elementwise` leaves out.
std::string print_unproved();

}  // namespace halfulp::proofs
