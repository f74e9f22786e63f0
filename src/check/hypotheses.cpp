#include "check/hypotheses.hpp"

#include <array>

#include "check/storage.hpp"
#include "spec/structure.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

using spec::is_any_of;
constexpr auto sums = is_any_of<p::MatMul, p::Conv, p::Reduce, p::CumSum>;
constexpr auto computes =
    is_any_of<p::MatMul, p::Conv, p::Reduce, p::CumSum, p::Map, p::Zip, p::AddAll, p::Cast>;

bool is_erf(const Primitive& primitive) {
  return primitive == Primitive(p::Map{p::Unary::erf}) || primitive == Primitive(p::Map{p::Unary::erfc});
}

using enum Hypothesis::Kind;
constexpr std::array table{
    Hypothesis{"tanh-gelu", "GELU in its tanh form, where the model has erf", logic, is_erf,
               [](Assumptions& a) { a.tanh_gelu = true; }},
    Hypothesis{"unbiased-variance", "a variance divided by n - 1, where the model divides by n", logic,
               is_any_of<p::Reduce>, [](Assumptions& a) { a.unbiased_variance = true; }},
    Hypothesis{"truncating-casts", "a cast that truncates, where it should round to nearest", rounding,
               is_any_of<p::Cast>, [](Assumptions& a) { a.truncates_casts = true; }},
    Hypothesis{"flushed-subnormals", "subnormal operands taken as zero", rounding, computes,
               [](Assumptions& a) { a.machine.flush_subnormals = true; }},
    Hypothesis{"one-pass-variance", "a variance computed as E[x^2] - E[x]^2, which cancels at a large mean",
               widens, is_any_of<p::Reduce>, [](Assumptions& a) { a.one_pass_variance = true; }},
    Hypothesis{"truncation", "arithmetic that rounds toward zero", widens, computes,
               [](Assumptions& a) { a.machine.rounding = Emulated::Rounding::truncate; }},
    Hypothesis{"winograd", "a convolution by Winograd's or Fourier's transform", widens, is_any_of<p::Conv>,
               [](Assumptions& a) { a.winograd = true; }},
    Hypothesis{"tf32-operands", "factors rounded to 11 bits, as in TF32 or f16", widens, contracts,
               [](Assumptions& a) { a.machine.operands = NumberFormat::tf32; }},
    Hypothesis{"f16-storage", "values held in f16", widens, computes,
               [](Assumptions& a) { a.machine.storage = f16; }},
    Hypothesis{"f16-accumulation", "sums accumulated in f16", widens, sums,
               [](Assumptions& a) { a.machine.accumulator = f16; }},
    Hypothesis{"bf16-operands", "factors rounded to bf16", widens, contracts,
               [](Assumptions& a) { a.machine.operands = bf16; }},
    Hypothesis{"bf16-storage", "values held in bf16", widens, computes,
               [](Assumptions& a) { a.machine.storage = bf16; }},
    Hypothesis{"bf16-accumulation", "sums accumulated in bf16", widens, sums,
               [](Assumptions& a) { a.machine.accumulator = bf16; }},
    Hypothesis{"f32-storage", "values held in f32", widens, computes,
               [](Assumptions& a) { a.machine.storage = f32; }},
};

}  // namespace

std::span<const Hypothesis> hypotheses() { return table; }

}  // namespace halfulp::checking
