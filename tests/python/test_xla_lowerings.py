"""The lowerings of XLA's operations, through StableHLO, against XLA's own results."""

import functools
import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from bench import stablehlo as suite
from jax import lax

import halfulp as hu
from halfulp.arrays import is_floating

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_64_bits():
    with jax.enable_x64():
        yield


def whole(*shape, low=-4, high=5, dtype=np.float32):
    """Sums and products of these are exact in any order."""
    return RANDOM.integers(low, high, shape).astype(dtype)


def ours(text, *arguments):
    return list(hu.load(text).run(arguments).outputs.values())


def assert_as_xla(function, *arguments, rtol=0.0):
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    compiled = lowered.compile({"xla_backend_optimization_level": 0})
    expected = map(np.asarray, jax.tree.leaves(compiled(*arguments)))
    model = hu.load(lowered)
    for at, (found, wanted) in enumerate(zip(model.run(arguments).outputs.values(), expected, strict=True)):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), at
        if not is_floating(wanted.dtype):
            np.testing.assert_array_equal(found, wanted, err_msg=f"result {at}")
            continue
        np.testing.assert_allclose(
            found.astype(float), wanted.astype(float), rtol, rtol, err_msg=f"result {at}"
        )
    return model


def assert_gradients_as_xla(function, *arguments):
    """Those that JAX lowers take the transposed form of each operation. halfulp's own must equal them."""

    def weighted(*given):
        results = jax.tree.leaves(function(*given))
        weights = [np.arange(x.size, dtype=x.dtype).reshape(x.shape) % 3 + 1 + 2**-10 for x in results]
        return sum(
            jnp.where(jnp.isfinite(x), x * w, 0).sum() for x, w in zip(results, weights, strict=True)
        ), results

    both = jax.value_and_grad(weighted, range(len(arguments)), has_aux=True)
    arguments = [each.astype(np.float64) for each in arguments]
    model = assert_as_xla(both, *arguments)
    run = model.run(arguments)
    gradients = run.backward("output_0.0")
    for at, name in enumerate(model.input_names):
        np.testing.assert_array_equal(gradients[name], run[f"output_1.{at}"])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.uint64])
def test_integers_at_their_limits(dtype):
    limits = np.iinfo(dtype)
    values = np.array(
        [limits.min, limits.max, limits.max // 3, 0, 1, 2, 7, limits.bits, limits.bits - 1], dtype
    )
    a, b = np.meshgrid(*[np.concatenate([values, ~values])] * 2)
    binary = (
        lax.div,
        lax.rem,
        lax.shift_left,
        lax.shift_right_logical,
        lax.shift_right_arithmetic,
        lax.mulhi,
    )
    unary = (lax.population_count, lax.clz, lax.sign, lax.neg, lambda x: x**3, lambda x: x.astype(jnp.int32))
    assert_as_xla(lambda a, b: [f(a, b) for f in binary] + [f(a) for f in unary], a, b)


@pytest.mark.parametrize("dtype", [hu.f64, hu.f32, hu.f16, hu.bf16, hu.f8e4m3fn, hu.f8e5m2fnuz])
def test_the_bits_of_floats_are_numpys(dtype):
    holder, info = np.dtype(f"u{dtype.itemsize}"), ml_dtypes.finfo(dtype)
    binades = np.arange(2 ** (info.bits - info.nmant), dtype=holder) << holder.type(info.nmant)
    bits = np.concatenate([binades, binades + 1, binades - 1, RANDOM.integers(0, 2**info.bits, 500, holder)])
    with np.errstate(invalid="ignore"):
        bits = bits[~np.isnan(bits.view(dtype))]
    x = bits.view(dtype)

    def function(x, bits):
        cast = lax.bitcast_convert_type
        return cast(x, holder), cast(bits, dtype), cast(x, np.uint8), cast(cast(bits, np.int8), dtype)

    found = ours(jax.jit(function).lower(x, bits), x, bits)
    assert {each.tobytes() for each in found} == {bits.tobytes()}
    if info.bits > 8:
        toward = RANDOM.permutation(x)
        with np.errstate(all="ignore"):
            wanted = np.nextafter(x, toward)
        np.testing.assert_array_equal(
            ours(jax.jit(lax.nextafter).lower(x, toward), x, toward)[0].view(holder), wanted.view(holder)
        )


def test_roundings_and_conversions():
    x = np.concatenate(
        [np.arange(-6, 7) / 2, [0.49999997, 1 + 2**-8, 1 + 3 * 2**-8, 65520, 3e-5, 3e38, np.inf, np.nan]]
    )
    formats = [(8, 7), (5, 10), (4, 3), (8, 0), (11, 52)]

    def function(x):
        converted = [x.astype(each) for each in (jnp.int8, jnp.uint32, bool, jnp.bfloat16, jnp.int4)]
        return (
            lax.round(x),
            jnp.round(x),
            jnp.signbit(x),
            converted,
            [lax.reduce_precision(x, *each) for each in formats],
        )

    assert_as_xla(function, x.astype(np.float32))


def test_gradients_at_kinks_and_through_roundings_are_jaxs():
    def function(x):
        return (
            lax.clamp(-1.0, x, 2.0),
            jnp.clip(x, -1, 2),
            abs(x),
            jax.nn.relu6(2 * x),
            lax.reduce_precision(x, 5, 3),
        )

    assert_gradients_as_xla(function, np.arange(-4, 5))


def test_special_functions():
    functions = [
        lax.erfc,
        lax.lgamma,
        lax.digamma,
        lax.bessel_i1e,
        lax.cbrt,
        lax.atanh,
        lax.tan,
        lax.logistic,
    ]
    functions += [
        functools.partial(lax.polygamma, 2.0),
        functools.partial(lax.igamma, 2.5),
        lambda x: lax.atan2(x, -x),
    ]
    assert_as_xla(lambda x: [f(x) for f in functions], RANDOM.uniform(0.1, 0.9, 5), rtol=1e-12)


def test_a_product_is_rounded_once_to_its_preferred_type():
    # In f32 or f64 the sum would be a tie of bf16, and so round down.
    a, b = np.array([1, 2**-8, 2**-80], np.float32), np.ones(3, np.float32)
    (narrow,) = ours(jax.jit(functools.partial(lax.dot, preferred_element_type=hu.bf16)).lower(a, b), a, b)
    assert Fraction(float(narrow)) == 1 + Fraction(1, 2**7)
    a, b = np.array([1, 2**-20], hu.bf16), np.ones(2, hu.bf16)
    assert ours(jax.jit(functools.partial(lax.dot, preferred_element_type=hu.f32)).lower(a, b), a, b) == [
        1 + 2**-20
    ]


def test_the_algorithm_of_a_product_rounds_its_operands():
    a = np.array([1 + 2**-12, 1], np.float32)
    assert ours(jax.jit(functools.partial(jnp.dot, precision="BF16_BF16_F32")).lower(a, a), a, a) == [2]


def test_products():
    def function(a, b):
        numbers = (((3, 0), (1, 2)), ((1,), (3,)))
        small = [
            lax.dot_general(a.astype("int8"), b.astype("int8"), numbers, preferred_element_type=each)
            for each in ("int8", "int32")
        ]
        return lax.dot_general(a, b, numbers), small, jnp.dot(a[0, 0] > 0, b[0, ..., 0] > 3), jnp.outer(a, b)

    assert_as_xla(function, whole(2, 3, 4, 5, low=1), whole(6, 5, 2, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"window_strides": (2, 1), "padding": ((1, 2), (-1, 0)), "rhs_dilation": (1, 2)},
        {
            "window_strides": (1, 1),
            "padding": ((3, -1), (0, 4)),
            "lhs_dilation": (2, 3),
            "feature_group_count": 2,
        },
        {
            "window_strides": (2, 2),
            "padding": ((0, 0), (1, 1)),
            "lhs_dilation": (2, 1),
            "batch_group_count": 2,
        },
    ],
)
def test_convolutions_and_their_transposes(options):
    convolve = functools.partial(
        lax.conv_general_dilated, dimension_numbers=("HNWC", "OWHI", "CHNW"), **options
    )
    assert_gradients_as_xla(
        convolve,
        whole(5, 2, 6, 4),
        whole(6, 2, 3, 4 // options.get("feature_group_count", 1)),
    )


def test_gathers_clamp_and_scatters_drop():
    indices = np.array([[[0, 1], [3, 9]], [[-1, 2], [0, 1]], [[2, 0], [1, 3]]])
    numbers = [
        (lax.GatherDimensionNumbers((0, 2, 4), (0,), (2, 0)), (1, 2, 2, 5)),
        (lax.GatherDimensionNumbers((2, 3), (3,), (3, 0), (1,), (0,)), (2, 1, 4, 1)),
    ]

    def gathers(x):
        return [lax.gather(x, indices, *each, mode=mode) for each in numbers for mode in ("clip", "fill")], x[
            :, indices[..., 0] % 3
        ]

    assert_gradients_as_xla(gathers, whole(4, 3, 4, 5))

    def scatters(x, rows, updates):
        at = x.at[rows, 1:3]
        unique = x.at[rows[1:], 1:3].apply(lambda old: old * old + 1)
        return (
            at.add(updates),
            at.subtract(updates),
            at.mul(updates),
            at.min(updates),
            at.set(updates),
            unique,
            at.apply(jnp.square),
        )

    assert_as_xla(scatters, whole(4, 3, 2), np.array([1, 3, 7, 1]), whole(4, 2, 2))


def test_slices_at_computed_places_clamp():
    def function(x, update, places):
        starts = [(places[at], places[at + 1]) for at in range(3)]
        slices = [lax.dynamic_slice(x, each, (2, 3), allow_negative_indices=False) for each in starts]
        updated = [lax.dynamic_update_slice(x, update, each, allow_negative_indices=False) for each in starts]
        return slices, updated, lax.pad(x, update[0, 0], [(-2, 1, 1), (1, -1, 2)]), x[::-2, 1::2]

    assert_as_xla(function, whole(4, 5), whole(2, 3), np.array([-3, 1, 9, 2]))


def test_reductions_and_windows():
    def function(x):
        window = ((2, 3), (2, 1), ((1, 0), (2, 1)))
        pools = [
            lax.reduce_window(x, *each, *window)
            for each in ((-jnp.inf, lax.max), (jnp.inf, lax.min), (0.0, lax.add))
        ]
        return pools, [scan(x, 1, reverse) for scan in (lax.cumsum, lax.cumprod) for reverse in (False, True)]

    assert_gradients_as_xla(function, whole(5, 6, low=-2, high=3))

    def others(x):
        dilated = lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (1, 1), ((3, 0), (0, 1)), (2, 1), (1, 2))
        own = lax.reduce(
            (x, x.astype(int)), (np.float32(3), 0), lambda a, b: (a[0] + b[0], a[1] ^ b[1]), (0,)
        )
        extremes = x.argmax(0), x.argmin(1), (x > 0).argmax(1), jnp.where(x == 1, jnp.nan, x).argmin(0)
        return dilated, own, extremes, lax.cummax(x, 0, True), lax.cummin(x, 1), (x > 0).any(1), x[:0].sum(0)

    assert_as_xla(others, whole(5, 7))


def test_an_argmax_is_one_operation():
    network = hu.load(jax.jit(functools.partial(jnp.argmax, axis=1)).lower(whole(3, 1000))).network
    assert "argmax" in [node.operation for node in network.nodes] and len(network.nodes) < 20


def test_sorts():
    x = np.where(whole(3, 11) > 3, np.nan, whole(3, 11) * whole(3, 11, low=-1, high=2))
    function = lambda x, y: (jnp.argsort(x, 0), lax.sort((y, x, x + y), num_keys=2), lax.top_k(y, 3))  # noqa: E731
    assert_as_xla(function, x, whole(3, 11, low=1))
    network = hu.load(jax.jit(function).lower(x, x)).network
    assert [node.operation for node in network.nodes].count("argsort") == 4


def handwritten(body, arguments, *results):
    names = ", ".join(f"%y{at}" for at in range(len(results)))
    types = ", ".join(results)
    return f"func.func @main({arguments}) -> ({types}) {{ {body}\n return {names} : {types} }}"


@pytest.mark.parametrize("count", [1, 2, 13, 32])
def test_a_sort_by_any_comparator_is_stable(count):
    vector = f"tensor<{count}xi32>"
    body = f"""%three = stablehlo.constant dense<3> : tensor<i32>
      %y0 = "stablehlo.sort"(%x) ({{ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %p = stablehlo.remainder %a, %three : tensor<i32>
        %q = stablehlo.remainder %b, %three : tensor<i32>
        %r = stablehlo.compare GT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %r : tensor<i1> }}) : ({vector}) -> {vector}"""
    x = whole(count, low=0, high=100, dtype=np.int32)
    assert ours(handwritten(body, f"%x: {vector}", vector), x)[0].tolist() == sorted(
        x, key=lambda each: -(each % 3)
    )


def test_operations_that_jax_does_not_write():
    matrix, vector = "tensor<4x3xf64>", "tensor<3xf64>"
    norm = "{epsilon = 0.25 : f32, feature_index = 1}"
    body = f"""%y0, %mean, %variance = "stablehlo.batch_norm_training"(%x, %w, %w) {norm}
        : ({matrix}, {vector}, {vector}) -> ({matrix}, {vector}, {vector})
      %y1 = "stablehlo.batch_norm_inference"(%x, %w, %w, %mean, %variance) {norm}
        : ({matrix}, {vector}, {vector}, {vector}, {vector}) -> {matrix}
      %y2, %y3, %offset = "stablehlo.batch_norm_grad"(%x, %w, %mean, %variance, %g) {norm}
        : ({matrix}, {vector}, {vector}, {vector}, {matrix}) -> ({matrix}, {vector}, {vector})
      %pair = stablehlo.tuple %x, %w : tuple<{matrix}, {vector}>
      %second = stablehlo.get_tuple_element %pair[1] : (tuple<{matrix}, {vector}>) -> {vector}
      %sum = chlo.broadcast_add %x, %second {{broadcast_dimensions = array<i64: 1>}}
        : ({matrix}, {vector}) -> {matrix}
      %y4 = "stablehlo.map"(%sum, %g) ({{ ^bb0(%a: tensor<f64>, %b: tensor<f64>):
        %c = stablehlo.multiply %a, %b : tensor<f64>
        stablehlo.return %c : tensor<f64> }}) {{dimensions = array<i64: 0, 1>}}
        : ({matrix}, {matrix}) -> {matrix}
      %rows = stablehlo.constant dense<[2, 0, 1, 1]> : tensor<4xi32>
      %y5 = "stablehlo.torch_index_select"(%x, %rows) {{dim = 1, batch_dims = 1}}
        : ({matrix}, tensor<4xi32>) -> tensor<4xf64>
      %y6 = stablehlo.dot %x, %w : ({matrix}, {vector}) -> tensor<4xf64>"""
    text = handwritten(
        body,
        f"%x: {matrix}, %w: {vector}, %g: {matrix}",
        *[matrix] * 3,
        vector,
        matrix,
        *["tensor<4xf64>"] * 2,
    )
    x, w, g = (RANDOM.standard_normal(shape) for shape in ((4, 3), 3, (4, 3)))
    normal, pull = jax.vjp(
        jax.jit(lambda x, scale: (x - x.mean(0)) / jnp.sqrt(x.var(0) + 0.25) * scale + w), x, w
    )
    expected = [normal, normal, *pull(g), (x + w) * g, x[range(4), [2, 0, 1, 1]], x @ w]
    for found, wanted in zip(ours(text, x, w, g), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12)


def test_linear_algebra():
    def function(a, b):
        solves = [
            lax.linalg.triangular_solve(
                a, b, left_side=left, lower=lower, transpose_a=flipped, unit_diagonal=left != lower
            )
            for left, lower, flipped in itertools.product((False, True), repeat=3)
        ]
        return (
            solves,
            jnp.linalg.cholesky(a @ a.mT),
            jnp.linalg.cholesky(-a @ a.mT),
            jnp.linalg.solve(a, b),
            jnp.linalg.slogdet(a),
        )

    assert_as_xla(
        function,
        RANDOM.standard_normal((2, 4, 4)) + 3 * np.eye(4),
        RANDOM.standard_normal((2, 4, 4)),
        rtol=1e-11,
    )


def test_random_numbers():
    def function(state):
        algorithms = (
            lax.RandomAlgorithm.RNG_THREE_FRY,
            lax.RandomAlgorithm.RNG_PHILOX,
            lax.RandomAlgorithm.RNG_DEFAULT,
        )
        forms = [((3, 5), np.uint32), ((3, 4), np.uint8), ((5,), np.uint64)]
        bits = [lax.rng_bit_generator(state, *form, algorithm) for algorithm in algorithms for form in forms]
        return bits, jax.random.uniform(jax.random.wrap_key_data(state[:2]), (7,), np.float32)

    assert_as_xla(function, np.array([1, 2**31 + 5, 2**32 - 2, 2**32 - 1], np.uint32))


def test_a_convolution_is_rounded_straight_to_a_narrower_result():
    def narrowed(function, *arguments):
        shape = "x".join(map(str, jax.eval_shape(function, *arguments).shape))
        text = jax.jit(function).lower(*arguments).as_text().replace(f"<{shape}xf32>", f"<{shape}xbf16>")
        return ours(text, *arguments)[0]

    past_a_tie = np.array([[[1, 2**-8, 2**-60]]], np.float32)
    valid = functools.partial(lax.conv, window_strides=[1], padding="VALID")
    assert narrowed(valid, past_a_tie, np.ones_like(past_a_tie)).item() == 1 + 2**-7

    def general(x, filter):
        return lax.conv_general_dilated(x, filter, (2, 1), [(1, 2), (-1, 1)], (1, 2), (2, 1), None, 2)

    arguments = whole(2, 4, 7, 5), whole(6, 2, 2, 3)
    np.testing.assert_array_equal(narrowed(general, *arguments), general(*arguments).astype(hu.bf16))


def test_the_suite_passes_no_program_of_which_it_skipped_a_check():
    def check(a, b):
        return f"stablehlo.custom_call @check.expect_eq({a}, {b}) : (tensor<f32>, tensor<f32>) -> ()\n"

    numbers = "".join(f"%y{at} = stablehlo.constant dense<{at}.0> : tensor<f32>\n" for at in range(2))
    inner = f"\nfunc.func private @inner() {{\n{numbers}{check('%y0', '%y1')}return\n}}"
    main = handwritten(f"{numbers}{check('%y0', '%y0')}func.call @inner() : () -> ()", "", "tensor<f32>")
    assert suite.outcome("p", (main + inner).encode())[0] == suite.REFUSED


def test_the_suite_tells_a_less_accurate_expected_value_from_a_wrong_one(tmp_path, capsys):
    def program(expected, step="stablehlo.dot %a, %b : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>"):
        body = f"""%a = stablehlo.constant dense<[1.0, 1.0e-6, -0.99]> : tensor<3xf32>
          %b = stablehlo.constant dense<1.0> : tensor<3xf32>
          %e = stablehlo.constant dense<{float(expected):.9e}> : tensor<f32>
          %y0 = {step}
          stablehlo.custom_call @check.expect_close(%y0, %e) : (tensor<f32>, tensor<f32>) -> ()"""
        return handwritten(body, "", "tensor<f32>")

    a = np.array([1, 1e-6, -0.99], np.float32)
    programs = {
        suite.PASSED: program(a.astype(float).sum()),
        suite.LESS_ACCURATE: program(a[0] + a[1] + a[2]),
        suite.FAILED: program(0.0101),
        suite.REFUSED: program(0, "stablehlo.custom_call @mine(%a) : (tensor<3xf32>) -> tensor<f32>"),
    }
    for at, (verdict, text) in enumerate(programs.items()):
        assert suite.outcome("p", text.encode())[0] == verdict
        (tmp_path / f"{at}.mlir").write_text(text)
    assert suite.main([str(tmp_path)]) == 1
    assert (
        "3.mlir: refused: has what halfulp cannot import: stablehlo.custom_call @mine"
        in capsys.readouterr().out
    )
