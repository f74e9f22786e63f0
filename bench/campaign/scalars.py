"""The elementwise primitives on one element, in mpmath and Python's integers.

mpmath has one zero, and raises at a pole. So a zero, an infinity or a NaN may be a Python float, and NumPy
says what IEEE 754 makes of it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import mpmath as mp
import numpy as np

Number: TypeAlias = Any
Function: TypeAlias = Callable[..., Number]


def is_ordinary(x: Number) -> bool:
    return bool(mp.isfinite(x) and x != 0)


def real(x: Number) -> Number:
    return mp.mpf(x) if is_ordinary(x) else float(x)


def _in_range(x: Number) -> float:
    """An f64 that is special only if `x` is."""
    return math.copysign(min(max(abs(float(x)), 5e-324), 1e308), float(x)) if is_ordinary(x) else float(x)


def _extended(exact: Function, ieee: Function) -> Function:
    def function(*operands: Number) -> Number:
        try:
            result = exact(*map(mp.mpf, operands)) if all(map(mp.isfinite, operands)) else mp.nan
        except (ZeroDivisionError, ValueError):
            result = mp.nan
        result = mp.nan if isinstance(result, mp.mpc) else result
        if is_ordinary(result) or (result == 0 and all(map(is_ordinary, operands))):
            return real(result)
        with np.errstate(all="ignore"):
            return real(float(ieee(*map(np.float64, map(_in_range, operands)))))

    return function


def _erfc(x: Number) -> Number:
    """mpmath's own converts the square to a float. So far out, the series' next term is below any ULP."""
    if abs(x) < 2**200:
        return mp.erfc(x)
    return mp.exp(-x * x) / (x * mp.sqrt(mp.pi)) if x > 0 else mp.mpf(2)


def _trunc(x: Number) -> Number:
    return mp.floor(x) if x > 0 else mp.ceil(x)


def _whole(rounding: Function) -> Function:
    """A zero keeps the sign of the operand."""
    return lambda x: (rounding(x) or math.copysign(0, mp.sign(x))) if is_ordinary(x) else x


def _remainder(rounding: Function, ieee: Function) -> Function:
    function = _extended(lambda a, b: a - b * rounding(a / b), ieee)
    return lambda a, b: a if mp.isinf(b) and ieee(_in_range(a), b) == _in_range(a) != 0 else function(a, b)


def _extreme(choose: Function) -> Function:
    def function(a: Number, b: Number) -> Number:
        if mp.isnan(a) or mp.isnan(b):
            return math.nan
        return choose(a, b, key=lambda x: (x, math.copysign(1, float(x))))

    return function


_SAME_NAMES = "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()
_COMPARISONS: dict[str, Function] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

#: By the dtype of the operands.
OF_FLOATS: dict[str, Function] = {
    **{name: _extended(getattr(mp, name), getattr(np, name)) for name in _SAME_NAMES},
    **{
        name: _extended(*[getattr(operator, name)] * 2) for name in ("neg", "abs", "add", "sub", "mul", "pow")
    },
    **_COMPARISONS,
    "div": _extended(operator.truediv, operator.truediv),
    "recip": _extended(lambda x: 1 / x, np.reciprocal),
    "rsqrt": _extended(lambda x: 1 / mp.sqrt(x), lambda x: 1 / np.sqrt(x)),
    "cbrt": _extended(lambda x: mp.sign(x) * mp.cbrt(abs(x)), np.cbrt),
    "sigmoid": _extended(mp.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "erf": _extended(lambda x: mp.erf(x) if abs(x) < 2**200 else mp.sign(x), math.erf),
    "erfc": _extended(_erfc, math.erfc),
    "sign": lambda x: mp.sign(x) if x != 0 and not mp.isnan(x) else x,
    "floor": _whole(mp.floor),
    "ceil": _whole(mp.ceil),
    "trunc": _whole(_trunc),
    "round": _whole(mp.nint),
    "mod": _remainder(mp.floor, np.mod),
    "fmod": _remainder(_trunc, np.fmod),
    "maximum": _extreme(max),
    "minimum": _extreme(min),
    "isnan": mp.isnan,
    "isinf": mp.isinf,
}


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


#: Their results are still to be wrapped into the dtype.
OF_INTEGERS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul", "mod")},
    **_COMPARISONS,
    "div": _quotient,
    "fmod": lambda a, b: a - b * _quotient(a, b),
    "pow": lambda a, b: pow(a, b, 2**64) if b >= 0 else (a ** (b % 2) if abs(a) == 1 else 0),
    "sign": lambda x: (x > 0) - (x < 0),
    "maximum": max,
    "minimum": min,
    "invert": lambda x: not x if isinstance(x, bool) else ~x,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "shift_left": lambda a, b: a << (b if 0 <= b < 64 else 64),
    "shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
