#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <halfulp/tensor.hpp>

// The arithmetic of the gradient accumulators: sums of floats in fixed point, with no rounding.
namespace halfulp::train {

/// One sum for each element of a tensor. The caller keeps the tensor's type and the count of terms.
using Sums = std::vector<std::uint64_t>;

/// Of no terms. Refuses at once what would not fit in memory together.
std::vector<Sums> empty_sums(const std::vector<TensorType>& types);

/// Refuses more terms than a sum has room for.
std::int64_t total_count(std::int64_t one, std::int64_t other);
/// The count, which must not be 0.
std::int64_t mean_divisor(std::int64_t count);

void add(Sums& sums, const Tensor& terms);
void merge(Sums& sums, const Sums& other, DType dtype);
/// Each rounded once.
Tensor quotients(const Sums& sums, const TensorType& type, std::int64_t divisor);

/// Appends sums of at least one term, in the stored form of docs/training.md. Equal sums give equal bytes.
void pack(const Sums& sums, DType dtype, std::string& bytes);
/// Fills empty sums from the front of `bytes`, and moves past what it read. False if that is not the stored
/// form of sums of `count` terms.
bool unpack(Sums& sums, DType dtype, std::int64_t count, std::string_view& bytes);

}  // namespace halfulp::train
