"""Tensor operations. docs/operations.md defines each one.

Axes may count from the end. Operands broadcast as NumPy's do, and never change dtype silently.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from .arrays import DTypeLike, dtype_name
from .errors import position_of
from .value import (
    Operand,
    Over,
    Value,
    apply,
    as_indices,
    as_value,
    as_values,
    elementwise,
    record,
    record_all,
    widen_literal,
)

__all__ = [
    "neg", "abs", "recip", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin",
    "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "sigmoid", "erf", "erfc", "sign",
    "floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite", "invert", "step", "stop_gradient",
    "add", "sub", "mul", "div", "pow", "maximum", "minimum", "mod", "fmod", "equal", "not_equal", "less",
    "less_equal", "greater", "greater_equal", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right",
    "full_like", "zeros_like", "iota", "cast", "clip", "where", "add_all", "sum", "mean", "prod", "max",
    "min", "argmax", "argmin", "dot", "norm", "variance", "logsumexp", "cumsum", "reshape", "permute",
    "transpose", "squeeze", "unsqueeze", "broadcast", "broadcast_like", "slice", "flip", "pad", "concat",
    "split", "stack", "tile", "unfold", "fold", "tril", "triu", "argsort", "top_k", "gather",
    "gather_elements", "embedding", "scatter_add", "scatter_reduce", "scatter", "update_slice", "matmul",
    "matmul_add", "linear", "bias_add", "einsum", "apply", "atan2", "hypot", "logaddexp", "lgamma", "digamma",
    "standard_deviation", "cumprod", "scaled_matmul_add",
]  # fmt: skip

Ints: TypeAlias = Sequence[int]


def _unary(name: str) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        return record(name, x)

    function.__name__ = function.__qualname__ = name
    return function


def _binary(name: str) -> Callable[[Operand, Operand], Value]:
    def function(a: Operand, b: Operand) -> Value:
        return elementwise(name, a, b)

    function.__name__ = function.__qualname__ = name
    return function


neg = _unary("neg")
abs = _unary("abs")
recip = _unary("recip")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
exp = _unary("exp")
expm1 = _unary("expm1")
log = _unary("log")
log1p = _unary("log1p")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
asin = _unary("asin")
acos = _unary("acos")
atan = _unary("atan")
sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
asinh = _unary("asinh")
acosh = _unary("acosh")
atanh = _unary("atanh")
sigmoid = _unary("sigmoid")
erf = _unary("erf")
erfc = _unary("erfc")
sign = _unary("sign")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
round = _unary("round")
isnan = _unary("isnan")
isinf = _unary("isinf")
isfinite = _unary("isfinite")
invert = _unary("invert")
step = _unary("step")
stop_gradient = _unary("stop_gradient")

add = _binary("add")
sub = _binary("sub")
mul = _binary("mul")
div = _binary("div")
pow = _binary("pow")
maximum = _binary("maximum")
minimum = _binary("minimum")
mod = _binary("mod")
fmod = _binary("fmod")
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
bit_and = _binary("bit_and")
bit_or = _binary("bit_or")
bit_xor = _binary("bit_xor")
shift_left = _binary("shift_left")
shift_right = _binary("shift_right")


def full_like(like: Value, number: float) -> Value:
    wide = widen_literal(number, like)
    return broadcast_like(wide, like) if isinstance(wide, Value) else record("full_like", like, number)


def zeros_like(like: Value) -> Value:
    return full_like(like, 0)


def iota(like: Value, count: int, dtype: DTypeLike = "i64") -> Value:
    """0, 1, ..., count - 1, on the tape of `like`."""
    return record("iota", like, count, dtype_name(dtype))


def cast(x: Value, dtype: DTypeLike, saturate: bool = False) -> Value:
    """With `saturate`, overflow and infinities give the largest finite value."""
    return record("cast", x, dtype_name(dtype), int(saturate))


def atan2(y: Operand, x: Operand) -> Value:
    return apply("atan2", y, x)


def hypot(a: Operand, b: Operand) -> Value:
    return apply("hypot", a, b)


def logaddexp(a: Operand, b: Operand) -> Value:
    return apply("logaddexp", a, b)


def lgamma(x: Value) -> Value:
    return apply("lgamma", x)


def digamma(x: Value) -> Value:
    return apply("digamma", x)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return record("clip", x, widen_literal(low, x), widen_literal(high, x))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return record("where", condition, widen_literal(a, b), widen_literal(b, a))


def add_all(terms: Sequence[Value]) -> Value:
    """The sum of the terms, rounded once."""
    return record("add_all", terms)


def sum(x: Value, axes: Over = None, keep: bool = False) -> Value:
    """No `axes` is all of them. With `keep` they stay, with extent 1."""
    return record("sum", x, axes, keep)


def mean(x: Value, axes: Over = None, keep: bool = False) -> Value:
    return record("mean", x, axes, keep)


def prod(x: Value, axes: Over = None, keep: bool = False) -> Value:
    return record("prod", x, axes, keep)


def max(x: Value, axes: Over = None, keep: bool = False) -> Value:
    return record("max", x, axes, keep)


def min(x: Value, axes: Over = None, keep: bool = False) -> Value:
    return record("min", x, axes, keep)


def argmax(x: Value, axis: int, keep: bool = False) -> Value:
    return record("argmax", x, axis, keep)


def argmin(x: Value, axis: int, keep: bool = False) -> Value:
    return record("argmin", x, axis, keep)


def dot(a: Value, b: Value, axes: Over = None, keep: bool = False) -> Value:
    return record("dot", a, b, axes, keep)


def _reduced(name: str, x: Value, axes: Over, keep: bool, **more: float) -> Value:
    return apply(name, x, keep=keep, **more) if axes is None else apply(name, x, axes=axes, keep=keep, **more)


def norm(x: Value, axes: Over = None, keep: bool = False) -> Value:
    """Euclidean."""
    return _reduced("norm", x, axes, keep)


def variance(x: Value, axes: Over = None, keep: bool = False, correction: float = 0) -> Value:
    """Divides by the count less `correction`."""
    return _reduced("variance", x, axes, keep, correction=correction)


def standard_deviation(x: Value, axes: Over = None, keep: bool = False, correction: float = 0) -> Value:
    return _reduced("standard_deviation", x, axes, keep, correction=correction)


def logsumexp(x: Value, axes: Over = None, keep: bool = False) -> Value:
    return _reduced("logsumexp", x, axes, keep)


def cumprod(x: Value, axis: int, reverse: bool = False, exclusive: bool = False) -> Value:
    return apply("cumprod", x, axis=axis, reverse=reverse, exclusive=exclusive)


def cumsum(x: Value, axis: int, reverse: bool = False, exclusive: bool = False) -> Value:
    return record("cumsum", x, axis, reverse, exclusive)


def reshape(x: Value, shape: Ints) -> Value:
    """One extent may be -1, for what is left."""
    return record("reshape", x, shape)


def permute(x: Value, order: Ints) -> Value:
    return record("permute", x, order)


def transpose(x: Value, first: int = -2, second: int = -1) -> Value:
    return record("transpose", x, first, second)


def squeeze(x: Value, axes: Over = None) -> Value:
    return record("squeeze", x, axes)


def unsqueeze(x: Value, axes: int | Ints) -> Value:
    return record("unsqueeze", x, axes)


def broadcast(x: Value, shape: Ints) -> Value:
    return record("broadcast", x, shape)


def broadcast_like(x: Value, reference: Value) -> Value:
    return record("broadcast_like", x, reference)


def slice(x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    return record("slice", x, axis, start, stop, step)


def flip(x: Value, axes: Over = None) -> Value:
    return record("flip", x, axes)


def pad(
    x: Value, before: Ints, after: Ints, fill: "Operand | Literal['edge', 'reflect', 'wrap']" = 0.0
) -> Value:
    """One amount per axis; a negative one crops."""
    if isinstance(fill, str):
        return record(
            "pad_border", x, before, after, position_of(fill, ("edge", "reflect", "wrap"), "border")
        )
    return record("pad", x, before, after, widen_literal(fill, x))


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    return record("concat", parts, axis)


def split(x: Value, extents: Ints, axis: int = 0) -> list[Value]:
    return record_all("split", x, extents, axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return record("stack", parts, axis)


def tile(x: Value, repeats: Ints) -> Value:
    return record("tile", x, repeats)


def unfold(
    x: Value, size: Ints, stride: Ints = (), dilation: Ints = (), pad_before: Ints = (), pad_after: Ints = ()
) -> Value:
    """[..., image] to [..., positions, taps], by a sliding window over the last axes."""
    return record("unfold", x, size, stride, dilation, pad_before, pad_after)


def fold(
    x: Value,
    image_extents: Ints,
    size: Ints,
    stride: Ints = (),
    dilation: Ints = (),
    pad_before: Ints = (),
    pad_after: Ints = (),
) -> Value:
    """The transpose of `unfold`: sums the taps back onto an image."""
    return record("fold", x, size, stride, dilation, pad_before, pad_after, image_extents)


def tril(x: Value, diagonal: int = 0) -> Value:
    return record("tril", x, diagonal)


def triu(x: Value, diagonal: int = 0) -> Value:
    return record("triu", x, diagonal)


def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    return record("argsort", x, axis, descending)


def top_k(x: Value, k: int, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The values and their indices."""
    values, indices = record_all("top_k", x, k, axis, largest)
    return values, indices


def gather(x: Value, indices: Operand, axis: int = 0) -> Value:
    """NumPy's take: the axes of `indices` replace `axis`."""
    return record("gather", x, as_indices(indices, x), axis)


def gather_elements(x: Value, indices: Operand, axis: int) -> Value:
    """PyTorch's gather: the result has the shape of `indices`."""
    return record("gather_elements", x, as_indices(indices, x), axis)


def embedding(table: Value, ids: Operand) -> Value:
    return record("embedding", table, as_indices(ids, table))


def scatter_add(base: Value, indices: Operand, updates: Value, axis: int) -> Value:
    return record("scatter_add", base, as_indices(indices, base), updates, axis)


def scatter_reduce(
    kind: Literal["sum", "prod", "max", "min"], base: Value, indices: Operand, updates: Value, axis: int
) -> Value:
    number = position_of(kind, ("sum", "mean", "prod", "max", "min"), "reduction")
    return record("scatter_reduce", number, base, as_indices(indices, base), updates, axis)


def scatter(base: Value, indices: Operand, updates: Value, axis: int) -> Value:
    """Of the updates to one element, the last stands."""
    return record("scatter", base, as_indices(indices, base), updates, axis)


def update_slice(base: Value, update: Value, start: Ints, step: Ints = ()) -> Value:
    return record("update_slice", base, update, start, step)


def matmul(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return record("matmul", *as_values([a, b]), transpose_a, transpose_b)


def matmul_add(
    a: Operand, b: Operand, addend: Operand, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    """Rounded once, with the addend."""
    return record("matmul_add", *as_values([a, b, addend]), transpose_a, transpose_b)


def scaled_matmul_add(
    a: Value, b: Value, addend: Value | None = None, alpha: float = 1, beta: float = 1
) -> Value:
    """alpha * (a @ b) + beta * addend, as one operation."""
    return apply("scaled_matmul_add", a, b, *([] if addend is None else [addend]), alpha=alpha, beta=beta)


def linear(x: Value, weight: Operand, bias: "Operand | None" = None) -> Value:
    """x[..., in] times weight[out, in], transposed."""
    return record("linear", x, as_value(weight, x), None if bias is None else as_value(bias, x))


def bias_add(x: Value, bias: Operand, axis: int = -1) -> Value:
    return record("bias_add", x, as_value(bias, x), axis)


def einsum(equation: str, *operands: Operand) -> Value:
    return record("einsum", equation, as_values(operands))
