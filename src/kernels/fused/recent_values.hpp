#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/fused/schedule.hpp"

namespace halfulp::kernels::fused {

/// For each stage of a schedule, its value if there is one.
using StageValues = std::vector<std::optional<Tensor>>;

/// The contractions of one program, and their operands.
struct RecentValues {
  std::shared_ptr<const Schedule> schedule;
  std::vector<Tensor> operands;
  StageValues values;
};

/// Those stages of `schedule` that are the same steps on the same tensors as a recent value.
StageValues recall(const RecentValues& recent, const Schedule& schedule, std::span<const Tensor> operands);

}  // namespace halfulp::kernels::fused
