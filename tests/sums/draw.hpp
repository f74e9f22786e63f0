#pragma once

#include <functional>
#include <random>

#include <halfulp/numerics.hpp>
#include <halfulp/primitive.hpp>

#include "support/tensors.hpp"

namespace halfulp::test {

/// The kinds of data that send a sum down different paths.
enum class Data : std::uint8_t {
  dense,
  small_integers,
  few_bits,
  sparse,
  one_hot,
  zeros,
  ties,
  cancelling,
  any_exponent,
  huge,
  tiny,
  special,
};

/// Random choices for one test case.
class Draw {
 public:
  explicit Draw(std::uint64_t seed) : random_(seed) {}

  /// From `low` to `high` inclusive.
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool chance(int one_in) { return between(1, one_in) == 1; }
  template <class Choice>
  Choice among(std::initializer_list<Choice> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  DType floating_dtype() { return among({f32, f32, f32, f64, f64, f64, f16, bf16, f8e4m3fn, f8e5m2}); }
  DType numeric_dtype() { return chance(8) ? among({i8, i32, i64, u8, u16, u64}) : floating_dtype(); }
  DType any_dtype() { return chance(20) ? boolean : numeric_dtype(); }
  Data data() { return static_cast<Data>(between(0, static_cast<int>(Data::special))); }
  /// Mostly `like`, since operands of one kind provoke the most.
  Data data(Data like) { return chance(3) ? data() : like; }

  /// Of at most about `elements`, with extents on both sides of the vector widths.
  Shape shape(std::int64_t rank, std::int64_t elements);
  primitive::Window window(const Shape& image, bool padded);

  /// Often a view with permuted, reversed, spaced or repeated axes.
  Tensor tensor(const Shape& shape, DType dtype, Data data);
  Tensor index(const Shape& shape, std::int64_t extent);

 private:
  double value(DType dtype, Data data);
  Tensor arranged(const Shape& shape, DType dtype, int repeat_one_in,
                  const std::function<std::uint64_t()>& bits);

  std::mt19937_64 random_;
};

/// Runs `cases` times the property that `draw` seeds. It fails by throwing what `expect_spec` throws.
void for_all(int cases, const std::function<void(Draw& draw)>& property);

/// Every instruction set, on one thread and on three, gives the bits of the specification.
void expect_spec(const Primitive& primitive, const std::vector<Tensor>& operands, const TensorType& result);

Tensor on_kernels(const Primitive& primitive, const std::vector<Tensor>& operands, const TensorType& result,
                  Kernels kernels = Kernels::best, TierCounts* tiers = nullptr, bool fast = false);
/// The instruction sets of this processor.
std::vector<Kernels> vector_kernels();

/// `leading`, then the window's positions on `image`.
Shape with_positions(Shape leading, const primitive::Window& window, const Shape& image);
Shape joined(Shape leading, const Shape& rest);

}  // namespace halfulp::test
