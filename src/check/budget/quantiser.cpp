#include "check/budget/quantiser.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "check/budget/ensemble.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// Among millions of elements, some are five times their spread off.
constexpr double sigmas = 8;
/// The first sweep looks this much further, since a retry with the real order of the sums reaches further.
constexpr double margin = 1.5;
/// Half of the members take each of so few levels the other way, since any one of them may matter most.
constexpr std::size_t few_fragile = 64;

bool casts_to_float(const Step& step) {
  return std::holds_alternative<p::Cast>(step.primitive) && is_floating(step.type.dtype);
}

/// The levels of a quantiser's operand, and of values near it.
class Quantiser {
 public:
  Quantiser(const Step& step, double widening)
      : step_(step), arrays_(step.arrays()), x_(step.operands[0]), value_(step.reference({x_.value})) {
    if (only_saturates(step)) return;
    Estimate noise = x_;
    noise.deviations.erase(noise.deviations.lower_bound(step.state->members), noise.deviations.end());
    reach_ = arrays_.each(honest_reach(step, noise, sigmas), [=](double r) { return widening * r; });
    const Tensor here = arrays_.wide(value_).contiguous(), up = level_at(*reach_, 1),
                 down = level_at(*reach_, -1);
    const double *level = elements_of<double>(here), *above = elements_of<double>(up),
                 *below = elements_of<double>(down);
    for (std::int64_t i = 0; i < here.size(); ++i) {
      if (above[i] == below[i] || !std::isfinite(above[i] - below[i])) continue;
      fragile_.push_back({i, above[i] != level[i] ? above[i] : below[i]});
      has_wide_reach_ = has_wide_reach_ || (above[i] != level[i] && below[i] != level[i]);
    }
  }

  std::int64_t count() const { return std::ssize(fragile_); }
  bool has_wide_reach() const { return has_wide_reach_; }

  Estimate result() && {
    SweepState& state = *step_.state;
    if (step_.members) {
      for (const auto& [channel, by] : x_.deviations) {
        if (channel > state.doubt()) add(channel, level_at(by, 1));
      }
      if (state.midpoints == Midpoints::noise) {
        add_members();
        add_doubt();
      } else {
        if (const std::optional<Tensor> doubt = x_.deviation(state.doubt()))
          add(state.doubt(), level_at(*doubt, 1));
        if (state.effort != Effort::quick) add_flips();
      }
    }
    if (state.effort != Effort::quick && !fragile_.empty())
      result_.jumps = state.midpoints == Midpoints::noise ? Jumps::entangled : Jumps::followed;
    return std::move(result_);
  }

 private:
  struct Fragile {
    std::int64_t position;
    double other;
  };

  /// In f64, and contiguous.
  Tensor level_at(const Tensor& by, double sign) const {
    const Tensor moved =
        arrays_.each(x_.value, by, [sign, whole = only_saturates(step_)](double x, double d) {
          return x + sign * (whole ? std::nearbyint(d) : d);
        });
    return arrays_.wide(step_.reference({moved})).contiguous();
  }

  /// `levels` is the result in that channel.
  void add(int channel, const Tensor& levels) {
    const Tensor by =
        arrays_.each(levels, value_, [](double a, double b) { return std::isfinite(a - b) ? a - b : 0; });
    const std::span<const double> all(elements_of<double>(by), by.size());
    if (channel >= step_.state->members && std::ranges::all_of(all, [](double d) { return d == 0; })) return;
    if (is_floating(step_.type.dtype)) {
      result_.deviations.emplace(channel, by);
    } else {
      result_.variants.emplace(channel, arrays_.converted(levels, step_.type.dtype));
    }
  }

  void add_flips() {
    SweepState& state = *step_.state;
    std::vector<double> levels = value_.values();
    // There are more only if another branch went wrong before, which the fit will then show.
    for (const auto& [position, other] : std::span(fragile_).first(std::min(count(), 2 * most_followed))) {
      const double own = std::exchange(levels[position], other);
      add(state.members + static_cast<int>(state.flips.size()), Tensor::of(value_.shape(), levels, f64));
      state.flips.push_back({0, 1, false});
      levels[position] = own;
    }
  }

  /// Equal values go the same way in a backend, so the choices made here follow from the value.
  std::uint64_t hash_of(double x) const {
    return mixed(std::bit_cast<std::uint32_t>(static_cast<float>(x)), step_.salt);
  }

  /// Each member quantises its own value. That seldom flips a level in a row with little noise, though the
  /// backend may have. So there, some members take each level that is within reach.
  void add_members() {
    const int members = step_.state->members;
    const std::int64_t columns = value_.rank() > 0 ? value_.shape().back() : 1;
    const std::vector<double> here = value_.values();
    std::vector<Tensor> levels;
    std::vector<std::int64_t> flips(value_.size() / columns);
    for (int member = 0; member < members; ++member) {
      levels.push_back(level_at(x_.deviation(member).value_or(zeros(value_.shape())), 1));
      const double* level = elements_of<double>(levels.back());
      for (const auto& [position, other] : fragile_)
        flips[position / columns] += level[position] != here[position] ? 1 : 0;
    }
    std::vector<std::pair<Fragile, std::uint64_t>> rare;
    for (const Fragile& one : fragile_) {
      if (flips[one.position / columns] < members) rare.emplace_back(one, hash_of(x_.value.at(one.position)));
    }
    const int period = fragile_.size() <= few_fragile ? 2 : 8;
    for (int member = 0; member < members; ++member) {
      TensorBuffer own({f64, value_.shape()});
      std::memcpy(own.data(), levels[member].data(), value_.size() * sizeof(double));
      for (const auto& [one, hash] : rare) {
        const bool takes_it =
            (hash >> (member / period * 3) & 7) % period == static_cast<std::uint64_t>(member % period);
        double& level = own.data<double>()[one.position];
        if (takes_it && level == here[one.position]) level = one.other;
      }
      add(member, std::move(own).finish());
    }
  }

  /// Every level within reach goes the other way, which marks all that depends on one. Two levels are enough
  /// for that, and more would pile up with the depth.
  void add_doubt() {
    const int doubt = step_.state->doubt();
    Tensor reach = arrays_.each(
        reach_.value_or(zeros(value_.shape())), x_.deviation(doubt).value_or(zeros(value_.shape())),
        [](double r, double d) { return d == 0 ? r : std::copysign(std::max(r, std::abs(d)), d); });
    if (!only_saturates(step_)) {
      reach = arrays_.each(reach, x_.value, [&, is_float = casts_to_float(step_)](double r, double x) {
        return std::min(std::abs(r), is_float ? std::abs(x) / 2 + 1 : 2) * (hash_of(x) >> 63 != 0 ? 1 : -1);
      });
    }
    const Tensor first = arrays_.added(level_at(reach, 1), value_, -1);
    const Tensor second = arrays_.added(level_at(reach, -1), value_, -1);
    add(doubt, arrays_.added(value_,
                             arrays_.each(first, second, [](double a, double b) { return a != 0 ? a : b; })));
  }

  const Step& step_;
  const Arrays& arrays_;
  const Estimate& x_;
  Tensor value_;
  std::optional<Tensor> reach_;
  std::vector<Fragile> fragile_;
  bool has_wide_reach_ = false;
  Estimate result_{value_};
};

}  // namespace

bool rounds_to_whole(const Primitive& primitive) {
  const auto* map = std::get_if<p::Map>(&primitive);
  return map != nullptr && (map->function == p::Unary::round || map->function == p::Unary::floor ||
                            map->function == p::Unary::ceil || map->function == p::Unary::trunc);
}

bool only_saturates(const Step& quantiser) {
  return quantiser.operands[0].levels.is_whole && !casts_to_float(quantiser);
}

bool is_quantiser(const Step& step) {
  if (step.backward || step.is_certain() || element_count(step.type.shape) == 0) return false;
  const auto* cast = std::get_if<p::Cast>(&step.primitive);
  if (cast == nullptr) return rounds_to_whole(step.primitive);
  if (!is_floating(cast->dtype)) return is_integer(cast->dtype);
  // A supplied fp8 tensor is judged as a rounding of the real value. Inside a composite, `is_result` is the
  // composite's.
  const bool is_supplied = step.is_result && size_of(step.dtype) == 1;
  return size_of(cast->dtype) == 1 && !is_supplied && !step.operands[0].is_cast &&
         !(step.in_recipe && cast->mode == p::Cast::Mode::carrying);
}

Estimate with_zero_point(const Step& quantiser) {
  const Estimate& x = quantiser.operands[0];
  if (quantiser.primitive != Primitive(p::Map{p::Unary::round}) || x.levels.is_whole) return x;
  // Two roundings of a number below 256.
  const double worst = 256 * quantiser.working().unit();
  return with_local(quantiser, x, [worst](Tile& tile) {
    std::fill_n(tile.local_worst.begin(), tile.count, worst);
    std::fill_n(tile.local_sigma.begin(), tile.count, worst / sigmas);
  });
}

Estimate quantised(const Step& step) {
  Estimate result = Quantiser(step, 1).result();
  if (casts_to_float(step)) result.digits = format_of(step.type.dtype).precision;
  return result;
}

Fragility fragility_of(const Step& step) {
  const Quantiser quantiser(step, margin);
  return {quantiser.count(), quantiser.has_wide_reach()};
}

}  // namespace halfulp::checking
