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

/// How the operands of a composite fit together.
enum class Form : std::uint8_t {
  elementwise,  ///< they broadcast to one shape
  along_axis,   ///< one operand, and the attribute "axis"
  over_axes,    ///< one operand, reduced over "axes" (by default all), which "keep" leaves with extent 1
  loss,         ///< elementwise, and then the attribute "reduction", a `LossReduction`
  product,      ///< two matrices, and an addend that broadcasts to their product
  layer,        ///< in a way of their own, which the recipe checks
};

/// All that the library knows of one of its composites. `apply`, the Python function, the fuzzer, the pinned
/// digests and the manual's tables are made from it.
struct Builtin {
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
  /// All but those of the form.
  std::vector<Parameter> attributes;
  /// Values of them for the fuzzer to try, beside the defaults.
  std::vector<Attributes> variants;
  /// Shapes of a layer's operands for the fuzzer to try. A layer with none needs a row of its own in
  /// src/fuzz.
  std::vector<std::vector<Shape>> examples;
  /// For a call that takes other arguments than the recipe does.
  std::optional<Signature> signature;
  /// Under `Kinks::jax`, if its rules differ.
  std::optional<Recipe> jax_recipe;
};

/// An elementwise function of x.
Builtin of_one(Recipe recipe, std::string_view summary, std::vector<Parameter> attributes = {},
               std::vector<Attributes> variants = {});

/// A composite of the form `layer`, with a signature of its own.
Builtin layer(Recipe recipe, std::string_view summary, std::vector<Builtin::Input> operands,
              Signature signature);

/// A window as attributes, followed by `others`; and back.
Attributes with_attributes_of(const Window& window, const Attributes& others);
Window window_in(const Call& call, std::size_t rank);

const std::vector<Builtin>& builtins();

Signature signature_of(const Builtin& builtin);
/// Records one from the operands and attributes of its recipe.
Value record_builtin(std::string_view name, const Values& operands, Attributes attributes = {});

/// The built-in of a composite's name, if that has the same steps; else null. A user's recipe may have the
/// name.
std::shared_ptr<const Operation> builtin_like(const Composite& composite);

/// One for each file that lists composites. A list that is not named here does not compile, and a name that
/// has no list does not link.
enum class Family : std::uint8_t {
  elementwise,
  activation,
  softmax,
  function,
  gamma,
  special,
  linear_algebra,
  reduction,
  scan,
  product,
  norm,
  pool,
  attention,
  loss,
  statistic,
  lp,
  sampling,
  resize,
  fourier,
  recurrent,
  linear_attention,
  indexing,
  fused,
  quantised,
  declaration,
  count
};
template <Family>
std::vector<Builtin> builtins_of();

}  // namespace halfulp
