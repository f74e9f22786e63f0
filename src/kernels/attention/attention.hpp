#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "kernels/kernels.hpp"

// Attention of f32 and narrower, and its rules, in blocks of queries and keys.
namespace halfulp::kernels::attention {

struct Settings {
  double scale = 1;
  bool inverse_root = false;  ///< the scale is divided by the root of the depth
  bool causal = false;
  std::int64_t window = 0;  ///< if positive, how many keys a query sees, up to its own
  bool operator==(const Settings&) const = default;
};

enum class Output : std::uint8_t { values, query_gradient, key_gradient, value_gradient };

/// What a program computes, and the positions of its operands. The rule for the values does not read them.
struct Form {
  Output output;
  Settings settings;
  std::optional<std::size_t> q, k, v, mask, cotangent;
};

/// No bit depends on these.
struct Blocks {
  static constexpr std::int64_t most_rows = 32;
  std::int64_t rows = most_rows;  ///< queries that are side by side in vectors
  std::int64_t keys = 72;
};

/// The three rules come one after another. The first computes them all, and this keeps the other two. It
/// serves one thread.
class Cache {
 public:
  /// The bits of `kernels::evaluate` for a program of that form. Empty for what is not covered: an infinity
  /// or a NaN in most heads, other than a mask's -inf, an extreme scale, or batches that broadcast. The
  /// context must not change between calls.
  std::optional<Tensor> evaluate(const Form& form, const Program& program, std::span<const Tensor> operands,
                                 const Context& context, const Blocks& blocks = {});
  void clear() { recent_.reset(); }

 private:
  struct Recent;
  std::shared_ptr<Recent> recent_;
};

}  // namespace halfulp::kernels::attention
