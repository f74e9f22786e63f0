"""Composites that are one operation where a sequence of steps would overflow, cancel or lose a slope."""

import inspect
import itertools
import math

import mpmath
import numpy as np
import pytest

import halfulp as hu

mpmath.mp.prec = 200


def evaluated(function, *arrays, seed=None):
    """The value, and the gradients under a cotangent of ones."""
    tape = hu.Tape()
    leaves = [tape.parameter(f"x{i}", array) for i, array in enumerate(arrays)]
    y = function(*leaves)
    run = tape.seal().run()
    gradients = run.vjp(y, np.ones(y.shape, y.dtype) if seed is None else seed)
    return run[y], *(gradients[leaf] for leaf in leaves)


def exactly(function, *arrays):
    return np.array(
        [float(function(*map(mpmath.mpf, map(float, each)))) for each in zip(*arrays, strict=True)]
    )


def test_attention_does_not_round_its_scores():
    # The scores are 12,800 and 12,480, from products past the largest f16.
    q = np.full((1, 64), 40, "f2")
    y, *gradients = evaluated(hu.attention, q, np.concatenate([q, q - 1]), np.float16([[1], [5]]))
    assert y.tolist() == [[1]]
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_attention_is_rounded_once(dtype):
    generator = np.random.default_rng(0)
    q, k, v = (hu.array(3 * generator.standard_normal((4, 6)), dtype) for _ in range(3))
    y = evaluated(lambda *x: hu.attention(*x, causal=True, softcap=5), q, k, v)[0]
    q, k, v = (mpmath.matrix(x.astype("f8").tolist()) for x in (q, k, v))
    scores = (q * k.T).apply(lambda s: mpmath.exp(5 * mpmath.tanh(s / mpmath.sqrt(6) / 5)))
    right = [
        [float(sum(scores[i, j] * v[j, e] for j in range(i + 1)) / sum(scores[i, : i + 1])) for e in range(6)]
        for i in range(4)
    ]
    assert y.tolist() == hu.array(np.array(right), dtype).tolist()


def test_a_scaled_product_and_an_einsum_do_not_overflow_on_the_way():
    a = np.full((1, 64), 40, "f2")
    assert evaluated(lambda a, b: hu.scaled_matmul_add(a, b, alpha=0.125), a, a.T)[0].tolist() == [[12800]]
    eighth = np.float16([0.125])
    assert evaluated(lambda *x: hu.einsum("ij,jk,k->i", *x), a, a.T, eighth)[0].tolist() == [12800]


def test_an_addend_times_zero_is_not_read():
    one, nan = np.ones((1, 1), "f4"), np.full((1, 1), np.nan, "f4")
    assert evaluated(lambda *x: hu.scaled_matmul_add(*x, alpha=2, beta=0), one, one, nan)[0] == 2


def normalised(row, eps, centre):
    row = [x - sum(row) / len(row) for x in row] if centre else row
    return [x / mpmath.sqrt(sum(x * x for x in row) / len(row) + eps) for x in row]


NORMS = {
    "rms_norm": lambda x, eps: hu.rms_norm(x, eps=eps),
    "layer_norm": lambda x, eps: hu.layer_norm(x, eps=eps),
    "group_norm": lambda x, eps: hu.group_norm(x.reshape(1, -1), 1, eps=eps).reshape(-1),
    "batch_norm": lambda x, eps: hu.batch_norm(x.reshape(-1, 1), eps=eps).reshape(-1),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(
    ("row", "eps"),
    [
        ([1e200, -3e200, 2.5e199], 1e-5),
        ([1.7e308, -1.7e308, -1.6e308], 1e-5),
        ([1e150, -1e150, 1e-150], 1e-5),
        ([1e-200, 3e-200, -2e-201], 0.0),
        ([1e-200, 3e-200, -2e-201], 1e-5),
    ],
)
def test_f64_norms_hold_over_the_whole_range(name, row, eps):
    seed = np.array([0.5, 2, -1])
    y, gradient = evaluated(lambda x: NORMS[name](x, eps), np.array(row), seed=seed)
    with mpmath.workprec(2400):
        point, centre = list(map(mpmath.mpf, row)), name != "rms_norm"
        right, step = normalised(point, eps, centre), max(map(abs, point)) * mpmath.mpf(2) ** -200
        moved = [
            normalised([x + step * (i == j) for j, x in enumerate(point)], eps, centre) for i in range(3)
        ]
        slopes = np.array([float(mpmath.fdot(seed, np.subtract(each, right)) / step) for each in moved])
    np.testing.assert_allclose(y, list(map(float, right)), 1e-14)
    np.testing.assert_allclose(gradient, slopes, 0, 1e-13 * abs(slopes).max())


def test_eps_counts_in_a_row_of_equal_huge_values():
    y, gradient = evaluated(
        lambda x: hu.layer_norm(x, eps=2.0**-80), np.full(2, 1e308), seed=np.array([1.0, -1])
    )
    assert (y.tolist(), gradient.tolist()) == ([0, 0], [2.0**40, -(2.0**40)])


def test_running_statistics_far_from_the_value():
    x, mean, variance = np.array([[1.5e308]]), np.array([-1.5e308]), np.array([16.0])
    assert evaluated(lambda *x: hu.batch_norm_inference(*x, eps=0), x, mean, variance)[0] == 0.75e308


@pytest.mark.parametrize(("dtype", "size"), [("f2", 300), ("f4", 3e38), ("f8", 1.5e308), ("f8", 5e-324)])
def test_standard_deviation_squares_nothing_out_of_range(dtype, size):
    x = np.array([size, -size], dtype)
    y, gradient = evaluated(hu.standard_deviation, x)
    assert y == x[0]
    np.testing.assert_allclose(gradient, [0.5, -0.5], 1e-15)


def test_slopes_where_a_decomposition_gives_nan():
    assert evaluated(hu.standard_deviation, np.float32([2, 2]))[1].tolist() == [0, 0]
    for activation in (hu.elu, hu.celu, hu.mish, hu.hard_swish, hu.scaled_softplus):
        assert evaluated(activation, np.float32([710, 3e38]))[1].tolist() == [1, 1]


def test_prefix_products_survive_stretches_that_overflow():
    there_and_back = np.float32([2.0**-100] * 16 + [2.0**100] * 17)
    assert evaluated(lambda x: hu.cumprod(x, 0), there_and_back)[0][-2:].tolist() == [1, 2.0**100]
    assert not evaluated(lambda x: hu.cumprod(x, 0), np.float32([0] + [2] * 3000))[0].any()


def test_prefix_products_have_slopes_at_zeros():
    y, gradient = evaluated(lambda x: hu.cumprod(x, 0), np.float32([2, 0, 3, 0, 5]))
    assert (y.tolist(), gradient.tolist()) == ([2, 0, 0, 0, 0], [1, 8, 0, 0, 0])


def gamma_points(dtype):
    generator = np.random.default_rng(1)
    near_zeros = [np.nextafter(np.array(zero, dtype), side) for zero in (1, 2) for side in (0, 3)]
    spread = [generator.uniform(0, 4, 150), 10 ** generator.uniform(-30, 30, 100)]
    return np.concatenate([near_zeros, [0.5, 1.5, 2**26], *spread]).astype(dtype)


def log_gamma(x):
    return mpmath.log(abs(mpmath.gamma(x)))


def test_lgamma_and_its_slope_are_correctly_rounded_in_f32():
    x = np.concatenate([gamma_points("f4"), np.random.default_rng(2).uniform(-40, 0, 100).astype("f4")])
    y, slope = evaluated(hu.lgamma, x)
    np.testing.assert_array_equal(y, exactly(log_gamma, x).astype("f4"))
    np.testing.assert_array_equal(slope, exactly(mpmath.digamma, x).astype("f4"))


def test_lgamma_keeps_its_relative_accuracy_in_f64():
    x = np.concatenate([gamma_points("f8"), [1e305, 5e-324, -1e-310]])
    np.testing.assert_allclose(evaluated(hu.lgamma, x)[0], exactly(log_gamma, x), 1e-14)


def test_the_slope_of_digamma_in_f64():
    x = np.array([0.3, -1.2, 2.1, 21.5, 1e-8])
    np.testing.assert_allclose(evaluated(hu.digamma, x)[1], exactly(lambda a: mpmath.psi(1, a), x), 1e-14)


def test_lgamma_at_its_zeros_and_poles():
    x = np.float32([1, 2, 0, -0.0, -1, -3e38, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(evaluated(hu.lgamma, x)[0], [0, 0, *[np.inf] * 6, np.nan])


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("erfcx", [math.inf, 1, 0]),
        ("log_ndtr", [-math.inf, -math.log(2), 0]),
        ("i0", [math.inf, 1, math.inf]),
        ("i1", [-math.inf, 0, math.inf]),
        ("i0e", [0, 1, 0]),
        ("i1e", [0, 0, 0]),
        ("sinc", [0, 1, 0]),
    ],
)
def test_special_functions_at_zero_and_the_infinities(name, limits):
    y = evaluated(getattr(hu, name), np.array([-math.inf, 0, math.inf, math.nan]))[0]
    np.testing.assert_allclose(y, [*limits, math.nan], 1e-15)


def test_sinc_keeps_its_relative_accuracy_in_f64_beside_its_zeros():
    x = np.array([1 + 2**-40, 1 - 2**-53, -3 - 2**-30, 0.5, 1e15 + 0.25, 7, 1e300])
    y, slope = evaluated(hu.sinc, x)
    np.testing.assert_allclose(y, exactly(mpmath.sincpi, x), 1e-15)
    np.testing.assert_allclose(slope, exactly(lambda x: (mpmath.cospi(x) - mpmath.sincpi(x)) / x, x), 1e-14)


def test_sinc_is_correctly_rounded_in_f32_beside_its_zeros():
    x = np.float32([1 + 2**-23, -3 - 2**-22, 2**-11, 1000.25, 7, 3e38])
    np.testing.assert_array_equal(evaluated(hu.sinc, x)[0], exactly(mpmath.sincpi, x).astype("f4"))


@pytest.mark.parametrize(("dtype", "error"), [("f4", 0), ("f8", 5e-16)])
def test_logit_and_its_slope(dtype, error):
    near = np.nextafter(np.array([0.5, 0.5, 1], dtype), np.array([0, 1, 0], dtype))
    p = np.concatenate([near, [1e-30, 0.25, 0.5, 0.75], np.random.default_rng(4).random(200)]).astype(dtype)
    y, slope = evaluated(hu.logit, p)
    np.testing.assert_allclose(y, exactly(lambda a: mpmath.log(a / (1 - a)), p).astype(dtype), error)
    np.testing.assert_allclose(slope, exactly(lambda a: 1 / (a - a * a), p).astype(dtype), error)
    ends = evaluated(hu.logit, np.array([0, 1, -0.5, 2], dtype))[0]
    np.testing.assert_array_equal(ends, [-np.inf, np.inf, np.nan, np.nan])


@pytest.mark.parametrize("backend", ["torch", "jax", "onnxruntime"])
def test_a_backend_runs_a_composite_that_its_adapter_does_not_name(backend):
    tape, p = hu.Tape(), np.float32([0.01, 0.4, 0.5, 0.9])
    tape.output(hu.logit(tape.input("p", p.shape)), "y")
    y = hu.backends.run(backend, tape.seal(), {"p": p})["y"]
    np.testing.assert_allclose(y, exactly(lambda a: mpmath.log(a / (1 - a)), p), 1e-6)


def test_prefix_products_of_integers_wrap():
    tape = hu.Tape()
    y = hu.cumprod(tape.constant(np.int8([3, 5, 9, -1])), exclusive=True)
    assert tape.seal().run()[y].tolist() == [1, 3, 15, 135 - 256]


@pytest.mark.parametrize("name", ["atan2", "hypot", "logaddexp"])
def test_functions_of_two_operands_at_special_values(name):
    sizes = [0.0, 5e-324, 1e-200, 0.75, 3.0, 1e200, 1e308, math.inf]
    a, b = np.array(list(itertools.product([*sizes, *(-x for x in sizes), math.nan], repeat=2))).T
    y = evaluated(getattr(hu, name), a, b)[0]
    with np.errstate(all="ignore"):
        right = getattr(np, name.replace("atan", "arctan"))(a, b)
    np.testing.assert_allclose(y, right, 1e-15)
    if name == "atan2":
        np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(right[y == 0]))


def test_slopes_of_atan2_and_hypot_far_from_one():
    for size in (1e-200, 1e200):
        a, b = np.array([3 * size]), np.array([4 * size])
        np.testing.assert_allclose(evaluated(hu.hypot, a, b)[1:], [[0.6], [0.8]], 1e-15)
        np.testing.assert_allclose(evaluated(hu.atan2, a, b)[1:], [[0.16 / size], [-0.12 / size]], 1e-15)


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "error", "message"),
    [
        ("eluu", 1, {}, hu.UsageError, "no operation"),
        ("elu", 1, {"beta": 1}, hu.UsageError, r"it has \[alpha, scale, input_scale\]"),
        ("elu", 2, {}, hu.ShapeError, "takes 1 operands"),
        ("cumprod", 1, {"axis": 0.5}, hu.DTypeError, "axis must be an integer"),
        ("mse_loss", 2, {"reduction": 3}, hu.RangeError, "use one of none, mean, sum"),
    ],
)
def test_apply_refuses_what_a_composite_does_not_take(name, operands, attributes, error, message):
    x = hu.Tape().input("x", (2,))
    with pytest.raises(error, match=message):
        hu.apply(name, *[x] * operands, **attributes)


def test_f64_means_do_not_overflow_in_their_sums():
    assert evaluated(lambda x: hu.avg_pool(x, 2), np.full((1, 1, 2), 1.5e308))[0] == 1.5e308
    loss, gradient = evaluated(lambda x: hu.mse_loss(x, 0), np.array([2.0**512, 0, 0, 0]))
    assert (loss, gradient.tolist()) == (2.0**1022, [2.0**511, 0, 0, 0])


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_backend_does_not_take_a_recipe_for_the_built_in_of_its_name(backend):
    tape = hu.Tape()
    x = tape.input("x", (3,))
    tape.output(hu.Recipe("silu", lambda x: 2 * x)(x), "own")
    tape.output(hu.silu(x), "built_in")
    network = tape.seal()
    assert [network.is_builtin(network.node(name)) for name in ("own", "built_in")] == [False, True]
    results = hu.backends.run(backend, network, {"x": np.float32([1, 2, 3])})
    assert results["own"].tolist() == [2, 4, 6]


SMOOTH = """softplus log_sigmoid swish elu celu hard_sigmoid hard_swish mish softsign atan2 hypot logaddexp
    lgamma digamma standard_deviation cumprod logcumsumexp scaled_matmul_add attention layer_norm""".split()


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(("dtype", "error"), [("f64", 1e-9), ("f32", 1e-3), ("bf16", 0.1)])
def test_a_recipes_guards_do_not_hide_a_fault_from_check(name, dtype, error):
    function, generator, tape = getattr(hu, name), np.random.default_rng(3), hu.Tape()
    needed = [
        key for key, each in inspect.signature(function).parameters.items() if each.default is each.empty
    ]
    inputs = {key: hu.array(generator.uniform(0.1, 0.9, (2, 8, 8)), dtype) for key in needed}
    y = tape.output(function(*(tape.input(key, default=x) for key, x in inputs.items())), "out")
    network, seed = tape.seal(), hu.array(generator.standard_normal(y.shape), dtype)
    run = network.run()
    right = {"out": run["out"], f"grad/{needed[0]}": run.vjp("out", seed)[needed[0]]}
    for key, tensor in right.items():
        dump = {**right, key: hu.array(tensor.astype("f8") * (1 + error), dtype)}
        assert hu.check(network, inputs, dump, grad="out", cotangent=seed).verdict in (
            "wrong",
            "imprecise",
        ), key
