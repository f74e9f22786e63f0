// Fourier transforms, as matrix products in f64.
#include <algorithm>

#include "ops/builtin.hpp"
#include "ops/idioms.hpp"

namespace halfulp {
namespace {

using namespace idioms;
using std::int64_t;

struct Transform {
  int64_t length;
  bool inverse, one_sided;
};

/// Of x[..., samples, 1 or 2], where the last axis holds the real and imaginary parts.
Value transformed(const Value& x, const Transform& t) {
  const int64_t half = t.length / 2 + 1, parts = x.extent(-1);
  const bool to_real = t.inverse && t.one_sided;
  const int64_t from = std::min(x.extent(-2), to_real ? half : t.length);
  const int64_t to = t.one_sided && !t.inverse ? half : t.length;
  const auto length = static_cast<double>(t.length);

  const Value quarters = iota(x, t.length) * 4.0, samples = positions_along(x, from, 0, 2);
  const Value turns = mod(samples * iota(x, to), length);
  const Value cosine = gather(sine_of_quarters(quarters + length, t.length), turns);
  const Value sine = gather(sine_of_quarters(t.inverse ? quarters : -quarters, t.length), turns);
  // [from, its parts, to, its parts]
  Value matrix = slice(stack({stack({cosine, sine}, 2), stack({-sine, cosine}, 2)}, 1), 1, 0, parts);
  if (to_real) {
    // Each term stands for its conjugate too, unless it is its own.
    const Value alone = unsqueeze(equal(mod(samples * 2.0, length), 0.0), {2, 3});
    matrix = slice(where(alone, matrix, 2.0 * matrix), 3, 0, 1);
  }
  const Shape outer = extents_of(x, 0, x.rank() - 2), spectrum = extents_of(matrix, 2, 4);
  const Value rows = reshape(slice(x, -2, 0, from), {element_count(outer), from * parts});
  const Value sums = matmul(rows, reshape(matrix, {from * parts, element_count(spectrum)}));
  return reshape(t.inverse ? sums / length : sums, joined(outer, spectrum));
}

void require_signal(std::string_view name, const Value& x) {
  if (x.rank() >= 2 && (x.extent(-1) == 1 || x.extent(-1) == 2)) return;
  refuse_shapes(name, {x}, "the last axis holds a real part, or a real and an imaginary one");
}

Value dft_recipe(const Call& c) {
  require_signal("dft", c[0]);
  const int64_t axis = c.integer("axis"), extent = c[0].extent(axis);
  if (axis == c[0].rank() - 1) refuse_shapes("dft", {c[0]}, "the last axis cannot be transformed");
  Transform t{c.integer("length"), c.integer("inverse") != 0, c.integer("one_sided") != 0};
  if (t.length == 0) t.length = t.inverse && t.one_sided ? 2 * (extent - 1) : extent;
  require_bounded("dft", "length", t.length);
  return transpose(transformed(transpose(c[0], axis, -2), t), axis, -2);
}

Value stft_recipe(const Call& c) {
  require_signal("stft", c[0]);
  const int64_t length = require_bounded("stft", "length", c.integer("length"));
  if (c[0].rank() != 3) refuse_shapes("stft", {c[0]}, "expected [batch, samples, 1 or 2]");
  if (c.size() == 2) require_broadcasts("stft", c[1], {length});
  const Value frames =
      unfold(transpose(c[0]), {{length}, {require_bounded("stft", "step", c.integer("step"))}});
  return transformed(permute(c.size() == 2 ? frames * c[1] : frames, {0, 2, 3, 1}),
                     {length, false, c.integer("one_sided") != 0});
}

}  // namespace

Value idioms::sine_of_quarters(const Value& quarters, std::int64_t n) {
  const auto right = static_cast<double>(n);
  const Value reduced = right - abs(mod(quarters + right, 4 * right) - 2 * right);
  const Value part = cast(reduced, f64), sine = sin(acos(number(part, 0)) * (part / right));
  return where(equal(abs(part), right), sign(part),
               where(equal(3.0 * abs(part), right), 0.5 * sign(part), sine));
}

template <>
std::vector<Builtin> builtins_of<Family::fourier>() {
  using namespace parameters;
  return {{{"dft", dft_recipe},
           "the Fourier transform of x[..., 1 or 2], a real and perhaps an imaginary part; a length "
           "other than 0 pads or crops the axis",
           Form::layer,
           {{"x"}},
           {integer("axis", -2), integer("length", 0), flag("inverse"), flag("one_sided")}},
          {{"stft", stft_recipe},
           "the dft of each frame of x[batch, samples, 1 or 2], times the window",
           Form::layer,
           {{"x"}, {"window", true}},
           {integer("length"), integer("step"), flag("one_sided", true)}}};
}

}  // namespace halfulp
