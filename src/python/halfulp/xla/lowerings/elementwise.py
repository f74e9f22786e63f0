"""Elementwise operations, by their names in StableHLO and CHLO."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ... import ops
from ...arrays import DTypeLike, is_floating, is_storage_only
from ...recipe import Recipe
from ...value import Value
from . import bits
from .layout import full

_Function = Callable[..., Value]
_DIRECTIONS: dict[str, _Function] = {
    "EQ": ops.equal, "NE": ops.not_equal, "LT": ops.less, "LE": ops.less_equal, "GT": ops.greater,
    "GE": ops.greater_equal,
}  # fmt: skip


def convert(x: Value, dtype: DTypeLike) -> Value:
    """A float that is out of an integer's range saturates, as in XLA. StableHLO leaves that open."""
    return x.astype(dtype)


def computable(x: Value) -> Value:
    """In a dtype that has arithmetic and an order, and holds its values."""
    if x.dtype == np.bool_:
        return x.astype("u8")
    return x.astype("f32" if is_floating(x.dtype) else "i8") if is_storage_only(x.dtype) else x


def _of_any_dtype(function: _Function, of_bools: _Function | None = None) -> _Function:
    def lowered(*operands: Value) -> Value:
        dtype = operands[0].dtype
        if dtype == np.bool_ and of_bools is not None:
            return of_bools(*operands)
        result = function(*map(computable, operands))
        return result if result.dtype == np.bool_ else result.astype(dtype)

    return lowered


def compare(a: Value, b: Value, direction: str, total_order: bool = False) -> Value:
    """In the total order, -0 is below +0, and NaN is above everything."""
    a, b = computable(a), computable(b)
    if not total_order or not is_floating(a.dtype):
        return _DIRECTIONS[direction](a, b)

    def is_below(x: Value, y: Value) -> Value:
        by_sign = (x == y) & bits.has_sign_bit(x) & ~bits.has_sign_bit(y)
        return (x < y) | by_sign | (ops.isnan(y) & ~ops.isnan(x))

    if direction in ("EQ", "NE"):
        holds = is_below(a, b) | is_below(b, a)
    else:
        holds = is_below(a, b) if direction in ("LT", "GE") else is_below(b, a)
    return holds if direction in ("LT", "GT", "NE") else ~holds


def select_n(which: Value, cases: Sequence[Value]) -> Value:
    """False takes the first case. An index out of range takes the nearest."""
    result = cases[0]
    for at, case in enumerate(cases[1:], 1):
        result = ops.where(which if which.dtype == np.bool_ else which >= at, case, result)
    return result


def clamp(low: Value, x: Value, high: Value) -> Value:
    """At a bound, or below bounds that leave no room, JAX gives no operand a gradient."""
    dtype, (low, x, high) = x.dtype, map(computable, (low, x, high))
    held = ops.clip(x, low, high)
    if is_floating(dtype):
        is_flat = ops.where(low < high, (x == low) | (x == high), x <= high)
        held = ops.where(is_flat, ops.stop_gradient(held), held)
    return held.astype(dtype)


def relu6(x: Value) -> Value:
    """Unlike `clip`, it has no slope at its bounds."""
    return ops.where(x <= 0, 0, ops.where(x >= 6, 6, x))


def _by_squaring(x: Value, exponent: int) -> Value:
    if exponent < 0:
        return 1 / _by_squaring(x, -exponent)
    if exponent == 1:
        return x
    even = _by_squaring(x * x, exponent // 2)
    return even * x if exponent % 2 else even


#: JAX rounds each product, and every later squaring doubles that error.
_NARROW_POWER = Recipe(
    "integer_pow",
    lambda x, exponent: ops.computed_as(
        ops.pow_integer(x, x.constant(exponent, "i64")), _by_squaring(x, exponent)
    ),
)


def integer_pow(x: Value, exponent: int) -> Value:
    """Rounded once."""
    if exponent == 0:
        return full(x, 1, x.dtype, x.shape)
    if exponent in (1, 2):
        return x if exponent == 1 else ELEMENTWISE["multiply"](x, x)
    if is_floating(x.dtype) and x.dtype.itemsize == 2 and abs(exponent) > 3:
        return _NARROW_POWER(x, exponent=exponent)
    if is_floating(x.dtype):
        return ops.pow_integer(x, x.constant(exponent, "i64"))
    return _power(x.astype("i64"), x.constant(exponent, "i64")).astype(x.dtype)


def _divide(a: Value, b: Value) -> Value:
    """An integer over 0 has every bit set."""
    if is_floating(a.dtype):
        return a / b
    return ops.where(b == 0, ~a.constant(0), a / ops.where(b == 0, 1, b))


def _remainder(a: Value, b: Value) -> Value:
    return (
        ops.fmod(a, b) if is_floating(a.dtype) else ops.where(b == 0, a, ops.fmod(a, ops.where(b == 0, 1, b)))
    )


def _power(a: Value, b: Value) -> Value:
    """An integer 0 to a negative power is 0."""
    if not bits.is_signed(a.dtype):
        return a**b
    return a ** ops.where((a == 0) & (b < 0), 1, b)


def _round_away(x: Value) -> Value:
    whole = ops.trunc(x)
    return ops.where(abs(x - whole) >= 0.5, whole + ops.sign(x), whole)


_ARITHMETIC: dict[str, _Function] = {
    "abs": ops.abs, "negate": ops.neg, "sign": ops.sign, "floor": ops.floor, "ceil": ops.ceil,
    "round_nearest_even": ops.round, "round_nearest_afz": _round_away, "is_finite": ops.isfinite,
    "sqrt": ops.sqrt, "rsqrt": ops.rsqrt, "cbrt": ops.cbrt, "exponential": ops.exp,
    "exponential_minus_one": ops.expm1, "log": ops.log, "log_plus_one": ops.log1p, "logistic": ops.sigmoid,
    "sine": ops.sin, "cosine": ops.cos, "tan": ops.tan, "tanh": ops.tanh, "atan2": ops.atan2,
    "divide": _divide, "remainder": _remainder, "power": _power, "subtract": ops.sub,
    "not": ops.invert, "and": ops.bit_and, "or": ops.bit_or, "xor": ops.bit_xor, "shift_left": ops.shift_left,
    "add": ops.add, "multiply": ops.mul, "maximum": ops.maximum, "minimum": ops.minimum,
    "asin": ops.asin, "acos": ops.acos, "atan": ops.atan, "sinh": ops.sinh, "cosh": ops.cosh,
    "asinh": ops.asinh, "acosh": ops.acosh, "atanh": ops.atanh, "erf": ops.erf, "erfc": ops.erfc,
    "erf_inv": ops.erfinv, "lgamma": ops.lgamma, "digamma": ops.digamma, "bessel_i0e": ops.i0e,
    "bessel_i1e": ops.i1e, "square": lambda x: x * x, "is_inf": ops.isinf,
    "is_pos_inf": lambda x: ops.isinf(x) & (x > 0), "is_neg_inf": lambda x: ops.isinf(x) & (x < 0),
}  # fmt: skip
_LOGIC: dict[str, _Function] = {
    "add": ops.bit_or, "maximum": ops.bit_or, "or": ops.bit_or, "multiply": ops.bit_and,
    "minimum": ops.bit_and, "and": ops.bit_and, "xor": ops.bit_xor, "not": ops.invert,
}  # fmt: skip

ELEMENTWISE: dict[str, _Function] = {
    **{name: _of_any_dtype(function, _LOGIC.get(name)) for name, function in _ARITHMETIC.items()},
    "shift_right_logical": functools.partial(bits.shift_right, is_arithmetic=False),
    "shift_right_arithmetic": functools.partial(bits.shift_right, is_arithmetic=True),
    "mulhi": bits.multiply_high,
    "popcnt": bits.population_count,
    "count_leading_zeros": bits.count_leading_zeros,
    "next_after": bits.next_after,
}
