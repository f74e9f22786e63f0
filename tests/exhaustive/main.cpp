// Checks unary primitives on all 2^32 floats, on each instruction set, against the platform's libm in double.
// MPFR settles the inputs for which libm's value is too close to a tie to trust.
#include <algorithm>
#include <atomic>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "kernels/kernels.hpp"
#include "spec/spec.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"

namespace halfulp {
namespace {

using primitive::Unary;

constexpr std::int64_t batch = 1 << 12;
constexpr std::int64_t batches = (std::int64_t{1} << 32) / batch;
/// At least 64 ULP of a double, where libm's functions are good to a few.
constexpr double margin = 0x1p-46;

double libm(Unary function, double x) {
  switch (function) {
    case Unary::neg: return -x;
    case Unary::abs: return std::abs(x);
    case Unary::recip: return 1 / x;
    case Unary::sqrt: return std::sqrt(x);
    case Unary::rsqrt: return 1 / std::sqrt(x);
    case Unary::exp: return std::exp(x);
    case Unary::expm1: return std::expm1(x);
    case Unary::log: return std::log(x);
    case Unary::log1p: return std::log1p(x);
    case Unary::sin: return std::sin(x);
    case Unary::cos: return std::cos(x);
    case Unary::tan: return std::tan(x);
    case Unary::asin: return std::asin(x);
    case Unary::acos: return std::acos(x);
    case Unary::atan: return std::atan(x);
    case Unary::sinh: return std::sinh(x);
    case Unary::cosh: return std::cosh(x);
    case Unary::tanh: return std::tanh(x);
    case Unary::asinh: return std::asinh(x);
    case Unary::acosh: return std::acosh(x);
    case Unary::atanh: return std::atanh(x);
    case Unary::sigmoid: return 1 / (1 + std::exp(-x));
    case Unary::erf: return std::erf(x);
    case Unary::erfc: return std::erfc(x);
    case Unary::cbrt: return std::cbrt(x);
    case Unary::sign: return std::abs(x) > 0 ? std::copysign(1, x) : x;
    case Unary::floor: return std::floor(x);
    case Unary::ceil: return std::ceil(x);
    case Unary::trunc: return std::trunc(x);
    case Unary::round: return std::nearbyint(x);
    case Unary::isnan: return std::isnan(x) ? 1 : 0;
    default: return std::isinf(x) ? 1 : 0;
  }
}

class Check {
 public:
  Check(Unary function, const std::vector<Kernels>& sets) : function_(function), sets_(sets) {}

  /// Returns whether every result was right.
  bool run(std::int64_t stride) {
    const std::int64_t count = (batches + stride - 1) / stride;
    parallel_for(count, 64, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t k = begin; k < end; ++k) check_batch(static_cast<std::uint32_t>(k * stride * batch));
    });
    fmt::print("{:8} {} inputs, {} settled by MPFR, {} wrong on", name_of(function_), count * batch,
               close_calls_.load(), wrong_.load());
    for (const Kernels set : sets_) fmt::print(" {}", name_of(set));
    fmt::print("\n");
    std::fflush(stdout);
    return wrong_ == 0;
  }

 private:
  std::uint32_t reference(std::uint32_t bits) {
    const double x = std::bit_cast<float>(bits);
    const double y = libm(function_, x);
    if (std::isnan(y)) return 0x7fc00000;
    const auto low = static_cast<float>(y * (1 - margin));
    if (low == static_cast<float>(y * (1 + margin))) return std::bit_cast<std::uint32_t>(low);
    ++close_calls_;
    return std::bit_cast<std::uint32_t>(static_cast<float>(spec::unary(function_, x, f32)));
  }

  void check_batch(std::uint32_t first) {
    TensorBuffer inputs({f32, {batch}});
    for (std::uint32_t i = 0; i < batch; ++i) inputs.data<std::uint32_t>()[i] = first + i;
    const Tensor x = std::move(inputs).finish();

    // A batch lies within one binade. There a function that is not periodic is monotonic, so it is constant
    // if its two ends agree.
    std::uint32_t expected[batch];
    const bool periodic = function_ == Unary::sin || function_ == Unary::cos || function_ == Unary::tan;
    expected[0] = reference(first);
    expected[batch - 1] = reference(first + batch - 1);
    const bool constant = !periodic && expected[0] == expected[batch - 1];
    for (std::uint32_t i = 1; i < batch - 1; ++i) expected[i] = constant ? expected[0] : reference(first + i);

    for (const Kernels set : sets_) {
      const bool predicate = function_ == Unary::isnan || function_ == Unary::isinf;
      Tensor y =
          kernels::evaluate(primitive::Map{function_}, {&x, 1}, {predicate ? boolean : f32, {batch}}, {set});
      if (predicate) y = kernels::evaluate(primitive::Cast{f32}, {&y, 1}, x.type(), {set});
      if (std::memcmp(y.data(), expected, sizeof expected) == 0) continue;
      for (std::int64_t i = 0; i < batch; ++i) {
        if (y.bits_at(i) == expected[i] || ++wrong_ > 10) continue;
        fmt::print("{}({:a}) on {} gave {:a}, not {:a}\n", name_of(function_), x.at(i), name_of(set), y.at(i),
                   std::bit_cast<float>(expected[i]));
      }
    }
  }

  Unary function_;
  const std::vector<Kernels>& sets_;
  std::atomic<std::int64_t> close_calls_ = 0;
  std::atomic<std::int64_t> wrong_ = 0;
};

constexpr std::string_view usage =
    R"(usage: ./dev exhaustive [FUNCTION]... [INSTRUCTION_SET]... [threads=N] [stride=N]

Checks each FUNCTION (exp, log, ...; default all) on each INSTRUCTION_SET (avx512, avx2, neon, scalar; default
all that this processor has). stride=N takes only every Nth batch of 4,096 consecutive floats.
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
    if (!take(all_functions, functions) && !take(all_sets, sets) && !take_number("threads=", threads) &&
        !take_number("stride=", stride)) {
      fmt::print(stderr, "{}", usage);
      return 2;
    }
  }

  bool right = true;
  with_threads(threads, [&] {
    for (const Unary function : functions.empty() ? all_functions : functions) {
      right = Check(function, sets.empty() ? all_sets : sets).run(stride) && right;
    }
  });
  return right ? 0 : 1;
}

}  // namespace
}  // namespace halfulp

// NOLINTNEXTLINE(bugprone-exception-escape): an exception here is a fault of the kernels, and should abort
int main(int argc, char** argv) { return halfulp::run({argv + 1, argv + argc}); }
