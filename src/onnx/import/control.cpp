#include <algorithm>

#include "onnx/import/operators.hpp"

// Branches, loops, sequences and optionals. All are resolved while recording, and leave no trace of their
// own.
namespace halfulp::onnx {
namespace {

const Value& tensor_in(const Site& n, const Item& item) {
  n.require(std::holds_alternative<Value>(item), "its body must give a tensor");
  return std::get<Value>(item);
}

Items branch(const Site& n) {
  return n.call(n.subgraph(n.known_integer(0) != 0 ? "then_branch" : "else_branch"), {});
}

/// What a body carries from one iteration to the next, and what it has given beside that.
struct Iteration {
  Items carried;
  std::vector<Values> collected;

  Iteration(const Site& n, const GraphData& body, Items initial) : carried(std::move(initial)) {
    n.require(body.outputs.size() >= carried.size(), "its body has too few outputs");
    collected.resize(body.outputs.size() - carried.size());
  }

  void advance(const Site& n, const Items& results) {
    std::copy_n(results.begin(), carried.size(), carried.begin());
    for (std::size_t k = 0; k < collected.size(); ++k) {
      collected[k].push_back(tensor_in(n, results[carried.size() + k]));
    }
  }
};

Value stacked(const Site& n, const Values& parts, int64_t axis) {
  if (parts.empty()) n.unsupported("collecting the results of no iterations", "run at least one");
  return stack(parts, axis);
}

Items loop(const Site& n) {
  const GraphData& body = n.subgraph("body");
  n.require(n.has(0) || n.has(1), "it never ends");
  const int64_t most = n.has(0) ? n.known_integer(0) : INT64_MAX;
  if (!n.has(1)) n.require_unrollable(most);
  Items initial = n.items();
  initial.resize(std::max<std::size_t>(initial.size(), 2));
  initial.erase(initial.begin());
  if (!n.has(1)) initial[0] = n.constant(Tensor::scalar(1, boolean));

  Iteration state(n, body, initial);
  for (int64_t i = 0; i < most; ++i) {
    if (n.has(1) && n.known(tensor_in(n, state.carried[0])).item() == 0) break;
    Items arguments = state.carried;
    arguments.insert(arguments.begin(), n.constant(Tensor::of_integers({}, {i})));
    state.advance(n, n.call(body, arguments, i));
  }
  Items results(state.carried.begin() + 1, state.carried.end());
  for (const Values& parts : state.collected) results.emplace_back(stacked(n, parts, 0));
  return results;
}

Items scan(const Site& n) {
  if (n.opset() < 9) n.unsupported("the form of opset 8", "export at a later opset");
  const GraphData& body = n.subgraph("body");
  const int64_t scanned = n.integer("num_scan_inputs");
  n.require(scanned > 0 && scanned <= std::ssize(n.items()), "num_scan_inputs is out of range");
  const int64_t carried = std::ssize(n.items()) - scanned;
  Iteration state(n, body, {n.items().begin(), n.items().begin() + carried});
  const auto list = [&](std::string_view name, std::size_t count) {
    return n.bounded(name, n.integers(name, Shape(count)), count, -any_rank);
  };
  const Shape axes = list("scan_input_axes", scanned), backwards = list("scan_input_directions", scanned);
  const int64_t steps = n[carried].extent(axes[0]);
  n.require_unrollable(steps);
  for (int64_t i = 0; i < steps; ++i) {
    Items arguments = state.carried;
    for (int64_t k = 0; k < scanned; ++k) {
      n.require(n[carried + k].extent(axes[k]) == steps, "the scanned inputs differ in length");
      const int64_t at = backwards[k] != 0 ? steps - 1 - i : i;
      arguments.emplace_back(squeeze(slice(n[carried + k], axes[k], at, at + 1), Axes{axes[k]}));
    }
    state.advance(n, n.call(body, arguments, i));
  }
  const Shape output_axes = list("scan_output_axes", state.collected.size());
  const Shape prepends = list("scan_output_directions", state.collected.size());
  Items results = state.carried;
  for (std::size_t k = 0; k < state.collected.size(); ++k) {
    if (prepends[k] != 0) std::reverse(state.collected[k].begin(), state.collected[k].end());
    results.emplace_back(stacked(n, state.collected[k], output_axes[k]));
  }
  return results;
}

Items sequence_map(const Site& n) {
  const GraphData& body = n.subgraph("body");
  const int64_t count = n.sequence(0).size();
  Iteration state(n, body, {});
  for (int64_t i = 0; i < count; ++i) {
    Items arguments;
    for (const Item& item : n.items()) {
      const auto* sequence = std::get_if<Sequence>(&item);
      n.require(sequence == nullptr || sequence->size() == count, "the sequences differ in length");
      arguments.push_back(sequence == nullptr ? item : Item((*sequence)[i]));
    }
    state.advance(n, n.call(body, arguments, i));
  }
  return {state.collected.begin(), state.collected.end()};
}

Items split_to_sequence(const Site& n) {
  const int64_t axis = n.axis(n[0], 0), extent = n[0].extent(axis);
  if (n.has(1) && n[1].rank() > 0) return {split(n[0], n.known_integers(1), axis)};
  const int64_t part = n.has(1) ? n.known_integer(1) : 1;
  n.require(part > 0, "the parts must have a positive extent");
  n.require_unrollable(extent / part);
  Shape extents(extent / part, part);
  if (extent % part != 0) extents.push_back(extent % part);
  Values parts = split(n[0], extents, axis);
  if (!n.has(1) && !n.flag("keepdims", true)) {
    for (Value& value : parts) value = squeeze(value, Axes{axis});
  }
  return {parts};
}

/// The position in the first input that `input` gives: at most `last`, which is also the default.
int64_t position_in(const Site& n, std::size_t input, int64_t last) {
  const int64_t given = n.has(input) ? n.known_integer(input) : last;
  const int64_t position = given < 0 ? given + n.sequence(0).size() : given;
  n.require(position >= 0 && position <= last, "the position is outside the sequence");
  return position;
}

Value sequence_at(const Site& n) {
  n.require(n.has(1), "the position is missing");
  return n.sequence(0)[position_in(n, 1, n.sequence(0).size() - 1)];
}

Items sequence_insert(const Site& n) {
  const int64_t position = position_in(n, 2, n.sequence(0).size());
  if (position == n.sequence(0).size()) return {n.sequence(0).appended(n[1])};
  Values sequence = n.sequence(0).tensors();
  sequence.insert(sequence.begin() + position, n[1]);
  return {sequence};
}

Items sequence_erase(const Site& n) {
  Values sequence = n.sequence(0).tensors();
  sequence.erase(sequence.begin() + position_in(n, 1, std::ssize(sequence) - 1));
  return {sequence};
}

Value concat_from_sequence(const Site& n) {
  n.require(n.sequence(0).size() > 0, "the sequence is empty");
  return (n.flag("new_axis") ? stack : concat)(n.sequence(0).tensors(), n.integer("axis"));
}

Items same(const Site& n) { return {n.has(0) ? n.items()[0] : Item{}}; }

Items present(const Site& n) {
  n.require(n.has(0), "its input is absent");
  return same(n);
}

constexpr Operator control_table[] = {
    {"Identity", 1, "", present},
    {"If", 1, "else_branch then_branch", branch},
    {"Loop", any_number, "body", loop},
    {"Scan", any_number,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     scan},

    {"ConcatFromSequence", 1, "axis new_axis", concat_from_sequence},
    {"SequenceAt", 2, "", sequence_at},
    {"SequenceConstruct", any_number, "", +[](const Site& n) { return Items{n.tensors()}; }},
    {"SequenceEmpty", 0, "dtype", +[](const Site&) { return Items{Values{}}; }},
    {"SequenceErase", 2, "", sequence_erase},
    {"SequenceInsert", 3, "", sequence_insert},
    {"SequenceLength", 1, "",
     +[](const Site& n) { return n.constant(Tensor::of_integers({}, {n.sequence(0).size()})); }},
    {"SequenceMap", any_number, "body", sequence_map},
    {"SplitToSequence", 2, "axis keepdims", split_to_sequence},

    {"Optional", 1, "type", same},
    {"OptionalGetElement", 1, "", present},
    {"OptionalHasElement", 1, "",
     +[](const Site& n) { return n.constant(Tensor::scalar(n.has(0), boolean)); }},
};

}  // namespace

Operators control_operators() { return control_table; }

}  // namespace halfulp::onnx
