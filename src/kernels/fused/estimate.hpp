#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/fused/region.hpp"

// The first tier computes a region in plain doubles. Its errors are known by their form when it is compiled,
// so most cost no work for each element: they are a constant, or one number for each row, times a value that
// is computed anyway. No value overflows or underflows, since each has a known range.
namespace halfulp::kernels::fused {

/// factor·row·|size|, where a missing node is 1.
struct ErrorTerm {
  double factor;
  std::optional<NodeId> row, size;
};

/// A node y that stands for a real number. Unless y or its error is NaN, an infinite y is that number, and
/// any other is within (relative + row_relative)·|y| + Σ terms + floor of it.
struct Estimate {
  NodeId node;
  double relative = 0;
  std::optional<NodeId> row_relative;
  std::vector<ErrorTerm> terms;
  /// It comes from exponentials that stop at `elementwise::faint`, and lies far below any narrow float.
  double floor = 0;

  /// If set, y has the sign of the number and is zero only if that is, and its error but for the floor is at
  /// most this much of it. Otherwise a zero with no error is still the number, with its sign.
  std::optional<double> certain_to = 0.0;
  /// For a sum of two certain values: where one is zero, the floor leaves its sign certain.
  std::optional<std::pair<NodeId, NodeId>> addends;
  /// If not, a NaN is the number itself.
  bool may_be_unknown = false;

  /// A finite y is 0, or from 2^low to 2^high in magnitude, with a significand of so many bits.
  int low = -1074, high = 1024, bits = 53;
  /// 1 if y is never below zero, and -1 if never above.
  int sign = 0;

  bool has_error() const { return relative > 0 || row_relative || !terms.empty() || floor > 0; }
  bool is_relative() const { return certain_to && terms.empty(); }
};

inline constexpr double unit = 0x1p-53;
/// Each step widens the errors by this, for their terms of second order and their own roundings.
inline constexpr double margin = 1.001;

/// Writes the nodes of a first tier, each distinct one once.
class NodeWriter {
 public:
  explicit NodeWriter(std::int64_t columns) : columns_(columns) {}

  const std::vector<Node>& nodes() const { return nodes_; }
  std::int64_t columns() const { return columns_; }

  NodeId constant(double value);
  NodeId load(std::uint32_t input, bool per_row);
  /// It has one value for each row if all its operands have, or if it reduces rows.
  NodeId emit(const Node::Action& action, std::vector<NodeId> operands);
  NodeId emit(primitive::Binary function, NodeId a, NodeId b) {
    return emit(primitive::Zip{function}, {a, b});
  }
  NodeId spread(NodeId id);

  std::optional<double> constant_of(NodeId id) const;
  /// Whether it is constant along each row. Without rows, only a constant is.
  bool is_per_row(NodeId id) const { return nodes_[id].per_row || constant_of(id); }

  /// The terms of x's error as pairs of a coefficient and a size, with or without the constant relative one.
  std::vector<NodeId> error_terms(const Estimate& x, bool with_relative);
  NodeId sum_of_terms(const std::vector<NodeId>& pairs);
  /// Without the floor.
  NodeId error(const Estimate& x, bool with_relative = true) {
    return sum_of_terms(error_terms(x, with_relative));
  }
  /// All of x's error but the floor, as terms of a value that has one for each row, or has not.
  std::vector<ErrorTerm> absolute_terms(const Estimate& x, bool per_row);

  // These make x NaN where it is not as they say.
  Estimate certain(Estimate x);
  Estimate in_range(Estimate x, int low, int high);
  Estimate without_floor(const Estimate& x);

 private:
  std::int64_t columns_;
  std::vector<Node> nodes_;
  std::map<std::vector<std::uint64_t>, NodeId> known_;
};

}  // namespace halfulp::kernels::fused
