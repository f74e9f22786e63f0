#include "kernels/certified/misses.hpp"

#include "ideal/program.hpp"
#include "tensor/formats.hpp"

namespace halfulp::kernels::certified {

void settle_misses(const Program& program, std::span<const Tensor> operands,
                   std::vector<std::int64_t> positions, std::byte* result, const Context& context) {
  if (positions.empty()) return;
  const Tensor right = ideal::correctly_rounded(program, operands);
  const std::size_t size = size_of(right.dtype());
  for (const std::int64_t position : positions) store_bits(result + position * size, size, right.bits_at(position));
  if (context.tiers != nullptr) context.tiers->last += std::ssize(positions);
}

}  // namespace halfulp::kernels::certified
