#include "kernels/elementwise/tiers.hpp"

#include "spec/spec.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::elementwise {
namespace {

void store(double value, DType dtype, void* result, std::size_t position) {
  store_bits(static_cast<std::byte*>(result) + position * size_of(dtype), size_of(dtype),
             encode_float(value, dtype));
}

}  // namespace

void round_function(primitive::Unary function, Source x, DType dtype, void* result, std::size_t count,
                    const Context& /*context*/) {
  for (std::size_t i = 0; i < count; ++i) store(spec::unary(function, *x.at(i), dtype), dtype, result, i);
}

void round_power(Source base, Source exponent, DType dtype, void* result, std::size_t count,
                 const Context& /*context*/) {
  for (std::size_t i = 0; i < count; ++i) {
    store(spec::binary(primitive::Binary::pow, *base.at(i), *exponent.at(i), dtype), dtype, result, i);
  }
}

}  // namespace halfulp::kernels::elementwise
