"""ATen's elementwise operators and contractions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..arrays import DTYPES, array, is_floating
from ..value import Value
from .call import RULES, Call, Operand, limits, rule, rules, size, unary
from .conventions import clamp_slope_at_bound, fmax_shares_ties, modified_bessel_has_gradient

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]


def _rounding(function: Unary, call: Call, x: Value) -> Value:
    return function(x) if is_floating(x.dtype) else x


def _binary(function: Binary, call: Call, a: Operand, other: Operand) -> Value:
    """For a function that jumps or selects, so that it matters how PyTorch rounds a number."""
    return function(call.rounded(a, call.result.dtype), call.rounded(other, call.result.dtype))


def _dtype_for(call: Call, *operands: Operand) -> np.dtype[Any]:
    """Beside a narrower tensor, PyTorch keeps a number or a tensor of one element in f32."""
    dtype = call.result.dtype

    def would_round(x: Operand) -> bool:
        if isinstance(x, Value):
            return size(x) == 1 and call.types.get(x, call.result).dtype not in (dtype, np.bool_)
        return float(array(float(x), dtype)) != x

    return call.working_dtype if call.working_dtype != dtype and any(map(would_round, operands)) else dtype


def _arithmetic(function: Binary, call: Call, a: Operand, other: Operand) -> Value:
    dtype = _dtype_for(call, a, other)
    return call.promoted(function(call.promoted(a, dtype), call.promoted(other, dtype)))


def _comparison(function: Binary, call: Call, a: Operand, other: Operand) -> Value:
    dtype = call.common_dtype(a, other)
    dtype = DTYPES["u8"] if dtype == np.bool_ else dtype
    return function(call.rounded(a, dtype), call.rounded(other, dtype))


def _named(names: str) -> dict[str, Any]:
    return {name: getattr(ops, name) for name in names.split()}


def _sign(x: Value) -> Value:
    """PyTorch gives +0 for NaN and for -0."""
    if x.dtype == np.bool_:
        return x
    return ops.where((x > 0) | (x < 0), ops.sign(x), 0) if is_floating(x.dtype) else ops.sign(x)


def _signbit(x: Value) -> Value:
    """The sign of a NaN cannot be read, and counts as positive."""
    return (x < 0) | (ops.recip(x) < 0) if is_floating(x.dtype) else ops.cast(x, np.float64) < 0


rules(unary, _named("neg abs sqrt rsqrt exp expm1 log log1p sigmoid erf erfc lgamma digamma"))
rules(unary, _named("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"))
rules(unary, {"reciprocal": ops.recip, "square": lambda x: x * x, "sign": _sign, "sgn": _sign})
rules(unary, _named("log2 log10 erfinv"))
rules(unary, {f"special_{name}": each for name, each in _named("erfcx log_ndtr ndtri i0e i1e").items()})
rules(unary, {"exp2": lambda x: 2**x, "bitwise_not": ops.invert, "logical_not": ops.invert})
rules(unary, {"deg2rad": lambda x: x / 180 * math.pi, "rad2deg": lambda x: x * 180 / math.pi})
rules(_rounding, _named("floor ceil trunc") | {"round.default": ops.round})
rules(_arithmetic, _named("atan2 hypot logaddexp") | {"true_divide": ops.div})
rules(_binary, {"fmod": ops.fmod, "remainder": ops.mod})
rules(_binary, _named("maximum minimum") | {"max.other": ops.maximum, "min.other": ops.minimum})
for _name, _function in {"and": ops.bit_and, "or": ops.bit_or, "xor": ops.bit_xor}.items():
    rules(_binary, dict.fromkeys((f"__{_name}__", f"bitwise_{_name}", f"logical_{_name}"), _function))
rules(_binary, dict.fromkeys(("__lshift__", "bitwise_left_shift"), ops.shift_left))
rules(_binary, dict.fromkeys(("__rshift__", "bitwise_right_shift"), ops.shift_right))
rules(_comparison, {"eq": ops.equal, "ne": ops.not_equal, "lt": ops.less, "le": ops.less_equal})
rules(_comparison, {"gt": ops.greater, "ge": ops.greater_equal})
RULES["isnan"] = lambda call, x: ops.isnan(x) if is_floating(x.dtype) else call.spread(False)
RULES["isinf"] = lambda call, x: ops.isinf(x) if is_floating(x.dtype) else call.spread(False)
RULES["signbit"] = lambda call, x: _signbit(x)


@rule("copysign")
def _copysign(call: Call, x: Operand, other: Operand) -> Value:
    magnitude = abs(call.promoted(x))
    return ops.where(_signbit(call.promoted(other)), -magnitude, magnitude)


def _skipping_nan(holds: Binary, a: Value, other: Value) -> Value:
    if a.dtype == np.bool_:
        return a | other if holds is ops.greater_equal else a & other
    chosen = ops.where(holds(a, other) | (other != other), a, other)
    if is_floating(a.dtype) and fmax_shares_ties():
        extreme = ops.maximum if holds is ops.greater_equal else ops.minimum
        return ops.where(a == other, extreme(a, other), chosen)
    return chosen


rules(_binary, {"fmax": functools.partial(_skipping_nan, ops.greater_equal)})
rules(_binary, {"fmin": functools.partial(_skipping_nan, ops.less_equal)})


def _without_limit(function: Unary, call: Call, x: Value) -> Value:
    """PyTorch gives NaN at the infinities."""
    x = call.promoted(x)
    return ops.where(ops.isinf(x), math.nan, function(x))


def _modified_bessel(function: Unary, call: Call, x: Value) -> Value:
    value = _without_limit(function, call, x)
    return value if modified_bessel_has_gradient() else ops.stop_gradient(value)


rules(_without_limit, {"sinc": ops.sinc, "i0": ops.i0, "special_i1": ops.i1})
rules(_modified_bessel, {"special_modified_bessel_i0": ops.i0, "special_modified_bessel_i1": ops.i1})
RULES["polygamma"] = lambda call, n, x: ops.polygamma(call.promoted(x), n)


@rule("angle")
def _angle(call: Call, x: Value) -> Value:
    x = ops.stop_gradient(call.promoted(x))
    return ops.where(ops.isnan(x), x, ops.where(x < 0, call.constant(math.pi), 0))


def _scaled(call: Call, x: Operand, factor: float) -> Operand:
    if factor == 1:
        return x
    return _mul(call, x, factor) if isinstance(x, Value) else x * factor


@rule("add")
def _add(call: Call, a: Operand, other: Operand, alpha: float = 1) -> Value:
    function = ops.bit_or if call.dtype == np.bool_ else ops.add
    return _arithmetic(function, call, a, _scaled(call, other, alpha))


@rule("sub")
def _sub(call: Call, a: Operand, other: Operand, alpha: float = 1) -> Value:
    return _arithmetic(ops.sub, call, a, _scaled(call, other, alpha))


@rule("rsub")
def _rsub(call: Call, a: Operand, other: Operand, alpha: float = 1) -> Value:
    return _sub(call, other, a, alpha)


@rule("mul")
def _mul(call: Call, a: Operand, other: Operand) -> Value:
    return _arithmetic(ops.bit_and if call.dtype == np.bool_ else ops.mul, call, a, other)


@rule("pow")
def _pow(call: Call, a: Operand, exponent: Operand) -> Value:
    # PyTorch takes roots, which differ from powers at -0 and at -inf.
    if not isinstance(exponent, Value) and abs(exponent) == 0.5:
        return (ops.sqrt if exponent > 0 else ops.rsqrt)(call.promoted(a))
    if call.dtype.kind == "i":
        # For PyTorch, 0 to a negative power is 0, as 2 to one is.
        a, exponent = call.promoted(a), call.promoted(exponent)
        return ops.where((a == 0) & (exponent < 0), 2, a) ** exponent
    return _arithmetic(ops.pow, call, a, exponent)


def _floor_divide(a: Value, b: Value) -> Value:
    rest = ops.fmod(a, b)
    overshoots = ops.cast((rest != 0) & ((rest < 0) != (b < 0)), a.dtype)
    if not is_floating(a.dtype):
        return a / b - overshoots
    whole = ops.round((a - rest) / b) - overshoots
    # A zero has the sign of the quotient.
    return ops.stop_gradient(ops.where(b == 0, a / b, ops.where(whole == 0, ops.trunc(a / b), whole)))


@rule("div")
def _div(call: Call, a: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _arithmetic(ops.div, call, a, other)
    dtype = _dtype_for(call, other)
    a, other = call.rounded(a, dtype), call.rounded(other, dtype)
    if rounding_mode == "floor":
        return call.promoted(_floor_divide(a, other))
    # It is the rounded quotient that PyTorch truncates.
    return call.promoted(_rounding(ops.trunc, call, call.rounded(a / other, dtype)))


RULES["floor_divide"] = lambda call, a, other: _div(call, a, other, "floor")


@rule("round.decimals")
def _round(call: Call, x: Value, *, decimals: int) -> Value:
    """Whether a value is a tie is decided after the scaling is rounded, in f32 or wider."""
    dtype = call.working_dtype
    power = 10.0 ** abs(decimals)
    there, back = (ops.mul, ops.div) if decimals >= 0 else (ops.div, ops.mul)
    scaled = call.rounded(there(ops.stop_gradient(x), call.promoted(call.rounded(power, dtype))), dtype)
    return call.promoted(back(ops.round(scaled), power))


@rule("clamp", "clip")
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    lowest, highest = limits(call.dtype)
    bounds = (lowest if min is None else min, highest if max is None else max)
    x, low, high = map(call.promoted, (x, *bounds))
    if x.dtype == np.bool_:
        return (x | low) & high
    if not (is_floating(x.dtype) and call.recorder.is_differentiated):
        return ops.clip(x, low, high)
    slope = clamp_slope_at_bound(isinstance(min, Value) or isinstance(max, Value))
    if slope == 1:
        if isinstance(min, Value) and isinstance(max, Value):
            # Where the bounds meet, PyTorch gives the lower one no gradient.
            low = ops.where(low == high, ops.stop_gradient(low), low)
        return ops.clip(x, low, high)
    if slope == 0:
        x = x if min is None else ops.where((x <= low) | (low != low), low, x)
        return x if max is None else ops.where((x >= high) | (high != high), high, x)
    if min is None or max is None:
        return ops.maximum(x, low) if max is None else ops.minimum(x, high)
    # Where the bounds meet, nothing is shared.
    chosen = ops.where(x < low, low, ops.where(x > high, high, x))
    return ops.where(low == high, chosen, ops.minimum(ops.maximum(x, low), high))


RULES["clamp_min"] = lambda call, x, min: _clamp(call, x, min, None)
RULES["clamp_max"] = lambda call, x, max: _clamp(call, x, None, max)


@rule("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar")
def _where(call: Call, condition: Value, a: Operand, other: Operand) -> Value:
    return ops.where(call.promoted(condition, np.bool_), call.promoted(a), call.promoted(other))


RULES["masked_fill"] = lambda call, x, mask, value: _where(call, mask, value, x)


@rule("lerp")
def _lerp(call: Call, x: Value, end: Value, weight: Operand) -> Value:
    """From the nearer end, so that a weight of 0 or 1 gives that end."""
    x, end, weight = map(call.promoted, (x, end, weight))
    is_near = abs(weight) < 0.5
    return ops.where(is_near, x, end) + ops.where(is_near, weight, weight - 1) * (end - x)


@rule("matmul", "mm", "bmm", "mv", "dot", "vdot")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return ops.matmul(call.promoted(a), call.promoted(b))


@rule("addmm", "baddbmm", "addmv")
def _addmm(call: Call, addend: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Operand:
    if alpha == 1 and beta in (0, 1):
        return ops.matmul_add(a, b, addend) if beta else a @ b
    if not is_floating(call.dtype):
        return _add(call, _scaled(call, addend, beta), a @ b, alpha)
    if b.ndim == 1:
        b, addend = b[:, None], addend[..., None]
    return ops.scaled_matmul_add(a, b, addend, alpha, beta)


@rule("addbmm")
def _addbmm(call: Call, addend: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Operand:
    inner = a.shape[0] * a.shape[2]
    rows, columns = ops.transpose(a, 0, 1).reshape(a.shape[1], inner), b.reshape(inner, b.shape[2])
    return _addmm(call, addend, rows, columns, beta=beta, alpha=alpha)


@rule("bilinear")
def _bilinear(call: Call, a: Value, b: Value, weight: Value, bias: Value | None = None) -> Value:
    product = ops.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@rule("einsum")
def _einsum(call: Call, equation: str, tensors: Sequence[Value], path: Any = None) -> Value:
    return ops.einsum(equation, *map(call.promoted, tensors))
