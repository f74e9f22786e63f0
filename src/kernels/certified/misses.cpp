#include "kernels/certified/misses.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <mutex>

#include "ideal/program.hpp"
#include "kernels/certified/balls.hpp"
#include "kernels/certified/divisions.hpp"
#include "kernels/certified/part.hpp"
#include "kernels/certified/steps.hpp"
#include "kernels/tiled_program.hpp"
#include "tensor/parallel.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::kernels::certified {
namespace {

using std::int64_t;
using Lines = std::span<const int64_t>;

/// The elements of all the values of a part that stays in the second-level cache, and yet is worth its
/// set-up.
constexpr double cached_work = 1 << 17;

/// The same elements, in lines that are whole trailing axes. Rows that are mostly missed are taken whole.
Misses in_lines_of(const Shape& shape, Misses misses) {
  std::vector<int64_t>& lines = misses.lines;
  if (!std::ranges::is_sorted(lines)) std::ranges::sort(lines);
  lines.erase(std::unique(lines.begin(), lines.end()), lines.end());
  int64_t length = 1;
  auto axis = shape.rbegin();
  for (; axis != shape.rend() && misses.length % (length * *axis) == 0; ++axis) length *= *axis;
  if (length != misses.length) {
    std::vector<int64_t> shorter;
    for (const int64_t line : lines) {
      for (int64_t k = 0, each = misses.length / length; k < each; ++k) shorter.push_back(line * each + k);
    }
    misses = {std::move(shorter), length};
  }
  if (length > 1 || axis == shape.rend()) return misses;
  std::vector<int64_t> rows;
  for (const int64_t position : lines) {
    if (rows.empty() || position >= (rows.back() + 1) * *axis) rows.push_back(position / *axis);
  }
  return 4 * std::ssize(lines) >= std::ssize(rows) * *axis ? Misses{std::move(rows), *axis} : misses;
}

/// Windows are views of an image that is at hand, and then a miss reads only its own. So an exact image, such
/// as a padded one, is computed here.
Steps with_images(const Program& program, std::span<const Tensor> operands, const Context& context) {
  Steps steps = program.steps;
  const std::vector<bool> inexact = inexact_steps(steps);
  for (const Program::Step& step : program.steps) {
    if (!is<primitive::Unfold>(step) || inexact[step.operands[0]]) continue;
    Program image;
    image.steps.assign(steps.begin(), steps.begin() + step.operands[0] + 1);
    steps[step.operands[0]] = {
        kernels::evaluate(image, operands, {context.kernels}), {}, image.steps.back().type};
  }
  return steps;
}

class Settling {
 public:
  Settling(const Program& program, std::span<const Tensor> operands, std::byte* result,
           const Context& context)
      : program_(program),
        operands_(operands),
        type_(program.steps.back().type),
        result_(result),
        context_(context) {}

  /// Returns the positions that stay undecided.
  std::vector<int64_t> in_second_tier(const Misses& misses) const {
    std::vector<int64_t> open;
    std::mutex mutex;
    in_parts(misses, [&](const Part& part, Lines lines) {
      const Balls y = enclosed(part);
      write(y.high, lines, misses.length);
      const std::vector<int64_t> unknown = unknown_positions(y);
      const std::lock_guard lock(mutex);
      for (const int64_t i : unknown)
        open.push_back(lines[i / misses.length] * misses.length + i % misses.length);
    });
    return open;
  }

  /// The same, but a zero, an infinity or a NaN stays undecided too.
  std::vector<int64_t> ordinary_in_second_tier(std::vector<int64_t> positions) const {
    std::ranges::sort(positions);
    std::vector<int64_t> open;
    std::mutex mutex;
    in_parts({std::move(positions)}, [&](const Part& part, Lines lines) {
      const Balls y = enclosed(part);
      write(y.high, lines, 1);
      const std::lock_guard lock(mutex);
      for (int64_t i = 0; i < std::ssize(lines); ++i) {
        const double value = y.high.at(i);
        if (value == 0 || !std::isfinite(value) || (y.radius && std::isnan(y.radius->at(i))))
          open.push_back(lines[i]);
      }
    });
    return open;
  }

  void in_last_tier(const Misses& misses) const {
    in_parts(misses, [&](const Part& part, Lines lines) {
      write(ideal::correctly_rounded(part.program(), part.operands()), lines, misses.length);
    });
  }

 private:
  Part part_for(Lines lines, int64_t length) const {
    return {program_, operands_, Selection::of_lines(lines, length, type_.shape)};
  }

  Balls enclosed(const Part& part) const {
    const auto run = [&](const Program& steps, std::span<const Balls> inputs) {
      return step_through(steps, inputs,
                          [&](const Primitive& primitive, std::span<const Balls> of, const TensorType& type) {
                            return evaluate(primitive, of, type, Tier::second, context_);
                          });
    };
    const std::vector<Tensor> tensors = part.operands();
    const std::vector<Balls> inputs(tensors.begin(), tensors.end());
    Program steps;
    steps.steps = part.program().steps;
    const Balls y = needs_tiles(steps) ? in_tiles(steps, inputs, context_, run, 0x1p19) : run(steps, inputs);
    // A `carrying` cast has changed nothing.
    return y.high.dtype() == type_.dtype ? y : rounded_to(type_.dtype, y, context_);
  }

  void write(const Tensor& values, Lines lines, int64_t length) const {
    const Tensor dense = values.contiguous();
    const auto bytes = length * static_cast<int64_t>(size_of(type_.dtype));
    for (std::size_t i = 0; i < lines.size(); ++i)
      std::memcpy(result_ + lines[i] * bytes, dense.data() + i * bytes, bytes);
  }

  /// The lines of one matrix share a factor, which those of several would each copy. Those of one image need
  /// only their own channels of a convolution.
  std::vector<Lines> by_matrix_or_image(const Misses& misses) const {
    const Shape& shape = type_.shape;
    const auto is_batched = [](const Program::Step& step) {
      const Shape& of = step.type.shape;
      return is<primitive::MatMul>(step) && element_count(of) > of[of.size() - 2] * of.back() &&
             of[of.size() - 2] * of.back() >= 256;
    };
    const auto is_like_result = [&](const Program::Step& step) {
      return is<primitive::Conv>(step) && step.type.shape == shape &&
             std::get<primitive::Conv>(std::get<Primitive>(step.source)).side !=
                 primitive::Conv::Side::filter;
    };
    const bool by_image = std::ranges::any_of(program_.steps, is_like_result);
    if (!by_image && (shape.size() < 3 || std::ranges::none_of(program_.steps, is_batched)))
      return {misses.lines};
    const int64_t size = by_image ? element_count(shape) / shape[0] : shape[shape.size() - 2] * shape.back();
    const int64_t each = std::max<int64_t>(size / misses.length, 1);
    std::vector<Lines> groups;
    for (auto begin = misses.lines.begin(); begin != misses.lines.end();) {
      const auto end = std::lower_bound(begin, misses.lines.end(), (*begin / each + 1) * each);
      groups.emplace_back(std::exchange(begin, end), end);
    }
    return groups;
  }

  /// The work of a part is about a fixed share, which each part repeats, and so much for each line.
  std::size_t lines_in_a_part(Lines lines, int64_t length) const {
    const std::size_t some = std::min<std::size_t>(lines.size(), 64);
    const double of_one = part_for(lines.first(1), length).work(),
                 of_some = part_for(lines.first(some), length).work();
    const double each = std::max((of_some - of_one) / static_cast<double>(some - 1), 1.0);
    return static_cast<std::size_t>(std::max(std::max(cached_work, 8 * (of_one - each)) / each, 1.0));
  }

  void in_parts(const Misses& misses, const std::function<void(const Part&, Lines)>& settle) const {
    const std::vector<Lines> groups = by_matrix_or_image(misses);
    parallel_for(std::ssize(groups), 1, [&](int64_t begin, int64_t end) {
      for (const Lines lines : std::span(groups).subspan(begin, end - begin)) {
        if (lines.size() <= 64) {
          const Part part = part_for(lines, misses.length);
          if (lines.size() == 1 || part.work() <= 2 * cached_work) {
            settle(part, lines);
            continue;
          }
        }
        const std::size_t each = lines_in_a_part(lines, misses.length);
        parallel_for(static_cast<int64_t>((lines.size() + each - 1) / each), 1,
                     [&](int64_t first, int64_t last) {
                       for (std::size_t start = first * each; start < last * each; start += each) {
                         const Lines some = lines.subspan(start, std::min(each, lines.size() - start));
                         settle(part_for(some, misses.length), some);
                       }
                     });
      }
    });
  }

  const Program& program_;
  std::span<const Tensor> operands_;
  const TensorType& type_;
  std::byte* result_;
  const Context& context_;
};

}  // namespace

void settle_misses(const Program& program, std::span<const Tensor> operands, Misses misses, std::byte* result,
                   const Context& context) {
  if (misses.lines.empty()) return;
  const int64_t missed = std::ssize(misses.lines) * misses.length;
  const Shape& shape = program.steps.back().type.shape;
  Program prepared;
  prepared.steps = with_images(program, operands, context);
  const Settling settling(prepared, operands, result, context);
  std::vector<int64_t> open = settling.in_second_tier(in_lines_of(shape, std::move(misses)));
  if (std::optional<Steps> steps = open.empty() ? std::nullopt : with_division_last(prepared.steps)) {
    Program dividing;
    dividing.steps = std::move(*steps);
    open = Settling(dividing, operands, result, context).ordinary_in_second_tier(std::move(open));
  }
  const int64_t slow = std::min(missed, std::ssize(open));
  if (slow > 0) settling.in_last_tier(in_lines_of(shape, {std::move(open)}));
  if (context.tiers == nullptr) return;
  context.tiers->second += missed - slow;
  context.tiers->last += slow;
}

}  // namespace halfulp::kernels::certified
