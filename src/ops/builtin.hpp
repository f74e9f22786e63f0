#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include <halfulp/apply.hpp>

#include "ops/require.hpp"
#include "ops/signature.hpp"

namespace halfulp {

class Composite;

/// All that the library knows of one of its composites. `apply`, the Python function, the fuzzer, the pinned
/// digests and the manual's tables are made from it.
struct Builtin {
  /// How the operands fit together.
  enum class Form : std::uint8_t {
    elementwise,  ///< they broadcast to one shape
    along_axis,   ///< one operand, and the attribute "axis"
    over_axes,    ///< one operand, reduced over "axes" (by default all), which "keep" leaves with extent 1
    loss,         ///< elementwise, and then the attribute "reduction", a `LossReduction`
    product,      ///< two matrices, and an addend that broadcasts to their product
    layer,        ///< in a way of their own, which the recipe checks and a row in src/fuzz draws
  };

  struct Input {
    std::string_view name;
    bool optional = false;
    Domain domain = Domain::floats;
    /// Where the fuzzer draws it from.
    double low = -std::numeric_limits<double>::infinity(), high = std::numeric_limits<double>::infinity();
  };

  Recipe recipe;
  std::string_view summary;
  Form form;
  /// Those that are floats have one dtype.
  std::vector<Input> operands;
  /// Every attribute but those of the form. A whole number is a flag.
  Attributes defaults;
  /// Other values of them for the fuzzer to try.
  std::vector<Attributes> variants;
  /// For a call that takes other arguments than the recipe does.
  std::optional<Signature> signature;
  /// Under `Kinks::jax`, if its rules differ.
  std::optional<Recipe> jax_recipe;
};

/// A composite of the form `layer`.
Builtin layer(Recipe recipe, std::string_view summary, std::vector<Builtin::Input> operands,
              Signature signature);

/// One that is called with the recipe's own operands and attributes.
Builtin plain_layer(Recipe recipe, std::string_view summary, std::vector<Builtin::Input> operands,
                    const std::vector<Parameter>& attributes);

/// A window as attributes, followed by `others`; and back.
Attributes with_attributes_of(const Window& window, const Attributes& others);
Window window_in(const Call& call, std::size_t rank);

const std::vector<Builtin>& builtins();

Signature signature_of(const Builtin& builtin);
/// Records one from the operands and attributes of its recipe.
Value record_builtin(std::string_view name, const Values& operands, Attributes attributes = {});

/// Whether a composite computes what the built-in of its name does. A user's recipe may have the same name.
bool is_builtin(const Composite& composite);

// The parts of `builtins`.
std::vector<Builtin> elementwise_builtins();
std::vector<Builtin> activation_builtins();
std::vector<Builtin> softmax_builtins();
std::vector<Builtin> function_builtins();
std::vector<Builtin> gamma_builtins();
std::vector<Builtin> reduction_builtins();
std::vector<Builtin> scan_builtins();
std::vector<Builtin> product_builtins();
std::vector<Builtin> norm_builtins();
std::vector<Builtin> pool_builtins();
std::vector<Builtin> attention_builtins();
std::vector<Builtin> loss_builtins();
std::vector<Builtin> statistic_builtins();
std::vector<Builtin> lp_builtins();
std::vector<Builtin> sampling_builtins();
std::vector<Builtin> resize_builtins();
std::vector<Builtin> fourier_builtins();
std::vector<Builtin> recurrent_builtins();
std::vector<Builtin> linear_attention_builtins();
std::vector<Builtin> indexing_builtins();

}  // namespace halfulp
