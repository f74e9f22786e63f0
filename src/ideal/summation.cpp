#include "ideal/summation.hpp"

#include <algorithm>

#include "ideal/scalar.hpp"
#include "spec/heartbeat.hpp"

namespace halfulp::ideal {

void Summation::add_up(Interval& out, std::span<const Interval* const> terms) {
  if (terms.empty()) return set(out, 0.0);
  const auto is_bounded = [](const Interval* x) {
    return !x->may_be_nan && !mpfr_inf_p(x->low) && !mpfr_inf_p(x->high);
  };
  if (terms.size() <= 2 || !std::ranges::all_of(terms, is_bounded)) {
    set(out, *terms[0]);
    for (const Interval* term : terms.subspan(1)) {
      spec::Heartbeat::step();
      add(out, out, *term);
    }
    return;
  }

  // A term that is the opposite of all before it cancels them. The terms from `first` on remain.
  std::size_t first = 0;
  std::optional<std::uint64_t> origin;
  std::uint64_t of_zeros = 0;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    spec::Heartbeat::step();
    const Interval& term = *terms[i];
    if (term.is_zero()) {
      of_zeros = mixed(of_zeros, term.origin);
      continue;
    }
    if (origin == (term.origin ^ 1)) {
      add_bounds(out, terms.subspan(first, i + 1 - first));
      if (out.contains(0)) {
        first = i + 1;
        origin.reset();
        continue;
      }
    }
    origin = origin ? commuting_origin_of(primitive::Binary::add, *origin, term.origin) : term.origin;
  }
  if (first > 0 && !origin) return set(out, 0.0);
  add_bounds(out, terms.subspan(first));
  out.origin = origin.value_or(0);
  if (!out.contains(0)) return;

  // Only a sum that may be zero depends on the zeros among its terms. What has cancelled is a +0.
  out.origin = mixed(out.origin, of_zeros + first);
  for (const mpfr_ptr bound : {out.low, out.high}) {
    if (first > 0 && mpfr_zero_p(bound)) mpfr_set_zero(bound, 1);
  }
}

void Summation::add_bounds(Interval& out, std::span<const Interval* const> terms) {
  const auto write_end = [&](mpfr_ptr bound, End (Interval::*end_of)() const, mpfr_rnd_t direction) {
    bool open = false;
    bounds_.clear();
    for (const Interval* term : terms) {
      const End end = (term->*end_of)();
      open = open || end.open;
      bounds_.push_back(const_cast<mpfr_ptr>(end.at));  // MPFR only reads them
    }
    return mpfr_sum(bound, bounds_.data(), bounds_.size(), direction) != 0 || open;
  };
  const bool low_open = write_end(out.low, &Interval::lower, MPFR_RNDD);
  const bool high_open = write_end(out.high, &Interval::upper, MPFR_RNDU);
  // Rounding down makes 1 - 1 a negative zero.
  const auto may_be_negative = [](const Interval* x) { return mpfr_signbit(x->low) != 0; };
  if (mpfr_zero_p(out.low) && !std::ranges::all_of(terms, may_be_negative)) mpfr_set_zero(out.low, 1);
  set_open(out, low_open, high_open);
  out.may_be_nan = false;
}

}  // namespace halfulp::ideal
