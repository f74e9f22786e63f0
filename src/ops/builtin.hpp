#pragma once

#include <limits>
#include <string_view>
#include <vector>

#include <halfulp/apply.hpp>

namespace halfulp {

/// All that the library knows of a composite that `apply` records. The fuzzer, the pinned digests and the
/// manual's table are made from these.
struct Builtin {
  /// How the operands fit together.
  enum class Form : std::uint8_t {
    elementwise,  ///< they broadcast to one shape
    along_axis,   ///< one operand, and the attribute "axis"
    over_axes,    ///< one operand, reduced over "axes" (by default all), which "keep" leaves with extent 1
    loss,         ///< elementwise, and then the attribute "reduction", a `LossReduction`
    product,      ///< two matrices, and an addend that broadcasts to their product
  };

  struct Input {
    std::string_view name;
    bool optional = false;
    /// Where the fuzzer draws it from.
    double low = -std::numeric_limits<double>::infinity(), high = std::numeric_limits<double>::infinity();
  };

  Recipe recipe;
  std::string_view summary;
  Form form;
  /// All are floats of one dtype.
  std::vector<Input> operands;
  /// Every attribute but those of the form.
  Attributes defaults;
  /// Other values of them for the fuzzer to try.
  std::vector<Attributes> variants;
};

const std::vector<Builtin>& builtins();

// Its parts.
std::vector<Builtin> activation_builtins();
std::vector<Builtin> softmax_builtins();
std::vector<Builtin> function_builtins();
std::vector<Builtin> gamma_builtins();
std::vector<Builtin> reduction_builtins();
std::vector<Builtin> scan_builtins();
std::vector<Builtin> product_builtins();
std::vector<Builtin> loss_builtins();

}  // namespace halfulp
