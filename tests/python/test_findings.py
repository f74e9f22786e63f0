"""What campaigns found in PyTorch, JAX and onnxruntime, each as a minimal case that mpmath confirms."""

import math
from typing import NamedTuple

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

import halfulp as hu

INF, NAN = math.inf, math.nan


class Case(NamedTuple):
    backends: str
    dtype: str
    x: list
    function: object
    #: The first element of the result, from the elements of x.
    definition: object
    #: Whether to compare that element's gradient by x[0] instead.
    gradient: bool = False


def standardised(*x):
    mean = mp.fsum(x) / len(x)
    return (x[0] - mean) / mp.sqrt(mp.fsum((each - mean) ** 2 for each in x) / len(x) + mp.mpf(1e-5))


def logsumexp(*x):
    return mp.log(mp.fsum(map(mp.exp, x)))


def gelu_tanh(a):
    return a / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (a + mp.mpf("0.044715") * a**3)))


def silu(a):
    return a / (1 + mp.exp(-a))


def image(x):
    return x[None, None]


def scattered(kind, base, updates):
    return hu.scatter_reduce(kind, base, [0] * updates.shape[0], updates, 0)


def product(*x):
    return mp.fprod(x)


def least(a, b):
    return (a + b - abs(a - b)) / 2


CASES = {
    "rms_norm overflows": Case(
        "torch jax", "f32", [2e19, 0], hu.rms_norm, lambda a, b: a / mp.sqrt(a * a / 2 + 1e-6)
    ),
    "layer_norm overflows": Case("torch jax", "f32", [4e19, 0], hu.layer_norm, standardised),
    "group_norm overflows": Case(
        "torch jax", "f32", [4e19, 0], lambda x: hu.group_norm(image(x), 1), standardised
    ),
    "batch_norm overflows": Case(
        "torch jax", "f32", [4e19, 0], lambda x: hu.batch_norm(x[:, None]), standardised
    ),
    "conv overflows": Case(
        "torch jax onnxruntime",
        "f32",
        [1e20, 1e20],
        lambda x: hu.conv(image(x), image(x * [1, -1])),
        lambda a, b: a * a - b * b,
    ),
    "prod underflows": Case("torch jax onnxruntime", "f32", [1e-30, 1e-30, 1e30], hu.prod, product),
    "div slope overflows": Case(
        "torch", "f32", [1e-4], lambda x: 2.0**112 / x * 2.0**-20, lambda a: 2**92 / a, True
    ),
    "scatter product slope": Case(
        "torch", "f32", [1e-30, 1e-30], lambda x: scattered("prod", x.constant([1]), x), product, True
    ),
    "scatter minimum slope cancels": Case(
        "jax",
        "f32",
        [1],
        lambda x: scattered("min", x, x.constant([2.0**-30])) * x,
        lambda a: least(a, 2**-30) * a,
        True,
    ),
    "log_softmax slope": Case(
        "torch jax", "bf16", [4, -2], hu.log_softmax, lambda a, b: a - logsumexp(a, b), True
    ),
    "cross_entropy slope": Case(
        "torch",
        "bf16",
        [4, -2],
        lambda x: hu.cross_entropy(x[None], [[1.0, 0.0]]),
        lambda a, b: logsumexp(a, b) - a,
        True,
    ),
    "group_norm slope": Case(
        "torch", "f16", [1, -1.5], lambda x: hu.group_norm(x[None], 1), standardised, True
    ),
    "entropy slope": Case(
        "torch",
        "f16",
        [0.5225],
        lambda x: hu.binary_cross_entropy(x, x),
        lambda a: -a * mp.log(a) - (1 - a) * mp.log(1 - a),
        True,
    ),
    "conv_transpose in f16": Case(
        "torch",
        "f16",
        [1] * 15 + [2048],
        lambda x: hu.conv_transpose(image(x), x.constant([[[1] * 16]]))[..., 15],
        lambda *x: mp.fsum(x),
    ),
    "gelu_tanh in fp8": Case("jax", "f8e4m3fn", [9], hu.gelu_tanh, gelu_tanh),
    "gelu_tanh in bf16": Case("jax", "bf16", [-1.8515625], hu.gelu_tanh, gelu_tanh),
    "silu in fp8": Case("jax", "f8e4m3fn", [-11], hu.silu, silu),
    "softmax in bf16": Case(
        "jax", "bf16", [-5.1875, 7.03125], hu.softmax, lambda a, b: mp.exp(a - logsumexp(a, b))
    ),
    "rsqrt slope underflows": Case(
        "jax", "f16", [2234], lambda x: hu.rsqrt(x) * 1024, lambda a: 1024 / mp.sqrt(a), True
    ),
    "swiglu slope overflows": Case(
        "jax", "f32", [-4e28], lambda x: hu.swiglu(x, x) + x, lambda a: a * silu(a) + a, True
    ),
    "slope of a zeroth power": Case(
        "jax", "f32", [0], lambda x: x ** x.constant([0.0]), lambda a: a**0, True
    ),
    "cos near a zero": Case("onnxruntime", "f64", [1.5427573904901202] * 8, hu.cos, lambda a, *_: mp.cos(a)),
    "tan near a pole": Case("onnxruntime", "f64", [1.5427573904901202] * 8, hu.tan, lambda a, *_: mp.tan(a)),
    "cast overflows to NaN": Case("onnxruntime", "f32", [65526], lambda x: x.astype("f8e5m2"), lambda a: a),
    "-0 is true": Case(
        "onnxruntime", "f8e4m3fn", [-0.0], lambda x: x.astype("bool").astype("f32"), lambda a: abs(mp.sign(a))
    ),
    "logsumexp loses infinity": Case("onnxruntime", "f32", [INF], hu.logsumexp, logsumexp),
    "gelu loses infinity": Case("torch", "f32", [INF] * 16, hu.gelu, lambda a, *_: a * mp.ncdf(a)),
    "batch_norm's folded scale overflows": Case(
        "torch",
        "f32",
        [1, 0.25, 3e38],
        lambda x: hu.batch_norm_inference(x[None, :1], x[:1], x[1:2], x[2:], x[:1], eps=1e-5),
        lambda a, variance, scale: (a - a) / mp.sqrt(variance + 1e-5) * scale + a,
    ),
    "max drops NaN": Case("onnxruntime", "f32", [1, NAN], hu.max, lambda a, b: -least(-a, -b)),
    "min drops NaN": Case("onnxruntime", "f32", [1, NAN], hu.min, least),
    "scatter drops NaN": Case(
        "onnxruntime", "f32", [NAN, 1], lambda x: scattered("min", x[:1], x[1:]), least
    ),
    "sign drops NaN in f16": Case("onnxruntime", "f16", [NAN], hu.sign, mp.sign),
    "norm overflows": Case("torch jax onnxruntime", "f32", [2e19, 1], hu.norm, mp.hypot),
    "prod overflows": Case("torch jax onnxruntime", "f32", [1e30, 1e30, 1e-30], hu.prod, product),
    "dot overflows": Case(
        "torch jax onnxruntime", "f32", [1e20, 1e20], lambda x: x @ (x * [1, -1]), lambda a, b: a * a - b * b
    ),
    "fmod overflows": Case(
        "torch", "f32", [1e20] * 16, lambda x: hu.fmod(x, 2.0**-80), lambda a, *_: mp.fmod(a, 2**-80)
    ),
    "asinh slope overflows": Case("torch jax", "f32", [2e19], hu.asinh, mp.asinh, True),
    "acosh slope overflows": Case("torch jax", "f32", [2e19], hu.acosh, mp.acosh, True),
    "acosh slope cancels": Case("torch jax", "f16", [1.0156], hu.acosh, mp.acosh, True),
    "logsumexp slope": Case("torch", "f16", [31.6875, 35.84375], hu.logsumexp, logsumexp, True),
    "batch_norm slope": Case(
        "torch", "bf16", [0.32421875, -0.51953125], lambda x: hu.batch_norm(x[:, None]), standardised, True
    ),
    "logit loss slope": Case(
        "torch",
        "f16",
        [5.5],
        lambda x: hu.binary_cross_entropy_with_logits(x, x.constant([1])),
        lambda a: mp.log1p(mp.exp(-a)),
        True,
    ),
    "atan slope overflows": Case(
        "torch jax", "f32", [1e20], lambda x: hu.atan(x) * 2.0**100, lambda a: -mp.atan(1 / a) * 2**100, True
    ),
    "expm1 slope cancels": Case("torch jax", "f32", [-15], hu.expm1, mp.expm1, True),
    "erf slope": Case("torch jax", "bf16", [6.71875], hu.erf, mp.erf, True),
    "gelu_tanh slope overflows": Case("torch jax", "f32", [1e20], hu.gelu_tanh, gelu_tanh, True),
    "logit loss cancels": Case(
        "torch",
        "f32",
        [-1447.8922],
        lambda x: hu.binary_cross_entropy_with_logits(x, x.constant([2.0**-17 * 1.0078125])),
        lambda a: mp.log1p(mp.exp(a)) - a * 2.0**-17 * 1.0078125,
    ),
    "log slope clamped": Case(
        "torch",
        "f32",
        [1e-20],
        lambda x: hu.binary_cross_entropy(x, x.constant([1])),
        lambda a: -mp.log(a),
        True,
    ),
    "log_softmax in bf16": Case("jax", "bf16", [2, -4], hu.log_softmax, lambda a, b: a - logsumexp(a, b)),
    "softmax in fp8": Case("jax", "f8e4m3fn", [1, 0], hu.softmax, lambda a, b: mp.exp(a - logsumexp(a, b))),
    "sum in fp8": Case("jax", "f8e4m3fn", [16] + [0.5] * 15, hu.sum, lambda *x: mp.fsum(x)),
    "cosh in f64": Case("jax", "f64", [500.1], hu.cosh, mp.cosh),
    "max_pool loses infinity": Case(
        "onnxruntime", "f32", [-INF, -INF], lambda x: hu.max_pool(image(x), 2), lambda *x: max(x)
    ),
    "sin near a zero": Case("onnxruntime", "f64", [-37.71268421433437] * 8, hu.sin, lambda a, *_: mp.sin(a)),
    "log clamped": Case(
        "torch", "f64", [1e-100], lambda x: hu.binary_cross_entropy(x, x.constant([1])), lambda a: -mp.log(a)
    ),
    "erf drops NaN": Case("onnxruntime", "f32", [NAN] * 16, hu.erf, lambda a, *_: mp.erf(a)),
    "max_pool drops NaN": Case(
        "onnxruntime",
        "f32",
        [NAN, 1],
        lambda x: hu.max_pool(image(x), 2),
        lambda a, b: (a + b + abs(a - b)) / 2,
    ),
    "sign drops NaN": Case("torch", "f32", [NAN], hu.sign, mp.sign),
    "subnormals flushed": Case("jax", "f32", [1e-40], hu.sqrt, mp.sqrt),
}


def confirmed(case, x):
    with mp.workprec(400):
        point = [mp.mpf(float(each)) for each in x]
        if case.gradient:
            return float(mp.diff(lambda first: case.definition(first, *point[1:]), point[0]))
        return float(case.definition(*point))


def measured(case, backend):
    """The right value, halfulp's, the backend's, and the report."""
    tape, x = hu.Tape(), hu.array(case.x, case.dtype)
    tape.output(case.function(tape.input("x", default=x)).reshape(-1)[0], "y")
    network, grad = tape.seal(), "y" if case.gradient else None
    run, read = network.run(), "grad/x" if case.gradient else "y"
    ours = run.backward("y")["x"] if case.gradient else run["y"]
    theirs = hu.backends.run(backend, network, grad=grad)[read]
    # Several of these are the roundings of eager code, which only this setting refuses.
    report = hu.check(network, {}, {read: theirs}, grad=grad, precision="fused")
    return confirmed(case, x), ours.flat[0], theirs.flat[0], report


@pytest.mark.parametrize(
    ("name", "backend"), [(name, each) for name in CASES for each in CASES[name].backends.split()]
)
def test_halfulp_has_mpmaths_value_and_a_framework_fails_only_without_it(name, backend):
    right, ours, theirs, report = measured(CASES[name], backend)
    rounded = float(hu.array(right, ours.dtype))
    np.testing.assert_equal(float(ours), rounded)
    # Between these, a partial fix upstream may be judged either way.
    eps = float(ml_dtypes.finfo(ours.dtype).eps)
    if np.allclose(float(theirs), rounded, rtol=eps, atol=0, equal_nan=True):
        assert not report.verdict.is_fault, report
    if not np.allclose(float(theirs), rounded, rtol=min(16 * eps, 0.003), atol=0, equal_nan=True):
        assert report.verdict.is_fault, report
