#include <halfulp/nn.hpp>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;

LossReduction reduction_of(const Call& call) { return static_cast<LossReduction>(call.integer("reduction")); }

Value reduced(const Value& losses, const Call& call) {
  if (reduction_of(call) == LossReduction::none) return losses;
  return reduction_of(call) == LossReduction::mean ? mean(losses) : sum(losses);
}

/// weight * term, where a weight of zero outweighs an infinite term.
Value weighted(const Value& weight, const Value& term) {
  return weight * where(equal(weight, 0.0) & isinf(term), 0.0, term);
}

std::int64_t class_axis(const Value& scores) { return scores.rank() > 1 ? 1 : 0; }

/// The operands of `call` are (scores, labels) and perhaps the weights of the classes.
Value class_loss(const Value& log_probabilities, const Call& call) {
  const Value& labels = call[1];
  const std::int64_t axis = class_axis(log_probabilities);
  if (is_floating(labels.dtype())) {
    const Value mass = call.size() > 2 ? labels * along(call[2], axis, labels.rank()) : labels;
    return reduced(0.0 - sum(weighted(mass, log_probabilities), axis), call);
  }
  const Value classes = cast(labels, i64);
  Value counts = labels.constant(Tensor::filled({boolean, labels.shape()}, 1));
  for (const std::int64_t ignored : call.integers("ignore")) {
    counts = not_equal(classes, labels.constant(Tensor::of_integers({}, {ignored})));
  }
  const Value index = non_negative_index(where(counts, classes, 0.0), log_probabilities.extent(axis));
  const Value picked =
      reshape(gather_elements(log_probabilities, unsqueeze(index, {axis}), axis), labels.shape());
  const Value mass = where(counts, call.size() > 2 ? gather(call[2], index) : full_like(picked, 1), 0.0);
  const Value terms = where(counts, picked, 0.0);
  // Without weights, the gradient need not read the terms.
  const Value losses = 0.0 - (call.size() > 2 ? weighted(mass, terms) : terms);
  return reduction_of(call) == LossReduction::mean ? sum(losses) / sum(mass) : reduced(losses, call);
}

void require_classes(std::string_view name, const Call& call) {
  const Value &scores = call[0], &labels = call[1];
  require_axis(name, scores, 0);
  const std::int64_t axis = class_axis(scores);
  const bool dense = is_floating(labels.dtype());
  if (labels.shape() != (dense ? scores.shape() : reduced_shape(scores.shape(), {axis}, false))) {
    refuse_shapes(name, {scores, labels}, "class indices lack the class axis, and dense labels have it");
  }
  if (std::ssize(call.integers("ignore")) > (dense ? 0 : 1)) {
    throw ValueError(std::string(name) + ": ignore_index is one number, and needs class indices as labels");
  }
  if (call.size() > 2 && call[2].shape() != Shape{scores.extent(axis)}) {
    refuse_shapes(name, {scores, call[2]}, "it needs one weight for each class");
  }
}

Value cross_entropy_recipe(const Call& call) {
  require_classes("cross_entropy", call);
  return class_loss(log_softmax(call[0], class_axis(call[0])), call);
}

Value nll_recipe(const Call& call) {
  require_classes("nll_loss", call);
  return class_loss(call[0], call);
}

Value over_classes(std::string_view name, const Value& scores, const Value& labels,
                   const ClassOptions& options) {
  Values operands{scores, labels};
  if (options.weight) operands.push_back(*options.weight);
  return record_builtin(name, operands,
                        {{"reduction", static_cast<std::int64_t>(options.reduction)},
                         {"ignore", options.ignore_index ? Axes{*options.ignore_index} : Axes{}}});
}

Value over_pairs(std::string_view name, const Value& x, const Value& target, LossReduction reduction) {
  return apply(name, {x, target}, {{"reduction", static_cast<std::int64_t>(reduction)}});
}

/// Applies `terms` to the first two operands of the loss that is called `name`, broadcast.
Value paired(std::string_view name, const Recipe& terms, const Call& call) {
  const Shape shape = broadcast_shapes(name, call[0].shape(), call[1].shape());
  return terms({broadcast(call[0], shape), broadcast(call[1], shape)});
}

// A term whose weight is zero gets a harmless argument, so that its slope is finite too.
Value argument_of_hit(const Value& p, const Value& y) { return where(equal(y, 0.0) & equal(p, 0.0), 1.0, p); }
Value argument_of_miss(const Value& p, const Value& y) {
  return where(equal(y, 1.0) & equal(p, 1.0), 0.0, p);
}

Value probability_terms(const Call& call) {
  const Value &p = call[0], &y = call[1];
  const Value hit = y * log(argument_of_hit(p, y));
  return 0.0 - (hit + (1.0 - y) * log1p(-argument_of_miss(p, y)));
}

/// The slopes of the two terms cancel near p = y, so there they are one fraction. Elsewhere that fraction's
/// own slope would cancel, as for y = 0 and a small p.
Value probability_terms_by_probability(const Call& call, const Value& g) {
  const Value &p = call[0], &y = call[1];
  const Value variance = p * (1.0 - p);
  const Value near = abs(p - y) < 0.5 * variance;
  const Value of_hit = y / argument_of_hit(p, y);
  const Value apart = (1.0 - y) / (1.0 - argument_of_miss(p, y)) - of_hit;
  const Value together = (p - y) / where(near, variance, 1.0);
  return g * where(near, together, apart);
}

Value probability_loss(const Call& call) {
  static const Recipe terms("probability_cross_entropy", probability_terms,
                            {probability_terms_by_probability, Rule()});
  return reduced(paired("binary_cross_entropy", terms, call), call);
}

Value logit_terms_with(const Value& weight_of_hit, const Call& call) {
  const Value &x = call[0], &y = call[1];
  const Value hit = weighted(weight_of_hit, softplus(-x));
  return hit + weighted(1.0 - y, softplus(x));
}

/// Outside [0, 1] the two terms would cancel. The loss is linear in the label, so the excess is a third.
Value logit_terms(const Call& call) {
  const Value &x = call[0], &y = call[1];
  const Value inside = where(y < 0.0, 0.0, where(y > 1.0, 1.0, y));
  const Value terms = logit_terms_with(inside, Call({x, inside}, {}));
  return terms + weighted(inside - y, x);
}

/// sigmoid(x) - y, from whichever of 0, 1/2 and 1 the sigmoid is nearest to.
Value logit_terms_by_logit(const Call& call, const Value& g) {
  const Value &x = call[0], &y = call[1];
  const Value central = (0.5 - y) + 0.5 * tanh(0.5 * x);
  const Value tail = sigmoid(-unsigned_part(x));
  return g * where(x < -1.0, tail - y, where(x > 1.0, (1.0 - y) - tail, central));
}

Value logit_loss(const Call& call) {
  static const Recipe terms(
      "logit_cross_entropy", logit_terms,
      {logit_terms_by_logit, [](const Call& inner, const Value& g) { return -g * inner[0]; }});
  const Value losses = call.size() > 3 ? logit_terms_with(call[3] * call[1], call)
                                       : paired("binary_cross_entropy_with_logits", terms, call);
  return reduced(call.size() > 2 ? weighted(call[2], losses) : losses, call);
}

Value squared_loss(const Call& call) {
  const Value error = call[0] - call[1];
  if (call.dtype() != f64 || reduction_of(call) != LossReduction::mean) return reduced(error * error, call);
  // Between these bounds, a square may overflow though the mean does not.
  const Value top = max(abs(error));
  const Value scale = where((top > 0x1p500) & (top < 0x1p544), 0x1p-32, full_like(top, 1));
  const Value scaled = error * scale;
  return mean(scaled * scaled) / scale / scale;
}

}  // namespace

Value cross_entropy(const Value& logits, const Value& labels, const ClassOptions& options) {
  return over_classes("cross_entropy", logits, labels, options);
}

Value nll_loss(const Value& log_probabilities, const Value& labels, const ClassOptions& options) {
  return over_classes("nll_loss", log_probabilities, labels, options);
}

template <>
std::vector<Builtin> builtins_of<Family::loss>() {
  constexpr auto form = Form::loss;
  constexpr Builtin::Input labels{"labels", false, Domain::floats, 0, 1};
  constexpr Builtin::Input classes{"labels", false, Domain::numbers}, class_weights{"weight", true};
  const auto by_classes = [](std::string_view scores, decltype(&nll_loss) loss) {
    using namespace parameters;
    return Signature{{value(scores), indices("labels"), reduction(), integer("ignore_index").or_absent(),
                      value("weight").or_absent()},
                     [=](const Arguments& a) {
                       ClassOptions options{a.choice<LossReduction>("reduction"), {}, a.optional(2)};
                       if (a.has("ignore_index")) options.ignore_index = a.integer("ignore_index");
                       return loss(a[0], a[1], options);
                     }};
  };
  return {
      layer({"cross_entropy", cross_entropy_recipe}, "nll_loss(log_softmax(logits)), over axis 1",
            {{"logits"}, classes, class_weights}, by_classes("logits", cross_entropy)),
      layer({"nll_loss", nll_recipe},
            "minus the term at each class index, or -sum(labels * terms) for dense labels",
            {{"log_probabilities"}, classes, class_weights}, by_classes("log_probabilities", nll_loss)),
      {{"binary_cross_entropy", probability_loss},
       "-(labels * log(p) + (1 - labels) * log(1 - p)), with no clamp",
       form,
       {{"probabilities", false, Domain::floats, 0, 1}, labels}},
      {{"binary_cross_entropy_with_logits", logit_loss},
       "the same of sigmoid(logits), times the weight; pos_weight multiplies the first term",
       form,
       {{"logits"}, labels, {"weight", true}, {"pos_weight", true, Domain::floats, 0}}},
      {{"mse_loss", squared_loss}, "(x - target)^2", form, {{"x"}, {"target"}}},
      {{"l1_loss", [](const Call& call) { return reduced(abs(call[0] - call[1]), call); }},
       "abs(x - target)",
       form,
       {{"x"}, {"target"}}},
  };
}

Value binary_cross_entropy(const Value& probabilities, const Value& labels, LossReduction reduction) {
  return over_pairs("binary_cross_entropy", probabilities, labels, reduction);
}

Value binary_cross_entropy_with_logits(const Value& logits, const Value& labels, LossReduction reduction) {
  return over_pairs("binary_cross_entropy_with_logits", logits, labels, reduction);
}

Value mse_loss(const Value& x, const Value& target, LossReduction reduction) {
  return over_pairs("mse_loss", x, target, reduction);
}

Value l1_loss(const Value& x, const Value& target, LossReduction reduction) {
  return over_pairs("l1_loss", x, target, reduction);
}

}  // namespace halfulp
