#include <algorithm>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

enum Slot : std::size_t { query_slot, key_slot, value_slot, state_slot, decay_slot, rate_slot };
enum class Result : int64_t { output, last_state, all_states };

enum class Update : int64_t { linear, gated, delta, gated_delta };

bool is_multiple(int64_t count, int64_t of) { return count > 0 && of > 0 && count % of == 0; }

void require_fitting(const Call& c, bool gated, bool delta) {
  const std::size_t count = decay_slot + (gated ? 1 : 0) + (delta ? 1 : 0);
  require_count("linear_attention", c.operands(), count, count);
  const bool fits = std::ranges::all_of(c.operands(), [](const Value& x) { return x.rank() == 4; }) &&
                    is_multiple(c[value_slot].extent(2), c[key_slot].extent(2)) &&
                    (is_multiple(c[query_slot].extent(2), c[value_slot].extent(2)) ||
                     is_multiple(c[value_slot].extent(2), c[query_slot].extent(2))) &&
                    c[query_slot].extent(3) == c[key_slot].extent(3) &&
                    c[state_slot].shape() == Shape{c[query_slot].extent(1), c[value_slot].extent(2),
                                                   c[key_slot].extent(3), c[value_slot].extent(3)} &&
                    extents_of(c[key_slot], 0, 2) == extents_of(c[query_slot], 0, 2) &&
                    extents_of(c[value_slot], 0, 2) == extents_of(c[query_slot], 0, 2);
  if (!fits) {
    refuse_shapes(
        "linear_attention", c.operands(),
        "expected q, k and v of [tokens, batch, heads, d or e] and a state of [batch, heads, d, e]");
  }
  if (gated)
    require_broadcasts("linear_attention", c[decay_slot],
                       joined(extents_of(c[value_slot], 0, 3), {c[key_slot].extent(3)}));
  if (delta)
    require_broadcasts("linear_attention", c.operands().back(), joined(extents_of(c[value_slot], 0, 3), {1}));
}

/// Each head along `axis` repeated in place, to make `heads`, which is a multiple of their number.
Value repeated_heads(const Value& x, int64_t heads, int64_t axis) {
  const int64_t given = x.extent(axis);
  if (given == heads) return x;
  const Shape outer = extents_of(x, 0, axis), inner = extents_of(x, axis + 1, x.rank());
  const Value copies =
      broadcast(unsqueeze(x, {axis + 1}), joined(joined(outer, {given, heads / given}), inner));
  return reshape(copies, joined(joined(outer, {heads}), inner));
}

Value linear_attention_recipe(const Call& c) {
  const auto rule = static_cast<Update>(c.integer("rule"));
  const bool gated = rule == Update::gated || rule == Update::gated_delta, delta = rule >= Update::delta;
  require_fitting(c, gated, delta);
  const int64_t tokens = c[query_slot].extent(0), batch = c[query_slot].extent(1),
                heads = c[value_slot].extent(2);
  const int64_t depth = c[key_slot].extent(3), width = c[value_slot].extent(3);
  const auto at = [](const Value& x, int64_t token) {
    return squeeze(slice(x, 0, token, token + 1), Axes{0});
  };
  // [tokens, batch, heads, the rows for each head, depth]
  const auto by_state = [&](const Value& x) {
    const Value rows = repeated_heads(x, std::max(heads, x.extent(2)), 2);
    return reshape(rows, {tokens, batch, heads, rows.extent(2) / heads, depth});
  };
  const Value queries = by_state(c[query_slot]), keys = by_state(c[key_slot]),
              values = unsqueeze(c[value_slot], {3});
  const Value factors = gated ? unsqueeze(exp(c[decay_slot]), {-1}) : keys;
  const Value rates = delta ? unsqueeze(c[gated ? rate_slot : decay_slot], {-1}) : keys;

  const auto result = static_cast<Result>(c.integer("result"));
  Value state = c[state_slot];
  Values collected;
  for (int64_t token = 0; token < tokens; ++token) {
    if (gated) state = at(factors, token) * state;
    const Value k = at(keys, token);
    Value update = at(values, token);
    if (delta) {
      update = matmul_add(-k, state, update);
      update = at(rates, token) * update;
    }
    state = state + transpose(k) * update;
    collected.push_back(result == Result::output ? matmul(at(queries, token), state) : state);
  }
  if (result == Result::last_state) return state;
  const Shape shape = result == Result::output ? Shape{batch, tokens, heads * queries.extent(3) * width}
                                               : Shape{batch, tokens, heads, depth, width};
  if (tokens == 0) return state.constant(Tensor::filled({f64, shape}, 0));
  const Value all = reshape(stack(collected, 1), shape);
  return result == Result::output
             ? all * (c.real("scale") != 0 ? idioms::number(all, c.real("scale"))
                                           : rsqrt(idioms::number(all, static_cast<double>(depth))))
             : all;
}

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::linear_attention>() {
  using parameters::choice;
  return {{{"linear_attention", linear_attention_recipe},
           "over [tokens, batch, heads, d], adds k v^T to a state that q reads. A gated rule takes "
           "the logarithms of a decay, and a delta rule then its rate. A scale of 0 is 1 / sqrt(d)",
           Form::layer,
           {{"q"}, {"k"}, {"v"}, {"state"}, {"first_factor", true}, {"second_factor", true}},
           {choice("rule", {"linear", "gated", "delta", "gated_delta"}).or_else("linear"),
            parameters::real("scale").or_else(0.0),
            choice("result", {"output", "last_state", "all_states"}).or_else("output")}}};
}

}  // namespace halfulp
