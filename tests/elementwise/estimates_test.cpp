#include "kernels/elementwise/estimates.hpp"

#include <mpfr.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "elementwise/support.hpp"
#include "kernels/elementwise/polynomials.hpp"
#include "spec/multiprecision.hpp"
#include "spec/unary.hpp"

namespace halfulp::test {
namespace {

using primitive::Unary;
using namespace kernels::elementwise;

/// No kernel may decline within these. They cover every table's pieces, and both sides of every limit.
const std::map<Unary, std::vector<spec::Reals>> ranges = {
    {Unary::rsqrt, {{0, 9}}},
    {Unary::exp, {{-1, 1}, {-277, 277}, {-279, -276}, {-800, 700}}},
    {Unary::expm1, {{-0.05, 0.05}, {-1, 1}, {-90, 700}}},
    {Unary::log, {{0.9, 1.1}, {0, 3}, {0, 1e300}}},
    {Unary::log1p, {{-0.05, 0.05}, {-1, 2}}},
    {Unary::tanh, {{-0.03, 0.03}, {-1, 1}, {-45, 45}}},
    {Unary::sigmoid, {{-9, 9}, {-279, -276}, {-800, 800}}},
    {Unary::erf, {{-6, 6}}},
    {Unary::erfc, {{-3.87, 3.87}, {3.8, 3.88}, {-7, 16}, {16, 17}}}};

bool saturates(Unary function) {
  return function == Unary::exp || function == Unary::sigmoid || function == Unary::erfc;
}

/// In place, on a count that is no multiple of four vectors.
std::vector<double> estimated(Kernels set, Unary function, std::vector<double> x) {
  const std::size_t count = x.size();
  x.resize(padded(count) | block);
  const Source source{x.data()};
  estimate_of(set, function).kernel(&source, x.data(), x.size());
  x.resize(count);
  return x;
}

/// The relative distance from y to MPFR's value: 0 where y saturates as it may, and infinite where it breaks
/// another rule.
double error_of(Unary function, double x, mpfr_srcptr truth, double y) {
  if (mpfr_nan_p(truth) != 0 || (mpfr_signbit(truth) != 0) != std::signbit(y)) return inf;
  if (saturates(function) && std::isfinite(x) && mpfr_cmp_d(truth, 0x1p-400) < 0) {
    return y >= 0x1p-402 && y <= faint ? 0 : inf;
  }
  if (y == 0 || std::abs(y) >= 0x1p1010 || mpfr_regular_p(truth) == 0) {
    return mpfr_regular_p(truth) == 0 && mpfr_cmp_d(truth, y) == 0 ? 0 : inf;
  }
  spec::Real distance(53);
  mpfr_sub_d(distance, truth, y, MPFR_RNDA);
  mpfr_div_d(distance, distance, y, MPFR_RNDA);
  return std::abs(mpfr_get_d(distance, MPFR_RNDA));
}

/// The largest error on any instruction set, as a share of the stated one.
double check(Unary function, const std::vector<double>& x, bool may_decline) {
  const spec::MpfrScope scope;
  std::map<Kernels, std::vector<double>> results;
  for (const Kernels set : instruction_sets()) results[set] = estimated(set, function, x);
  double worst = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    spec::Real truth(100);
    spec::record_of(function).definition.real(truth, spec::Real(53, x[i]), MPFR_RNDD);
    for (const auto& [set, y] : results) {
      if (std::isnan(y[i]) && (may_decline || mpfr_nan_p(truth) != 0)) continue;
      const double share = error_of(function, x[i], truth, y[i]) / estimate_of(set, function).error;
      EXPECT_LE(share, 1) << name_of(function) << "(" << x[i] << ") = " << y[i] << " on " << name_of(set);
      worst = std::max(worst, share);
    }
  }
  return worst;
}

TEST(Estimates, StayWithinTheirStatedErrorAndComeNearIt) {
  for (const spec::UnaryRecord& record : spec::unary_records) {
    if (record.speed != spec::Speed::estimated) continue;
    double worst = 0;
    for (const auto& [low, high] : ranges.at(record.function)) {
      worst = std::max(worst, check(record.function, uniform({2000}, 1, f64, low, high).values(), false));
    }
    EXPECT_GT(worst, 0.1) << record.name;
    RecordProperty(std::string(record.name), std::to_string(worst));
    for (const Kernels set : instruction_sets()) {
      EXPECT_EQ(estimate_of(set, record.function).error, estimate_of(Kernels::scalar, record.function).error);
    }
  }
}

TEST(Estimates, AreRightOrDeclineOnAwkwardArguments) {
  Random random(1);
  for (const auto& [function, unused] : ranges) check(function, awkward(random, f64, {2000}).values(), true);
}

TEST(Estimates, DoNotDeclineMasksZerosOrFiniteLimits) {
  for (const auto& [function, unused] : ranges) {
    std::vector<double> special = {-inf, -3.4e38, -1e9, -1, -0.0, 0, 1, 1e-45, nan};
    if (function != Unary::exp && function != Unary::expm1) special.push_back(3.4e38);
    if (function != Unary::exp && function != Unary::expm1 && function != Unary::log &&
        function != Unary::log1p) {
      special.push_back(inf);
    }
    // Each stands alone in every lane of four vectors, once beside a NaN, which must not hide it.
    for (const double value : special) {
      std::vector<double> x(32 * 32, 0.5);
      for (std::size_t lane = 0; lane < 32; ++lane) x[33 * lane] = value;
      x[8] = x[32 * 8] = nan;
      check(function, x, false);
    }
  }
}

TEST(Estimates, HaveTablesThatHoldMpfrsValues) {
  for (int j = 0; j < 16; ++j) {
    spec::Real value(53);
    mpfr_exp2(value, spec::Real(53, j / 16.0), MPFR_RNDN);
    EXPECT_EQ(powers_of_two[j], mpfr_get_d(value, MPFR_RNDN));
    mpfr_log(value, spec::Real(53, inverses[j]), MPFR_RNDN);
    EXPECT_EQ(logarithms[j], -mpfr_get_d(value, MPFR_RNDN));
  }
}

}  // namespace
}  // namespace halfulp::test
