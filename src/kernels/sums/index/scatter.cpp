#include <algorithm>
#include <utility>

#include "kernels/sums/reduce/totals.hpp"
#include "kernels/sums/scratch.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/strided.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// The updates of one batch, chained by their target.
class Groups {
 public:
  Groups(int64_t targets, int64_t updates) : last_(targets), previous_(updates), targets_(updates) {}

  void sort(const int64_t* indices, int64_t step, int64_t extent, int64_t updates) {
    for (int64_t update = 0; update < updates; ++update) {
      const int64_t index = indices[update * step];
      targets_[update] = index < 0 ? index + extent : index;
      last_[targets_[update]] = -1;
    }
    for (int64_t update = 0; update < updates; ++update) {
      previous_[update] = std::exchange(last_[targets_[update]], update);
    }
  }

  int64_t target_of(int64_t update) const { return targets_[update]; }
  /// One update of each group stands for it.
  bool leads(int64_t update) const { return last_[targets_[update]] == update; }
  /// -1 after the last of the group.
  int64_t after(int64_t update) const { return previous_[update]; }

 private:
  Scratch<int64_t> last_, previous_, targets_;
};

/// The lines are the axes along which the index only repeats, so all lines share their groups.
class Scattering {
 public:
  Scattering(const primitive::Scatter& scatter, const KernelCall& call, const TensorBuffer& result)
      : reducer_{scatter.kind, call.result.dtype, call.context},
        size_(static_cast<int64_t>(size_of(reducer_.dtype))),
        base_(widened(call.operands[0], call.context)),
        index_(call.operands[1]),
        updates_(widened(call.operands[2], call.context)),
        result_(result) {
    const Strides result_strides = row_major_strides(call.result.shape);
    const Strides& repeats = index_.tensor.strides();
    const auto lay_out = [&](Layout& layout, const Shape& shape, const Strides& strides) {
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        OffsetMap& part = axis == scatter.axis ? layout.depth
                          : repeats[axis] == 0 ? layout.lines
                                               : layout.batch;
        part.append(shape[axis], strides[axis]);
      }
    };
    for (Matrix* matrix : {&base_, &index_, &updates_}) {
      lay_out(*matrix, matrix->tensor.shape(), matrix->tensor.strides());
    }
    lay_out(layout_, call.result.shape, result_strides);
  }

  void run() const {
    const int64_t targets = base_.depth.count();
    const int64_t updates = updates_.depth.count();
    const int64_t lines = base_.lines.count();
    const bool in_vectors = lines >= 8 && is_floating(reducer_.dtype) && reducer_.kind != Reduction::prod;
    const int64_t grain = ceil_div(in_vectors ? 1 << 14 : 1 << 11, lines);
    parallel_for(base_.batch.count(), ceil_div(grain, updates), [&](int64_t begin, int64_t end) {
      Groups groups(targets, updates);
      for (int64_t batch = begin; batch < end; ++batch) {
        const int64_t* indices = elements_of<int64_t>(index_.tensor) + index_.batch.at(batch);
        groups.sort(indices, index_.depth.step(), targets, updates);
        const Start start{base_.batch.at(batch), updates_.batch.at(batch), layout_.batch.at(batch)};
        parallel_for(updates, 2 * grain, [&](int64_t first, int64_t last) {
          if (in_vectors) return combine_rows(groups, start, first, last);
          for (int64_t line = 0; line < lines; ++line)
            combine_elements(groups, along(start, line), first, last);
        });
      }
    });
  }

 private:
  /// The offsets of place 0 along the axis.
  struct Start {
    int64_t base, updates, result;
  };

  Start along(const Start& start, int64_t line) const {
    return {start.base + base_.lines.at(line), start.updates + updates_.lines.at(line),
            start.result + layout_.lines.at(line)};
  }

  template <class Element, class Visit>
  void each_term(const Groups& groups, const Start& start, int64_t leader, const Visit& visit) const {
    visit(elements_of<Element>(base_.tensor)[start.base + groups.target_of(leader) * base_.depth.step()]);
    const Element* updates = elements_of<Element>(updates_.tensor) + start.updates;
    for (int64_t update = leader; update >= 0; update = groups.after(update)) {
      visit(updates[update * updates_.depth.step()]);
    }
  }

  template <class Visit>
  void each_float(const Groups& groups, const Start& start, int64_t leader, const Visit& visit) const {
    if (reducer_.dtype == f64) return each_term<double>(groups, start, leader, visit);
    each_term<float>(groups, start, leader, visit);
  }

  std::uint64_t exactly(const Groups& groups, const Start& start, int64_t leader) const {
    if (!is_floating(reducer_.dtype)) {
      std::optional<int64_t> total;
      each_term<int64_t>(groups, start, leader, [&](int64_t term) {
        total = total ? combine(reducer_.kind, *total, term, reducer_.dtype) : term;
      });
      return reducer_.dtype == boolean ? std::uint64_t{*total != 0} : *total;
    }
    std::vector<double> terms;
    each_float(groups, start, leader, [&](double term) { terms.push_back(term); });
    return combine(reducer_.kind, terms, reducer_.dtype, reducer_.context.kernels);
  }

  void combine_elements(const Groups& groups, const Start& start, int64_t first, int64_t last) const {
    const auto last_tier = [&](int64_t leader) { return exactly(groups, start, leader); };
    ResultQueue queue(reducer_, result_.data(), std::cref(last_tier));
    const bool is_float_sum = is_floating(reducer_.dtype) && reducer_.kind == Reduction::sum;
    for (int64_t leader = first; leader < last; ++leader) {
      if (!groups.leads(leader)) continue;
      const int64_t offset = start.result + groups.target_of(leader) * layout_.depth.step();
      if (is_float_sum) {
        CompensatedSum total;
        each_float(groups, start, leader, [&](double term) { total.add(term); });
        queue.push(total, offset, leader);
      } else {
        result_.set_bits(offset, last_tier(leader));
      }
    }
    queue.flush();
  }

  void combine_rows(const Groups& groups, const Start& start, int64_t first, int64_t last) const {
    // Lines that lie far apart come a few at a time, so that they stay cached from one target to the next.
    const int64_t width = updates_.lines.run_length() < 8 ? 64 : Totals::capacity;
    for (int64_t line = 0; line < base_.lines.count(); line += width) {
      const int64_t count = std::min(width, base_.lines.count() - line);
      const OffsetList base_lines(base_.lines, line, count);
      const OffsetList update_lines(updates_.lines, line, count);
      const OffsetList result_lines(layout_.lines, line, count);
      for (int64_t leader = first; leader < last; ++leader) {
        if (!groups.leads(leader)) continue;
        const int64_t target = groups.target_of(leader);
        Columns columns(reducer_, count);
        columns.add(base_, start.base, base_lines, OffsetList(base_.depth, target, 1));
        for (int64_t update = leader; update >= 0;) {
          int64_t offsets[16];
          int64_t rows = 0;
          for (; update >= 0 && rows < std::ssize(offsets); update = groups.after(update)) {
            offsets[rows++] = update * updates_.depth.step();
          }
          columns.add(updates_, start.updates, update_lines, OffsetList(offsets, rows));
        }
        const auto last_tier = [&](int64_t j) { return exactly(groups, along(start, line + j), leader); };
        write_places(columns.finish(std::cref(last_tier)), size_, result_lines,
                     result_.data() + (start.result + target * layout_.depth.step()) * size_);
      }
    }
  }

  const Reducer reducer_;
  const int64_t size_;
  Matrix base_, index_, updates_;
  Layout layout_;
  const TensorBuffer& result_;
};

}  // namespace

Tensor scatter(const primitive::Scatter& scatter, const KernelCall& call) {
  require_in_range("scatter", call.operands[1], scatter.axis, call.result.shape[scatter.axis]);
  const Tensor base = with_quiet_nans(call.operands[0]);
  TensorBuffer result(call.result);
  copy_strided(base.shape(), size_of(base.dtype()), base.data(), base.strides(), result.data(),
               row_major_strides(base.shape()));
  Scattering(scatter, call, result).run();
  return std::move(result).finish();
}

/// Each tap is an update of the element that `Unfold` would read it from.
Tensor fold(const primitive::Fold& fold, const KernelCall& call) {
  const Tensor& x = call.operands[0];
  const int64_t elements = element_count(fold.image_extents);
  TensorBuffer numbers({i64, fold.image_extents});
  for (int64_t i = 0; i < elements; ++i) numbers.data<int64_t>()[i] = i;
  primitive::Window window = fold.window;
  window.pad_before = window.pad_after = Shape(window.size.size(), 0);
  const Tensor targets =
      view_of(primitive::Unfold{std::move(window)}, std::move(numbers).finish())->contiguous();

  // -0 adds nothing to any sum, but a sum of no terms is +0.
  TensorBuffer zeros({x.dtype(), {elements}});
  std::fill_n(zeros.data(), elements * size_of(x.dtype()), std::byte{0});
  if (is_floating(x.dtype())) {
    const std::uint64_t negative_zero = encode_float(-0.0, x.dtype());
    for (const int64_t target : std::span(elements_of<int64_t>(targets), targets.size())) {
      zeros.set_bits(target, negative_zero);
    }
  }

  const TensorType planes{x.dtype(), {x.size() / targets.size(), elements}};
  const Shape taps{planes.shape[0], targets.size()};
  const Tensor operands[] = {broadcasted(std::move(zeros).finish(), planes.shape),
                             broadcasted(reshaped(targets, {targets.size()}), taps), reshaped(x, taps)};
  return reshaped(scatter({1}, {operands, planes, call.context}), call.result.shape);
}

}  // namespace halfulp::kernels::sums
