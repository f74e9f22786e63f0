// Operations along time.
#include <halfulp/apply.hpp>

#include "fuzz/catalogue.hpp"

namespace halfulp::fuzzing {
namespace {

Value cells(Draw& d, std::string_view name, std::int64_t gates, const char* option) {
  const Value x = floats_shaped(d, {2, 1, d.between(1, 2)});
  const std::int64_t direction = d.one_of({0, 0, 1, 2}), directions = direction == 2 ? 2 : 1;
  Values operands{x, beside(d, x, {directions, gates, x.extent(2)}), beside(d, x, {directions, gates, 1})};
  if (d.flag()) {
    operands.insert(operands.end(), {beside(d, x, {directions, 2 * gates}), d.of_type({i64, {1}}, {0, 2}),
                                     beside(d, x, {directions, 1, 1})});
    if (name == "lstm")
      operands.insert(operands.end(), {beside(d, x, {directions, 1, 1}), beside(d, x, {directions, 3})});
  }
  Attributes attributes{{"direction", direction}};
  if (option != nullptr) attributes.push_back({option, d.between(0, 1)});
  const Values results = apply_all(name, operands, attributes);
  return d.flag() ? results.front() : results.back();
}

Value attending_linearly(Draw& d) {
  const Value q = floats_shaped(d, {2, 1, d.between(1, 2), 2});
  const std::int64_t rule = d.between(0, 3);
  Values operands{q, beside(d, q, {2, 1, 1, 2}), beside(d, q, {2, 1, 1, 1}), beside(d, q, {1, 1, 2, 1})};
  if (rule % 2 == 1) operands.push_back(beside(d, q, {2, 1, 1, d.between(1, 2)}, {-4, 0}));
  if (rule >= 2) operands.push_back(beside(d, q, {2, 1, 1, 1}));
  return halfulp::apply("linear_attention", operands, {{"rule", rule}, {"result", d.between(0, 2)}});
}

Value rotating_by_tables(Draw& d) {
  const Value x = floats_shaped(d, {2, d.between(2, 5)});
  const Shape table{d.between(1, 2), d.between(1, x.extent(1) / 2)};
  const Values operands{x, beside(d, x, table), beside(d, x, table)};
  return halfulp::apply("rotary_embedding", operands, {{"interleaved", d.between(0, 1)}});
}

Value any_signal(Draw& d) { return floats_shaped(d, {1, d.between(2, 4), d.between(1, 2)}); }

Value transforming(Draw& d) {
  const Value x = any_signal(d);
  return halfulp::apply(
      "dft", {x},
      {{"length", d.between(0, 5)}, {"inverse", d.between(0, 1)}, {"one_sided", d.between(0, 1)}});
}

Value transforming_frames(Draw& d) {
  Values operands{any_signal(d)};
  const std::int64_t length = d.between(2, operands[0].extent(1));
  if (d.flag()) operands.push_back(beside(d, operands[0], {length}));
  return halfulp::apply("stft", operands,
                        {{"length", length}, {"step", d.between(1, 2)}, {"one_sided", d.between(0, 1)}});
}

Value counting(Draw& d) {
  const Value start = floats_shaped(d, {});
  const Value step = beside(d, start, {});
  return halfulp::apply("arithmetic_sequence", {start, step}, {{"count", d.between(1, 4)}});
}

}  // namespace

std::vector<FuzzOperation> sequence_rows() {
  return {{"rnn", [](Draw& d) { return cells(d, "rnn", 1, nullptr); }},
          {"gru", [](Draw& d) { return cells(d, "gru", 3, "linear_before_reset"); }},
          {"lstm", [](Draw& d) { return cells(d, "lstm", 4, "input_forget"); }},
          {"linear_attention", attending_linearly},
          {"rotary_embedding", rotating_by_tables},
          {"dft", transforming},
          {"stft", transforming_frames},
          {"arithmetic_sequence", counting}};
}

}  // namespace halfulp::fuzzing
