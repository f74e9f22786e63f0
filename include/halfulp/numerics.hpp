#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include <halfulp/dtype.hpp>

namespace halfulp {

/// The version of docs/contract.md. It changes when any `exact` result does.
inline constexpr int contract_version = 2;

/// Each operation is rounded once. The same bits on every machine.
struct Exact {};

/// The whole graph in real arithmetic; only the results are rounded.
struct Ideal {
  /// Elements that this working precision does not settle are reported as uncertified.
  int max_bits = 4096;
};

/// Native precision in any order. Promises no particular bits.
struct Fast {};

/// A machine's arithmetic. A run under it gives the same bits anywhere. `check` allows one in a profile and
/// tries others as causes of a fault, and `study` varies it.
struct Emulated {
  using Format = NumberFormat;
  enum class Order : std::uint8_t { sequential, pairwise, lanes, split_k };
  enum class Rounding : std::uint8_t { nearest, truncate, stochastic };
  enum class Unit : std::uint8_t { v100, a100, ada, h100, b200, mi100, mi250, mi300, vdpbf16ps };
  enum class Addend : std::uint8_t { last, first };

  std::optional<Format> storage;      ///< holds every tensor of a more precise dtype
  std::optional<Format> operands;     ///< of both factors in matrix products and convolutions
  std::optional<Format> accumulator;  ///< of partial sums
  Order order = Order::sequential;
  int ways = 8;  ///< the number of lanes, or of parts of a split
  bool fma = true;
  bool flush_subnormals = false;
  Rounding rounding = Rounding::nearest;
  std::uint64_t seed = 0;
  /// The matrix unit that adds the terms of matrix products and convolutions, a block at a time.
  std::optional<Unit> unit;
  /// Whether a bias starts the sum or joins its total.
  Addend addend = Addend::last;
  /// A unit starts again from zero after this many terms, and the parts are added in f32. 0 is never.
  int restart = 0;
  std::optional<Format> partials;  ///< holds each part of a split until they are added
};

using Numerics = std::variant<Exact, Ideal, Fast, Emulated>;

/// "exact", "ideal", "fast" or "emulated"
std::string_view name_of(const Numerics& numerics);
Numerics numerics_named(std::string_view name);

/// Which code computes a primitive. Under `exact` the choice changes no bit.
enum class Kernels : std::uint8_t { best, avx512, avx2, neon, scalar, spec };

std::string_view name_of(Kernels kernels);
Kernels kernels_named(std::string_view name);
/// Those that this processor can run, without `best`; the fastest first.
std::vector<Kernels> available_kernels();

/// How many rounded results each tier of the kernels settled.
struct TierCounts {
  std::atomic<std::int64_t> first = 0;   ///< f64 with an error bound
  std::atomic<std::int64_t> second = 0;  ///< a tighter bound, a proof of exactness, or double-double
  std::atomic<std::int64_t> last = 0;    ///< a fixed-point accumulator or MPFR
};

/// How a computation is carried out. Nothing here changes an `exact` result.
struct Execution {
  Kernels kernels = Kernels::best;
  int threads = 0;  ///< 0 is all cores
  /// Throws `TrapError` at the first node that makes a NaN or an infinity.
  bool trap = false;
  /// Called between nodes, and inside a long `ideal` node. It may throw, to stop the work.
  std::function<void(std::int64_t done, std::int64_t total)> progress;
  TierCounts* tiers = nullptr;
};

}  // namespace halfulp
