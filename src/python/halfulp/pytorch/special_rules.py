"""ATen's special functions that halfulp has no operation for.

Each is a series or an iteration that is carried to the precision of f64. A branch that is not taken is given
a harmless argument, so that it adds no NaN to a gradient.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from .. import ops
from ..errors import UnsupportedError
from ..recipe import Recipe
from ..value import Value
from .call import Call, rule, rules
from .conventions import modified_bessel_has_gradient

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _polynomial(x: Value, coefficients: Sequence[float | Fraction]) -> Value:
    """From the constant term up."""
    total = x.constant(float(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + float(coefficient)
    return total


def _nested(x: Value, ratios: Sequence[Fraction]) -> Value:
    """1 + r1 x (1 + r2 x (...)), a series by the ratio of each coefficient to the one before."""
    total = x.constant(1)
    for ratio in reversed(ratios):
        total = 1 + total * x * float(ratio)
    return total


#: From here on erfc would soon underflow, and ten terms of its asymptotic series are enough.
_FAR_ERFC = 25


def _erfc_shortfall(x: Value) -> Value:
    """1 - sqrt(pi) x erfcx(x), far out."""
    w = 0.5 / ops.where(x < _FAR_ERFC, _FAR_ERFC, x) ** 2
    return w * _nested(w, [Fraction(-odd) for odd in range(3, 21, 2)])


def _erfcx(x: Value) -> Value:
    near = ops.clip(x, -30, _FAR_ERFC)
    # The square of the head is exact. exp would magnify the rounding of the whole square.
    head = ops.round(near * 2**20) / 2**20
    close = ops.exp(head * head) * ops.erfc(near) * ops.exp((near - head) * (near + head))
    return ops.where(x < _FAR_ERFC, close, (1 - _erfc_shortfall(x)) / _ROOT_PI / x)


def _erfcx_rule(g: Value, x: Value) -> Value:
    near = ops.where(x < _FAR_ERFC, x, 0)
    return (
        2 * g * ops.where(x < _FAR_ERFC, near * _ERFCX(near) - 1 / _ROOT_PI, -_erfc_shortfall(x) / _ROOT_PI)
    )


def _log_ndtr(x: Value) -> Value:
    t = x / _ROOT_2
    return ops.where(x < -1, ops.log(_erfcx(-t) / 2) - x / 2 * x, ops.log1p(-ops.erfc(t) / 2))


def _inverse_erf(x: Value, tail: Value) -> Value:
    """`tail` is 1 - |x|, unrounded. Newton's method: in the middle on erf, and outside on log(erfc)."""
    inner, logarithm = x * (_ROOT_PI / 2), ops.log(tail)
    outer = ops.sqrt(-logarithm)
    for _ in range(6):
        inner -= (ops.erf(inner) - x) * (_ROOT_PI / 2) * ops.exp(inner * inner)
        scaled = _erfcx(outer)
        outer += (ops.log(scaled) - logarithm - outer * outer) * (_ROOT_PI / 2) * scaled
    return ops.where(
        tail > 0.5, ops.where(x == 0, x, inner), ops.sign(x) * ops.where(tail == 0, math.inf, outer)
    )


_ERFCX: Recipe = Recipe("special.erfcx", _erfcx, [_erfcx_rule])
_LOG_NDTR = Recipe(
    "special.log_ndtr", _log_ndtr, [lambda g, x: g * (_ROOT_2 / _ROOT_PI) / _ERFCX(-x / _ROOT_2)]
)
_ERFINV: Recipe = Recipe(
    "special.erfinv",
    lambda x: _inverse_erf(x, 1 - abs(x)),
    [lambda g, x: g * (_ROOT_PI / 2) * ops.exp(_ERFINV(x) ** 2)],
)
_NDTRI: Recipe = Recipe(
    "special.ndtri",
    lambda p: _ROOT_2 * _inverse_erf(2 * p - 1, 2 * ops.minimum(p, 1 - p)),
    [lambda g, p: g * (_ROOT_2 * _ROOT_PI) * ops.exp(_NDTRI(p) ** 2 / 2)],
)


def _by_recipe(recipe: Recipe, call: Call, x: Value) -> Value:
    return recipe(call.promoted(x))


#: Below it 50 terms of the power series are enough, and above it 25 of the asymptotic one.
_FAR_BESSEL = 25


def _scaled_bessel_i(order: int, x: Value) -> Value:
    """Of order 0 or 1, times exp(-|x|)."""
    is_far = abs(x) > _FAR_BESSEL
    near, far = ops.where(is_far, 0, x), ops.where(is_far, abs(x), _FAR_BESSEL)
    close = _nested(near * near, [Fraction(1, 4 * k * (k + order)) for k in range(1, 51)])
    ratios = [Fraction((2 * k - 1) ** 2 - 4 * order, 8 * k) for k in range(1, 26)]
    distant = _nested(1 / far, ratios) * ops.rsqrt(far) / (_ROOT_2 * _ROOT_PI)
    close *= ops.exp(-abs(near))
    return (
        ops.where(is_far, distant * ops.sign(x), close * near / 2)
        if order
        else ops.where(is_far, distant, close)
    )


def _unscaled(scaled: Value, x: Value) -> Value:
    """As a whole, exp would overflow before the result does."""
    half = ops.exp(abs(x) / 2)
    return scaled * half * half


def _i1_rule(g: Value, x: Value) -> Value:
    ratio = ops.where(x == 0, 0.5, _scaled_bessel_i(1, x) / ops.where(x == 0, 1, x))
    return g * _unscaled(_scaled_bessel_i(0, x) - ratio, x)


_I1 = Recipe("special.i1", lambda x: _unscaled(_scaled_bessel_i(1, x), x), [_i1_rule])
_I0 = Recipe("special.i0", lambda x: _unscaled(_scaled_bessel_i(0, x), x), [lambda g, x: g * _I1(x)])
_I0E = Recipe("special.i0e", functools.partial(_scaled_bessel_i, 0))
_I1E = Recipe("special.i1e", functools.partial(_scaled_bessel_i, 1))

rules(_by_recipe, {"special_erfcx": _ERFCX, "special_log_ndtr": _LOG_NDTR, "special_ndtri": _NDTRI})
rules(_by_recipe, {"erfinv": _ERFINV, "i0": _I0, "special_i1": _I1, "special_i0e": _I0E, "special_i1e": _I1E})


def _modified_bessel(recipe: Recipe, call: Call, x: Value) -> Value:
    value = _by_recipe(recipe, call, x)
    return value if modified_bessel_has_gradient() else ops.stop_gradient(value)


rules(_modified_bessel, {"special_modified_bessel_i0": _I0, "special_modified_bessel_i1": _I1})

_HIGHEST_POLYGAMMA = 20


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return (
        -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1)
        if n
        else Fraction(1)
    )


def _hurwitz_zeta(s: int, q: Value) -> Value:
    """The sum of (q + k)^-s, for a positive q. Its tail is by the Euler-Maclaurin formula."""
    count = 16 + s
    z = q + count
    corrections = [
        _bernoulli(2 * j) / math.factorial(2 * j) * math.perm(s + 2 * j - 2, 2 * j - 1) for j in range(1, 13)
    ]
    tail = z ** (1 - s) * (1 / (s - 1) + (0.5 + _polynomial(z**-2, corrections) / z) / z)
    return ops.add_all([tail, *((q + k) ** -s for k in range(count))])


def _cotangent_derivative(n: int) -> list[int]:
    """As a polynomial in the cotangent, whose own derivative is -1 - cot^2."""
    polynomial = [0, 1]
    for _ in range(n):
        slope = [power * each for power, each in enumerate(polynomial)][1:]
        polynomial = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return polynomial


@rule("polygamma")
def _polygamma(call: Call, n: int, x: Value) -> Value:
    x = call.promoted(x)
    if n == 0:
        return ops.digamma(x)
    if n > _HIGHEST_POLYGAMMA:
        raise UnsupportedError(f"its order is above {_HIGHEST_POLYGAMMA}")
    series = math.factorial(n) * _hurwitz_zeta(n + 1, ops.where(x < 0, 1 - x, abs(x)))
    # The reflection formula. This cosine is exactly 0 at the halves.
    offset = ops.where(x < 0, x - ops.round(x), 0.25)
    cotangent = ops.sin(math.pi * (0.5 - abs(offset))) / ops.sin(math.pi * offset)
    poles = _polynomial(cotangent, _cotangent_derivative(n)) * x.constant(math.pi) ** (n + 1)
    sign = 1 if n % 2 else -1
    return ops.where(x < 0, ops.where(offset == 0, sign * math.inf, -series - poles), sign * series)
