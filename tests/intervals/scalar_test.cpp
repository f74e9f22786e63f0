#include "ideal/scalar.hpp"

#include "ideal/choices.hpp"
#include "ideal/erfc.hpp"
#include "ideal/summation.hpp"
#include "support/defined.hpp"

namespace halfulp::test {
namespace {

using namespace ideal;
using namespace primitive;

constexpr int bits = 127;

/// The values of a grid from `first` to `last`, and its final NaN or not.
struct Span {
  std::size_t first, last;
  bool with_nan;
  bool low_open = false, high_open = false;

  bool is_point(const std::vector<double>& grid) const {
    return first == last && (first + 1 == grid.size() || !with_nan);
  }
  std::vector<std::size_t> places(const std::vector<double>& grid) const {
    std::vector<std::size_t> all;
    for (std::size_t i = first; i <= last; ++i) {
      if (!(low_open && grid[i] == grid[first]) && !(high_open && grid[i] == grid[last])) all.push_back(i);
    }
    if (with_nan) all.push_back(grid.size() - 1);
    return all;
  }
  void enclose(Interval& out, const std::vector<double>& grid) const {
    mpfr_set_d(out.low, grid[first], MPFR_RNDN);
    mpfr_set_d(out.high, grid[last], MPFR_RNDN);
    set_open(out, low_open, high_open);
    out.may_be_nan = with_nan;
    out.origin = fresh_origin();
  }
};

std::vector<Span> spans_of(const std::vector<double>& grid) {
  std::vector<Span> spans{{grid.size() - 1, grid.size() - 1, true}};
  for (std::size_t first = 0; first + 1 < grid.size(); ++first) {
    for (std::size_t last = first; last + 1 < grid.size(); ++last) {
      spans.push_back({first, last, false});
      if (last <= first + 1) spans.push_back({first, last, true});
      if (last < first + 2 || last > first + 3) continue;
      for (const int open : {1, 2, 3}) spans.push_back({first, last, false, open % 2 == 1, open >= 2});
    }
  }
  return spans;
}

/// An interval with its bounds rounded to nearest. Rounding is monotonic, so it holds the rounded results.
struct Hull {
  explicit Hull(const Interval& x)
      : low(spec::rounded(x.low, f64)), high(spec::rounded(x.high, f64)), may_be_nan(x.may_be_nan) {}

  bool holds(double y) const {
    const auto at_most = [](double a, double b) {
      return a < b || (a == b && std::signbit(a) >= std::signbit(b));
    };
    return std::isnan(y) ? may_be_nan : at_most(low, y) && at_most(y, high);
  }
  bool is_just(double y) const { return is(low, y) && is(high, y) && may_be_nan == std::isnan(y); }

  double low, high;
  bool may_be_nan;
};

TEST(Intervals, FunctionsHoldEveryResultAndAreTightOnPoints) {
  const spec::MpfrScope scope;
  const std::vector<double> grid{-inf, -1e300,  -4.75,         -3.2, -3,   -1.6, -1.5, -1,
                                 -0.5, -1e-300, -0.0,          0,    0.25, 1,    1.5,  std::acos(0),
                                 1.6,  2.5,     std::acos(-1), 4,    1e30, inf,  nan};
  Scratch x(bits);
  Scratch y(bits);
  for (int f = 0; f < static_cast<int>(Unary::invert); ++f) {
    const auto function = static_cast<Unary>(f);
    std::vector<double> results(grid.size());
    for (std::size_t i = 0; i < grid.size(); ++i) results[i] = spec::unary(function, grid[i], f64);
    for (const Span& span : spans_of(grid)) {
      span.enclose(x, grid);
      map_real(y, function, x);
      const Hull hull(y);
      for (const std::size_t i : span.places(grid)) {
        ASSERT_TRUE(span.is_point(grid) ? hull.is_just(results[i]) : hull.holds(results[i]))
            << name_of(function) << " at " << grid[i] << " in " << grid[span.first] << ' ' << grid[span.last];
      }
    }
  }
}

TEST(Intervals, ArithmeticHoldsEveryResultAndIsTightOnPoints) {
  const spec::MpfrScope scope;
  const std::vector<double> grid{-inf, -3, -2.5, -1, -0.3, -0.0, 0, 0.5, 1, 2, 2.25, inf, nan};
  const std::vector<Span> spans = spans_of(grid);
  Scratch a(bits);
  Scratch b(bits);
  Scratch y(bits);
  for (int f = 0; f <= static_cast<int>(Binary::greater_equal); ++f) {
    const auto function = static_cast<Binary>(f);
    std::vector<double> results;
    for (const double left : grid) {
      for (const double right : grid) results.push_back(spec::binary(function, left, right, f64));
    }
    for (const Span& left : spans) {
      left.enclose(a, grid);
      zip_real(y, function, a, a);
      for (const std::size_t i : left.places(grid)) {
        ASSERT_TRUE(Hull(y).holds(results[i * grid.size() + i]))
            << name_of(function) << " of twins " << grid[i];
      }
      for (const Span& right : spans) {
        right.enclose(b, grid);
        zip_real(y, function, a, b);
        const Hull hull(y);
        const bool points = left.is_point(grid) && right.is_point(grid);
        const std::vector<std::size_t> columns = right.places(grid);
        for (const std::size_t i : left.places(grid)) {
          for (const std::size_t j : columns) {
            const double result = results[i * grid.size() + j];
            if (points ? hull.is_just(result) : hull.holds(result)) continue;
            FAIL() << name_of(function) << " at " << grid[i] << ", " << grid[j] << " in " << grid[left.first]
                   << ' ' << grid[left.last] << ", " << grid[right.first] << ' ' << grid[right.last]
                   << " gave " << hull.low << ' ' << hull.high;
          }
        }
      }
    }
  }
}

// A result that is rounded to f64 cannot show whether an end is wrongly open, so these compare with the
// interval of each point, which the tests above hold to `spec`.
TEST(Intervals, NoOpenEndExcludesAResult) {
  const spec::MpfrScope scope;
  const std::vector<double> grid{-inf, -1e30, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 1e30, inf, nan};
  const std::vector<Span> spans = spans_of(grid);
  std::mt19937_64 random(6);
  Scratch a(bits), b(bits), y(bits);
  Scratch left(2 * bits), right(2 * bits), point(2 * bits);
  for (int trial = 0; trial < 60000; ++trial) {
    const Span &first = spans[random() % spans.size()], &second = spans[random() % spans.size()];
    first.enclose(a, grid);
    second.enclose(b, grid);
    const bool unary = trial % 3 == 0;
    const auto f = static_cast<Unary>(random() % static_cast<int>(Unary::invert));
    const auto g = static_cast<Binary>(random() % static_cast<int>(Binary::bit_and));
    unary ? map_real(y, f, a) : zip_real(y, g, a, b);
    for (const std::size_t i : first.places(grid)) {
      for (const std::size_t j : second.places(grid)) {
        set(left, grid[i]);
        set(right, grid[j]);
        unary ? map_real(point, f, left) : zip_real(point, g, left, right);
        ASSERT_TRUE(point.is_nan() ? y.may_be_nan : overlap(point, y))
            << (unary ? name_of(f) : name_of(g)) << " at " << grid[i] << ", " << grid[j];
        if (unary) break;
      }
    }
  }
}

TEST(Intervals, ASumHoldsEveryResultAndLosesNothingOfPoints) {
  const spec::MpfrScope scope;
  const std::vector<double> grid{-inf, -0x1p200, -1, -0x1p-200, -0.0, 0, 0x1p-200, 1, 0x1p200, inf, nan};
  const std::vector<Span> spans = spans_of(grid);
  std::mt19937_64 random(7);
  const RealTensor line({f64, {5}}, bits);
  Scratch y(bits), term(8 * bits), total(8 * bits);
  Summation summation;
  for (int trial = 0; trial < 20000; ++trial) {
    std::vector<const Interval*> terms;
    set(total, -0.0);
    for (const std::size_t count = 1 + random() % 5; terms.size() < count;) {
      const Span& span = spans[random() % spans.size()];
      const std::vector<std::size_t> places = span.places(grid);
      if (places.empty() || (!span.is_point(grid) && (trial % 2 == 0 || random() % 8 != 0))) continue;
      Interval& next = line.intervals()[terms.size()];
      span.enclose(next, grid);
      name_if_point(next);
      terms.push_back(&next);
      set(term, grid[places[random() % places.size()]]);
      add(total, total, term);
    }
    summation.add_up(y, terms);
    const double right = Hull(total).low;
    ASSERT_TRUE(trial % 2 == 0 ? Hull(y).is_just(right) : Hull(y).holds(right)) << trial;
    ASSERT_TRUE(total.is_nan() || overlap(total, y)) << trial;
  }
}

TEST(Intervals, TheQuickErfcIsMpfrs) {
  const spec::MpfrScope scope;
  for (const int precision : {64, 127, 511}) {
    Real x(precision), got(precision), right(precision);
    for (int i = 0; i < 20; ++i) {
      mpfr_sqrt_ui(x, 70 + 3 * precision / 8 + i * i * i / 4 + 7 * i, MPFR_RNDN);
      const mpfr_rnd_t direction = i % 2 == 0 ? MPFR_RNDD : MPFR_RNDU;
      EXPECT_EQ(quick_erfc(got, x, direction) > 0, mpfr_erfc(right, x, direction) > 0);
      EXPECT_TRUE(mpfr_equal_p(got, right)) << precision << ' ' << i;
    }
  }
}

TEST(Intervals, BoundsAtTheEndsOfTheExponentRangeGiveOrderedResults) {
  const spec::MpfrScope scope;
  const RealTensor extremes({f64, {16}}, bits);
  const std::span<Interval> all(extremes.intervals(), 16);
  Scratch y(bits);
  for (std::size_t i = 0; i < 8; ++i) {
    set(y, std::array{1e30, -1e30, 1e17, -1e17, 1e10, -1e10, 0.0, 1.0}[i]);
    map_real(all[i], Unary::exp, y);
    negate(all[i + 8], all[i]);
  }
  for (Interval& x : all.subspan(2, 4)) {
    mpfr_set(x.high, x.low, MPFR_RNDN);
    set_open(x, false, false);
  }
  const auto is_ordered = [&] { return y.is_nan() ? y.may_be_nan : mpfr_lessequal_p(y.low, y.high) != 0; };
  for (const Interval& a : all) {
    for (int f = 0; f < static_cast<int>(Unary::invert); ++f) {
      map_real(y, static_cast<Unary>(f), a);
      ASSERT_TRUE(is_ordered()) << name_of(static_cast<Unary>(f));
    }
    for (const Interval& b : all) {
      for (int f = 0; f <= static_cast<int>(Binary::fmod); ++f) {
        zip_real(y, static_cast<Binary>(f), a, b);
        ASSERT_TRUE(is_ordered()) << name_of(static_cast<Binary>(f));
      }
    }
  }
}

TEST(Intervals, CastsHoldEveryResult) {
  const spec::MpfrScope scope;
  const std::vector<double> grid{-inf, -1e20, -470, -1.5, -1e-20, -0.0, 0, 0.3, 200, 464, 65520, inf, nan};
  Scratch x(bits);
  Scratch y(bits);
  for (const Cast cast : {Cast{f16}, Cast{f8e4m3fn}, Cast{f8e5m2, Cast::Mode::saturating}, Cast{i8},
                          Cast{u64}, Cast{i64}, Cast{boolean}}) {
    const Tensor results = defined(cast, {row(grid, f64)}, {std::ssize(grid)}, cast.dtype);
    for (const Span& span : spans_of(grid)) {
      span.enclose(x, grid);
      convert(y, x, cast);
      for (const std::size_t i : span.places(grid)) {
        ASSERT_TRUE(span.is_point(grid) ? Hull(y).is_just(results.at(i)) : Hull(y).holds(results.at(i)))
            << grid[i] << " to " << cast.dtype;
      }
    }
  }
}

TEST(Intervals, IntegerOperationsHoldEveryWrappedResult) {
  const spec::MpfrScope scope;
  std::mt19937_64 random(3);
  Scratch a(bits);
  Scratch b(bits);
  Scratch y(bits);
  for (int trial = 0; trial < 4000; ++trial) {
    const auto function = static_cast<Binary>(trial % binary_count);
    const auto around = [&](Interval& out) {
      const std::int64_t value = static_cast<std::int64_t>(random() % 125) * 2 - 125;
      set_integers(out, value - static_cast<int>(random() % 2), value + static_cast<int>(random() % 2));
      out.origin = fresh_origin();
      return row({static_cast<double>(value)}, i8);
    };
    const std::vector<Tensor> operands{around(a), around(b)};
    zip(y, function, a, b, i8);
    ASSERT_TRUE(Hull(y).holds(defined(Zip{function}, operands, {1}).item())) << name_of(function);
    for (const Unary unary : {Unary::neg, Unary::abs, Unary::sign, Unary::invert}) {
      map(y, unary, a, i8);
      ASSERT_TRUE(Hull(y).holds(defined(Map{unary}, {operands[0]}, {1}).item())) << name_of(unary);
    }
  }
}

TEST(Intervals, ChoicesHoldEveryOutcomeAndAreDecidedOnPoints) {
  const spec::MpfrScope scope;
  const std::vector<double> grid{-inf, -1, -0.0, 0, 1, 2, nan};
  const std::vector<Span> spans = spans_of(grid);
  std::mt19937_64 random(4);
  const RealTensor line({f64, {4}}, bits);
  const std::vector<const Interval*> elements{line.intervals(), line.intervals() + 1, line.intervals() + 2,
                                              line.intervals() + 3};
  for (int trial = 0; trial < 10000; ++trial) {
    const bool points = trial % 4 == 0;
    std::vector<double> values;
    while (values.size() < 4) {
      const Span& span = spans[random() % spans.size()];
      if (!span.is_point(grid) && (points || random() % 4 != 0)) continue;
      span.enclose(line.intervals()[values.size()], grid);
      const std::vector<std::size_t> places = span.places(grid);
      if (places.empty()) continue;
      values.push_back(grid[places[random() % places.size()]]);
    }
    const auto expect = [&](const Places& places, std::int64_t right) {
      ASSERT_TRUE(places.first <= right && right <= places.last && (!points || places.first == places.last))
          << row(values);
    };
    for (const bool largest : {false, true}) {
      const Reduce choice{largest ? Reduction::argmax : Reduction::argmin, {0}};
      expect(places_of_extreme(elements, largest), defined(choice, {row(values)}, {}, i64).integer_at(0));
      const Tensor order = defined(ArgSort{0, largest}, {row(values)}, {4}, i64);
      for (int i = 0; i < 4; ++i) expect(sorted_places(elements, largest)[i], order.integer_at(i));
    }
  }
}

}  // namespace
}  // namespace halfulp::test
