#include <cmath>
#include <numbers>
#include <numeric>

#include <fmt/core.h>

#include <halfulp/train.hpp>

#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "train/formula.hpp"

namespace halfulp {
namespace {

using Key = std::array<std::uint64_t, 2>;
using Block = std::array<std::uint64_t, 4>;
__extension__ using DoubleWord = unsigned __int128;

/// Philox4x64-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
Block philox(Block counter, Key key) {
  for (int round = 0; round < 10; ++round) {
    const DoubleWord first = DoubleWord{0xD2E7470EE14C6C93} * counter[0];
    const DoubleWord second = DoubleWord{0xCA5A826395121157} * counter[2];
    counter = {
        static_cast<std::uint64_t>(second >> 64) ^ counter[1] ^ key[0], static_cast<std::uint64_t>(second),
        static_cast<std::uint64_t>(first >> 64) ^ counter[3] ^ key[1], static_cast<std::uint64_t>(first)};
    key = {key[0] + 0x9E3779B97F4A7C15, key[1] + 0xBB67AE8584CAA73B};
  }
  return counter;
}

/// The counter starts from 1, as NumPy's does.
Block block_of(const Key& key, std::int64_t index) {
  return philox({static_cast<std::uint64_t>(index) + 1, 0, 0, 0}, key);
}

Tensor rounded(Formula& formula, const Value& value, DType dtype) {
  if (!is_floating(dtype)) {
    throw DTypeError(fmt::format("random values cannot be {}; use a floating-point dtype", name_of(dtype)));
  }
  return std::move(formula).evaluate({cast(value, dtype)})[0];
}

/// Uniform with variance 2 / fan, where fan = (in + out_share * out) * taps.
Tensor scaled_to_fan(const Tensor& fractions, double out_share, DType dtype) {
  const Shape& shape = fractions.shape();
  if (shape.size() < 2) {
    throw ShapeError(
        fmt::format("{} has no fan-in; give a weight's shape, [out, in, taps...]", to_string(shape)));
  }
  const auto taps = static_cast<double>(element_count(Shape(shape.begin() + 2, shape.end())));
  Formula formula;
  const Value fan =
      (static_cast<double>(shape[1]) + formula(out_share) * static_cast<double>(shape[0])) * taps;
  return rounded(formula, (2 * formula(fractions) - 1) * sqrt(6 / fan), dtype);
}

}  // namespace

Seed Seed::child(std::uint64_t number, std::uint64_t kind) const {
  const Block block = philox({number, 0, 0, kind}, key_);
  Seed seed(0);
  seed.key_ = {block[0], block[1]};
  return seed;
}

Seed Seed::fork(std::uint64_t number) const { return child(number, 1); }

Seed Seed::fork(std::string_view name) const {
  Seed seed = child(name.size(), 2);
  for (const char letter : name) seed = seed.child(static_cast<unsigned char>(letter), 3);
  return seed;
}

Tensor Seed::fractions(const Shape& shape) const {
  TensorBuffer buffer({f64, shape});
  const std::int64_t size = buffer.size();
  parallel_for((size + 3) / 4, 4096, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      const Block block = block_of(key_, index);
      for (std::int64_t i = 4 * index; i < std::min(4 * index + 4, size); ++i) {
        buffer.data<double>()[i] = static_cast<double>(block[i % 4] >> 11) * 0x1p-53;
      }
    }
  });
  return std::move(buffer).finish();
}

Tensor Seed::uniform(const Shape& shape, double low, double high, DType dtype) const {
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    throw ValueError(fmt::format("uniform: the bounds {} and {} must be finite and in order", low, high));
  }
  Formula formula;
  return rounded(formula, low + (formula(high) - low) * formula(fractions(shape)), dtype);
}

Tensor Seed::normal(const Shape& shape, double mean, double deviation, DType dtype) const {
  if (!std::isfinite(mean) || !std::isfinite(deviation) || deviation < 0) {
    throw ValueError(
        fmt::format("normal: the mean {} and the deviation {} must be finite, and the deviation at "
                    "least 0",
                    mean, deviation));
  }
  // Box and Muller's transform of each pair.
  Formula formula;
  const Value pairs = formula(fractions({element_count(shape), 2}));
  const Value radius = sqrt(-2 * log(1 - slice(pairs, 1, 0, 1)));
  const Value standard = radius * cos(2 * std::numbers::pi * slice(pairs, 1, 1, 2));
  return rounded(formula, reshape(mean + deviation * standard, shape), dtype);
}

Tensor Seed::kaiming_uniform(const Shape& shape, DType dtype) const {
  return scaled_to_fan(fractions(shape), 0, dtype);
}
Tensor Seed::xavier_uniform(const Shape& shape, DType dtype) const {
  return scaled_to_fan(fractions(shape), 1, dtype);
}

Tensor Seed::dropout_mask(const Shape& shape, double dropped, DType dtype) const {
  if (!(dropped >= 0 && dropped <= 1)) {
    throw ValueError(fmt::format("dropout_mask: {} is no probability; give one from 0 to 1", dropped));
  }
  Formula formula;
  return rounded(formula, where(formula(fractions(shape)) < dropped, 0.0, 1 / (1 - formula(dropped))), dtype);
}

Tensor Seed::permutation(std::int64_t count) const {
  TensorBuffer buffer({i64, {count}});
  auto* order = buffer.data<std::int64_t>();
  std::iota(order, order + count, 0);
  // Fisher and Yates's shuffle. Scaling a word biases a choice by less than count / 2^64.
  Block block{};
  for (std::int64_t i = 0; i < count; ++i) {
    if (i % 4 == 0) block = block_of(key_, i / 4);
    std::swap(order[i], order[static_cast<std::int64_t>(DoubleWord{block[i % 4]} * (i + 1) >> 64)]);
  }
  return std::move(buffer).finish();
}

}  // namespace halfulp
