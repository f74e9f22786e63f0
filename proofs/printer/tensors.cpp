#include <algorithm>
#include <map>

#include <fmt/format.h>

#include <halfulp/nn.hpp>

#include "ops/idioms.hpp"
#include "printer.hpp"
#include "recorded.hpp"
#include "tensor/shape.hpp"
#include "term.hpp"

namespace halfulp::proofs {
namespace {

using idioms::joined;

constexpr std::int64_t highest_rank = 4;

/// What a subject is recorded from. The names of the inputs are their Coq terms.
class Inputs {
 public:
  Inputs(Tape& tape, const Sizes& sizes, DType dtype) : sizes(sizes), tape_(tape), dtype_(dtype) {}

  std::int64_t operator[](std::size_t i) const { return sizes.extents.at(i); }
  /// `count` extents, from the one at `first`.
  Shape extents(std::int64_t first, std::int64_t count) const {
    return {sizes.extents.begin() + first, sizes.extents.begin() + first + count};
  }

  Value operand(Shape shape) {
    return operands.emplace_back(
        tape_.input(fmt::format("x {}%nat", operands.size()), std::move(shape), dtype_));
  }
  Value labels(Shape shape) { return tape_.input("labels_ s", std::move(shape), i64); }
  Value mask(Shape shape) { return tape_.input("mask_ s", std::move(shape), boolean); }

  const Sizes& sizes;
  Values operands;

 private:
  Tape& tape_;
  DType dtype_;
};

/// Distinct primes, and then others: equal, powers of two, and one long axis in three places.
const std::vector<Sizes> any_extents{{{5, 7, 11, 13, 17, 19}},   {{2, 2, 2, 2, 2, 2}},
                                     {{64, 128, 32, 16, 8, 4}},  {{100'003, 3, 2, 4, 3, 2}},
                                     {{3, 100'003, 4, 2, 2, 3}}, {{4, 3, 100'003, 2, 3, 2}}};

/// An operation at fixed ranks, axes and options.
struct Subject {
  std::function<Value(Inputs&)> record;
  /// It is printed at the first of each, and must be the same term at the others.
  std::vector<Sizes> sizes = any_extents;
  std::vector<DType> dtypes = {f64, f32, bf16};
};
/// By the name of their operation. Where they differ in their batch axes alone, the first has none.
using Subjects = std::map<std::string, std::vector<Subject>>;

Axes axes_in(std::int64_t subset) {
  Axes axes;
  for (std::int64_t axis = 0; axis < highest_rank; ++axis) {
    if ((subset >> axis & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

void add_layouts(Subjects& all, std::int64_t rank) {
  for (Axes order = axis_range(0, rank); std::ranges::next_permutation(order).found;)
    all["permute"].push_back({[=](Inputs& in) { return permute(in.operand(in.extents(0, rank)), order); }});
  for (std::int64_t added = 0; added <= rank; ++added) {
    for (std::int64_t units = added == 0 ? 1 : 0; units < 1 << (rank - added); ++units) {
      all["broadcast"].push_back({[=](Inputs& in) {
        const Shape from = idioms::kept_shape(in.extents(added, rank - added), axes_in(units));
        return broadcast(in.operand(from), in.extents(0, rank));
      }});
    }
  }
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    for (const std::int64_t count : {2, 3}) {
      all["concat"].push_back({[=](Inputs& in) {
        for (std::int64_t part = 0; part < count; ++part) {
          Shape shape = in.extents(count, rank - 1);
          shape.insert(shape.begin() + axis, in[part]);
          in.operand(shape);
        }
        return concat(in.operands, axis);
      }});
    }
  }
}

void add_reductions(Subjects& all, std::int64_t rank) {
  for (std::int64_t subset = 1; subset < 1 << rank; ++subset) {
    for (const bool keep : {false, true}) {
      const Axes axes = axes_in(subset);
      all["sum"].push_back({[=](Inputs& in) { return sum(in.operand(in.extents(0, rank)), axes, keep); }});
      all["mean"].push_back({[=](Inputs& in) { return mean(in.operand(in.extents(0, rank)), axes, keep); }});
    }
  }
}

void add_rows(Subjects& all, std::int64_t rank) {
  const auto rows = [=](Inputs& in) { return in.operand(joined(in.extents(1, rank - 1), {in[0]})); };
  all["softmax"].push_back({[=](Inputs& in) { return softmax(rows(in)); }});
  all["log_softmax"].push_back({[=](Inputs& in) { return log_softmax(rows(in)); }});
  const auto add_norm = [&](const std::string& name, const std::function<Value(Inputs&)>& record) {
    // Only f64 is rescaled against overflow.
    all[name].push_back({record, any_extents, {f64}});
    all["narrow_" + name].push_back({record, any_extents, {f32, bf16}});
  };
  add_norm("rms_norm", [=](Inputs& in) { return rms_norm(rows(in), {}, any_attribute); });
  add_norm("rms_norm_with_weight", [=](Inputs& in) {
    const Value x = rows(in);
    return rms_norm(x, in.operand({in[0]}), any_attribute);
  });
  add_norm("layer_norm", [=](Inputs& in) { return layer_norm(rows(in), {}, {}, any_attribute); });
  add_norm("layer_norm_with_weight", [=](Inputs& in) {
    const Value x = rows(in);
    return layer_norm(x, in.operand({in[0]}), {}, any_attribute);
  });
  add_norm("layer_norm_with_weight_and_bias", [=](Inputs& in) {
    const Value x = rows(in), weight = in.operand({in[0]});
    return layer_norm(x, weight, in.operand({in[0]}), any_attribute);
  });
}

void add_products(Subjects& all, std::int64_t rank) {
  const auto matrices = [=](Inputs& in, std::size_t rows, std::size_t columns) {
    return in.operand(joined(in.extents(4, rank - 2), {in[rows], in[columns]}));
  };
  all["matmul"].push_back({[=](Inputs& in) {
    const Value a = matrices(in, 0, 1);
    return matmul(a, matrices(in, 1, 2));
  }});
  all["matmul_add"].push_back({[=](Inputs& in) {
    const Value a = matrices(in, 0, 1), b = matrices(in, 1, 2);
    return matmul_add(a, b, matrices(in, 0, 2));
  }});
  for (const std::string keys : {"", "causal_", "masked_"}) {
    for (const bool scaled : {false, true}) {
      all[keys + (scaled ? "attention_with_scale" : "attention")].push_back({[=](Inputs& in) {
        const Value q = matrices(in, 0, 2), k = matrices(in, 1, 2), v = matrices(in, 1, 3);
        AttentionOptions options{.causal = keys == "causal_"};
        if (keys == "masked_") options.mask = in.mask({in[0], in[1]});
        if (scaled) options.scale = any_attribute;
        return attention(q, k, v, options);
      }});
    }
  }
}

void add_cross_entropies(Subjects& all) {
  using enum LossReduction;
  const std::map<std::string, LossReduction> reductions{{"each", none}, {"summed", sum}, {"mean", mean}};
  for (const auto& reduction : reductions) {
    for (const bool ignoring : {false, true}) {
      const ClassOptions options{reduction.second, ignoring ? std::optional(any_label) : std::nullopt};
      all[reduction.first + (ignoring ? "_cross_entropy_ignoring" : "_cross_entropy")].push_back(
          {[=](Inputs& in) {
            return cross_entropy(in.operand({in[1], in[0]}), in.labels({in[1]}), options);
          }});
    }
  }
}

/// The rules of these do not look at single axes, so one term serves all ranks.
void add_rank_free(Subjects& all) {
  all["reshape"].push_back(
      {[](Inputs& in) { return reshape(in.operand(in.sizes.lists[0]), in.sizes.lists[1]); },
       {{{}, {{6, 35}, {2, 15, 7}}},
        {{}, {{64}, {8, 8}}},
        {{}, {{2, 3, 4, 5, 6}, {720}}},
        {{}, {{2, 1, 100'003}, {100'003, 2}}}}});
  all["slice"].push_back({[](Inputs& in) {
                            const std::vector<Shape>& lists = in.sizes.lists;
                            return apply_primitive(primitive::Slice{lists[2], lists[3], lists[1]},
                                                   {in.operand(lists[0])});
                          },
                          {{{}, {{101, 103}, {5, 7}, {11, 13}, {2, 3}}},
                           {{}, {{100'003}, {64}, {200}, {-3}}},
                           {{}, {{4, 4, 4}, {4, 1, 4}, {0, 2, 3}, {1, 1, -1}}},
                           {{}, {{2, 3, 4, 5, 6}, {1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}}}}});
  const std::vector<Sizes> indexed{{{}, {{5, 7, 11}, {5, 13, 11}}, 1},
                                   {{}, {{100'003}, {64}}, 0},
                                   {{}, {{4, 4}, {4, 4}}, 0},
                                   {{}, {{3, 1}, {3, 8}}, 1},
                                   {{}, {{2, 3, 4, 5, 6}, {2, 3, 4, 5, 1}}, 4}};
  all["gather"].push_back({[](Inputs& in) {
                             const Value x = in.operand(in.sizes.lists[0]);
                             return gather_elements(x, in.labels(in.sizes.lists[1]), *in.sizes.axis);
                           },
                           indexed});
  all["scatter_add"].push_back(
      {[](Inputs& in) {
         const Value base = in.operand(in.sizes.lists[0]), updates = in.operand(in.sizes.lists[1]);
         return scatter_add(base, in.labels(updates.shape()), updates, *in.sizes.axis);
       },
       indexed});
}

Subjects tensor_subjects() {
  Subjects all;
  for (std::int64_t rank = 1; rank <= highest_rank; ++rank) {
    add_layouts(all, rank);
    add_reductions(all, rank);
    add_rows(all, rank);
    if (rank > 1) add_products(all, rank);
  }
  add_cross_entropies(all);
  add_rank_free(all);
  return all;
}

Recorded record(const Subject& subject, const Sizes& sizes, DType dtype, Kinks kinks) {
  return {kinks, "g", [&](Tape& tape) {
            Inputs inputs(tape, sizes, dtype);
            const Value result = subject.record(inputs);
            inputs.operands.push_back(result);
            return inputs.operands;
          }};
}

std::string tensor_form(const Recorded& recorded, const Spelling& spelling) {
  const Graph& graph = recorded.tape.graph();
  std::vector<std::string> shapes;
  std::string shares;
  for (std::size_t i = 0; i < recorded.operands.size(); ++i) {
    shapes.push_back(spelling.shape(recorded.operands[i].shape()));
    shares +=
        fmt::format("  | {} =>\n{}\n", i + 1 < recorded.operands.size() ? fmt::format("{}%nat", i) : "_",
                    tensor_term(graph, recorded.shares[i], spelling));
  }
  return fmt::format(
      "{{|\n  operand_shapes := [{}];\n  result_shape := {};\n  result_term := fun x =>\n{};\n"
      "  share_term := fun position g x => match position with\n{}  end |}}",
      fmt::join(shapes, "; "), spelling.shape(recorded.result.shape()),
      tensor_term(graph, recorded.result, spelling), shares);
}

/// The form with variables for the sizes, once it is seen to give the library's own form at other sizes.
std::string general_form(const std::string& name, const Subject& subject) {
  const Sizes& first = subject.sizes[0];
  const Recorded general = record(subject, first, subject.dtypes[0], Kinks::pytorch);
  const auto require_the_same = [&](const Sizes& sizes, DType dtype, Kinks kinks) {
    const std::string expected = tensor_form(general, Spelling(first, sizes));
    const std::string found = tensor_form(record(subject, sizes, dtype, kinks), Spelling());
    if (found == expected) return;
    throw std::runtime_error(fmt::format(
        "{} is not one term for all extents, dtypes and kink conventions. Expected\n{}\nbut found\n{}", name,
        expected, found));
  };
  for (const Sizes& sizes : subject.sizes) require_the_same(sizes, subject.dtypes[0], Kinks::pytorch);
  for (const DType dtype : subject.dtypes) require_the_same(first, dtype, Kinks::jax);
  return tensor_form(general, Spelling(first));
}

}  // namespace

std::string print_tensors() {
  std::string constructors, definitions, cases;
  for (const auto& [name, subjects] : tensor_subjects()) {
    std::vector<std::string> forms;
    for (const Subject& subject : subjects) {
      definitions += fmt::format("Definition {}_{} (s : attributes) := let k := any_real s in {}.\n", name,
                                 forms.size(), general_form(name, subject));
      forms.push_back(fmt::format("{}_{} s", name, forms.size()));
    }
    constructors += fmt::format("\n| Op_{}", name);
    cases += fmt::format("  | Op_{} => [{}]\n", name, fmt::join(forms, "; "));
  }
  return fmt::format(
      "From Halfulp Require Import Calculus.TensorPrimitives.\nInductive tensor_operation :={}.\n{}"
      "Definition tensor_forms (o : tensor_operation) (s : attributes) :=\n  match o with\n{}  end.\n",
      constructors, definitions, cases);
}

}  // namespace halfulp::proofs
