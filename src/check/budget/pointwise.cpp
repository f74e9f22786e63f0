// Elementwise arithmetic and elementary functions.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "check/budget/levels.hpp"
#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp::checking {
namespace {

using primitive::Binary;
using primitive::Unary;

constexpr Block no_change{};

/// How a result changes with its operands.
enum class Form : std::uint8_t { linear, product, quotient, maximum, minimum, abs, exp, log, power };

/// One block of a step, with the slopes by each operand. For a power, `by_a` is the exponent.
struct Point {
  Form form = Form::linear;
  bool is_odd = false;  ///< a power that changes its sign with its base
  std::int64_t count = 0;
  const double *a = nullptr, *b = nullptr, *y = nullptr;
  Block by_a, by_b;
};

void set_slopes(Point& at, Unary function) {
  const spec::UnaryRecord& record = spec::record_of(function);
  at.by_b.fill(0);
  if (function == Unary::abs) {
    at.form = Form::abs;
  } else if (function == Unary::exp || function == Unary::log) {
    at.form = function == Unary::exp ? Form::exp : Form::log;
  } else if (record.slope.exponent != 0) {
    at.form = Form::power;
    at.by_a.fill(record.slope.exponent);
    at.is_odd = record.curve == spec::Curve::rising && record.reals.low < 0;
  } else {
    // At the end of a domain the slope is infinite, and the change is about the root of the step.
    for (std::int64_t i = 0; i < at.count; ++i) {
      const double steep = record.slope.at(at.a[i], at.y[i]);
      at.by_a[i] = std::isinf(steep) ? std::copysign(0x1p26, steep) : steep;
    }
  }
}

/// An attention mask of the lowest finite value: a score added to it vanishes in every format.
bool swallows(double big, double small) { return (std::abs(big) > 1e30) & (std::abs(small) < 1e10); }

void set_slopes(Point& at, Binary function, bool b_moves) {
  const auto each = [&](const auto& set) {
    for (std::int64_t i = 0; i < at.count; ++i) set(at.a[i], at.b[i], at.y[i], at.by_a[i], at.by_b[i]);
  };
  switch (function) {
    case Binary::mul: at.form = Form::product; return;
    case Binary::div: at.form = Form::quotient; return;
    case Binary::maximum: at.form = Form::maximum; return;
    case Binary::minimum: at.form = Form::minimum; return;
    case Binary::pow:
      at.form = Form::power;
      return each([&](double a, double b, double y, double& by_a, double& by_b) {
        by_a = b;
        by_b = b_moves && a != 0 ? y * std::log(std::abs(a)) : 0;
      });
    case Binary::mod:
    case Binary::fmod:
      return each([](double a, double b, double y, double& by_a, double& by_b) {
        by_a = 1;
        by_b = (y - a) / b;
      });
    case Binary::add:
    case Binary::sub:
      return each([sign = function == Binary::sub ? -1.0 : 1.0](double a, double b, double, double& by_a,
                                                                double& by_b) {
        by_a = swallows(b, a) ? 0 : 1;
        by_b = swallows(a, b) ? 0 : sign;
      });
    case Binary::equal:
    case Binary::not_equal:
    case Binary::less:
    case Binary::less_equal:
    case Binary::greater:
    case Binary::greater_equal:
    case Binary::bit_and:
    case Binary::bit_or:
    case Binary::bit_xor:
    case Binary::shift_left:
    case Binary::shift_right: return;  // `branch` has those that give no float
  }
}

double power_change(double x, double y, double exponent, bool is_odd, double dx, bool bounding) {
  const auto raised = [&](double base) {
    return std::pow(std::abs(base), exponent) * (is_odd && base < 0 ? -1 : 1);
  };
  if (dx == 0 || exponent == 0) return 0;
  if (x == 0) return raised(dx);
  const double t = dx / x;

  if (bounding && t <= -1 && exponent < 0) return infinity;
  return y * (raised(1 + t) - 1);
}

/// Below 1/4, the first term that is left out is under 2^-12 / 7! of the sum.
double small_expm1(double x) {
  return x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720))))));
}

/// f(a + da, b + db) - f(a, b), without cancellation. When `bounding`, a step across a pole is infinite.
void change_loops(const Point& at, const double* da, const double* db, bool bounding, double* out) {
  const double *a = at.a, *b = at.b, *y = at.y;
  const std::int64_t count = at.count;
  const auto each = [&](const auto& formula) {
    for_lanes(count, [&](std::int64_t i) { out[i] = formula(i); });
  };
  // Redoes the few elements whose step is too long for a series.
  const auto where_far = [&](const auto& is_far, const auto& formula) {
    if (count_of(count, is_far) == 0) return;
    for (std::int64_t i = 0; i < count; ++i) {
      if (is_far(i)) out[i] = formula(i);
    }
  };
  switch (at.form) {
    case Form::linear: return each([&](auto i) { return at.by_a[i] * da[i] + at.by_b[i] * db[i]; });
    case Form::product: return each([&](auto i) { return da[i] * b[i] + (a[i] + da[i]) * db[i]; });
    case Form::quotient:
      each([&](auto i) { return (da[i] - y[i] * db[i]) / (b[i] + db[i]); });
      if (bounding) each([&](auto i) { return std::abs(db[i]) >= std::abs(b[i]) ? infinity : out[i]; });
      return;
    case Form::maximum:
      return each([&](auto i) { return std::max(a[i] - y[i] + da[i], b[i] - y[i] + db[i]); });
    case Form::minimum:
      return each([&](auto i) { return std::min(a[i] - y[i] + da[i], b[i] - y[i] + db[i]); });
    case Form::abs: return each([&](auto i) { return std::max(a[i] - y[i] + da[i], -a[i] - y[i] - da[i]); });
    case Form::exp:
      each([&](auto i) {
        const double moved = y[i] * small_expm1(da[i]);
        return y[i] == 0 ? 0 : moved;
      });
      return where_far([&](auto i) { return (std::abs(da[i]) >= 0.25) & (y[i] != 0); },
                       [&](auto i) { return y[i] * std::expm1(da[i]); });
    case Form::log:
      return each([&](auto i) {
        const double t = da[i] / a[i];
        if (std::abs(t) < 0x1p-8) return t * (1 - t / 2);
        return bounding && t <= -1 ? infinity : std::log(std::abs(1 + t));
      });
    case Form::power:
      each([&](auto i) {
        const double t = da[i] / a[i];
        return y[i] * at.by_a[i] * t * (1 + (at.by_a[i] - 1) * t / 2) + at.by_b[i] * db[i];
      });
      // The series of a square ends there.
      return where_far(
          [&](auto i) {
            return !(std::abs(da[i] * at.by_a[i]) < (at.by_a[i] == 2 ? 1 : 0x1p-8) * std::abs(a[i]));
          },
          [&](auto i) {
            return power_change(a[i], y[i], at.by_a[i], at.is_odd, da[i], bounding) + at.by_b[i] * db[i];
          });
  }
}

[[gnu::noinline]] void change(const Point& at, const double* da, const double* db, bool bounding,
                              double* out) {
  on_vectors([&] { change_loops(at, da, db, bounding, out); });
}

/// The largest change at the corners of the box a ± reach_a, b ± reach_b. A null reach is none.
void largest_change(const Point& at, const double* reach_a, const double* reach_b, double* out) {
  std::fill_n(out, at.count, 0.0);
  if (reach_a == nullptr && reach_b == nullptr) return;
  const double* up_a = reach_a != nullptr ? reach_a : no_change.data();
  const double* up_b = reach_b != nullptr ? reach_b : no_change.data();
  if (at.form == Form::linear) {
    for (std::int64_t i = 0; i < at.count; ++i) {
      out[i] = std::abs(at.by_a[i]) * up_a[i] + std::abs(at.by_b[i]) * up_b[i];
    }
    return;
  }
  Block down_a, down_b, corner;
  std::transform(up_a, up_a + at.count, down_a.begin(), std::negate());
  std::transform(up_b, up_b + at.count, down_b.begin(), std::negate());
  for (int a_down = 0; a_down <= (reach_a != nullptr); ++a_down) {
    for (int b_down = 0; b_down <= (reach_b != nullptr); ++b_down) {
      change(at, a_down ? down_a.data() : up_a, b_down ? down_b.data() : up_b, true, corner.data());
      for (std::int64_t i = 0; i < at.count; ++i) {
        out[i] = std::max(out[i], std::isnan(corner[i]) ? infinity : std::abs(corner[i]));
      }
    }
  }
}

/// The error that the step itself makes.
class LocalError {
 public:
  explicit LocalError(const Step& step)
      : stored_(step.stored()),
        working_(step.working()),
        unit_(stored_.unit() * (step.assumptions().truncates() ? 2 : 1)),
        certain_((step.is_noiseless() && !step.in_recipe) || keeps_levels_whole(step)) {
    if (const auto* map = std::get_if<primitive::Map>(&step.primitive)) {
      if (spec::record_of(map->function).result == spec::Result::exact) return;
      kind_ = Kind::function;
      allowance_ = step.assumptions().allowance(map->function);
      // Backends build their layers on log(1 + x) and exp(x) - 1.
      if (step.in_recipe && (map->function == Unary::log1p || map->function == Unary::expm1)) {
        allowance_.absolute = std::max(allowance_.absolute, 8.0);
      }
      // Eager code rounds the terms of such a form, as of 1 + erf(x), to its storage.
      if (step.in_recipe && allowance_.absolute > 0) cancelled_ = stored_.unit() - working_.unit();
      return;
    }
    const Binary function = std::get<primitive::Zip>(step.primitive).function;
    switch (function) {
      case Binary::maximum:
      case Binary::minimum: return;
      case Binary::add:
      case Binary::sub:
        kind_ = step.in_recipe && step.may_be_regrouped ? Kind::distributed : Kind::sum;
        // Adding a zero point is exact. Taking one off may be regrouped with the scale.
        if (function == Binary::add && certain_) kind_ = Kind::sum;
        return;
      case Binary::mul: kind_ = Kind::rounding; return;
      case Binary::div:
        kind_ = Kind::quotient;
        allowance_ = step.assumptions().divide;
        return;
      case Binary::mod:
      case Binary::fmod: kind_ = Kind::distributed, is_remainder_ = true; return;  // as a - floor(a / b) * b
      default:
        kind_ = Kind::function;
        allowance_ = function == Binary::pow ? step.assumptions().power : spec::record_of(function).allowance;
    }
  }

  bool is_none() const { return kind_ == Kind::none; }

  void write(const Point& at, Tile& tile) const {
    double *worst = tile.local_worst.data(), *sigma = tile.local_sigma.data();
    if (kind_ == Kind::none) {
      std::fill_n(worst, at.count, 0.0);
      std::fill_n(sigma, at.count, 0.0);
      return;
    }
    const NumberFormat stored = stored_, working = working_;  // copies, which the stores below cannot alias
    const double tiny = underflow(stored);
    // A narrow result is rounded twice.
    const bool narrow = stored_.precision < working_.precision;
    const double unit = unit_ + (narrow ? working_.unit() : 0);
    // What a backend regroups, it keeps in registers.
    const double terms =
        kind_ == Kind::distributed ? (is_remainder_ ? 1 : working_.unit() / stored_.unit()) : 0;
    for (std::int64_t i = 0; i < at.count; ++i) {
      const double size = std::max(std::abs(at.y[i]), terms * (std::abs(at.a[i]) + std::abs(at.b[i])));
      const double floor = size != 0 ? tiny : 0;
      worst[i] = unit * size + floor;
      sigma[i] = typical_rounding * unit * size + floor;
    }
    if (kind_ == Kind::function || kind_ == Kind::quotient) {
      const double absolute = allowance_.absolute * working_.unit();
      const double ulps = allowance_.ulps, roundings = narrow ? 2 : 1;
      const bool keeps_zero = kind_ == Kind::quotient;
      for (std::int64_t i = 0; i < at.count; ++i) {
        const double allowed = ulps * working.ulp(at.y[i]) + absolute;
        const double counts = (keeps_zero & (at.a[i] == 0)) ? 0 : 1;
        worst[i] = std::max(worst[i] * roundings, counts * (allowed + tiny)) + cancelled_;
        sigma[i] = std::max({sigma[i], counts * (allowed / 8 + tiny), cancelled_ / 5});
      }
    } else if (kind_ != Kind::distributed && (certain_ || kind_ == Kind::sum)) {
      const bool certain = certain_;
      for (std::int64_t i = 0; i < at.count; ++i) {
        const bool swallowed = swallows(std::max(std::abs(at.a[i]), std::abs(at.b[i])),
                                        std::min(std::abs(at.a[i]), std::abs(at.b[i])));
        const bool unrounded = (certain | swallowed) & holds(stored, at.y[i]);
        worst[i] = unrounded ? 0 : worst[i];
        sigma[i] = unrounded ? 0 : sigma[i];
      }
    }
    // What the backend rounds is its own value, which may be larger.
    if (tile.worst == nullptr || certain_) return;
    for (std::int64_t i = 0; i < at.count; ++i) worst[i] += (unit + 0x1p-12) * tile.worst[i];
  }

 private:
  enum class Kind : std::uint8_t { none, rounding, sum, distributed, quotient, function };
  Kind kind_ = Kind::none;
  Allowance allowance_{0};
  NumberFormat stored_, working_;
  double unit_, cancelled_ = 0;
  bool certain_, is_remainder_ = false;
};

struct OperandReaders {
  OperandReaders() = default;
  OperandReaders(const Tensor& wide, const Estimate& x) : value(wide), worst(x.worst), sigma(x.sigma) {}
  BlockReader value, worst, sigma;
  std::vector<BlockReader> deviations;
};

void inherit_bounds(const Point& at, const OperandReaders& a, const OperandReaders& b, bool same_operand,
                    const Tile& tile) {
  Block spare_a, spare_b, from_b;
  const auto read = [&](const BlockReader& reader, Block& spare) {
    return reader ? reader.read(tile.first, tile.count, spare) : nullptr;
  };
  largest_change(at, read(a.worst, spare_a), read(b.worst, spare_b), tile.worst);
  const double *sigma_a = read(a.sigma, spare_a), *sigma_b = read(b.sigma, spare_b);
  if (same_operand || sigma_a == nullptr || sigma_b == nullptr) {
    return largest_change(at, sigma_a, sigma_b, tile.sigma);
  }
  largest_change(at, sigma_a, nullptr, tile.sigma);
  largest_change(at, nullptr, sigma_b, from_b.data());
  for (std::int64_t i = 0; i < tile.count; ++i) {
    const double both = at.form == Form::product ? sigma_a[i] * sigma_b[i] : 0;
    tile.sigma[i] = std::sqrt(tile.sigma[i] * tile.sigma[i] + from_b[i] * from_b[i]) + both;
  }
}

/// GELU is x (1 + erf(x / sqrt 2)) / 2. This is what its tanh form puts in the place of erf.
Tensor tanh_for_erf(const Step& step, const Tensor& t, bool complement) {
  return step.arrays().each(t, [complement](double argument) {
    const double inner = 2 * std::numbers::inv_sqrtpi * argument * (1 + 2 * 0.044715 * argument * argument);
    return complement ? 2 / (1 + std::exp(2 * inner)) : std::tanh(inner);
  });
}

}  // namespace

Estimate pointwise(const Step& step) {
  const auto* map = std::get_if<primitive::Map>(&step.primitive);
  std::vector<Tensor> values = step.values();
  const bool same_operand = map == nullptr && values[0].data() == values[1].data();
  for (Tensor& x : values) x = step.arrays().readable(x);
  const bool replaced = step.assumptions().tanh_gelu && map != nullptr &&
                        (map->function == Unary::erf || map->function == Unary::erfc);
  const Tensor y =
      replaced ? tanh_for_erf(step, values[0], map->function == Unary::erfc) : step.reference(values);
  const LocalError local(step);
  const bool certain = step.is_certain();
  if (!step.carries() || (certain && local.is_none())) return {y};

  const std::vector<int> channels = step.channels();
  std::array<OperandReaders, 2> readers;
  for (std::size_t k = 0; k < readers.size(); ++k) {
    const bool present = k < values.size();
    if (present) readers[k] = {values[k], step.operands[k]};
    for (const int channel : channels) {
      readers[k].deviations.emplace_back(present ? step.operands[k].deviation(channel) : std::nullopt);
    }
  }
  const BlockReader results(y);

  return assemble(step, y, channels, [&](Tile& tile) {
    const auto& [a, b] = readers;
    Block spare_a, spare_b, spare_y, spare_da, spare_db;
    Point at;
    at.count = tile.count;
    at.a = a.value.read(tile.first, tile.count, spare_a);
    at.b = b.value.read(tile.first, tile.count, spare_b);
    at.y = results.read(tile.first, tile.count, spare_y);
    if (!certain && map != nullptr) set_slopes(at, map->function);
    if (!certain && map == nullptr) {
      const Binary function = std::get<primitive::Zip>(step.primitive).function;
      on_vectors([&] { set_slopes(at, function, !step.operands[1].is_certain()); });
    }
    if (step.bounds) on_vectors([&] { inherit_bounds(at, readers[0], readers[1], same_operand, tile); });
    for (std::size_t k = 0; k < channels.size(); ++k) {
      if (!a.deviations[k] && !b.deviations[k]) {
        std::fill_n(tile.deviations[k], tile.count, 0.0);
        continue;
      }
      change(at, a.deviations[k].read(tile.first, tile.count, spare_da),
             b.deviations[k].read(tile.first, tile.count, spare_db), false, tile.deviations[k]);
    }
    on_vectors([&] { local.write(at, tile); });
  });
}

}  // namespace halfulp::checking
