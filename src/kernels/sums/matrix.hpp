#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <halfulp/tensor.hpp>

// Every sum reads its terms as a matrix. A line holds the terms of one result, or a row or column of a factor
// of a product; the depth is the axis along it, which is summed over.
namespace halfulp::kernels::sums {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t unit) { return ceil_div(a, unit) * unit; }

/// Several axes counted as one, in row-major order: the map from a number to an offset in elements.
class OffsetMap {
 public:
  /// Each new axis varies faster than those before it.
  void append(std::int64_t extent, std::int64_t stride);
  void append(std::vector<std::int64_t> offsets);

  std::int64_t count() const { return count_; }
  std::int64_t at(std::int64_t number) const;
  void fill(std::int64_t begin, std::int64_t count, std::int64_t* offsets) const;

  /// Whether the offsets are evenly spaced, by `step`.
  bool is_even() const { return axes_.empty() || (axes_.size() == 1 && axes_[0].offsets.empty()); }
  std::int64_t step() const { return axes_.empty() ? 1 : axes_.back().stride; }
  /// The numbers from each multiple of this to the next are neighbours in memory.
  std::int64_t run_length() const { return !axes_.empty() && step() == 1 ? axes_.back().extent : 1; }

 private:
  struct Axis {
    std::int64_t extent, stride;
    std::vector<std::int64_t> offsets;  // in place of the stride, where they are uneven
    std::int64_t inner = 1;             // the product of the later extents
    std::int64_t at(std::int64_t i) const { return offsets.empty() ? i * stride : offsets[i]; }
  };
  void push(Axis axis);
  void fill(std::size_t axis, std::int64_t start, std::int64_t begin, std::int64_t end,
            std::int64_t*& offsets) const;

  std::vector<Axis> axes_;
  std::int64_t origin_ = 0;
  std::int64_t count_ = 1;
};

/// A short list of offsets, grouped into runs of neighbours.
struct OffsetList {
  static constexpr std::int64_t capacity = 544;

  OffsetList(const OffsetMap& index, std::int64_t begin, std::int64_t length);
  OffsetList(const std::int64_t* list, std::int64_t length);
  OffsetList(const OffsetList& whole, std::int64_t begin, std::int64_t length);

  std::int64_t count;
  std::int64_t runs = 0;
  bool repeated = false;  ///< if so, all the offsets are the same
  std::int64_t offsets[capacity];
  std::int16_t run_ends[capacity];

 private:
  void find_runs();
};

/// Element (batch, line, depth) lies at the sum of the three offsets.
struct Layout {
  OffsetMap batch, lines, depth;
};

// The bits of the two 16-bit formats that a `Matrix` may hold.
enum class BrainFloat : std::uint16_t {};
enum class HalfFloat : std::uint16_t {};

inline float value_of(BrainFloat x) { return std::bit_cast<float>(static_cast<std::uint32_t>(x) << 16); }
float value_of(HalfFloat x);
inline float value_of(float x) { return x; }
inline double value_of(double x) { return x; }

/// Calls `visit` with a value of the type that stores an element of a `Matrix` of `dtype`.
template <class Visit>
auto with_element(DType dtype, const Visit& visit) {
  if (dtype == bf16) return visit(BrainFloat{});
  if (dtype == f16) return visit(HalfFloat{});
  return dtype == f32 ? visit(0.0F) : visit(0.0);
}

/// f32 or f64 elements, or in a contraction also bf16 or f16. 64-bit integers may pass for f64, since reading
/// f64 only moves bits.
struct Matrix : Layout {
  explicit Matrix(Tensor of) : tensor(std::move(of)) {}

  std::int64_t element_size() const { return static_cast<std::int64_t>(size_of(tensor.dtype())); }
  bool is_wide() const { return element_size() == 8; }
  const std::byte* element(std::int64_t offset) const { return tensor.data() + offset * element_size(); }
  /// Widens `count` elements along the depth, from `begin`, of the line at `offset`.
  void read(std::int64_t offset, std::int64_t begin, std::int64_t count, double* to) const;

  Tensor tensor;
};

/// Copies consecutive elements of `size` bytes to their places.
void write_places(const std::byte* from, std::size_t size, const OffsetList& places, std::byte* to);

}  // namespace halfulp::kernels::sums
