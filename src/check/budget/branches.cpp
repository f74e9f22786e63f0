// Discrete results. The reference takes one way at each branch. Where rounding could send an honest backend
// the other way, or a derivative does not exist, the other way is kept as an `Alternative`.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "check/budget/ties/candidates.hpp"
#include "engine/widened.hpp"
#include "spec/unary.hpp"
#include "tensor/formats.hpp"

namespace halfulp::checking {
namespace {

constexpr std::size_t most_alternatives = 24;
constexpr std::size_t most_flips = 64;
/// More exact ties than this at one place share a channel: one convention decides them all.
constexpr std::size_t most_single_kinks = 8;
constexpr int tie_trials = 12;
/// Where the trials find this many ways for one element, they have probably missed some.
constexpr std::size_t most_complete_alternatives = 6;

std::vector<std::int64_t> differences(const Tensor& a, const Tensor& b) {
  const Tensor left = a.contiguous(), right = b.contiguous();
  const std::size_t width = size_of(a.dtype());
  std::vector<std::int64_t> positions;
  for (std::int64_t first = 0; first < a.size(); first += block_size) {
    const std::int64_t count = std::min(block_size, a.size() - first);
    if (std::memcmp(left.data() + first * width, right.data() + first * width, count * width) == 0) continue;
    for (std::int64_t i = first; i < first + count; ++i) {
      const bool same_zero = is_floating(a.dtype()) && left.at(i) == right.at(i);
      if (left.bits_at(i) != right.bits_at(i) && !same_zero) positions.push_back(i);
    }
  }
  return positions;
}

bool is_zero(const Tensor& x) { return differences(x, zeros(x.shape())).empty(); }

TensorBuffer copy_of(const Tensor& x) {
  TensorBuffer buffer(x.type());
  std::memcpy(buffer.data(), x.contiguous().data(), x.size() * size_of(x.dtype()));
  return buffer;
}

Tensor changed(const Tensor& x, std::int64_t position, std::uint64_t bits) {
  TensorBuffer buffer = copy_of(x);
  buffer.set_bits(position, bits);
  return std::move(buffer).finish();
}

/// Packs the distinct changes that trials make into as few tensors as will hold them.
class Outcomes {
 public:
  explicit Outcomes(const Tensor& value) : value_(value.contiguous()), width_(size_of(value.dtype())) {}

  /// The trials that follow are of this kind.
  void begin(double weight, bool kink, bool shared) {
    kind_ = {value_, weight, kink, shared};
    first_open_ = layers_.size();
  }

  void add(const Tensor& trial) {
    for (const std::int64_t position : differences(value_, trial)) {
      const std::uint64_t bits = trial.bits_at(position), unchanged = value_.bits_at(position);
      const auto holding = [&](std::size_t from, std::uint64_t wanted) {
        while (from < layers_.size() &&
               load_bits(layers_[from].value.data() + position * width_, width_) != wanted)
          ++from;
        return from;
      };
      if (holding(0, bits) < layers_.size()) continue;
      const std::size_t layer = holding(first_open_, unchanged);
      if (layer == most_alternatives) continue;
      if (layer == layers_.size()) layers_.push_back({*kind_, copy_of(value_)});
      layers_[layer].value.set_bits(position, bits);
    }
  }

  bool is_empty() const { return layers_.empty(); }

  std::vector<Alternative> finish() && {
    std::vector<Alternative> alternatives;
    for (Layer& layer : layers_)
      alternatives.emplace_back(layer.kind).value = std::move(layer.value).finish();
    return alternatives;
  }

 private:
  struct Layer {
    Alternative kind;
    TensorBuffer value;
  };
  Tensor value_;
  std::size_t width_;
  std::optional<Alternative> kind_;
  std::size_t first_open_ = 0;
  std::vector<Layer> layers_;
};

/// Numbers in (-1, 1) by position, and never zero.
Tensor scattered(const Shape& shape, std::uint64_t salt) {
  TensorBuffer buffer({f64, shape});
  for (std::int64_t i = 0; i < buffer.size(); ++i) {
    buffer.data<double>()[i] = (static_cast<double>(mixed(i, salt) >> 54) - 511.5) / 512;
  }
  return std::move(buffer).finish();
}

/// Moves each element by a few f64 ULPs: enough to break a tie, and no more.
void break_ties(const Step& step, Outcomes& outcomes) {
  const Arrays& arrays = step.arrays();
  const bool elementwise = !gives_indices(step.primitive);
  for (int trial = 0; trial < (elementwise ? 1 : tie_trials); ++trial) {
    std::vector<Tensor> tensors = step.values();
    const Tensor x = tensors[0];
    const Tensor nudges = elementwise ? Tensor::filled({f64, x.shape()}, 1) : scattered(x.shape(), trial);
    const Tensor steps = arrays.each(x, nudges, [](double a, double nudge) {
      return std::isfinite(a) ? (std::abs(a) * 0x1p-48 + 0x1p-1000) * nudge : 0;
    });
    for (const double sign : {1.0, -1.0}) {
      tensors[0] = arrays.added(x, steps, sign);
      outcomes.add(step.reference(tensors));
    }
    if (outcomes.is_empty()) return;  // nothing ties
  }
}

/// Tries each member's deviation, times `scale` either way. Equal values share their noise, so a little
/// jitter parts them, as another tiling in the backend could.
void try_members(const Step& step, double scale, Outcomes& outcomes) {
  const Arrays& arrays = step.arrays();
  for (int member = 0; member < std::min(step.state->members, 8); ++member) {
    std::vector<std::optional<Tensor>> moves;
    for (const Estimate& operand : step.operands) {
      std::optional<Tensor> move = operand.deviation(member);
      if (move) {
        move = arrays.each(*move, scattered(move->shape(), mixed(member, moves.size())),
                           [](double by, double jitter) { return by * (1 + jitter / 16); });
      }
      moves.push_back(std::move(move));
    }
    for (const double sign : {1.0, -1.0}) {
      std::vector<Tensor> tensors = step.values();
      for (std::size_t k = 0; k < tensors.size(); ++k) {
        if (moves[k]) tensors[k] = arrays.added(tensors[k], *moves[k], sign * scale);
      }
      outcomes.add(step.reference(tensors));
    }
  }
}

std::vector<Alternative> alternatives_of(const Step& step, const Tensor& value) {
  std::vector<Alternative> alternatives;
  const auto* zip = std::get_if<primitive::Zip>(&step.primitive);
  const auto* map = std::get_if<primitive::Map>(&step.primitive);
  const bool equality = zip != nullptr && (zip->function == primitive::Binary::equal ||
                                           zip->function == primitive::Binary::not_equal);
  const bool ranks = gives_indices(step.primitive);
  if (is_floating(step.operands[0].value.dtype()) || ranks) {
    Outcomes outcomes(value);
    if (ranks || (step.backward && (map == nullptr || map->function == primitive::Unary::sign))) {
      outcomes.begin(1, step.backward, equality);
      break_ties(step, outcomes);
    }
    // The largest of eight members is near 2 sigma, so the second round reaches a margin of 6 sigma or so.
    for (const auto& [scale, weight] : {std::pair(1.0, 0.5), std::pair(3.5, 0.125)}) {
      if (step.is_certain()) break;
      outcomes.begin(weight, false, equality);
      try_members(step, scale, outcomes);
    }
    alternatives = std::move(outcomes).finish();
  }
  for (std::size_t k = 0; k < step.operands.size(); ++k) {
    for (Alternative other : step.operands[k].alternatives) {
      std::vector<Tensor> tensors = step.values();
      tensors[k] = other.value;
      try {
        other.value = step.reference(tensors);
      } catch (const ValueError&) {
        continue;  // no backend that gave a result went this way
      }
      // An extreme's rule joins the newcomer to the old winner, so they share what the newcomer may take
      // alone.
      if (zip != nullptr && zip->function == primitive::Binary::bit_or && !other.kink) other.shared = true;
      if (alternatives.size() < most_alternatives && !differences(value, other.value).empty()) {
        alternatives.push_back(std::move(other));
      }
    }
  }
  for (Alternative& other : alternatives) other.id = ++step.state->alternatives;
  return alternatives;
}

/// The result with another discrete operand, and with the others moved as in a channel, if one is given.
using Effect = std::function<Tensor(const Tensor& discrete, std::optional<int> channel)>;

/// Gives each fragile element a channel that holds its effect.
void add_flips(const Step& step, const Tensor& taken, const Alternative& other, const Effect& jump_of,
               Estimate& result) {
  SweepState& state = *step.state;
  const auto add = [&](const Tensor& discrete, std::int64_t position) {
    if (const auto known = state.flip_channels.find({other.id, position});
        known != state.flip_channels.end()) {
      result.deviations.insert_or_assign(known->second, jump_of(discrete, known->second));
      return;
    }
    if (state.flips.size() > most_flips) {
      state.untracked_flips = true;
      result.jumps = Jumps::entangled;
      return;
    }
    const Tensor jump = jump_of(discrete, {});
    if (is_zero(jump)) return;
    const int channel = state.members + static_cast<int>(state.flips.size());
    state.flip_channels.emplace(std::pair(other.id, position), channel);
    state.flips.push_back(
        {other.shared && other.kink ? -1.0 : 0.0, other.shared && !other.kink ? 2.0 : 1.0, other.kink});
    result.deviations.emplace(channel, jump);
    // What flips on the way forward moves the margins of later branches.
    if (!step.backward) state.untracked_flips = true;
  };
  // The copies that a broadcast makes of an element flip together.
  const bool repeats = unrepeated(taken).shape() == unrepeated(other.value).shape();
  const Tensor from = repeats ? unrepeated(taken) : taken,
               to = repeats ? unrepeated(other.value) : other.value;
  const std::vector<std::int64_t> positions = differences(from, to);
  const bool too_many = positions.size() > (other.kink ? most_single_kinks : most_flips);
  if (too_many || (other.kink && other.shared && positions.size() > 1)) add(other.value, -1);
  if (too_many) {
    state.untracked_flips = true;
    result.jumps = Jumps::entangled;
    return;
  }
  for (const std::int64_t position : positions)
    add(broadcasted(changed(from, position, to.bits_at(position)), taken.shape()), position);
}

/// Counts the effect as an error of the step. At a kink the reference moves to the middle of the valid range.
void add_as_noise(const Step& step, const Alternative& other, const Tensor& jump, std::uint64_t salt,
                  Estimate& result) {
  const bool centres = other.kink && !other.shared;
  if (centres) result.value = step.arrays().added(result.value, jump, 0.5);
  const BlockReader jumps(jump);
  StepContext context = step;
  context.salt = salt;
  result = with_local(context, result, [&](Tile& tile) {
    Block spare;
    const double* by = jumps.read(tile.first, tile.count, spare);
    for (std::int64_t i = 0; i < tile.count; ++i) {
      tile.local_worst[i] = std::abs(by[i]) * (centres ? 0.5 : 1) * (1 + 0x1p-6);
      tile.local_sigma[i] = tile.local_worst[i] * std::max(other.weight, step.bounds ? 0.5 : 0);
    }
  });
  const int doubt = step.state->doubt();
  const Tensor before = result.deviation(doubt).value_or(zeros(jump.shape()));
  result.deviations.insert_or_assign(doubt, step.arrays().added(before, jump, salt % 2 == 0 ? 1 : -1));
}

void add_effects(const Step& step, const Tensor& taken, const std::vector<Alternative>& alternatives,
                 const Effect& evaluate, Estimate& result) {
  const Tensor base = result.value;
  // A jump within the errors that the result has anyway is the corner of a continuous function.
  const Tensor reach = reach_of(result);
  const Effect jump_of = [&](const Tensor& discrete, std::optional<int> channel) {
    return step.arrays().each(
        step.arrays().added(evaluate(discrete, channel), base, -1), reach,
        [](double jump, double most) { return std::isfinite(jump) && std::abs(jump) > most ? jump : 0; });
  };
  std::uint64_t salt = step.salt;
  for (const Alternative& other : alternatives) {
    try {
      const Tensor jump = jump_of(other.value, {});
      salt = mixed(salt, 1);
      if (is_zero(jump)) continue;
      const bool is_complete = alternatives.size() < most_complete_alternatives;
      result.jumps = std::max(result.jumps, is_complete ? Jumps::followed : Jumps::entangled);
      if (step.state->effort == Effort::follow_branches) {
        add_flips(step, taken, other, jump_of, result);
      } else {
        add_as_noise(step, other, jump, salt, result);
        step.state->fragile_elements += differences(unrepeated(jump), zeros(unrepeated(jump).shape())).size();
        step.state->untracked_flips |= !step.backward || step.state->fragile_elements > most_single_kinks;
      }
    } catch (const ValueError&) {
      continue;  // an index out of range: no backend that gave a result went this way
    }
  }
}

}  // namespace

Estimate branch(const Step& step) {
  Estimate result{step.reference(step.values())};
  const bool compares = step.type.dtype == boolean;
  result.may_branch = !step.is_certain() && (step.backward || !compares);
  if (step.state->effort == Effort::quick || !step.members || result.value.size() == 0) return result;
  std::vector<Alternative> alternatives = alternatives_of(step, result.value);
  if (is_floating(step.type.dtype) && !alternatives.empty()) {
    add_effects(
        step, Tensor(result.value), alternatives,
        [](const Tensor& steps, std::optional<int>) { return steps; }, result);
  } else {
    result.alternatives = std::move(alternatives);
  }
  return result;
}

std::vector<Tensor> samples_of(const Step& step) {
  constexpr int count = 4;
  if (!step.members || step.state->effort == Effort::quick) return {};
  const auto* map = std::get_if<primitive::Map>(&step.primitive);
  const bool casts = std::holds_alternative<primitive::Cast>(step.primitive);
  const bool quantises = map != nullptr ? spec::record_of(map->function).is_step_function()
                                        : casts && is_integer(step.type.dtype);
  const bool follows =
      std::ranges::any_of(step.operands, [](const Estimate& x) { return !x.samples.empty(); });
  const bool is_elementwise =
      casts || map != nullptr || std::holds_alternative<primitive::Zip>(step.primitive) ||
      (only_moves(step.primitive) && !std::holds_alternative<primitive::Gather>(step.primitive));
  if (follows ? !is_elementwise : !quantises || step.is_certain()) return {};
  std::vector<Tensor> samples;
  for (int member = 0; member < count; ++member) {
    std::vector<Tensor> tensors = step.values();
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      const Estimate& x = step.operands[k];
      if (!x.samples.empty()) {
        tensors[k] = x.samples[member];
      } else if (const std::optional<Tensor> by = x.deviation(member)) {
        tensors[k] = step.arrays().added(x.value, *by);
      }
    }
    try {
      samples.push_back(step.reference(tensors));
    } catch (const ValueError&) {
      return {};  // a division by zero: no backend that gave a result went this way
    }
  }
  return samples;
}

void add_jumps(const Step& step, Estimate& result) {
  if (!step.members) return;
  for (std::size_t k = 0; k < step.operands.size(); ++k) {
    const Estimate& operand = step.operands[k];
    const Effect evaluate = [&](const Tensor& discrete, std::optional<int> channel) {
      std::vector<Tensor> tensors = step.values();
      for (std::size_t j = 0; channel && j < tensors.size(); ++j) {
        if (const auto by = step.operands[j].deviation(*channel))
          tensors[j] = step.arrays().added(tensors[j], *by);
      }
      tensors[k] = discrete;
      return step.reference(tensors);
    };
    if (!operand.alternatives.empty())
      add_effects(step, operand.value, operand.alternatives, evaluate, result);
  }
}

}  // namespace halfulp::checking
