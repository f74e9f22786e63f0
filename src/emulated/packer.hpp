#pragma once

#include <cstdint>
#include <optional>

#include "emulated/blocks.hpp"
#include "emulated/factor.hpp"
#include "emulated/rounder.hpp"

namespace halfulp::emulated {

/// Lays a factor out in panels, with its elements as the unit receives them.
class Packer {
 public:
  /// A multiple of every block.
  static constexpr std::int64_t most_terms = 128;
  /// The doubles that a panel takes.
  static constexpr std::int64_t panel_size = 2 * most_terms * Panel::width;

  /// `factor` and `scales` outlive the packer.
  Packer(const Factor& factor, const std::optional<Factor>& scales, const NumberFormat& format,
         const UnitRow& row, const Emulated& arithmetic, Kernels kernels);

  /// Zeros fill the last block.
  Panel pack(std::int64_t matrix, std::int64_t first_line, int lines, std::int64_t first_term,
             std::int64_t terms, double* space) const;

 private:
  void read(const Factor& from, std::int64_t matrix, std::int64_t line, std::int64_t first_term,
            std::span<double> values) const;
  void convert(std::span<double> values) const;

  const Factor& factor_;
  const std::optional<Factor>& scales_;
  const UnitRow& row_;
  Kernels kernels_;
  double least_normal_;
  bool is_in_format_, flushes_;
  Rounder narrowing_;
};

}  // namespace halfulp::emulated
