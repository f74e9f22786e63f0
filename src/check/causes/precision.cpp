// Faults of precision. Each is emulated, so that it predicts the error of every element and not only its
// size.
#include <algorithm>

#include <fmt/core.h>

#include "check/budget/arithmetic.hpp"
#include "check/causes/suspects.hpp"
#include "emulated/emulated.hpp"
#include "engine/widened.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using Step = Steps::Step;
using Places = std::vector<std::size_t>;

constexpr std::size_t most_single_operands = 6;

bool contracts_floats(const Step& step) {
  return step.is_float() && (step.as<p::MatMul>() || step.as<p::Conv>());
}
bool sums(const Step& step) {
  const auto* reduce = step.as<p::Reduce>();
  return step.is_float() && step.primitive &&
         (reduce != nullptr ? is_sum(reduce->kind) : reduces(*step.primitive));
}
bool is_given(const Step& step) { return !step.primitive && step.is_tensor && step.follows_floats; }

class Emulations {
 public:
  Emulations(const Steps& steps, const NumberFormat& format, Suspects& suspects)
      : steps_(steps), format_(format), name_(format.names.own), suspects_(suspects) {}

  void add_factors(bool truncates) const {
    add(truncates, "operands", fmt::format("the factors {}", rounded_words(truncates)),
        places(contracts_floats),
        [&steps = steps_, round = rounding(truncates)](const Step& at, std::vector<Tensor> operands) {
          for (const std::size_t k : {0, 1}) operands[k] = round(operands[k]);
          return steps.computed(at, operands);
        });
  }

  void add_operands(bool truncates) const {
    const Places given = places(is_given);
    for (std::size_t k = 0; given.size() <= most_single_operands && k < given.size(); ++k) {
      const std::string& name = steps_.all()[given[k]].name;
      add(truncates, "operands",
          (name.empty() ? "a constant " : "the operand " + in_quotes(name) + " ") + rounded_words(truncates),
          {given[k]}, rounded_results(truncates));
    }
    if (given.size() > 1)
      add(truncates, "operands", "the operands " + rounded_words(truncates), given,
          rounded_results(truncates));
  }

  void add_storage() const {
    const auto computes = [](const Step& step) {
      return step.follows_floats && step.is_float() && step.primitive && !only_moves(*step.primitive);
    };
    const auto held = [&](const std::string& what, const Places& at) {
      add(false, "storage", fmt::format("{} held in {}", what, name_), at, rounded_results(false));
    };
    const Places results = places([&](const Step& step) { return computes(step) && step.is_tensor; });
    const Places every = places(computes);
    held("the result", {steps_.all().size() - 1});
    held("the operands and all results",
         places([&](const Step& step) { return is_given(step) || (computes(step) && step.is_tensor); }));
    if (results.size() > 1) held("all results", results);
    if (every.size() == results.size()) return;
    held("the operands and every step",
         places([&](const Step& step) { return is_given(step) || computes(step); }));
    held("every step", every);
  }

  void add_accumulators(bool truncates) const {
    const Places all = places(sums);
    for (const Places& at :
         all.size() > 1 ? std::vector<Places>{{all.back()}, all} : std::vector<Places>(1, all)) {
      for (const std::int64_t block : {8, 16, 32, 64, 128, 256}) {
        if (!truncates) add_blocks(at, block);
      }
      for (const Emulated::Order order :
           {Emulated::Order::sequential, Emulated::Order::pairwise, Emulated::Order::lanes}) {
        for (const bool fma : {true, false}) {
          add_machine(at,
                      {.accumulator = format_,
                       .order = order,
                       .fma = fma,
                       .rounding = truncates ? Emulated::Rounding::truncate : Emulated::Rounding::nearest});
        }
      }
    }
  }

 private:
  template <class Wanted>
  Places places(const Wanted& is_wanted) const {
    Places found;
    for (std::size_t i = 0; i < steps_.all().size(); ++i) {
      if (is_wanted(steps_.all()[i])) found.push_back(i);
    }
    return found;
  }

  std::string rounded_words(bool truncates) const {
    return fmt::format("{} to {}", truncates ? "truncated" : "rounded", name_ == "tf32" ? "TF32" : name_);
  }
  std::function<Tensor(const Tensor&)> rounding(bool truncates) const {
    return [&arrays = steps_.arrays(), format = format_, truncates](const Tensor& x) {
      return arrays.each(x, [&](double a) { return rounded_to(format, a, truncates); });
    };
  }
  Steps::Compute rounded_results(bool truncates) const {
    return
        [&steps = steps_, round = rounding(truncates)](const Step& at, const std::vector<Tensor>& operands) {
          return round(steps.computed(at, operands));
        };
  }

  void add(bool truncates, std::string_view kind, std::string words, const Places& at, Steps::Compute instead,
           double runs = 1) const {
    if (at.empty()) return;
    suspects_.push_back(
        {truncates ? Suspect::Kind::truncation : Suspect::Kind::rounding,
         kind.empty() ? "truncation" : fmt::format("{}-{}", name_, kind), Suspect::saying(std::move(words)),
         [&steps = steps_, at, instead = std::move(instead)](double) { return steps.change(at, instead); }, 0,
         runs});
  }

  void add_machine(const Places& at, const Emulated& machine) const {
    const bool truncates = machine.rounding == Emulated::Rounding::truncate;
    add(
        truncates, truncates ? "" : "accumulation",
        fmt::format("sums {} ({})", truncates ? "rounded toward zero" : "accumulated in " + name_,
                    emulated::to_string(machine)),
        at,
        [&steps = steps_, machine](const Step& sum, std::vector<Tensor> operands) {
          // The emulator is quick on f32, which holds whatever a backend with such an accumulator reads.
          const Arrays& arrays = steps.arrays();
          for (Tensor& operand : operands) operand = arrays.converted(operand, f32);
          return arrays.wide(emulated::evaluate(*sum.primitive, operands, {f32, sum.value.shape()}, machine,
                                                arrays.context(false)));
        },
        10);
  }

  /// As a tiled kernel does that adds each tile's sum to a narrow total.
  void add_blocks(Places at, std::int64_t block) const {
    std::erase_if(at, [&](std::size_t i) {
      const Step& sum = steps_.all()[i];
      const auto* reduce = sum.as<p::Reduce>();
      if (!sum.as<p::MatMul>() && (reduce == nullptr || reduce->axes.size() != 1)) return true;
      const Shape& terms = steps_.all()[sum.operands[0]].value.shape();
      return (reduce != nullptr ? terms[reduce->axes[0]] : terms.back()) <= block;
    });
    for (const bool rounds_parts : {false, true}) {
      add(
          false, "accumulation", fmt::format("sums accumulated in {}, {} terms at a time", name_, block), at,
          [&steps = steps_, block, rounds_parts, round = rounding(false)](
              const Step& sum, const std::vector<Tensor>& operands) {
            const auto* reduce = sum.as<p::Reduce>();
            const std::int64_t axis = reduce != nullptr ? reduce->axes[0] : operands[0].rank() - 1,
                               count = operands[0].shape()[axis];
            Tensor total = operands.size() > 2 ? operands[2] : zeros(sum.value.shape());
            const bool averages = reduce != nullptr && reduce->kind == p::Reduction::mean;
            for (std::int64_t first = 0; first < count; first += block) {
              const std::int64_t length = std::min(block, count - first);
              std::vector<Tensor> terms{sliced(operands[0], axis, first, length)};
              if (reduce == nullptr) terms.push_back(sliced(operands[1], axis - 1, first, length));
              const Tensor part = steps.arrays().added(zeros(total.shape()), steps.computed(sum, terms),
                                                       averages ? static_cast<double>(length) : 1);
              total = round(steps.arrays().added(total, rounds_parts ? round(part) : part));
            }
            return averages
                       ? steps.arrays().added(zeros(total.shape()), total, 1 / static_cast<double>(count))
                       : total;
          },
          3);
    }
  }

  static Tensor sliced(const Tensor& x, std::int64_t axis, std::int64_t first, std::int64_t length) {
    p::Slice slice{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
    slice.start[axis] = first;
    slice.shape[axis] = length;
    return *view_of(slice, x);
  }

  const Steps& steps_;
  NumberFormat format_;
  std::string name_;
  Suspects& suspects_;
};

}  // namespace

Suspects precision_suspects(const Steps& steps, double size, const NumberFormat& storage,
                            const NumberFormat& accumulator) {
  std::vector<NumberFormat> formats{f32, NumberFormat::tf32, f16, bf16, f8e4m3fn, f8e5m2};
  std::erase_if(formats, [&](const NumberFormat& format) {
    return size < format.unit() / 64 || size > format.unit() * 512;
  });
  Suspects suspects;
  for (const NumberFormat& format : formats) {
    if (format.precision >= storage.precision) continue;
    const Emulations emulations(steps, format, suspects);
    // TF32 is a format of matrix units alone.
    for (const bool truncates : {false, true}) {
      emulations.add_factors(truncates);
      if (format.packed_bits == format.bits) emulations.add_operands(truncates);
    }
    if (format.packed_bits == format.bits) emulations.add_storage();
  }
  for (const NumberFormat& format : formats) {
    if (format.precision < accumulator.precision && format.bits % 16 == 0)
      Emulations(steps, format, suspects).add_accumulators(false);
  }
  if (accumulator.precision <= 24 && size < accumulator.unit() * 0x1p16)
    Emulations(steps, accumulator, suspects).add_accumulators(true);
  return suspects;
}

}  // namespace halfulp::checking
