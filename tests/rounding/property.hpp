#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data.hpp"

// Every composite and rule of f32 and narrower equals `ideal` to the bit wherever that certifies, on each
// instruction set. Elsewhere the instruction sets equal `Kernels::spec`.
namespace halfulp::rounding {

/// One draw of a subject's inputs. Each composite in it is a case.
struct Trial {
  Kind kind;
  std::int64_t elements = 0, uncertified = 0;
  /// How many results each tier of the best instruction set settled.
  std::array<std::int64_t, 3> tiers{};
  /// Of processor time: on the best instruction set, and in all.
  double best_seconds = 0, seconds = 0;
  /// Enough to reproduce the first difference; empty if there is none.
  std::string difference;
};

struct Outcome {
  std::string row;
  /// The name and dtype of each composite that the trials tested.
  std::vector<std::pair<std::string, DType>> composites;
  /// The names of those that run step by step in f64, as they are too long.
  std::vector<std::string> long_recipes;
  std::vector<Trial> trials;
};

/// Tests subject `number`, unless there is an `only` that its row's name does not hold.
Outcome test_subject(std::uint64_t seed, std::int64_t number, const std::string& only);

}  // namespace halfulp::rounding
