#pragma once

#include "check/budget/estimate.hpp"

// The errors of a narrow backend through a large matrix product, which is most of the work on a large model.
// They need few digits, and have the range of the backend's own f32 sums, so they are taken in f32.
namespace halfulp::checking {

/// Whether that many `sums` of so many `terms` each cost more than the steps around them do.
constexpr bool is_large_product(std::int64_t sums, std::int64_t terms) {
  // Eager code may add a few terms in the narrow dtype.
  return terms >= 16 && sums * terms >= 1 << 23;
}
/// Whether products are IEEE's, with f32 sums for narrow factors.
bool has_plain_products(const Assumptions& assumptions);
/// Whether it is such a product, every member has an error in its first factor, and neither factor is so
/// small that f32 would lose its errors.
bool is_large_and_noisy(const Step& step);

/// What the errors of the `operands` of such a product amount to in each member.
std::map<int, Tensor> members_in_f32(const Step& step, std::span<const Estimate> operands);
/// The expected error of a product whose first factor has independent errors of size `sigma`. It is infinite
/// where f32 overflows, and throughout if underflow would take most of it.
Tensor sigma_in_f32(const Step& step, const Tensor& sigma, const Tensor& second);

}  // namespace halfulp::checking
