#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <halfulp/network.hpp>

// How much of a network's results is rounding: one network under many arithmetics, against real arithmetic.
// docs/study.md defines the figures.
namespace halfulp::study {

struct Arithmetic {
  std::string name;
  Numerics numerics;  ///< `Exact` or `Emulated`
  /// Other matrix units with the same rule for the model's format, and so the same bits.
  std::vector<std::string> also = {};
};

/// The orders of summation, roundings, operand formats and matrix units that hardware really uses for a model
/// in this format. Narrow formats are summed in f32.
std::vector<Arithmetic> standard_grid(DType format = f32);
/// The same for the format of the network's matrix products and convolutions.
std::vector<Arithmetic> standard_grid(const Network& network);
/// From settings such as "operands=bf16,accumulator=f32", or from a name in the network's standard grid.
Numerics numerics_for(const Network& network, std::string_view text);

struct Options {
  /// Those to compare with `exact`, which is always included. If empty, the network's standard grid.
  std::vector<Arithmetic> grid;
  /// The value whose gradients to study too; none if empty. It has one element, or else a `cotangent`.
  std::string grad;
  /// If empty, each floating-point parameter and input.
  std::vector<std::string> wrt;
  std::optional<Tensor> cotangent;
  Execution execution;
};

/// One tensor under one arithmetic. Errors are relative, in the Euclidean norm, and infinite if an element is
/// NaN or infinite on one side only.
struct Measurement {
  double error = 0;  ///< from the reference
  double bits = 0;   ///< -log2(error), from 0 to the precision of the dtype
  /// From what `exact` gives on the same operands: the arithmetic's own doing at this node.
  double local = 0;
  /// The error of that `exact` result, over the largest error of an operand or one rounding.
  double amplification = 0;
};

/// A floating-point node.
struct Row {
  std::string name;
  std::string operation;
  TensorType type;
  bool is_result = false;  ///< an output or a gradient
  bool is_backward = false;
  std::vector<Measurement> under;  ///< each arithmetic
  /// Every name that the network has for its elements, in any shape.
  std::vector<std::string> names = {};

  /// No bit survives even under `exact`, as when the real value is zero by cancellation.
  bool is_noise() const { return under[0].error >= 1; }
  /// The median over the arithmetics.
  double amplification() const;
};

struct Study {
  std::string reference;                ///< "f64" or "ideal"
  std::vector<Arithmetic> arithmetics;  ///< `exact` first
  std::vector<Row> rows;                ///< in the order of computation

  /// The first row whose bits are not those of `exact`. Null if there is none.
  const Row* first_divergence(std::size_t arithmetic) const;
  /// The row with the largest local error, noise aside. Null if there is none.
  const Row* main_source(std::size_t arithmetic) const;
  /// The result with the fewest bits, noise aside. Null if there is none.
  const Row* weakest_result(std::size_t arithmetic, bool backward) const;
  /// The first row with an element that is NaN or infinite on one side only. Null if there is none.
  const Row* first_overflow(std::size_t arithmetic) const;
  /// Up to `count` rows that add at least a fifth to the error that they are given, the strongest first;
  /// noise aside.
  std::vector<const Row*> amplifiers(std::size_t count) const;

  /// For a terminal. With `every_tensor`, it lists more than the results.
  std::string text(bool every_tensor = false) const;
  std::string json() const;
  /// One page that loads nothing. With `every_tensor`, it ends in a table of them all.
  std::string html(std::string_view model = {}, bool every_tensor = true) const;
};

/// Studies all that the network's outputs, and the requested gradients, are computed from.
Study measure(const Network& network, const Parameters& parameters, const Feeds& feeds,
              const Options& options = {});

}  // namespace halfulp::study
