#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/fuzz.hpp>
#include <halfulp/graph.hpp>

#include "fuzz/random.hpp"

namespace halfulp::rounding {

/// An operation and its rules, recorded once for many draws of the inputs.
struct Subject {
  std::string row;
  Network network;
  /// Of the inputs that may be drawn again. The others keep their defaults.
  std::map<NodeId, Draw::Range> ranges;
  std::vector<NodeId> cotangents;
  /// Whether it is one of the fuzzer's graphs, whose defaults are then the first draw.
  bool is_fuzzers;
};

/// In turn, the subjects meet every operation in f32, bf16, f16 and an fp8 once in so many.
std::int64_t subjects_in_a_round();

/// Empty if there is an `only`, and the row's name does not hold it.
std::optional<Subject> subject(std::int64_t number, fuzzing::Random& random, const std::string& only);

}  // namespace halfulp::rounding
