// The source is taken as a matrix whose rows no read divides. All cotangents are then stacked as rows, and
// one scatter adds each to its place, which is one sum, rounded once. It lacks only the terms +0 that a
// read's rule gives the elements that it did not take, and those show only in the sign of a zero.
#include <algorithm>
#include <numeric>

#include <halfulp/ops.hpp>

#include "autodiff/reads.hpp"
#include "graph/recorder.hpp"
#include "tensor/buffer.hpp"
#include "tensor/strided.hpp"

namespace halfulp {
namespace {

using namespace primitive;
using std::int64_t;

/// The elements that one cotangent is for.
struct Target {
  Value cotangent;
  std::size_t term;
  Part part;  ///< for a gather, with a stride of zero along its axis

  struct Indexed {
    Value index;
    Shape varying;  ///< the index's shape, with 1 where it is known to repeat
    int64_t axis, extent, stride;
  };
  std::optional<Indexed> indexed;

  /// The first of the trailing axes along which the elements are neighbours in the source.
  std::size_t first_run_axis() const {
    std::size_t axis = part.shape.size();
    for (int64_t run = 1; axis > 0; run *= part.shape[--axis]) {
      const bool follows = part.strides[axis - 1] == run && (!indexed || indexed->varying[axis - 1] == 1);
      if (part.shape[axis - 1] != 1 && !follows) break;
    }
    return axis;
  }
  int64_t run_length() const {
    return element_count({part.shape.begin() + static_cast<int64_t>(first_run_axis()), part.shape.end()});
  }

  /// The longest row that no run starts or ends inside.
  int64_t longest_row() const {
    int64_t length = std::gcd(run_length(), part.offset);
    for (std::size_t axis = first_run_axis(); axis-- > 0;) {
      if (part.shape[axis] > 1) length = std::gcd(length, part.strides[axis]);
    }
    return indexed ? std::gcd(length, indexed->stride) : length;
  }

  /// `shape` with the axes of a run as one.
  Shape with_run(Shape shape, int64_t extent) const {
    shape.resize(first_run_axis());
    shape.push_back(extent);
    return shape;
  }

  /// Appends the number of each row, as if every index were 0.
  void list_rows(int64_t length, std::vector<int64_t>& rows) const {
    const Strides strides = with_run(part.strides, length);
    const StridedWalk<1> walk(with_run(part.shape, run_length() / length), {&strides});
    walk.runs(0, cotangent.size() / length, [&](int64_t /*position*/, const auto& offsets, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        rows.push_back((part.offset + offsets[0] + i * walk.step()[0]) / length);
    });
  }
};

Shape varying_shape(const Graph& graph, NodeId index) {
  const Node& node = graph.node(index);
  const Primitive* primitive = node.operation ? node.operation->primitive() : nullptr;
  if (primitive == nullptr || !std::holds_alternative<Broadcast>(*primitive)) return node.type.shape;
  Shape shape = graph.node(node.operands[0]).type.shape;
  shape.insert(shape.begin(), node.type.shape.size() - shape.size(), 1);
  return shape;
}

Target target_of(const Read& read, std::size_t term, const Value& cotangent) {
  Recorder& recorder = Recorder::of(cotangent);
  const Node& node = recorder.graph().node(read.node());
  Target target{cotangent, term, read.part};
  if (const auto* gather = std::get_if<Gather>(node.operation->primitive())) {
    const int64_t axis = gather->axis;
    target.indexed = {recorder.value(node.operands[1]), varying_shape(recorder.graph(), node.operands[1]),
                      axis, read.part.shape[axis], std::exchange(target.part.strides[axis], 0)};
    target.part.shape = node.type.shape;
  }
  return target;
}

Value integers(const Value& like, const std::vector<int64_t>& values) {
  return like.constant(Tensor::of_integers({std::ssize(values)}, values));
}

Value filled(const Value& like, const TensorType& type, double value) {
  return like.constant(Tensor::filled(type, value));
}

/// The row of the source that each row of the stacked cotangents is for.
Value places_of(const std::vector<Target>& targets, int64_t length) {
  const Value& like = targets[0].cotangent;
  Values places;
  std::vector<int64_t> rows;
  std::map<int64_t, Value> counting;  // 0, 1, ... for each extent
  for (const Target& target : targets) {
    if (target.indexed && !rows.empty()) places.push_back(integers(like, std::exchange(rows, {})));
    target.list_rows(length, rows);
    if (!target.indexed) continue;

    const auto& [index, varying, axis, extent, stride] = *target.indexed;
    if (!counting.contains(extent)) counting.emplace(extent, iota(like, extent));
    const Value distinct =
        apply_primitive(Slice{Shape(index.rank(), 0), Shape(index.rank(), 1), varying}, {index});
    // Through a gather, which wraps a negative index and refuses one that is out of range.
    const Value wrapped = gather(counting.at(extent), reshape(distinct, target.with_run(varying, 1)));
    const int64_t rows_apart = stride / length;
    const Value at_zero = reshape(integers(like, std::exchange(rows, {})),
                                  target.with_run(target.part.shape, target.run_length() / length));
    places.push_back(reshape(at_zero + wrapped * static_cast<double>(rows_apart), {-1}));
  }
  if (!rows.empty()) places.push_back(integers(like, rows));
  return places.size() == 1 ? places[0] : concat(places, 0);
}

/// A sum is -0 only if all its terms are, so a row starts from -0 only if every target has it. No element of
/// a gather's term is -0.
Value zeros_under(const std::vector<Target>& targets, const TensorType& matrix) {
  const Value& like = targets[0].cotangent;
  if (std::ranges::any_of(targets, [](const Target& target) { return target.indexed.has_value(); }))
    return filled(like, matrix, 0);
  std::vector<int64_t> rows;
  for (const Target& target : targets) target.list_rows(matrix.shape[1], rows);
  std::vector<std::size_t> covered(matrix.shape[0]);
  for (const int64_t row : rows) ++covered[row];
  if (std::ranges::count(covered, targets.size()) == 0) return filled(like, matrix, 0);
  TensorBuffer zeros({matrix.dtype, {matrix.shape[0], 1}});
  for (int64_t row = 0; row < zeros.size(); ++row)
    zeros.set(row, covered[row] == targets.size() ? -0.0 : 0.0);
  return broadcast(like.constant(std::move(zeros).finish()), matrix.shape);
}

struct Updates {
  Value places, rows;

  Value added_to(const Value& base) const {
    return apply_primitive(Scatter{0}, {base, broadcast(unsqueeze(places, {1}), rows.shape()), rows});
  }
};

/// Adds up, and so rounds, the rows of one term that go to one place, as the rules would before the fan-in.
/// The rows that this frees hold -0, which changes no sum.
Updates added_within_terms(const Updates& updates, const std::vector<Target>& targets, const Shape& matrix) {
  const Value& like = updates.rows;
  std::vector<int64_t> term_starts;
  for (const Target& target : targets) {
    term_starts.insert(term_starts.end(), target.cotangent.size() / matrix[1],
                       static_cast<int64_t>(target.term) * matrix[0]);
  }
  const Value keys = integers(like, term_starts) + updates.places;
  const Value order = argsort(keys);
  const Value sorted = gather(keys, order);
  const Value ends_group = not_equal(sorted, pad(sorted, {-1}, {1}, -1.0));
  const Value none = filled(like, keys.type(), 0);
  const Value groups = scatter_add(none, order, cumsum(cast(ends_group, i64), 0, false, true), 0);
  return {scatter_reduce(Reduction::max, none, groups, updates.places, 0),
          Updates{groups, updates.rows}.added_to(filled(like, like.type(), -0.0))};
}

}  // namespace

Value sum_of_reads(const Value& source, std::span<const Term> terms, const Values& ordinary,
                   const std::function<Value(NodeId read)>& cotangent_of) {
  std::vector<Target> targets;
  auto next_ordinary = ordinary.begin();
  for (std::size_t term = 0; term < terms.size(); ++term) {
    if (terms[term].empty()) targets.push_back({*next_ordinary++, term, {0, {source.size()}, {1}}});
    for (const Read& read : terms[term]) targets.push_back(target_of(read, term, cotangent_of(read.node())));
  }
  const bool has_empty_read =
      std::erase_if(targets, [](const Target& target) { return target.cotangent.size() == 0; }) > 0;
  if (targets.empty()) return zeros_like(source);

  int64_t length = source.size();
  for (const Target& target : targets) length = std::gcd(length, target.longest_row());
  const TensorType matrix{source.dtype(), {source.size() / length, length}};
  Values rows;
  bool terms_add = std::ranges::any_of(terms, [](const Term& term) { return term.size() > 1; });
  for (const Target& target : targets) {
    rows.push_back(reshape(target.cotangent, {target.cotangent.size() / length, length}));
    terms_add = terms_add || (target.indexed && target.part.shape[target.indexed->axis] > 1);
  }
  Updates updates{places_of(targets, length), concat(rows, 0)};
  if (terms_add) updates = added_within_terms(updates, targets, matrix.shape);
  const Value zeros = has_empty_read ? filled(source, matrix, 0) : zeros_under(targets, matrix);
  return reshape(updates.added_to(zeros), source.shape());
}

}  // namespace halfulp
