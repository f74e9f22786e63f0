#include "subjects.hpp"

#include <algorithm>
#include <array>

#include <halfulp/apply.hpp>
#include <halfulp/nn.hpp>

#include "fuzz/case.hpp"
#include "recipes.hpp"

namespace halfulp::rounding {
namespace {

using fuzzing::Random;
using std::int64_t;

/// Makes every operand a new input.
class Inputs final : public Draw {
 public:
  Inputs(Random& random, DType dtype, bool wide)
      : tape({random.one_in(8) ? Kinks::jax : Kinks::pytorch, random.one_in(10)}),
        random_(random),
        dtype_(dtype),
        wide_(wide) {}

  int64_t between(int64_t low, int64_t high) override { return random_.between(low, high); }

  Value floats(int64_t least_rank, Range range, bool /*may_be_empty*/) override {
    Shape shape(std::max<int64_t>(least_rank, wide_ ? 2 : one_of({1, 2, 2, 2, 3})), 1);
    if (wide_) {
      shape.end()[-2] = one_of({2, 5, 11, 35});
      shape.back() = between(40, shape.end()[-2] > 5 ? 70 : 300);
    } else {
      for (int64_t& extent : shape) extent = between(1, 3);
      shape.back() = between(1, shape.size() > 2 ? 3 : 9);
    }
    return of_type({dtype_, shape}, range);
  }

  Value of_type(const TensorType& type, Range range) override {
    const Value input = tape.input("x" + std::to_string(ranges.size()), type.shape, type.dtype);
    ranges.emplace(tape.graph().id_of(input), range);
    return input;
  }

  Tape tape;
  std::map<NodeId, Range> ranges;

 private:
  Random& random_;
  DType dtype_;
  bool wide_;
};

// The fuzzer's rows for these have a few elements at most, whatever `floats` gives.

Value long_attention(Draw& d) {
  const int64_t heads = d.between(1, 2), queries = d.one_of({1, 3, 9, 20}), depth = d.one_of({2, 4, 5, 16});
  const int64_t keys = d.flag() ? d.between(4, 20) : d.between(40, queries > 3 ? 80 : 300);
  const Value q = fuzzing::floats_shaped(d, {heads, queries, depth});
  const Value k = fuzzing::beside(d, q, {d.between(1, heads), keys, depth});
  const Value v = fuzzing::beside(d, q, {k.extent(0), keys, d.one_of({1, 3, 9})});
  AttentionOptions options{.causal = d.flag()};
  if (const int64_t rows = d.one_of<int64_t>({0, 1, queries}); rows > 0)
    options.mask = d.of_type({d.flag() ? boolean : q.dtype(), {rows, keys}});
  return attention(q, k, v, options);
}

Value larger_resize(Draw& d) {
  const Value x = fuzzing::floats_shaped(d, fuzzing::list_between(d, 2, 2, 7));
  const Shape size = fuzzing::list_between(d, 2, 2, 9);
  const char* name = d.flag() ? "resize_linear" : "resize_cubic";
  return halfulp::apply(name, {x}, {{"size", size}, {"coordinates", d.between(0, 3)}});
}

Value longer_transform(Draw& d) {
  return halfulp::apply("dft", {fuzzing::floats_shaped(d, {2, d.one_of({6, 8, 12}), d.between(1, 2)})});
}

/// The fuzzer's rows, with more turns for the operations that have kernels or tiles of their own, and an
/// empty row for the fuzzer's whole graphs.
const std::vector<FuzzOperation>& rows() {
  static const std::vector<FuzzOperation> all = [] {
    std::vector<FuzzOperation> made = fuzzing::catalogue().rows;
    for (const char* name :
         {"softmax", "log_softmax", "layer_norm", "rms_norm", "cross_entropy", "attention"})
      made.insert(made.end(), 3, *std::ranges::find(fuzzing::catalogue().rows, name, &FuzzOperation::name));
    made.insert(made.end(), {{"long_attention", long_attention},
                             {"long_attention", long_attention},
                             {"larger_resize", larger_resize},
                             {"longer_transform", longer_transform}});
    made.insert(made.end(), 40, {random_recipe_name, random_recipe});
    made.insert(made.end(), 30, {"fuzzer", nullptr});
    return made;
  }();
  return all;
}

/// Records the gradients of `y` by every input, and now and then those of one of them.
void add_rules(Tape& tape, Value y, std::vector<NodeId>& cotangents, Random& random) {
  for (int order = random.one_in(12) ? 2 : 1; order > 0 && fuzzing::has_gradient(y.dtype()); --order) {
    Symbols wrt;
    for (const NodeId id : tape.graph().inputs()) {
      if (fuzzing::has_gradient(tape.graph().node(id).type.dtype)) wrt.push_back(tape.graph().symbol(id));
    }
    if (wrt.empty()) return;
    const Value seed = tape.input("g" + std::to_string(cotangents.size()), y.shape(), y.dtype());
    cotangents.push_back(tape.graph().id_of(seed));
    y = tape.vjp(y, seed, wrt).gradients()[random.between(0, std::ssize(wrt) - 1)];
  }
}

Subject of_the_fuzzer(const std::string& name, Random& random) {
  const auto seed = random.next();
  const fuzzing::Case made = fuzzing::generate(seed, random.between(0, 1 << 20), {}).value;
  std::map<NodeId, Draw::Range> ranges;
  for (const NodeId id : made.variables()) ranges.emplace(id, Draw::anywhere);
  Tape tape = made.network.reopen();
  std::vector<NodeId> cotangents;
  add_rules(tape, tape.value("y"), cotangents, random);
  return {name, std::move(tape).seal(), std::move(ranges), std::move(cotangents), true};
}

}  // namespace

int64_t subjects_in_a_round() { return 4 * std::ssize(rows()); }

std::optional<Subject> subject(int64_t number, Random& random, const std::string& only) {
  const int64_t place = number % std::ssize(rows()), turn = number / std::ssize(rows());
  const FuzzOperation& row = rows()[place];
  if (row.name.find(only) == std::string::npos) return std::nullopt;
  if (!row.record) return of_the_fuzzer(row.name, random);

  const std::vector<DType>& small = fuzzing::catalogue().small_floats;
  const DType fp8 = small[random.between(0, std::ssize(small) - 1)];
  // After the first round, f32 takes half of the turns of fp8, whose results are mostly far from a tie.
  const DType dtype =
      std::array{f32, bf16, f16, turn >= 4 && random.one_in(2) ? f32 : fp8}.at((turn + place) % 4);
  Inputs inputs(random, dtype, random.one_in(10));
  std::vector<NodeId> cotangents;
  add_rules(inputs.tape, row.record(inputs), cotangents, random);
  return Subject{row.name, std::move(inputs.tape).seal(), std::move(inputs.ranges), std::move(cotangents),
                 false};
}

}  // namespace halfulp::rounding
