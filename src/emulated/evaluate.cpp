#include <algorithm>
#include <functional>
#include <utility>

#include "emulated/accumulator.hpp"
#include "emulated/emulated.hpp"
#include "spec/spec.hpp"
#include "tensor/buffer.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/parallel.hpp"
#include "tensor/step_through.hpp"
#include "tensor/storage.hpp"

namespace halfulp::emulated {
namespace {

using namespace primitive;
using std::int64_t;

constexpr double one[] = {1};

bool is_summation(const Primitive& primitive, DType result) {
  return is_floating(result) &&
         std::visit(Overloaded{[](const Reduce& reduce) { return reduce.kind <= Reduction::mean; },
                               [](const Scatter& scatter) { return scatter.kind == Reduction::sum; },
                               [](const AddAll&) { return true; }, [](const CumSum&) { return true; },
                               [](const Fold&) { return true; }, [](const MatMul&) { return true; },
                               [](const Conv&) { return true; }, [](const auto&) { return false; }},
                    primitive);
}

class Summation {
 public:
  Summation(const Primitive& primitive, std::span<const Tensor> operands, const TensorBuffer& result,
            const Emulated& arithmetic, DType native, const kernels::Context& context)
      : primitive_(primitive),
        operands_(operands),
        result_(result),
        arithmetic_(arithmetic),
        context_(context),
        native_(native),
        dtype_(result.type().dtype),
        storing_(format_of(dtype_), arithmetic.rounding, arithmetic.flush_subnormals) {}

  void operator()(const spec::Contracted& contracted) const {
    const FloatFormat format = format_named(arithmetic_.operands, native_);
    std::vector<double> first;
    std::vector<double> second;
    std::vector<double> addends;
    load(first, operands_[0], format);
    load(second, operands_[1], format);
    if (operands_.size() > 2) load(addends, operands_[2], format_of(dtype_));
    second.resize(second.size() + lane_padding);
    const Accumulator accumulator(arithmetic_, native_, context_.kernels, first.data(), second.data(),
                                  dtype_ != f64 || format.precision < 53);
    each_total(accumulator, contracted.terms,
               [&](int64_t position, double total, auto /*terms*/, Noise& noise) {
                 if (!addends.empty()) total = accumulator.add(total, addends[position], noise);
                 result_.set(position, storing_.round(total, accumulator.draw(noise, total)));
               });
  }

  void operator()(const spec::Grouped& grouped) const {
    std::vector<double> values;
    std::vector<int64_t> starts;
    for (const Tensor& operand : operands_) {
      starts.push_back(std::ssize(values));
      if (is_floating(operand.dtype())) load(values, operand, format_of(dtype_));
    }
    const auto terms = [&, group = std::vector<spec::Element>()](
                           int64_t position, std::vector<spec::Factors>& products) mutable {
      grouped.members(position, group);
      products.clear();
      for (const spec::Element& member : group)
        products.push_back({starts[member.operand] + member.position, 0});
    };
    const Accumulator accumulator = adder(values);
    each_total(accumulator, terms, [&](int64_t position, double total, auto members, Noise& noise) {
      // Nothing is added to an element that stands alone, such as one that a scatter does not touch.
      if (members.size() == 1) total = values[members[0].first];
      if (grouped.kind == Reduction::mean) {
        total = spec::binary(Binary::div, total, static_cast<double>(members.size()), dtype_);
      }
      result_.set(position, storing_.round(total, accumulator.draw(noise, total)));
    });
  }

  void operator()(const spec::Lines& lines) const {
    const bool exclusive = std::get<CumSum>(primitive_).exclusive;
    std::vector<double> values;
    load(values, operands_[0], format_of(dtype_));
    const Accumulator accumulator = adder(values);
    parallel_for(lines.count, 16, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        Noise noise(arithmetic_.seed, line);
        double total = 0;
        for (int64_t i = 0; i < lines.length; ++i) {
          const int64_t position = lines.position(line, i);
          const double before = std::exchange(total, accumulator.add(total, values[position], noise));
          result_.set(position, storing_.round(exclusive ? before : total, accumulator.draw(noise, total)));
        }
      }
    });
  }

  void operator()(const auto& /*no_summation*/) const {}

 private:
  using Terms = std::function<void(int64_t, std::vector<spec::Factors>&)>;
  using Finish = std::function<void(int64_t, double, std::span<const spec::Factors>, Noise&)>;

  /// Appends the elements, rounded to nearest in `format`.
  void load(std::vector<double>& values, const Tensor& operand, const FloatFormat& format) const {
    require_memory(8.0 * static_cast<double>(std::ssize(values) + operand.size()));
    const Rounder reading(format_of(dtype_), Emulated::Rounding::nearest, arithmetic_.flush_subnormals);
    const Rounder narrowing(format, Emulated::Rounding::nearest, arithmetic_.flush_subnormals);
    const Tensor wide =
        kernels::evaluate(Cast{f64}, {&operand, 1}, {f64, operand.shape()}, context_).contiguous();
    const double* elements = elements_of<double>(wide);
    const std::size_t start = values.size();
    if (start == 0) values.reserve(wide.size() + lane_padding);
    values.resize(start + wide.size());
    parallel_for(wide.size(), 1 << 14, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) values[start + i] = narrowing.round(reading.round(elements[i]));
    });
  }

  /// A plain sum has no products to round.
  Accumulator adder(std::span<const double> values) const {
    Emulated fused = arithmetic_;
    fused.fma = true;
    return {fused, native_, context_.kernels, values.data(), one, true};
  }

  /// Takes as many of the result's elements from `first` to `end` as can go side by side.
  void fill(Batch& batch, const Terms& terms, int64_t first, int64_t end) const {
    terms(first, batch.terms[0]);
    if (batch.adjacent) {
      const int64_t columns = result_.type().shape.back();
      batch.width =
          static_cast<int>(std::min<int64_t>({Batch::most, columns - first % columns, end - first}));
      return;
    }
    for (batch.width = 1; batch.width < Batch::most_listed && first + batch.width < end; ++batch.width) {
      terms(first + batch.width, batch.terms[batch.width]);
      if (batch.terms[batch.width].size() != batch.terms[0].size()) return;
    }
  }

  void each_total(const Accumulator& accumulator, const Terms& terms_of, const Finish& finish) const {
    parallel_for(result_.size(), 256, [&](int64_t begin, int64_t end) {
      // A copy, for the scratch space that it may hold.
      const Terms terms = terms_of;  // NOLINT(performance-unnecessary-copy-initialization)
      Batch batch;
      batch.adjacent = std::holds_alternative<MatMul>(primitive_);
      for (int64_t first = begin; first < end; first += batch.width) {
        fill(batch, terms, first, end);
        for (int k = 0; k < batch.width; ++k) batch.noise[k] = Noise(arithmetic_.seed, first + k);
        const Batch::Totals totals = accumulator.totals(batch);
        for (int k = 0; k < batch.width; ++k) {
          finish(first + k, totals[k], batch.terms[batch.adjacent ? 0 : k], batch.noise[k]);
        }
      }
    });
  }

  const Primitive& primitive_;
  std::span<const Tensor> operands_;
  const TensorBuffer& result_;
  const Emulated& arithmetic_;
  const kernels::Context& context_;
  DType native_, dtype_;
  Rounder storing_;
};

Tensor evaluate_step(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                     const Emulated& arithmetic, DType native, const kernels::Context& context) {
  if (!is_summation(primitive, result.dtype)) return kernels::evaluate(primitive, operands, result, context);
  check(arithmetic);
  TensorBuffer buffer(result);
  std::visit(Summation(primitive, operands, buffer, arithmetic, native, context),
             spec::structure_of(primitive, spec::signature_of(primitive, operands, result.shape)));
  return std::move(buffer).finish();
}

}  // namespace

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                const Emulated& arithmetic, const kernels::Context& context) {
  return evaluate_step(primitive, operands, result, arithmetic, result.dtype, context);
}

Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Emulated& arithmetic,
                const kernels::Context& context) {
  const DType native = program.steps.back().type.dtype;
  const bool sums = std::any_of(program.steps.begin(), program.steps.end(), [](const Program::Step& step) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    return primitive != nullptr && is_summation(*primitive, step.type.dtype);
  });
  if (!sums || !is_floating(native)) return kernels::evaluate(program, operands, context);
  return step_through(
      program, operands,
      [&](const Primitive& primitive, std::span<const Tensor> inputs, const TensorType& type) {
        return evaluate_step(primitive, inputs, type, arithmetic, native, context);
      });
}

}  // namespace halfulp::emulated
