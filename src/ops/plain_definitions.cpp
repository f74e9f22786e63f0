// The operations that record a primitive, or a plain sequence of nodes.
#include <algorithm>

#include <halfulp/nn.hpp>

#include "ops/rules/rules.hpp"
#include "ops/signature.hpp"
#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp {
namespace {

using namespace parameters;
using namespace primitive;
using A = const Arguments&;
using Definitions = std::vector<Definition>;

/// An integer that a double would round comes as a value.
Value filled(A a) {
  const Operand& number = a.operand(1);
  return number.value() ? broadcast_like(*number.value(), a[0]) : full_like(a[0], number.number());
}

Definitions elementwise() {
  Definitions rows;
  for (const spec::UnaryRecord& of : spec::unary_records) {
    rows.push_back(
        {of.name, of.summary, {{value("x")}, [&of](A a) { return rules::call(of.function, a[0]); }}});
  }
  for (const spec::BinaryRecord& of : spec::binary_records) {
    const auto record = [&of](A a) { return zip(of.function, a.operand(0), a.operand(1)); };
    rows.push_back({of.name, of.summary, {{operand("a"), operand("b")}, record}});
  }
  const auto convert = [](A a) {
    return cast(a[0], a.dtype("dtype"), a.flag("saturate") ? Cast::Mode::saturating : Cast::Mode::rounding);
  };
  rows.insert(rows.end(),
              {
                  {"isfinite", "", {{value("x")}, [](A a) { return isfinite(a[0]); }}},
                  {"step", "1 where x > 0, else 0", {{value("x")}, [](A a) { return step(a[0]); }}},
                  {"stop_gradient",
                   "x, which gets no cotangent",
                   {{value("x")}, [](A a) { return stop_gradient(a[0]); }}},
                  {"cast",
                   "with `saturate`, overflow and infinities give the largest finite value",
                   {{value("x"), dtype("dtype"), flag("saturate")}, convert}},
                  {"where",
                   "",
                   {{indices("condition"), operand("a"), operand("b")},
                    [](A a) { return where(a[0], a.operand(1), a.operand(2)); }}},
                  {"add_all",
                   "the sum of the terms, rounded once",
                   {{list("terms")}, [](A a) { return add_all(a.values()); }}},
                  {"full_like", "", {{value("like"), operand("number")}, filled}},
                  {"zeros_like", "", {{value("like")}, [](A a) { return zeros_like(a[0]); }}},
                  {"iota",
                   "0, 1, ..., count - 1, on the tape of `like`",
                   {{value("like"), integer("count"), dtype("dtype").or_else("i64")},
                    [](A a) { return iota(a[0], a.integer("count"), a.dtype("dtype")); }}},
              });
  return rows;
}

Definitions reductions() {
  const Parameter x = value("x"), axes = integers("axes").or_absent(), axis = integer("axis"),
                  keep = flag("keep");
  const auto over = [&](Value (*reduce)(const Value&, const Over&, bool)) {
    return Signature{{x, axes, keep}, [=](A a) { return reduce(a[0], a.over("axes"), a.flag("keep")); }};
  };
  const auto along = [&](Value (*find)(const Value&, std::int64_t, bool)) {
    return Signature{{x, axis, keep}, [=](A a) { return find(a[0], a.integer("axis"), a.flag("keep")); }};
  };
  const auto best = [](A a) {
    const TopK top = top_k(a[0], a.integer("k"), a.integer("axis"), a.flag("largest"));
    return std::pair(top.values, top.indices);
  };
  return {
      {"sum", "no `axes` is all of them; with `keep` they stay, with extent 1", over(sum)},
      {"mean", "", over(mean)},
      {"prod", "", over(prod)},
      {"max", "", over(max)},
      {"min", "", over(min)},
      {"argmax", "", along(argmax)},
      {"argmin", "", along(argmin)},
      {"dot",
       "sum(a * b), rounded once",
       {{value("a"), value("b"), axes, keep},
        [](A a) { return dot(a[0], a[1], a.over("axes"), a.flag("keep")); }}},
      {"cumsum",
       "prefix sums; an exclusive one leaves out its own term",
       {{x, axis, flag("reverse"), flag("exclusive")},
        [](A a) { return cumsum(a[0], a.integer("axis"), a.flag("reverse"), a.flag("exclusive")); }}},
      {"argsort",
       "",
       {{x, integer("axis", -1), flag("descending")},
        [](A a) { return argsort(a[0], a.integer("axis"), a.flag("descending")); }}},
      {"top_k",
       "the values, and their indices",
       {{x, integer("k"), integer("axis", -1), flag("largest", true)}, best}},
  };
}

Value padded(A a) {
  const Shape before = a.integers("before"), after = a.integers("after");
  return a.has("fill") ? pad(a[0], before, after, a.choice<Border>("fill"))
                       : pad(a[0], before, after, a.operand(1));
}

Window sliding_window(A a) {
  return {a.integers("size"), a.integers("stride"), a.integers("dilation"), a.integers("pad_before"),
          a.integers("pad_after")};
}

Definitions layout() {
  const Parameter x = value("x"), axis = integer("axis", 0), size = integers("size");
  const auto some = [](std::string_view name) { return integers(name).or_else(Shape{}); };
  Parameter fill = operand("fill").or_else(0.0);
  fill.choices = {"edge", "reflect", "wrap"};
  return {
      {"reshape",
       "one extent may be -1, for what is left",
       {{x, integers("shape")}, [](A a) { return reshape(a[0], a.integers("shape")); }}},
      {"permute", "", {{x, integers("order")}, [](A a) { return permute(a[0], a.integers("order")); }}},
      {"transpose",
       "",
       {{x, integer("first", -2), integer("second", -1)},
        [](A a) { return transpose(a[0], a.integer("first"), a.integer("second")); }}},
      {"squeeze",
       "no `axes` is all those of extent 1",
       {{x, integers("axes").or_absent()},
        [](A a) { return a.has("axes") ? squeeze(a[0], a.integers("axes")) : squeeze(a[0]); }}},
      {"unsqueeze",
       "the axes are those of the result",
       {{x, integers("axes")}, [](A a) { return unsqueeze(a[0], a.integers("axes")); }}},
      {"broadcast", "", {{x, integers("shape")}, [](A a) { return broadcast(a[0], a.integers("shape")); }}},
      {"broadcast_like", "", {{x, value("reference")}, [](A a) { return broadcast_like(a[0], a[1]); }}},
      {"slice",
       "as Python's x[start:stop:step] along one axis",
       {{x, integer("axis"), integer("start"), integer("stop"), integer("step", 1)},
        [](A a) {
          return slice(a[0], a.integer("axis"), a.integer("start"), a.integer("stop"), a.integer("step"));
        }}},
      {"flip", "", {{x, integers("axes").or_absent()}, [](A a) { return flip(a[0], a.over("axes")); }}},
      {"pad",
       "one amount for each axis, and a negative one crops; `fill` may name a border",
       {{x, integers("before"), integers("after"), fill}, padded}},
      {"concat", "", {{list("parts"), axis}, [](A a) { return concat(a.values(), a.integer("axis")); }}},
      {"split",
       "",
       {{x, integers("extents"), axis},
        [](A a) { return split(a[0], a.integers("extents"), a.integer("axis")); }}},
      {"stack", "", {{list("parts"), axis}, [](A a) { return stack(a.values(), a.integer("axis")); }}},
      {"tile", "", {{x, integers("repeats")}, [](A a) { return tile(a[0], a.integers("repeats")); }}},
      {"unfold",
       "[..., image] to [..., positions, taps], by a sliding window over the last axes",
       {{x, size, some("stride"), some("dilation"), some("pad_before"), some("pad_after")},
        [](A a) { return unfold(a[0], sliding_window(a)); }}},
      {"fold",
       "the transpose of `unfold`: sums the taps back onto an image",
       {{x, integers("image_extents"), size, some("stride"), some("dilation"), some("pad_before"),
         some("pad_after")},
        [](A a) { return fold(a[0], sliding_window(a), a.integers("image_extents")); }}},
      {"tril", "", {{x, integer("diagonal", 0)}, [](A a) { return tril(a[0], a.integer("diagonal")); }}},
      {"triu", "", {{x, integer("diagonal", 0)}, [](A a) { return triu(a[0], a.integer("diagonal")); }}},
      {"update_slice",
       "`base` with base[start + i * step] = update[i], along each axis",
       {{value("base"), value("update"), integers("start"), some("step")},
        [](A a) { return update_slice(a[0], a[1], a.integers("start"), a.integers("step")); }}},
  };
}

Value scattered_by(A a) {
  constexpr Reduction kinds[] = {Reduction::sum, Reduction::prod, Reduction::max, Reduction::min};
  return scatter_reduce(kinds[a.integer("kind")], a[0], a[1], a[2], a.integer("axis"));
}

Definitions indexing() {
  const Parameter x = value("x"), base = value("base"), places = indices("indices"),
                  updates = value("updates"), axis = integer("axis");
  return {
      {"gather",
       "NumPy's take: the axes of `indices` replace `axis`",
       {{x, places, integer("axis", 0)}, [](A a) { return gather(a[0], a[1], a.integer("axis")); }}},
      {"gather_elements",
       "PyTorch's gather: the result has the shape of `indices`",
       {{x, places, axis}, [](A a) { return gather_elements(a[0], a[1], a.integer("axis")); }}},
      {"embedding", "", {{value("table"), indices("ids")}, [](A a) { return embedding(a[0], a[1]); }}},
      {"scatter_add",
       "`base` plus the updates that `gather_elements` would read from each element",
       {{base, places, updates, axis}, [](A a) { return scatter_add(a[0], a[1], a[2], a.integer("axis")); }}},
      {"scatter_reduce",
       "the same by any of four reductions",
       {{choice("kind", {"sum", "prod", "max", "min"}), base, places, updates, axis}, scattered_by}},
      {"scatter",
       "of the updates to one element, the last stands",
       {{base, places, updates, axis}, [](A a) { return scatter(a[0], a[1], a[2], a.integer("axis")); }}},
      {"cache_write",
       "a new cache[..., capacity, d], with `rows` written from `position` on",
       {{value("cache"), value("rows"), indices("position")},
        [](A a) { return cache_write(a[0], a[1], a.operand(2)); }}},
      {"cached_attention",
       "query i sees rows 0 to position + i of the caches",
       {{value("q"), value("k_cache"), value("v_cache"), indices("position")},
        [](A a) { return cached_attention(a[0], a[1], a[2], a.operand(3)); }}},
  };
}

Transposes transposes_of(A a) { return {a.flag("transpose_a"), a.flag("transpose_b")}; }

Definitions products() {
  const Parameter x = value("x"), first = flag("transpose_a"), second = flag("transpose_b");
  return {
      {"matmul",
       "as NumPy's",
       {{value("a"), value("b"), first, second}, [](A a) { return matmul(a[0], a[1], transposes_of(a)); }}},
      {"matmul_add",
       "rounded once, with the addend",
       {{value("a"), value("b"), value("addend"), first, second},
        [](A a) { return matmul_add(a[0], a[1], a[2], transposes_of(a)); }}},
      {"linear",
       "x[..., in] times weight[out, in], transposed",
       {{x, value("weight"), value("bias").or_absent()},
        [](A a) { return linear(a[0], a[1], a.optional(2)); }}},
      {"bias_add",
       "adds a vector along one axis",
       {{x, value("bias"), integer("axis", -1)},
        [](A a) { return bias_add(a[0], a[1], a.integer("axis")); }}},
      {"einsum",
       "a composite if it takes more than one sum or product",
       {{{"equation", Parameter::Kind::text}, {"operands", Parameter::Kind::rest}},
        [](A a) { return einsum(a.text("equation"), a.values()); }}},
      {"rms_norm_matmul",
       "matmul(rms_norm(x, weight, eps), matrix)",
       {{x, value("weight").or_absent(), value("matrix"), real("eps").or_else(1e-6)},
        [](A a) { return rms_norm_matmul(a[0], a.optional(1), a[2], a.real("eps")); }}},
  };
}

Definitions images() {
  const Parameter x = value("x");
  const auto convolution =
      [&](Value (*function)(const Value&, const Value&, const OptionalValue&, const ConvOptions&)) {
        return Signature{
            with_window({x, value("filter"), value("bias").or_absent()}, {integer("groups", 1)}, false),
            [=](A a) {
              const Window w = a.window();
              return function(a[0], a[1], a.optional(2),
                              {w.stride, w.dilation, w.pad_before, w.pad_after, a.integer("groups")});
            }};
      };
  const auto pool = [&](Value (*function)(const Value&, const Window&, bool)) {
    return Signature{with_window({x}, {flag("ceil")}, true),
                     [=](A a) { return function(a[0], a.window(), a.flag("ceil")); }};
  };
  return {
      {"conv", "x[n, channels, ...], filter[out, channels / groups, ...], bias[out]", convolution(conv)},
      {"conv_transpose",
       "filter[channels, out / groups, ...]; the padding crops the result, and a negative amount extends it",
       convolution(conv_transpose)},
      {"max_pool", "the stride is the window's size by default", pool(max_pool)},
      {"max_pool_indices", "the place of each maximum in its plane", pool(max_pool_indices)},
      {"global_avg_pool", "", {{x}, [](A a) { return global_avg_pool(a[0]); }}},
      {"global_max_pool", "", {{x}, [](A a) { return global_max_pool(a[0]); }}},
      {"upsample_nearest",
       "element i is element floor(i * extent / new extent)",
       {{x, integers("extents")}, [](A a) { return upsample_nearest(a[0], a.integers("extents")); }}},
  };
}

}  // namespace

std::vector<Definition> plain_definitions() {
  Definitions all;
  for (const auto part : {elementwise, reductions, layout, indexing, products, images}) {
    std::ranges::move(part(), std::back_inserter(all));
  }
  return all;
}

}  // namespace halfulp
