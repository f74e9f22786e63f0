#include <algorithm>
#include <functional>
#include <utility>

#include "emulated/accumulator.hpp"
#include "emulated/emulated.hpp"
#include "emulated/scaled.hpp"
#include "emulated/unit_product.hpp"
#include "emulated/unit_program.hpp"
#include "kernels/tiled_program.hpp"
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
         std::visit(Overloaded{[](const Reduce& reduce) { return is_sum(reduce.kind); },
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
    const NumberFormat format = arithmetic_.operands.value_or(native_);
    std::vector<double> first;
    std::vector<double> second;
    std::vector<double> addends;
    load(first, operands_[0], format);
    load(second, operands_[1], format);
    if (operands_.size() > 2) load(addends, operands_[2], format_of(dtype_));
    second.resize(second.size() + lane_padding);
    const Accumulator accumulator(arithmetic_, native_, context_.kernels, first.data(), second.data(),
                                  dtype_ != f64 || format.precision < 53);
    std::vector<double> starts;
    if (arithmetic_.addend == Emulated::Addend::first) starts.swap(addends);
    each_total(accumulator, contracted, starts,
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
    each_total(accumulator, {terms}, {}, [&](int64_t position, double total, auto members, Noise& noise) {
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
  using Finish = std::function<void(int64_t, double, std::span<const spec::Factors>, Noise&)>;

  /// Appends the elements, rounded to nearest in `format`.
  void load(std::vector<double>& values, const Tensor& operand, const NumberFormat& format) const {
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

  /// A plain sum has no products to round, and keeps its parts in the accumulator.
  Accumulator adder(std::span<const double> values) const {
    Emulated fused = arithmetic_;
    fused.fma = true;
    fused.partials.reset();
    return {fused, native_, context_.kernels, values.data(), one, true};
  }

  /// `starts` has a number for each sum, or is empty.
  void each_total(const Accumulator& accumulator, const spec::Contracted& sums,
                  std::span<const double> starts, const Finish& finish) const {
    each_batch(primitive_, result_.type().shape, sums, [&](Batch& batch) {
      for (int k = 0; k < batch.width; ++k) batch.noise[k] = Noise(arithmetic_.seed, batch.position(k));
      for (int k = 0; k < batch.width && !starts.empty(); ++k)
        batch.starts[k] = accumulator.held(starts[batch.position(k)], batch.noise[k]);
      const Batch::Totals totals = accumulator.totals(batch);
      for (int k = 0; k < batch.width; ++k)
        finish(batch.position(k), totals[k], batch.terms[batch.step ? 0 : k], batch.noise[k]);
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

bool runs_on_unit(const Primitive& primitive, std::span<const Tensor> operands, const Emulated& arithmetic) {
  return arithmetic.unit && spec::is_any_of<MatMul, Conv>(primitive) &&
         format_on_unit(operands[0].dtype(), arithmetic) && format_on_unit(operands[1].dtype(), arithmetic);
}

Tensor evaluate_step(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                     const Emulated& arithmetic, DType native, const kernels::Context& context) {
  if (!is_summation(primitive, result.dtype)) return kernels::evaluate(primitive, operands, result, context);
  // Beside a unit, the ordinary cores sum in f32 or f64, whatever its own accumulator is.
  Emulated ordinary = arithmetic;
  if (arithmetic.unit) {
    ordinary.accumulator.reset();
    ordinary.restart = 0;
    if (native != f64) native = f32;
  }
  TensorBuffer buffer(result);
  const auto addend = [&] { return operands.size() > 2 ? std::optional(operands[2]) : std::nullopt; };
  if (runs_on_unit(primitive, operands, arithmetic)) {
    const auto* conv = std::get_if<Conv>(&primitive);
    for (const MatrixProducts& products : conv != nullptr
                                              ? products_of(*conv, operands[0], operands[1], result.shape)
                                              : std::vector{products_of(operands[0], operands[1])})
      multiply_on_unit(products, addend(), buffer, arithmetic, context);
  } else if (std::holds_alternative<MatMul>(primitive) && context.kernels != Kernels::spec &&
             is_fused_in_f32(ordinary, native)) {
    multiply_fused_in_f32(products_of(operands[0], operands[1]), addend(), buffer, ordinary, native, context);
  } else {
    std::visit(Summation(primitive, operands, buffer, ordinary, native, context),
               spec::structure_of(primitive, spec::signature_of(primitive, operands, result.shape)));
  }
  return std::move(buffer).finish();
}

/// Computes from the operands as the machine holds them, and gives the result as it holds that.
template <class Compute>
Tensor through_storage(std::span<const Tensor> operands, const Emulated& arithmetic, const Compute& compute) {
  check(arithmetic);
  if (!arithmetic.storage) return compute(operands);
  const Rounder rounder(*arithmetic.storage, Emulated::Rounding::nearest, false);
  const auto held = [&](const Tensor& x) {
    if (!is_floating(x.dtype()) || format_of(x.dtype()).precision <= arithmetic.storage->precision) return x;
    TensorBuffer buffer(x.type());
    parallel_for(x.size(), 1 << 12, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) buffer.set(i, rounder.round(x.at(i)));
    });
    return std::move(buffer).finish();
  };
  std::vector<Tensor> inputs;
  std::ranges::transform(operands, std::back_inserter(inputs), held);
  return held(compute(inputs));
}

}  // namespace

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result,
                const Emulated& arithmetic, const kernels::Context& context) {
  return through_storage(operands, arithmetic, [&](std::span<const Tensor> held) {
    return evaluate_step(primitive, held, result, arithmetic, result.dtype, context);
  });
}

Tensor evaluate(const Program& program, std::span<const Tensor> operands, const Emulated& arithmetic,
                const kernels::Context& context, const std::optional<ScaledProduct>& scaled) {
  const DType native = program.steps.back().type.dtype;
  const bool sums = std::any_of(program.steps.begin(), program.steps.end(), [](const Program::Step& step) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    return primitive != nullptr && is_summation(*primitive, step.type.dtype);
  });
  const auto step = [&](const Primitive& primitive, std::span<const Tensor> inputs, const TensorType& type) {
    return evaluate_step(primitive, inputs, type, arithmetic, native, context);
  };
  const auto run = [&](const Program& steps, std::span<const Tensor> inputs) {
    return step_through(steps, inputs, step);
  };
  return through_storage(operands, arithmetic, [&](std::span<const Tensor> held) {
    if (!sums || !is_floating(native)) return kernels::evaluate(program, held, context);
    if (scaled && arithmetic.unit) {
      if (auto value = scaled_on_unit(*scaled, held, program.steps.back().type, arithmetic, context))
        return *value;
    }
    Program for_unit;
    if (arithmetic.unit) for_unit.steps = with_narrow_factors(program, arithmetic);
    const Program& steps = arithmetic.unit ? for_unit : program;
    return kernels::needs_tiles(steps) ? kernels::in_tiles(steps, held, context, run) : run(steps, held);
  });
}

}  // namespace halfulp::emulated
