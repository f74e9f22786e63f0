#include "ideal/choices.hpp"

#include <algorithm>
#include <numeric>

#include "ideal/scalar.hpp"
#include "spec/heartbeat.hpp"
#include "spec/structure.hpp"
#include "tensor/buffer.hpp"
#include "tensor/strided.hpp"

namespace halfulp::ideal {
namespace {

using namespace primitive;
using std::int64_t;

/// Compares as if values rose, or with `reversed` as if they fell. `start` is the bound that comes first.
struct Direction {
  bool reversed;

  End start(const Interval& x) const { return reversed ? x.upper() : x.lower(); }
  End end(const Interval& x) const { return reversed ? x.lower() : x.upper(); }
  bool before(End a, End b) const {
    return (reversed ? mpfr_greater_p(a.at, b.at) : mpfr_less_p(a.at, b.at)) != 0;
  }
  bool starts_before(End a, End b) const { return before(a, b) || (!a.open && b.open && !before(b, a)); }
  bool ends_before(End a, End b) const { return before(a, b) || (a.open && !b.open && !before(b, a)); }
  /// Whether all up to `end` comes before all from `start` on.
  bool are_apart(End end, End start) const { return reversed ? is_below(start, end) : is_below(end, start); }
};

bool are_equal(const Interval& a, const Interval& b) {
  return are_twins(a, b) || (mpfr_equal_p(a.low, b.high) && mpfr_equal_p(a.high, b.low));
}

/// The places along an axis that an index can name. Empty if it may be out of range.
std::optional<Places> places_named(const Interval& index, int64_t extent) {
  const auto low = static_cast<int64_t>(integer_of(index.low));
  const auto high = static_cast<int64_t>(integer_of(index.high));
  if (low == high) return Places{low, low};  // checked with the other exact indices
  if (low < -extent || high >= extent) return std::nullopt;
  return low < 0 && high >= 0 ? Places{0, extent - 1} : Places{low, high};
}

}  // namespace

Places places_of_extreme(std::span<const Interval* const> values, bool largest) {
  const Direction towards{!largest};
  const auto count = static_cast<int64_t>(values.size());
  int64_t first_nan = 0;
  while (first_nan < count && !values[first_nan]->is_nan()) ++first_nan;
  int64_t leader = 0;  // has the best guaranteed value
  for (int64_t i = 1; i < first_nan; ++i) {
    const Interval &best = *values[leader], &x = *values[i];
    if (towards.starts_before(towards.start(best), towards.start(x)) && !are_twins(best, x)) leader = i;
  }
  const auto may_win = [&](int64_t i) {
    const Interval& x = *values[i];
    const End bar = towards.start(*values[leader]);
    if (x.may_be_nan || first_nan < count) return x.may_be_nan;
    if (i <= leader) return !towards.are_apart(towards.end(x), bar);
    return towards.before(bar, towards.end(x)) && !are_twins(x, *values[leader]);
  };
  Places places{0, std::min(first_nan, count - 1)};
  while (!may_win(places.first)) ++places.first;
  while (!may_win(places.last)) --places.last;
  return places;
}

std::vector<Places> sorted_places(std::span<const Interval* const> values, bool descending) {
  const auto count = static_cast<int64_t>(values.size());
  if (std::ranges::any_of(values, [](auto* x) { return x->may_be_nan && !x->is_nan(); })) {
    return std::vector<Places>(count, {0, count - 1});
  }
  const Direction direction{descending};
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  const auto before = [&](int64_t i, int64_t j) {
    const Interval& a = *values[i];
    const Interval& b = *values[j];
    if (a.is_nan() || b.is_nan()) return a.is_nan() != b.is_nan() && a.is_nan() == descending;
    return direction.starts_before(direction.start(a), direction.start(b));
  };
  std::ranges::sort(order, [&](int64_t i, int64_t j) { return i < j ? !before(j, i) : before(i, j); });

  // Within a run of overlapping intervals the order is open, unless they are all one number.
  std::vector<Places> places(count);
  for (int64_t begin = 0, end = 0; begin < count; begin = end) {
    const Interval& head = *values[order[begin]];
    End reach = direction.end(head);
    Places run{order[begin], order[begin]};
    bool tied = true;
    for (end = begin + 1; end < count; ++end) {
      const Interval& next = *values[order[end]];
      if (head.is_nan() || next.is_nan() || direction.are_apart(reach, direction.start(next))) break;
      if (direction.ends_before(reach, direction.end(next))) reach = direction.end(next);
      run = {std::min(run.first, order[end]), std::max(run.last, order[end])};
      tied = tied && are_equal(head, next);
    }
    if (tied) std::sort(order.begin() + begin, order.begin() + end);
    for (int64_t i = begin; i < end; ++i) places[i] = tied ? Places{order[i], order[i]} : run;
  }
  return places;
}

void combine(Interval& total, Reduction kind, const Interval& x, Interval& spare) {
  spec::Heartbeat::step();
  switch (kind) {
    case Reduction::prod: multiply(spare, total, x); break;
    case Reduction::max: zip_real(spare, Binary::maximum, total, x); break;
    case Reduction::min: zip_real(spare, Binary::minimum, total, x); break;
    case Reduction::sum:
    case Reduction::mean: return add(total, total, x);
    case Reduction::argmax:
    case Reduction::argmin: return set_unknown(total);  // not a fold: see `places_of_extreme`
  }
  set(total, spare);
}

void index_loosely(const Primitive& primitive, std::span<const RealTensor> operands,
                   const RealTensor& result) {
  const spec::MpfrScope scope;
  const auto* scatter = std::get_if<Scatter>(&primitive);
  const int64_t axis = scatter ? scatter->axis : std::get<Gather>(primitive).axis;
  const Shape& shape = operands[0].type().shape;
  const TensorType& index_type = operands[1].type();
  const Interval* base = operands[0].intervals();
  const Interval* index = operands[1].intervals();
  Interval* out = result.intervals();

  TensorBuffer firsts(index_type);
  std::vector<int64_t> counts(firsts.size());
  for (int64_t i = 0; i < firsts.size(); ++i) {
    const std::optional<Places> places = places_named(index[i], shape[axis]);
    if (!places) {
      // Until more bits say whether this is an error, nothing is known.
      std::for_each(out, out + result.size(), set_unknown);
      return;
    }
    firsts.set_bits(i, places->first);
    counts[i] = places->last - places->first + 1;
  }
  const spec::Signature signature{{shape, index_type.shape}, index_type.shape, std::move(firsts).finish()};
  const auto first = std::get<spec::Moved>(spec::structure_of(Primitive{Gather{axis}}, signature));
  const int64_t spacing = row_major_strides(shape)[axis];

  Scratch updated(index->precision());
  Scratch spare(index->precision());
  for (int64_t i = 0; scatter && i < result.size(); ++i) set(out[i], base[i]);
  for (int64_t i = 0; i < std::ssize(counts); ++i) {
    for (int64_t k = 0, at = first.source(i).position; k < counts[i]; ++k, at += spacing) {
      spec::Heartbeat::step();
      Interval& target = out[scatter ? at : i];
      if (scatter) {
        set(updated, target);
        combine(updated, scatter->kind, operands[2].intervals()[i], spare);
      }
      const Interval& outcome = scatter ? updated : base[at];
      if (counts[i] == 1) {
        set(target, outcome);
      } else {
        include(target, outcome);
        target.origin = fresh_origin();
      }
    }
  }
}

}  // namespace halfulp::ideal
