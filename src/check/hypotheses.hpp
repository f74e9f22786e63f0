#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <halfulp/check.hpp>

#include "check/budget/arithmetic.hpp"

namespace halfulp {
namespace checking {

/// A way in which backends are known to depart from the model's arithmetic.
struct Hypothesis {
  enum class Kind : std::uint8_t {
    logic,     ///< another formula, which changes the reference
    rounding,  ///< another rounding, which changes it too
    widens,    ///< a wider budget, which a profile may grant but which predicts no error
  };
  std::string_view name;
  std::string_view description;
  Kind kind;
  /// Whether it could touch a region that has this primitive.
  bool (*touches)(const Primitive& primitive);
  void (*assume)(Assumptions& assumptions);
};

std::span<const Hypothesis> hypotheses();

}  // namespace checking

struct Profile::Data {
  std::string name;
  /// What it was made of.
  std::string json = "{}";
  checking::Assumptions assumptions;
  /// A tensor that fails is tried again under these, and passes if they explain it.
  std::vector<const checking::Hypothesis*> accepted;
};

}  // namespace halfulp
