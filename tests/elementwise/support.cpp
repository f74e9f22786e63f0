#include "elementwise/support.hpp"

#include <rapidcheck.h>

#include <cmath>
#include <utility>

#include "spec/spec.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

std::uint64_t awkward_float(Random& random, DType dtype) {
  const NumberFormat& format = format_of(dtype);
  const double sign = random() % 2 == 0 ? 1 : -1;
  const double fraction = static_cast<double>(random() >> 11) * 0x1p-53;
  const int exponents = format.max_exponent - format.min_exponent + format.precision + 1;
  const auto near = [&](double value) { return encode_float(sign * value, dtype) + random() % 5 - 2; };
  switch (random() % 10) {
    case 0: return random();
    case 1: return encode_float(sign * pick<double>(random, {0, inf, nan, 1, 2, 0.5, format.largest}), dtype);
    case 2: return near(pick<double>(random, {0, inf, 1, 0.5, std::ldexp(1, format.min_exponent)}));
    case 3: return near(std::ldexp(1, format.max_exponent - static_cast<int>(random() % exponents)));
    case 4: return encode_float(sign * static_cast<double>(random() % 64) / 2, dtype);
    case 5: return encode_float(sign * std::ldexp(fraction, static_cast<int>(random() % 80) - 68), dtype);
    case 6: return encode_float(sign * fraction * pick<double>(random, {30, 110, 800}), dtype);
    default: return encode_float(sign * fraction * pick<double>(random, {1, 2, 7}), dtype);
  }
}

std::uint64_t awkward_integer(Random& random, DType dtype) {
  if (dtype == boolean) return random() % 2;
  const std::uint64_t power = std::uint64_t{1} << (random() % (8 * size_of(dtype)));
  switch (random() % 4) {
    case 0: return random();
    case 1: return power + random() % 3 - 1;
    case 2: return power + (power >> pick<int>(random, {3, 4, 8, 11, 24, 53})) + random() % 3 - 1;  // ties
    default: return random() % 80 - 10;
  }
}

}  // namespace

void for_all(int cases, const std::function<::testing::AssertionResult(Random&)>& property) {
  rc::detail::TestParams parameters = rc::detail::configuration().testParams;
  parameters.maxSuccess = cases;
  parameters.disableShrinking = true;
  const auto outcome = rc::detail::checkTestable(
      [&] {
        Random random(*rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>()));
        const ::testing::AssertionResult holds = property(random);
        if (!holds) RC_FAIL(holds.message());
      },
      rc::detail::TestMetadata(), parameters);
  if (!outcome.is<rc::detail::SuccessResult>()) {
    std::ostringstream message;
    printResultMessage(outcome, message);
    ADD_FAILURE() << message.str();
  }
}

std::vector<Kernels> instruction_sets() {
  std::vector<Kernels> sets = available_kernels();
  std::erase(sets, Kernels::spec);
  return sets;
}

Tensor awkward(Random& random, DType dtype, const Shape& shape) {
  TensorBuffer buffer({dtype, shape});
  for (std::int64_t i = 0; i < buffer.size(); ++i) {
    buffer.set_bits(i, is_floating(dtype) ? awkward_float(random, dtype) : awkward_integer(random, dtype));
  }
  return std::move(buffer).finish();
}

Tensor awkward_view(Random& random, DType dtype, const Shape& shape) {
  if (random() % 3 == 0 || element_count(shape) == 0) return awkward(random, dtype, shape);
  Strides strides(shape.size());
  std::int64_t extent = 1;
  std::int64_t offset = 0;
  const bool swapped = random() % 4 == 0;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    const std::size_t axis = swapped ? k : shape.size() - 1 - k;
    strides[axis] = extent * pick<std::int64_t>(random, {1, 1, 1, 0, 0, 2, -1});
    if (strides[axis] < 0) offset -= strides[axis] * (shape[axis] - 1);
    extent += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  return awkward(random, dtype, {extent}).view(shape, strides, offset);
}

Shape some_shape(Random& random) {
  return pick<Shape>(random, {{}, {1}, {0, 3}, {7}, {16}, {3, 5}, {2, 3, 11}, {5, 32}, {4, 1, 9}, {2, 530}});
}

::testing::AssertionResult matches_spec(const Primitive& primitive, const std::vector<Tensor>& operands,
                                        DType result) {
  const TensorType type{result, operands[0].shape()};
  const Tensor expected = spec::evaluate(primitive, operands, type);
  for (const Kernels set : instruction_sets()) {
    for (const int threads : {1, 3}) {
      if (threads > 1 && expected.size() < 8192) continue;
      Tensor got = expected;
      with_threads(threads, [&] { got = kernels::evaluate(primitive, operands, type, {set}); });
      ::testing::AssertionResult same = same_bits(got, expected);
      if (same) continue;
      same << ": " << name_of(primitive) << " on " << name_of(set);
      if (got.type() != type) return same;
      std::int64_t i = 0;
      while (got.bits_at(i) == expected.bits_at(i)) ++i;
      for (const Tensor& operand : operands)
        same << ", " << operand.dtype() << " " << element_to_string(operand, i);
      return same;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace halfulp::test
