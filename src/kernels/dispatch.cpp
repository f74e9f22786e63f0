#include <algorithm>

#include <fmt/core.h>
#include <hwy/targets.h>

#include "kernels/kernels.hpp"

namespace halfulp {

std::vector<Kernels> available_kernels() {
  const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<Kernels> available;
  if ((targets & HWY_AVX3) != 0) available.push_back(Kernels::avx512);
  if ((targets & HWY_AVX2) != 0) available.push_back(Kernels::avx2);
  if ((targets & HWY_NEON) != 0) available.push_back(Kernels::neon);
  available.push_back(Kernels::scalar);
  available.push_back(Kernels::spec);
  return available;
}

Kernels kernels::resolve(Kernels kernels) {
  static const std::vector<Kernels> available = available_kernels();
  if (kernels == Kernels::best) return available.front();
  if (std::find(available.begin(), available.end(), kernels) == available.end()) {
    throw UnsupportedError(fmt::format("this processor cannot run the {} kernels; use best, which is {} here",
                                       name_of(kernels), name_of(available.front())));
  }
  return kernels;
}

}  // namespace halfulp
