#pragma once

#include <span>

#include <halfulp/dtype.hpp>

// Whole sums and products of doubles, each rounded once to `dtype`.
namespace halfulp::spec {

double sum(std::span<const double> terms, DType dtype);
double mean(std::span<const double> terms, DType dtype);
/// The sum of a[i] * b[i].
double dot(std::span<const double> a, std::span<const double> b, DType dtype);
/// Replaces each term by the sum of those before it and, unless `exclusive`, itself.
void prefix_sums(std::span<double> terms, bool exclusive, DType dtype);

double product(std::span<const double> factors, DType dtype);
/// Replaces each factor by the product of the others.
void products_of_others(std::span<double> factors, DType dtype);

}  // namespace halfulp::spec
