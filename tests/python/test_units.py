"""Each operation with a product on a matrix unit, against the plain products that a kernel would be made of.

tests/emulated holds those to an integer model.
"""

import pickle
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn import functional

import halfulp as hu
from halfulp import ops
from halfulp.numerics import Unit

H100 = hu.Emulated(unit="h100")
F32 = np.float32


def normal(shape, dtype=hu.bf16, seed=0):
    """Of many magnitudes, so that the alignment cuts something."""
    random = np.random.default_rng([seed, *shape])
    return (random.normal(size=shape) * 2.0 ** random.integers(-6, 3, shape)).astype(dtype)


def run_of(function, arrays, numerics, **execution):
    tape = hu.Tape()
    values = [tape.input(f"x{i}", default=x) for i, x in enumerate(arrays)]
    tape.output(function(*values), "y")
    return tape.seal().run({}, numerics=numerics, **execution)


def value_of(function, *arrays, numerics=H100):
    return np.asarray(run_of(function, arrays, numerics)["y"])


def gradients_of(function, arrays, cotangent, numerics):
    tape = hu.Tape()
    y = function(*(tape.parameter(f"x{i}", x) for i, x in enumerate(arrays)))
    tape.output(hu.sum(y * tape.constant(cotangent)), "loss")
    gradients = tape.seal().run({}, numerics=numerics).backward("loss")
    return [np.asarray(gradients[f"x{i}"]) for i in range(len(arrays))]


def on_unit(a, b, c=None, unit="h100", operands="bf16", **more):
    """The unit's totals in f32."""
    numerics = hu.Emulated(unit=unit, operands=operands, addend="first", **more)
    if c is None:
        return value_of(hu.matmul, F32(a), F32(b), numerics=numerics)
    return value_of(hu.matmul_add, F32(a), F32(b), F32(c), numerics=numerics)


def assert_same(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_array_equal(np.float64(got), np.float64(expected.astype(got.dtype)))


@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_a_narrow_layer_keeps_its_dtype_and_sums_in_f32(name):
    x, w, bias, g = (normal(s, getattr(hu, name)) for s in [(40, 200), (50, 200), (50,), (40, 50)])
    assert_same(value_of(hu.linear, x, w, bias), on_unit(x, w.T, operands=name) + F32(bias))
    first = hu.Emulated(unit="h100", addend="first")
    assert_same(value_of(hu.linear, x, w, bias, numerics=first), on_unit(x, w.T, bias, operands=name))
    of_x, of_w, of_bias = gradients_of(hu.linear, [x, w, bias], g, H100)
    assert_same(of_x, on_unit(g, w, operands=name))
    assert_same(of_w, on_unit(g.T, x, operands=name))
    assert_same(of_bias, np.cumsum(F32(g), 0)[-1])


def test_sums_that_are_no_products_stay_in_f32_beside_an_f16_accumulator():
    numerics = hu.Emulated(unit="a100", accumulator="f16")
    ones = np.ones(4096, np.float16)
    assert value_of(hu.sum, ones, numerics=numerics) == 4096
    assert value_of(hu.matmul, ones, ones / 16, numerics=numerics) == 256
    assert (
        value_of(hu.matmul, np.r_[np.float16(2048), ones], np.r_[np.float16(1), ones / 16], numerics=numerics)
        == 2048
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_products_are_chains_of_fused_steps_unless_told_otherwise(dtype):
    a, b = normal((5, 70), dtype), normal((70, 6), dtype)
    assert_same(value_of(hu.matmul, a, b), value_of(hu.matmul, a, b, numerics="emulated"))
    stored = value_of(hu.matmul, a, b, numerics=hu.Emulated(unit="h100", storage="f16"))
    assert_same(stored, on_unit(np.float16(a), np.float16(b), operands="f16").astype(np.float16))


@pytest.mark.parametrize(("groups", "stride", "dilation"), [(1, 1, 1), (2, (2, 1), (1, 2)), (6, 3, 1)])
def test_a_convolution_is_the_product_of_its_unfolded_image(groups, stride, dilation):
    x, w, bias = normal((2, 6, 9, 8), F32), normal((12, 6 // groups, 3, 2), F32), normal((12,), F32)
    numerics = hu.Emulated(unit="h100", operands="bf16", addend="first")

    def convolve(x, w, bias):
        return hu.conv(x, w, bias, stride, 1, dilation, groups)

    y = value_of(convolve, x, w, bias, numerics=numerics)
    unfolded = functional.unfold(torch.from_numpy(x), (3, 2), dilation, 1, stride).numpy()
    unfolded = unfolded.reshape(2, groups, -1, unfolded.shape[-1])
    expected = on_unit(w.reshape(groups, 12 // groups, -1), unfolded, bias.reshape(groups, -1, 1))
    assert_same(y, expected.reshape(y.shape))

    g = normal(y.shape, F32)
    of_w = gradients_of(convolve, [x, w, bias], g, numerics)[1]
    by_group = g.reshape(2, groups, 12 // groups, -1).transpose(1, 2, 0, 3).reshape(groups, 12 // groups, -1)
    columns = unfolded.transpose(1, 0, 3, 2).reshape(groups, by_group.shape[-1], -1)
    assert_same(of_w, on_unit(by_group, columns).reshape(w.shape))


@pytest.mark.parametrize("stride", [1, 2, 5])
def test_a_transposed_convolution_sums_the_taps_that_its_stride_allows(stride):
    x, w, padding = normal((1, 7, 6), F32), normal((7, 3, 4), F32), 1
    numerics = hu.Emulated(unit="a100", operands="bf16")
    y = value_of(lambda x, w: hu.conv_transpose(x, w, None, stride, padding), x, w, numerics=numerics)
    for element in range(y.shape[-1]):
        taps = [tap for tap in range(4) if (element + padding - tap) % stride == 0]
        under = np.pad(x[0], [(0, 0), (4, 4)])[:, [(element + padding - tap) // stride + 4 for tap in taps]]
        weights = w[:, :, taps].transpose(1, 0, 2).reshape(3, under.size)
        assert_same(y[0, :, element], on_unit(weights, under.ravel(), unit="a100"))


def test_each_side_of_a_convolution_of_small_integers_is_exact():
    random = np.random.default_rng(0)
    x, w = (F32(random.integers(-4, 5, shape)) for shape in [(2, 4, 7, 6, 5), (6, 2, 2, 3, 1)])

    def convolve(x, w):
        return hu.conv(x, w, None, (2, 3, 2), (1, 2, 0), (3, 2, 1), 2)

    g = F32(random.integers(-4, 5, value_of(convolve, x, w).shape))
    on_v100 = gradients_of(convolve, [x, w], g, hu.Emulated(unit="v100", operands="f16"))
    for got, expected in zip(on_v100, gradients_of(convolve, [x, w], g, "exact"), strict=True):
        assert_same(got, expected)


def weights_of(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    total = np.zeros(powers.shape[:-1], F32)
    for column in np.moveaxis(powers, -1, 0):
        total = F32(total + column)
    return powers / total[..., None]


# The larger runs in tiles.
@pytest.mark.parametrize(("queries", "keys"), [(24, 40), (2100, 1000)])
def test_attention_rounds_its_weights_and_not_its_scores(queries, keys):
    q, k, v = (normal((2, count, 16), seed=seed) for seed, count in enumerate([queries, keys, keys]))
    weights = weights_of(np.float64(on_unit(q[:, -24:], k.mT)) / 4)
    rounded = value_of(lambda x: hu.cast(x, hu.bf16), weights, numerics="exact")
    assert_same(value_of(hu.attention, q, k, v)[:, -24:], on_unit(rounded, v))


def test_the_gradients_of_attention_go_through_the_unit():
    q, k, v, g = (normal((2, 24, 16), seed=seed) for seed in range(4))
    weights = weights_of(np.float64(on_unit(q, k.mT)) / 4)
    rounded = value_of(lambda x: hu.cast(x, hu.bf16), weights, numerics="exact")
    got, exact = (gradients_of(hu.attention, [q, k, v], g, numerics) for numerics in (H100, "exact"))
    assert_same(got[2], on_unit(rounded.mT, g))
    for ours, real in zip(map(F32, got), map(F32, exact), strict=True):
        assert 0 < np.linalg.norm(ours - real) < 2**-7 * np.linalg.norm(real)


def test_alpha_and_beta_apply_to_the_units_total():
    a, b, c = normal((3, 20, 70)), normal((3, 70, 30)), normal((3, 20, 30))
    got = value_of(lambda a, b, c: ops.scaled_matmul_add(a, b, c, 0.125, 2.0), a, b, c)
    assert_same(got, on_unit(a, b) / 8 + 2 * F32(c))


def test_quantised_weights_are_rounded_to_the_dtype_of_the_activations():
    random = np.random.default_rng(0)
    x, scales = normal((8, 64)), normal((10, 2))
    levels = random.integers(0, 256, (10, 64), np.uint8)
    weights = ((F32(levels) - 128) * F32(scales).repeat(32, 1)).astype(hu.bf16)
    zeros = np.full((), 128, hu.bf16)
    assert_same(
        value_of(lambda *all: ops.packed_matmul(*all, bits=8), x, levels, scales, zeros),
        on_unit(x, weights.T),
    )

    def scaled(x, w, scales, zeros):
        return hu.scaled_matmul(x, w, scale_b=scales, zero_b=zeros, block_b=32)

    assert_same(value_of(scaled, x, levels.T, scales.T, zeros), on_unit(x, weights.T))


def test_fp8_levels_are_multiplied_before_they_are_scaled():
    a, b = normal((9, 300), hu.f8e4m3fn), normal((300, 20), hu.f8e4m3fn)
    by_row, by_column, bias = normal((9, 1), F32), normal((1, 20), F32), normal((20,), F32)
    numerics = hu.Emulated(unit="h100", restart=128)

    def scaled(a, b, by_row, by_column, bias):
        return hu.scaled_matmul(a, b, by_row, by_column, addend=bias)

    totals = on_unit(a, b, operands="f8e4m3fn", restart=128)
    assert_same(
        value_of(scaled, a, b, by_row, by_column, bias, numerics=numerics),
        totals * (by_row * by_column) + bias,
    )
    first = hu.Emulated(unit="ada", addend="first")
    unscaled = value_of(lambda a, b, c: hu.scaled_matmul(a, b, addend=c), a, b, bias, numerics=first)
    assert_same(unscaled, on_unit(a, b, bias, "ada", "f8e4m3fn"))


def test_the_two_formats_of_eight_bits_may_be_mixed():
    # 2^-9 is subnormal in e4m3, with the exponent -6, and so hides a product that it would not hide in e5m2.
    a, b = F32([[2**-9, 2**-6]]), F32([[1], [2**-14]])
    for first, expected in [(hu.f8e4m3fn, 2**-9), (hu.f8e5m2, 2**-9 + 2**-20)]:
        assert value_of(hu.scaled_matmul, a.astype(first), b.astype(hu.f8e5m2)) == expected


def test_scales_by_block_restart_the_unit():
    a, b = normal((2, 5, 300), hu.f8e4m3fn), normal((300, 200), hu.f8e4m3fn)
    of_a, of_b = normal((2, 5, 3), F32), normal((3, 2), F32)
    got = value_of(
        lambda *all: hu.scaled_matmul(*all, block_a=[1, 128], block_b=[128, 128]), a, b, of_a, of_b
    )
    expected = np.zeros((2, 5, 200), F32)
    for block in range(3):
        terms = slice(128 * block, 128 * block + 128)
        scales = of_a[..., block, None] * of_b[block].repeat(128)[:200]
        expected = F32(np.float64(on_unit(a[..., terms], b[terms], operands="f8e4m3fn")) * scales + expected)
    assert_same(got, expected)


def test_a_b200_applies_powers_of_two_inside_its_blocks():
    random = np.random.default_rng(0)
    # With no subnormal level, the scaled levels are normal numbers of f16 too.
    a, b = (random.uniform(1, 16, shape).astype(hu.f8e4m3fn) for shape in [(6, 96), (96, 7)])
    of_a, of_b = (2.0 ** random.integers(-10, 10, shape) for shape in [(6, 3), (3, 7)])
    got = value_of(
        lambda *all: hu.scaled_matmul(*all, block_a=32, block_b=32),
        *(a, b, of_a.astype(hu.e8m0), of_b.astype(hu.e8m0)),
        numerics=hu.Emulated(unit="b200"),
    )
    expected = np.zeros((6, 7), F32)
    for block in range(3):
        terms, scales = slice(32 * block, 32 * block + 32), of_a[:, block, None] * of_b[block]
        expected = on_unit(a[:, terms], b[terms], expected / scales, "b200", "f8e4m3fn") * scales
    assert_same(got, expected)


def test_a_format_is_a_dtype_in_any_spelling():
    for spelling in ("bfloat16", hu.bf16, torch.bfloat16):
        given = hu.Emulated(unit="h100", operands=spelling, accumulator=np.float32)
        assert given == hu.Emulated(unit="h100", operands="bf16", accumulator="f32")
    assert hu.Emulated(operands=torch.float8_e4m3fn).operands == "f8e4m3fn"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unit": "h200"}, "h200.*v100, a100, ada, h100, b200"),
        ({"unit": "a100", "operands": "f8e5m2"}, "a100 does not multiply f8e5m2.*f16, bf16, tf32"),
        ({"unit": "h100", "operands": "fp8"}, "fp8.*f8e4m3fn, f8e5m2"),
    ],
)
def test_an_arithmetic_that_cannot_run_is_refused_when_it_is_made(settings, message):
    with pytest.raises(hu.Error, match=message):
        hu.Emulated(**settings)


def test_a_dtype_that_the_unit_lacks_is_refused_when_it_is_met():
    x = normal((4, 4))
    with pytest.raises(hu.Error, match="v100 does not multiply bf16; set operands to one of f16"):
        value_of(hu.attention, x, x, x, numerics=hu.Emulated(unit="v100"))
    with pytest.raises(hu.Error, match="b200 does not multiply f4e2m1; .* f8e4m3fn, f8e5m2"):
        value_of(
            hu.scaled_matmul, x.astype(hu.f4e2m1), x.astype(hu.f4e2m1), numerics=hu.Emulated(unit="b200")
        )
    with pytest.raises(hu.Error, match=", ".join(get_args(Unit))):
        value_of(hu.matmul, x, x, numerics=hu.Emulated(unit="tpu"))


def test_the_settings_pickle_and_print():
    numerics = hu.Emulated(unit="h100", operands="bf16", accumulator="f32", addend="first", restart=128)
    assert pickle.loads(pickle.dumps(numerics)) == numerics
    assert eval(repr(numerics), vars(hu)) == numerics
