#include <algorithm>
#include <map>

#include <fmt/core.h>

#include <halfulp/ops.hpp>
#include <halfulp/recipe.hpp>
#include <halfulp/tape.hpp>

#include "graph/recorder.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

/// A letter's code, or for the axes of an ellipsis -1, -2, ... from its end.
using Labels = std::vector<int>;

struct Term {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

template <class Keep>
Labels those(Labels labels, const Keep& keep) {
  std::erase_if(labels, [&](int label) { return !keep(label); });
  return labels;
}

Labels chained(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Axes axes_of(const Term& term, const Labels& labels) {
  Axes axes;
  for (const int label : labels) {
    axes.push_back(std::ranges::find(term.labels, label) - term.labels.begin());
  }
  return axes;
}

class Einsum {
 public:
  Einsum(std::string_view equation, const Values& operands) : equation_(equation), operands_(operands) {
    std::erase(equation_, ' ');
  }

  Value record() {
    const std::size_t arrow = equation_.find("->");
    std::vector<Term> terms = read_terms(std::string_view(equation_).substr(0, arrow));
    const Labels output =
        arrow == std::string::npos ? implicit_output() : read_output(equation_.substr(arrow + 2));

    // The labels that the result or a term from `first` on still needs.
    const auto needed_from = [&](std::size_t first) {
      Labels needed = output;
      for (std::size_t i = first; i < terms.size(); ++i) needed = chained(std::move(needed), terms[i].labels);
      return needed;
    };
    Term result = summed(terms[0], needed_from(1));
    for (std::size_t i = 1; i < terms.size(); ++i) {
      const Labels needed = needed_from(i + 1);
      result = contracted(result, summed(terms[i], chained(needed, result.labels)), needed);
    }
    return permute(result.value, axes_of(result, output));
  }

  /// The sums and products that `record` took.
  int steps() const { return steps_; }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    refuse_shapes(fmt::format("einsum {}", in_quotes(equation_)), operands_, reason);
  }

  /// `spanned` is the number of axes that an ellipsis stands for.
  Labels read_labels(std::string_view text, std::int64_t spanned) const {
    Labels labels;
    const std::size_t ellipsis = text.find("...");
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char letter = text[i];
      if (i == ellipsis) {
        for (auto label = static_cast<int>(-spanned); label < 0; ++label) labels.push_back(label);
        i += 2;
      } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
        labels.push_back(letter);
      } else {
        refuse("a term has letters and at most one ellipsis");
      }
    }
    return labels;
  }

  std::vector<Term> read_terms(std::string_view text) {
    if (std::ranges::count(text, ',') + 1 != std::ssize(operands_)) refuse("each operand needs one term");
    std::vector<Term> terms;
    for (const Value& operand : operands_) {
      const std::string_view own = text.substr(0, text.find(','));
      text.remove_prefix(std::min(own.size() + 1, text.size()));
      const Labels labels = read_labels(own, operand.rank() - std::ssize(own) + 3);
      if (std::ssize(labels) != operand.rank()) refuse("a term needs one letter for each axis");
      for (std::size_t axis = 0; axis < labels.size(); ++axis) {
        const std::int64_t extent = operand.shape()[axis];
        std::int64_t& known = extents_.try_emplace(labels[axis], 1).first->second;
        if (known == 1) known = extent;
        if (extent != known && extent != 1) refuse("one label has two extents");
        ++uses_[labels[axis]];
      }
      terms.push_back({operand, labels});
    }
    for (Term& term : terms) term = diagonals({broadcast(term.value, shape_of(term.labels)), term.labels});
    return terms;
  }

  Labels implicit_output() const {
    Labels output;
    for (const auto& [label, uses] : uses_) {
      if (label < 0 || uses == 1) output.push_back(label);
    }
    return output;
  }

  Labels read_output(const std::string& text) const {
    const Labels output = read_labels(text, std::distance(uses_.begin(), uses_.lower_bound(0)));
    for (const int label : output) {
      if (!uses_.contains(label) || std::ranges::count(output, label) > 1) {
        refuse("each label of the result must come from an operand, and appear once");
      }
    }
    return output;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  Term diagonals(Term term) const {
    for (std::int64_t first = 0; first < std::ssize(term.labels); ++first) {
      const int label = term.labels[first];
      const auto again = std::find(term.labels.begin() + first + 1, term.labels.end(), label);
      if (again == term.labels.end()) continue;
      const std::int64_t extent = extents_.at(label);
      const Value pairs = idioms::merged_last(term.value, {first, again - term.labels.begin()});
      term.labels.erase(again);
      term.labels.erase(term.labels.begin() + first);
      term.labels.push_back(label);
      return diagonals({slice(pairs, -1, 0, extent * extent, extent + 1), term.labels});
    }
    return term;
  }

  Term summed(const Term& term, const Labels& needed) {
    const Labels dropped = those(term.labels, [&](int label) { return !has(needed, label); });
    if (dropped.empty()) return term;
    ++steps_;
    return {sum(term.value, axes_of(term, dropped)),
            those(term.labels, [&](int label) { return has(needed, label); })};
  }

  Term contracted(const Term& a, const Term& b, const Labels& needed) {
    ++steps_;
    const Labels batch =
        those(a.labels, [&](int label) { return has(b.labels, label) && has(needed, label); });
    const Labels inner =
        those(a.labels, [&](int label) { return has(b.labels, label) && !has(needed, label); });
    const Labels rows = those(a.labels, [&](int label) { return !has(b.labels, label); });
    const Labels columns = those(b.labels, [&](int label) { return !has(a.labels, label); });
    const auto matrices = [&](const Term& term, const Labels& first, const Labels& second) {
      return reshape(
          permute(term.value, axes_of(term, chained(chained(batch, first), second))),
          {element_count(shape_of(batch)), element_count(shape_of(first)), element_count(shape_of(second))});
    };
    const Value left = matrices(a, rows, inner);
    const Labels labels = chained(chained(batch, rows), columns);
    return {reshape(matmul(left, matrices(b, inner, columns)), shape_of(labels)), labels};
  }

  std::string equation_;
  const Values& operands_;
  std::map<int, std::int64_t> extents_;
  std::map<int, int> uses_;
  int steps_ = 0;
};

bool rounds_more_than_once(std::string_view equation, const Values& operands) {
  Tape scratch;
  Values inputs;
  for (const Value& operand : operands) {
    inputs.push_back(scratch.input(std::to_string(inputs.size()), operand.shape(), operand.dtype()));
  }
  Einsum trial(equation, inputs);
  return is_floating(trial.record().dtype()) && trial.steps() > 1;
}

Value einsum_recipe(const Call& call) { return Einsum(call.text("equation"), call.operands()).record(); }

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  if (operands.empty()) throw ShapeError("einsum: there are no operands");
  for (const Value& operand : operands) Recorder::require_same(operands[0], operand);
  static const Recipe recipe("einsum", einsum_recipe);
  return atomically(operands[0], [&] {
    if (!rounds_more_than_once(equation, operands)) return Einsum(equation, operands).record();
    return recipe(operands, {{"equation", std::string(equation)}});
  });
}

}  // namespace halfulp
