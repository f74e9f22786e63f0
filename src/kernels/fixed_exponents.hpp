#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "tensor/program.hpp"

namespace halfulp::kernels {

/// The rule of a power gets its exponent as an operand, and tests it for cases that seldom apply. Where that
/// is one number for a whole tensor, the program is compiled again with it as a constant, and little of it is
/// left.
class FixedExponents {
 public:
  /// The program outlives this.
  explicit FixedExponents(const Program& program);

  /// Null if the operands gain nothing by it. It takes the same operands.
  std::shared_ptr<const Program> program_for(std::span<const Tensor> operands) const;

 private:
  const Program& program_;
  /// The steps of the operands that an exponent follows from.
  std::vector<std::uint32_t> exponents_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<std::uint64_t>, std::shared_ptr<const Program>> known_;
};

}  // namespace halfulp::kernels
