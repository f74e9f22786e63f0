// Faults of logic: a factor on some value, a term left out, a mask that is one off.
#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "check/budget/arithmetic.hpp"
#include "check/causes/suspects.hpp"
#include "engine/widened.hpp"
#include "spec/unary.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;
using Step = Steps::Step;
using Places = std::vector<std::size_t>;

std::string factor_text(double factor) {
  const double amount = factor - 1;
  if (std::abs(amount) < 0.002) return fmt::format("1 {} {:.2e}", amount < 0 ? '-' : '+', std::abs(amount));
  return fmt::format("{:#.4g}", factor);
}

bool is(const Step& step, p::Binary function) {
  const auto* zip = step.as<p::Zip>();
  return zip != nullptr && zip->function == function;
}
bool adds(const Step& step) {
  return is(step, p::Binary::add) || is(step, p::Binary::sub) || step.as<p::AddAll>();
}

/// The operand that holds a sum's terms, and the axis along which they lie.
std::pair<std::size_t, std::int64_t> terms_of(const Step& step, const std::vector<Step>& all) {
  if (const auto* scatter = step.as<p::Scatter>()) return {2, scatter->axis};
  const auto* reduce = step.as<p::Reduce>();
  return {0, reduce != nullptr ? reduce->axes.back() : all[step.operands[0]].value.rank() - 1};
}

class Finder {
 public:
  explicit Finder(const Steps& steps) : steps_(steps), all_(steps.all()) {}

  Suspects find() && {
    add(&Finder::is_number, &Finder::add_factor);
    add(&Finder::has_own_scale, &Finder::add_factor);
    add(&Finder::is_mask, &Finder::add_shifts);
    add(&Finder::has_terms, &Finder::add_omissions);
    std::ranges::move(alone_, std::back_inserter(together_));
    return std::move(together_);
  }

 private:
  /// Layers share their code, and so their faults. Steps that look alike are tried together first.
  void add(bool (Finder::*is_wanted)(const Step&) const,
           void (Finder::*add_to)(const Places&, Suspects&) const) {
    std::map<std::string, Places> alike;
    std::vector<const Places*> in_order;
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (all_[i].value.size() == 0 || !(this->*is_wanted)(all_[i])) continue;
      Places& places = alike[look_of(all_[i])];
      if (places.empty()) in_order.push_back(&places);
      places.push_back(i);
    }
    for (const Places* places : in_order) {
      (this->*add_to)(*places, together_);
      for (std::size_t k = 0; places->size() > 1 && k < places->size(); ++k)
        (this->*add_to)({(*places)[k]}, alone_);
    }
  }

  std::string look_of(const Step& step) const {
    if (is_number(step)) return fmt::format("{:a}", step.value.at(0));
    std::string look = step.primitive ? std::string(name_of(*step.primitive)) + step.composite : step.name;
    for (const std::size_t operand : step.operands) look += to_string(all_[operand].value.shape());
    return look + to_string(step.value.shape()) +
           (step.readers.empty() ? "" : name_of(*reader_of(step).primitive)).data();
  }

  /// The first step that computes with it.
  const Step& reader_of(const Step& step) const {
    const Step* reader = &all_[step.readers[0]];
    while (only_moves(*reader->primitive) && !reader->readers.empty()) reader = &all_[reader->readers[0]];
    return *reader;
  }

  /// One number that a tensor is computed with, such as a scale or an epsilon.
  bool is_number(const Step& step) const {
    if (!step.is_float() || step.readers.empty() || unrepeated(step.value).size() != 1) return false;
    if (step.primitive && only_moves(*step.primitive)) return false;
    const Step& reader = reader_of(step);
    const double size = std::abs(step.value.at(0));
    return size > 0 && size != 1 && size < 1e30 && reader.is_float() && !is(reader, p::Binary::pow) &&
           (reader.follows_floats || reader.readers.empty());
  }

  /// Whether a factor on it is not the same as one on the step that reads it.
  bool has_own_scale(const Step& step) const {
    if (!step.is_float() || !step.follows_floats || step.readers.empty()) return false;
    if (step.readers.front() != step.readers.back()) return step.primitive.has_value();
    const Step& reader = all_[step.readers[0]];
    if (const auto* map = reader.as<p::Map>()) {
      const spec::UnaryRecord& record = spec::record_of(map->function);
      return record.slope.exponent == 0 && record.result != spec::Result::exact && !record.is_step_function();
    }
    const bool is_addend =
        reader.operands.size() == 3 && &all_[reader.operands[2]] == &step && !reader.as<p::Select>();
    return adds(reader) || is_addend || reader.as<p::Concat>() != nullptr;
  }

  bool is_mask(const Step& step) const {
    if (step.readers.empty() || step.value.rank() == 0 || unrepeated(step.value).shape().back() < 3)
      return false;
    const Step& reader = all_[step.readers[0]];
    if (!step.is_float())
      return !step.follows_floats && step.value.dtype() == boolean && reader.as<p::Select>() &&
             reader.is_float();
    return !step.primitive && adds(reader_of(step)) && std::ranges::min(step.value.values()) <= -1e4;
  }

  /// The terms of an online softmax are its exponentials, which two sums read.
  bool has_terms(const Step& step) const {
    const auto* reduce = step.as<p::Reduce>();
    const bool sums = step.as<p::MatMul>() || step.as<p::Scatter>() ||
                      (reduce != nullptr && is_sum(reduce->kind) && !reduce->axes.empty());
    const bool weighs = step.primitive == Primitive(p::Map{p::Unary::exp}) && step.readers.size() > 1;
    return (sums || weighs) && step.is_float() && all_[step.operands[0]].value.rank() > 0;
  }

  std::string place_of(const Places& places) const {
    const Step& step = all_[places[0]];
    const Step& user = step.primitive || step.readers.empty() ? step : reader_of(step);
    std::string words = user.composite.empty() ? "" : " in " + printable(user.composite);
    if (places.size() > 1) return words + fmt::format(" (in {} places)", places.size());
    return user.node.empty() ? words : words + " of " + in_quotes(user.node);
  }

  std::string subject_of(const Places& places) const {
    const Step& step = all_[places[0]];
    if (!step.name.empty() && places.size() == 1) return in_quotes(step.name);
    if (step.primitive && only_moves(*step.primitive) && all_[step.operands[0]].is_float() &&
        places.size() == 1)
      return "a part or a view of " + subject_of({step.operands[0]});
    const Step& reader = reader_of(step);
    if (is_number(step)) return fmt::format("the number {:.6g}", step.value.at(0)) + place_of(places);
    if (reader.composite != step.composite && !reader.composite.empty())
      return "the operand of " + printable(reader.composite) + place_of(places);
    if (reader.as<p::Map>())
      return fmt::format("the operand of {}", name_of(*reader.primitive)) + place_of(places);
    return fmt::format("the {}{}", step.primitive ? "result of " : "",
                       step.primitive ? name_of(*step.primitive) : "constant") +
           place_of(places);
  }

  void add_factor(const Places& places, Suspects& suspects) const {
    const Step& step = all_[places[0]];
    const auto* reduce = step.as<p::Reduce>();
    const double number = is_number(step) ? step.value.at(0) : 0;
    const bool is_offset = number != 0 && adds(reader_of(step));
    const auto describe = [subject = subject_of(places), number, is_offset](double factor) {
      if (std::abs(factor) < 0.02) return subject + " is left out";
      if (is_offset) return fmt::format("{} is {:.3g} instead", subject, number * factor);
      return fmt::format("{} is scaled by {}", subject, factor_text(factor));
    };
    const auto predict = [&steps = steps_, places](double amount) {
      return steps.change(places, [&](const Step& at, const std::vector<Tensor>& operands) {
        return steps.arrays().each(steps.computed(at, operands),
                                   [amount](double x) { return x * (1 + amount); });
      });
    };
    suspects.push_back(
        {Suspect::Kind::factor, is_offset ? "other-constant" : "scaled-step", describe, predict, number});
    // A mean is a sum times a number, which no step shows.
    if (reduce != nullptr && reduce->kind == p::Reduction::mean)
      suspects.back().number =
          static_cast<double>(step.value.size()) / static_cast<double>(all_[step.operands[0]].value.size());
  }

  Suspect altering(std::string hypothesis, std::string words, const Steps::Alteration& alteration) const {
    return {.kind = Suspect::Kind::logic,
            .hypothesis = std::move(hypothesis),
            .describe = Suspect::saying(std::move(words)),
            .predict = [&steps = steps_, alteration](double) { return steps.change(alteration); },
            .predict_probe = [&steps = steps_, alteration] { return steps.change_in_probe(alteration); }};
  }

  void add_shifts(const Places& places, Suspects& suspects) const {
    for (const bool grows : {true, false}) {
      for (const std::int64_t side : {-1, 1}) {
        const auto shifted = [grows, side, &arrays = steps_.arrays()](const Tensor& whole, const Box& box,
                                                                      const Tensor&) {
          const Tensor mask = unrepeated(whole);
          const Elements before = elements_in(arrays.wide(mask));
          TensorBuffer after({f64, mask.shape()});
          const std::int64_t columns = mask.shape().back();
          for (std::int64_t row = 0; row < mask.size(); row += columns) {
            for (std::int64_t j = 0; j < columns; ++j) {
              const double own = before[row + j],
                           neighbour = before[row + std::clamp<std::int64_t>(j + side, 0, columns - 1)];
              after.data<double>()[row + j] = grows ? std::max(own, neighbour) : std::min(own, neighbour);
            }
          }
          return part_of(
              broadcasted(arrays.converted(std::move(after).finish(), mask.dtype()), whole.shape()), box);
        };
        const std::string words = fmt::format("an edge of the mask{} lies one column to the {}",
                                              place_of(places), side > 0 ? "left" : "right");
        suspects.push_back(altering("shifted-mask", words, {places, std::nullopt, shifted}));
      }
    }
  }

  void add_omissions(const Places& places, Suspects& suspects) const {
    const Step& step = all_[places[0]];
    const std::size_t operand = terms_of(step, all_).first;
    const Tensor& terms = all_[step.operands[operand]].value;
    const std::int64_t axis = terms_of(step, all_).second, count = terms.shape()[axis];
    const std::string sum =
        fmt::format("of the {} terms of {}{}", count,
                    step.as<p::Map>() ? "the sums" : name_of(*step.primitive), place_of(places));
    const auto omit = [&](std::int64_t first, std::int64_t last, const std::string& which) {
      Shape shape(terms.rank(), 1);
      shape[axis] = count;
      Elements kept(count, 1);
      std::fill(kept.begin() + first, kept.begin() + last, 0);
      const auto without = [&arrays = steps_.arrays(), nothing = step.as<p::Map>() ? -HUGE_VAL : 0,
                            kept = Tensor::of(shape, kept, f64)](const Tensor& whole, const Box& box,
                                                                 const Tensor& part) {
        return arrays.each(part, part_of(broadcasted(kept, whole.shape()), box),
                           [nothing](double x, double keeps) { return keeps != 0 ? x : nothing; });
      };
      suspects.push_back(altering(
          "dropped-term", fmt::format("{} {} {} left out", which, sum, last - first > 1 ? "are" : "is"),
          {places, operand, without}));
    };
    if (count < 2) return;
    omit(count - 1, count, "the last");
    omit(0, 1, "the first");
    // What is left after the whole tiles, or else the last tile.
    std::int64_t before = 1;
    for (std::int64_t tile = 4; tile < count && tile <= 256; tile *= 2) {
      const std::int64_t rest = (count - 1) % tile + 1;
      if (rest != before) omit(count - rest, count, fmt::format("the last {}", rest));
      before = rest;
    }
  }

  const Steps& steps_;
  const std::vector<Step>& all_;
  Suspects together_, alone_;
};

}  // namespace

Suspects result_suspects(const Errors& errors, const NumberFormat& format, bool is_cast) {
  const auto of_centre = [&errors](const auto& function) {
    Elements change(errors.centre.size());
    for_elements(std::ssize(change), [function, x = errors.centre.data(),
                                      out = change.data()](std::int64_t i) { out[i] = function(x[i]); });
    return change;
  };
  const auto scaled = [of_centre](double amount) {
    return of_centre([amount](double x) { return amount * x; });
  };
  const auto truncated = [of_centre, format](double) {
    return of_centre([format](double x) { return format.ulp(x) * std::trunc(x / format.ulp(x)) - x; });
  };
  return {{Suspect::Kind::factor, "scaled-result",
           [](double factor) { return "the right result times " + factor_text(factor); }, scaled},
          {Suspect::Kind::logic, "zeros", Suspect::saying("zeros in place of the result"),
           [scaled](double) { return scaled(-1); }},
          {Suspect::Kind::truncation, is_cast ? "truncating-casts" : "truncation",
           Suspect::saying(fmt::format("the result is truncated to {}, where it should be rounded to nearest",
                                       format.names.own)),
           truncated}};
}

Suspects logic_suspects(const Steps& steps) { return Finder(steps).find(); }

}  // namespace halfulp::checking
