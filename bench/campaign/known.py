"""What campaigns found in other frameworks, each as a minimal case with its definition in mpmath."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mpmath as mp

import halfulp as hu

from .scalars import Number

INF, NAN = math.inf, math.nan


class Known(NamedTuple):
    #: Those in which it was found.
    backends: str
    dtype: str
    x: Sequence[float]
    #: In halfulp's functions. The first element of its result is compared.
    expression: str
    #: That element, from the elements of x.
    definition: Callable[..., Number]
    #: Whether to compare that element's gradient by x[0] instead.
    gradient: bool = False

    def network(self) -> hu.Network:
        tape = hu.Tape()
        x = tape.input("x", default=hu.array(self.x, self.dtype))
        tape.output(eval(self.expression, {**vars(hu), "x": x}).reshape(-1)[0], "y")
        return tape.seal()

    def right(self) -> float:
        with mp.workprec(400):
            point = [mp.mpf(float(each)) for each in hu.array(self.x, self.dtype)]
            if self.gradient:
                return float(mp.diff(lambda first: self.definition(first, *point[1:]), point[0]))
            return float(self.definition(*point))

    def halfulps(self) -> Any:
        run = self.network().run()
        return (run.backward("y")["x"] if self.gradient else run["y"]).flat[0]

    def on(self, backend: str) -> tuple[Any, hu.Report]:
        """The backend's element, and the report on its tensor."""
        network, (grad, name) = self.network(), ("y", "grad/x") if self.gradient else (None, "y")
        theirs = hu.backends.run(backend, network, grad=grad)[name]
        # Several of these are the roundings of eager code, which only this setting refuses.
        return theirs.flat[0], hu.check(network, {}, {name: theirs}, grad=grad, precision="fused")


def slope(*fields: Any) -> Known:
    return Known(*fields)._replace(gradient=True)


def first(function: Callable[[Number], Number]) -> Callable[..., Number]:
    """For a case that needs several elements to reach the vectorised code."""
    return lambda a, *_: function(a)


def standardised(*x: Number) -> Number:
    mean = mp.fsum(x) / len(x)
    return (x[0] - mean) / mp.sqrt(mp.fsum((each - mean) ** 2 for each in x) / len(x) + mp.mpf(1e-5))


def logsumexp(*x: Number) -> Number:
    return mp.log(mp.fsum(map(mp.exp, x)))


def log_softmax(*x: Number) -> Number:
    return x[0] - logsumexp(*x)


def softmax(*x: Number) -> Number:
    return mp.exp(log_softmax(*x))


def gelu_tanh(a: Number) -> Number:
    return a / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (a + mp.mpf("0.044715") * a**3)))


def silu(a: Number) -> Number:
    return a / (1 + mp.exp(-a))


def total(*x: Number) -> Number:
    return mp.fsum(x)


def product(*x: Number) -> Number:
    return mp.fprod(x)


def least(a: Number, b: Number) -> Number:
    return (a + b - abs(a - b)) / 2


def most(a: Number, b: Number) -> Number:
    return -least(-a, -b)


ALL, BOTH = "torch jax onnxruntime", "torch jax"
NO_RESULT = "An error of the compiler or the runtime"

#: By their cause.
KNOWN: dict[str, list[Known]] = {
    "Overflow or underflow on the way": [
        Known(ALL, "f32", [2e19, 1], "norm(x)", mp.hypot),
        Known(ALL, "f32", [1e30, 1e30, 1e-30], "prod(x)", product),
        Known(ALL, "f32", [1e-30, 1e-30, 1e30], "prod(x)", product),
        Known(ALL, "f32", [1e20, 1e20], "x @ (x * [1, -1])", lambda a, b: a * a - b * b),
        Known(ALL, "f32", [1e20, 1e20], "conv(x[None, None], x * [[[1, -1]]])", lambda a, b: a * a - b * b),
        Known(BOTH, "f32", [2e19, 0], "rms_norm(x)", lambda a, b: a / mp.sqrt(a * a / 2 + 1e-6)),
        Known(BOTH, "f32", [4e19, 0], "layer_norm(x)", standardised),
        Known(BOTH, "f32", [4e19, 0], "group_norm(x[None, None], 1)", standardised),
        Known(BOTH, "f32", [4e19, 0], "batch_norm(x[:, None])", standardised),
        Known(
            "torch",
            "f32",
            [1, 0.25, 3e38],
            "batch_norm_inference(x[None, :1], x[:1], x[1:2], x[2:], x[:1])",
            lambda a, variance, scale: (a - a) / mp.sqrt(variance + 1e-5) * scale + a,
        ),
        Known("torch", "f32", [1e20] * 16, "fmod(x, 2**-80)", first(lambda a: mp.fmod(a, 2**-80))),
        slope("torch", "f32", [1e-4], "2.0**112 / x * 2**-20", lambda a: 2**92 / a),
        slope(BOTH, "f32", [2e19], "asinh(x)", mp.asinh),
        slope(BOTH, "f32", [2e19], "acosh(x)", mp.acosh),
        slope(BOTH, "f32", [1e20], "atan(x) * 2.0**100", lambda a: -mp.atan(1 / a) * 2**100),
        slope(BOTH, "f32", [1e20], "gelu_tanh(x)", gelu_tanh),
        slope("jax", "f32", [-4e28], "swiglu(x, x) + x", lambda a: a * silu(a) + a),
        slope("jax", "f16", [2234], "rsqrt(x) * 1024", lambda a: 1024 / mp.sqrt(a)),
    ],
    "A slope from the rounded result": [
        slope(BOTH, "f32", [-15], "expm1(x)", mp.expm1),
        slope("jax iree", "bf16", [16, 16], "logaddexp(x[:1], x[1:])", logsumexp),
        slope("torch", "f16", [31.6875, 35.84375], "logsumexp(x)", logsumexp),
        slope(BOTH, "bf16", [4, -2], "log_softmax(x)", log_softmax),
        slope("torch", "bf16", [4, -2], "cross_entropy(x[None], [[1.0, 0.0]])", lambda *x: -log_softmax(*x)),
        slope(
            "torch", "f32", [1e-30, 1e-30], "scatter_reduce('prod', x.constant([1]), [0, 0], x, 0)", product
        ),
    ],
    "Cancellation": [
        Known(
            "torch",
            "f32",
            [-1447.8922, 7.688999e-6],
            "binary_cross_entropy_with_logits(x[:1], x[1:])",
            lambda a, target: mp.log1p(mp.exp(a)) - a * target,
        ),
        slope(
            "jax",
            "f32",
            [1],
            "x * scatter_reduce('min', x, [0], x.constant([2**-30]), 0)",
            lambda a: least(a, 2**-30) * a,
        ),
    ],
    "Steps rounded in a narrow format": [
        Known("jax", "bf16", [2, -4], "log_softmax(x)", log_softmax),
        Known("jax", "bf16", [-5.1875, 7.03125], "softmax(x)", softmax),
        Known("jax", "bf16", [-1.8515625], "gelu_tanh(x)", gelu_tanh),
        Known("jax", "f8e4m3fn", [16] + [0.5] * 15, "sum(x)", total),
        Known(
            "torch",
            "f16",
            [1] * 15 + [2048],
            "conv_transpose(x[None, None], x.constant([[[1] * 16]]))[..., 15]",
            total,
        ),
        slope(BOTH, "f16", [1.0156], "acosh(x)", mp.acosh),
        slope(BOTH, "bf16", [6.71875], "erf(x)", mp.erf),
        slope("torch", "bf16", [0.32421875, -0.51953125], "batch_norm(x[:, None])", standardised),
        slope("torch", "f16", [1, -1.5], "group_norm(x[None], 1)", standardised),
        slope(
            "torch",
            "f16",
            [0.5225],
            "binary_cross_entropy(x, x)",
            lambda a: -a * mp.log(a) - (1 - a) * mp.log(1 - a),
        ),
        slope(
            "torch",
            "f16",
            [5.5],
            "binary_cross_entropy_with_logits(x, x.constant([1]))",
            lambda a: mp.log1p(mp.exp(-a)),
        ),
    ],
    "An inaccurate function": [
        Known("jax", "f64", [500.1], "cosh(x)", mp.cosh),
        Known("jax", "f32", [33.6], "cosh(x)", mp.cosh),
        Known("jax", "f64", [-0.4128], "log1p(x)", mp.log1p),
        slope("jax iree", "f32", [-62.25], "digamma(x)", mp.digamma),
        Known("iree", "f32", [-1.5], "tan(x)", mp.tan),
        Known("iree", "f32", [0.654], "atan(x)", mp.atan),
        Known("iree", "f32", [0.5], "asin(x)", mp.asin),
        Known("iree", "f32", [2], "cbrt(x)", mp.cbrt),
        Known("iree", "f64", [1e-20], "atanh(x)", mp.atanh),
        Known("onnxruntime", "f64", [-37.71268421433437] * 8, "sin(x)", first(mp.sin)),
        Known("onnxruntime", "f64", [1.5427573904901202] * 8, "cos(x)", first(mp.cos)),
        Known("onnxruntime", "f64", [1.5427573904901202] * 8, "tan(x)", first(mp.tan)),
    ],
    "A special value lost or made": [
        Known("onnxruntime", "f32", [NAN] * 16, "erf(x)", first(mp.erf)),
        Known("onnxruntime", "f32", [1, NAN], "max(x)", most),
        Known("onnxruntime", "f32", [1, NAN], "min(x)", least),
        Known("onnxruntime", "f32", [NAN, 1], "max_pool(x[None, None], 2)", most),
        Known("onnxruntime", "f32", [-INF, -INF], "max_pool(x[None, None], 2)", max),
        Known("onnxruntime", "f32", [NAN, 1], "scatter_reduce('min', x[:1], [0], x[1:], 0)", least),
        Known("onnxruntime", "f32", [INF], "logsumexp(x)", logsumexp),
        Known("torch", "f32", [INF] * 16, "gelu(x)", first(lambda a: a * mp.ncdf(a))),
        Known("torch", "f32", [NAN], "sign(x)", mp.sign),
        Known("onnxruntime", "f16", [NAN], "sign(x)", mp.sign),
        Known("onnxruntime", "f32", [65526], "x.astype('f8e5m2')", lambda a: a),
        Known("onnxruntime", "f8e4m3fn", [-0.0], "x.astype('bool').astype('f32')", lambda a: abs(mp.sign(a))),
        Known("jax", "f8e4m3fn", [1, 0], "softmax(x)", softmax),
        Known("jax", "f8e4m3fn", [9], "gelu_tanh(x)", gelu_tanh),
        Known("jax", "f8e4m3fn", [-11], "silu(x)", silu),
        Known("onnxruntime", "f8e4m3fn", [22], "x * x", lambda a: a * a),
        Known("iree", "f32", [1e33], "cos(x)", mp.cos),
        Known("iree", "f32", [0, 0], "x[:1] ** x[1:]", mp.power),
        Known("iree", "f32", [-1.5, 2], "pow_integer(x[:1], x[1:].astype('i32'))", mp.power),
        Known("iree", "f32", [0, 0], "atan2(x[:1], x[1:])", mp.atan2),
        slope("iree", "bf16", [-1.25], "digamma(x)", mp.digamma),
        slope("jax", "f32", [0], "x ** x.constant([0])", lambda a: a**0),
    ],
    NO_RESULT: [
        Known("iree", "f32", [4, 0, 0, 0, 1, 0, 0, 0, 1], "cholesky(x.reshape(3, 3))", first(mp.sqrt)),
        slope(
            "iree", "f32", [1, 2, 3, 4], "gather_elements(x.reshape(1, 2, 2), [[[0], [1]]], 2)", first(mp.mpf)
        ),
        slope("iree", "f32", [-0.25], "i0(x)", lambda a: mp.besseli(0, a)),
    ],
    "Deliberate: a clamped logarithm, and flushed subnormals": [
        Known("torch", "f64", [1e-100], "binary_cross_entropy(x, x.constant([1]))", lambda a: -mp.log(a)),
        slope("torch", "f32", [1e-20], "binary_cross_entropy(x, x.constant([1]))", lambda a: -mp.log(a)),
        Known("jax", "f32", [1e-40], "sqrt(x)", mp.sqrt),
    ],
}
