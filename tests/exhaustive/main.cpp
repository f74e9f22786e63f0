// Checks unary primitives on all 2^32 floats, on each instruction set, against a `Reference`.
#include <algorithm>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "kernels/kernels.hpp"
#include "reference.hpp"
#include "spec/unary.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "wide_vectors.hpp"

namespace halfulp {
namespace {

using exhaustive::batch;
using primitive::Unary;

constexpr std::int64_t batches = (std::int64_t{1} << 32) / batch;

ON_WIDE_VECTORS void count_from(std::uint32_t first, std::uint32_t* bits) {
  for (std::uint32_t i = 0; i < batch; ++i) bits[i] = first + i;
}

class Check {
 public:
  Check(Unary function, const std::vector<Kernels>& sets, bool mixed)
      : function_(function), sets_(sets), mixed_(mixed) {}

  /// Returns whether every result was right.
  bool run(std::int64_t stride) {
    const std::int64_t count = (batches + stride - 1) / stride;
    parallel_for(count, 64, [&](std::int64_t begin, std::int64_t end) {
      const auto reference = std::make_unique<exhaustive::Reference>(function_);
      for (std::int64_t k = begin; k < end; ++k) {
        const auto first = static_cast<std::uint32_t>(k * stride * batch);
        check_batch(first, reference->of_batch(first));
      }
      close_calls_ += reference->settled_by_mpfr();
    });
    fmt::print("{:8} {} inputs, {} settled by MPFR, {} wrong on", name_of(function_), count * batch,
               close_calls_.load(), wrong_.load());
    for (const Kernels set : sets_) fmt::print(" {}", name_of(set));
    fmt::print("{}\n", mixed_ ? ", mixed" : "");
    std::fflush(stdout);
    return wrong_ == 0;
  }

 private:
  /// A kernel may choose its path by an element's neighbours. So in a mixed check, the upper end of the
  /// function's domain follows each run of this many inputs.
  static constexpr int run_length = 8;
  int position_of(int input) const { return mixed_ ? input + input / run_length : input; }

  Tensor inputs_from(std::uint32_t first) const {
    TensorBuffer inputs({f32, {position_of(batch)}});
    auto* bits = inputs.data<std::uint32_t>();
    if (mixed_) {
      const auto end = static_cast<float>(spec::record_of(function_).reals.high);
      std::fill_n(bits, position_of(batch), std::bit_cast<std::uint32_t>(end));
      for (int i = 0; i < batch; ++i) bits[position_of(i)] = first + i;
    } else {
      count_from(first, bits);
    }
    return std::move(inputs).finish();
  }

  void check_batch(std::uint32_t first, const exhaustive::Floats& expected) {
    const Tensor x = inputs_from(first);
    for (const Kernels set : sets_) {
      const bool predicate = function_ == Unary::isnan || function_ == Unary::isinf;
      Tensor y = kernels::evaluate(primitive::Map{function_}, {&x, 1}, {predicate ? boolean : f32, x.shape()},
                                   {set});
      if (predicate) y = kernels::evaluate(primitive::Cast{f32}, {&y, 1}, x.type(), {set});
      if (!mixed_ && std::memcmp(y.data(), expected.data(), sizeof expected) == 0) continue;
      const auto* results = elements_of<std::uint32_t>(y);
      for (int i = 0; i < batch; ++i) {
        const int at = position_of(i);
        if (results[at] == expected[i] || ++wrong_ > 10) continue;
        fmt::print("{}({:a}) on {} gave {:a}, not {:a}\n", name_of(function_), x.at(at), name_of(set),
                   y.at(at), std::bit_cast<float>(expected[i]));
      }
    }
  }

  Unary function_;
  const std::vector<Kernels>& sets_;
  bool mixed_;
  std::atomic<std::int64_t> close_calls_ = 0;
  std::atomic<std::int64_t> wrong_ = 0;
};

constexpr std::string_view usage =
    R"(usage: ./dev exhaustive [FUNCTION]... [INSTRUCTION_SET]... [threads=N] [stride=N] [mixed]

Checks each FUNCTION (exp, log, ...; default all) on each INSTRUCTION_SET (avx512, avx2, neon, scalar; default
all that this processor has). stride=N takes only every Nth batch of 4,096 consecutive floats. mixed puts the
upper end of the function's domain among them, so that no kernel takes a shortcut for neighbours that are alike.
)";

int run(const std::vector<std::string_view>& arguments) {
  std::vector<Unary> all_functions;
  all_functions.reserve(primitive::unary_count);
  for (int k = 0; k < static_cast<int>(Unary::invert); ++k) all_functions.push_back(static_cast<Unary>(k));
  std::vector<Kernels> all_sets = available_kernels();
  std::erase(all_sets, Kernels::spec);

  std::vector<Unary> functions;
  std::vector<Kernels> sets;
  int threads = 0;
  int stride = 1;
  bool mixed = false;
  for (const std::string_view argument : arguments) {
    const auto take = [&](const auto& choices, auto& chosen) {
      const auto named = [&](auto choice) { return name_of(choice) == argument; };
      const auto found = std::find_if(choices.begin(), choices.end(), named);
      if (found != choices.end()) chosen.push_back(*found);
      return found != choices.end();
    };
    const auto take_number = [&](std::string_view prefix, int& number) {
      if (!argument.starts_with(prefix)) return false;
      const auto [end, error] = std::from_chars(argument.begin() + prefix.size(), argument.end(), number);
      return error == std::errc() && end == argument.end() && number > 0 && number <= 1024;
    };
    if (argument == "mixed") {
      mixed = true;
    } else if (!take(all_functions, functions) && !take(all_sets, sets) &&
               !take_number("threads=", threads) && !take_number("stride=", stride)) {
      fmt::print(stderr, "{}", usage);
      return 2;
    }
  }

  bool right = true;
  with_threads(threads, [&] {
    for (const Unary function : functions.empty() ? all_functions : functions) {
      right = Check(function, sets.empty() ? all_sets : sets, mixed).run(stride) && right;
    }
  });
  return right ? 0 : 1;
}

}  // namespace
}  // namespace halfulp

// NOLINTNEXTLINE(bugprone-exception-escape): an exception here is a fault of the kernels, and should abort
int main(int argc, char** argv) { return halfulp::run({argv + 1, argv + argc}); }
