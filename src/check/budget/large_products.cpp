#include "check/budget/large_products.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/tiles/box.hpp"

namespace halfulp::checking {
namespace {

/// Writes `function` of the elements of `a` and `b`. What is at the level of underflow becomes zero, since
/// subnormal sums are slow.
template <class Function>
void write_floats(const BlockReader& a, const BlockReader& b, std::int64_t size, Function function,
                  float* to) {
  for_blocks(size, [&](std::int64_t first, std::int64_t count) {
    Block spare_a, spare_b;
    const double *x = a.read(first, count, spare_a), *y = b.read(first, count, spare_b);
    on_vectors([&] {
      for_lanes(count, [=, out = to + first](std::int64_t i) {
        const double value = function(x[i], y[i]);
        out[i] = static_cast<float>(std::abs(value) < 0x1p-120 ? 0.0 : value);
      });
    });
  });
}

/// a + b. The second may be missing.
void write_sum(const Arrays& arrays, const Tensor& a, const std::optional<Tensor>& b, float* to) {
  write_floats(BlockReader(arrays.readable(a)), BlockReader(b), a.size(), std::plus(), to);
}

Tensor sum_in_f32(const Arrays& arrays, const Tensor& a, const std::optional<Tensor>& b) {
  TensorBuffer sum({f32, a.shape()});
  write_sum(arrays, a, b, sum.data<float>());
  return std::move(sum).finish();
}

Tensor transposed(const Tensor& x) {
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return permuted(x, order);
}

/// A weight is mostly a transposed view, and is read in the order of its memory.
Tensor squares_in_f32(const Arrays& arrays, const Tensor& x) {
  if (x.strides()[x.rank() - 2] == 1 && x.strides().back() > 1)
    return transposed(squares_in_f32(arrays, transposed(x)));
  const Tensor distinct = unrepeated(x);
  TensorBuffer squares({f32, distinct.shape()});
  write_floats(
      BlockReader(arrays.readable(distinct)), {}, distinct.size(), [](double a, double) { return a * a; },
      squares.data<float>());
  return broadcasted(std::move(squares).finish(), x.shape());
}

Tensor product_in_f32(const Arrays& arrays, const std::vector<Tensor>& operands, Shape shape) {
  return kernels::evaluate(primitive::MatMul{}, operands, {f32, std::move(shape)}, arrays.context(true));
}

}  // namespace

bool has_plain_products(const Assumptions& assumptions) {
  const Emulated& machine = assumptions.machine;
  return !machine.unit && !machine.operands && !assumptions.truncates() &&
         assumptions.working(f32).precision == 24;
}

bool is_large_and_noisy(const Step& step) {
  if (!std::holds_alternative<primitive::MatMul>(step.primitive) || !step.errors_fit_f32() ||
      !has_plain_products(step.assumptions()) || step.arrays().context(true).kernels == Kernels::spec)
    return false;
  const Estimate& first = step.operands[0];
  const auto is_member = [&](const auto& entry) { return entry.first < step.state->members; };
  return is_large_product(element_count(step.type.shape), first.value.shape().back()) &&
         std::ranges::count_if(first.deviations, is_member) == step.state->members &&
         step.arrays().suits_f32(first.value) && step.arrays().suits_f32(step.operands[1].value);
}

std::map<int, Tensor> members_in_f32(const Step& step, std::span<const Estimate> operands) {
  const Arrays& arrays = step.arrays();
  const Estimate &a = operands[0], &b = operands[1];
  const int members = step.state->members;
  const auto for_all = [&](Shape shape) { return shape.insert(shape.begin(), members), shape; };
  // (a + da)(b + db) - ab = da b + (a + da) db. The first is one product for all the members.
  TensorBuffer errors({f32, for_all(a.value.shape())});
  for (int member = 0; member < members; ++member)
    write_sum(arrays, a.deviations.at(member), {}, errors.data<float>() + member * a.value.size());
  const Tensor second = b.value.dtype() == f64 ? sum_in_f32(arrays, b.value, {}) : b.value;
  const Tensor all =
      product_in_f32(arrays, {std::move(errors).finish(), broadcasted(second, for_all(second.shape()))},
                     for_all(step.type.shape));
  std::map<int, Tensor> deviations;
  Box box = Box::of(all.shape());
  box.shape[0] = 1;
  for (int member = 0; member < members; ++member, ++box.start[0]) {
    Tensor total = reshaped(part_of(all, box), step.type.shape);
    if (const std::optional<Tensor> db = b.deviation(member)) {
      total = product_in_f32(
          arrays, {sum_in_f32(arrays, a.value, a.deviations.at(member)), sum_in_f32(arrays, *db, {}), total},
          step.type.shape);
    }
    if (const std::optional<Tensor> dc = operands.size() > 2 ? operands[2].deviation(member) : std::nullopt)
      total = sum_in_f32(arrays, total, dc);
    deviations.emplace(member, total);
  }
  return deviations;
}

Tensor sigma_in_f32(const Step& step, const Tensor& sigma, const Tensor& second) {
  const Arrays& arrays = step.arrays();
  const std::vector squares{squares_in_f32(arrays, sigma), squares_in_f32(arrays, second)};
  const Tensor variances = product_in_f32(arrays, squares, step.type.shape);
  if (!arrays.suits_f32(squares[0]) || !arrays.suits_f32(squares[1]) || !arrays.suits_f32(variances))
    return Tensor::filled({f64, step.type.shape}, HUGE_VAL);
  TensorBuffer roots({f64, step.type.shape});
  for_elements(roots.size(), [from = elements_of<float>(variances),
                              to = roots.data<double>()](std::int64_t i) { to[i] = std::sqrt(from[i]); });
  return std::move(roots).finish();
}

}  // namespace halfulp::checking
