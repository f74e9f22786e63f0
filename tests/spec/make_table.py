"""Writes tests/data/elementary.txt with mpmath: `function dtype operands... result` on each line."""

import math
import random
from fractions import Fraction
from pathlib import Path

import mpmath

mpmath.mp.prec = 3000

# Precision, and the exponents of the smallest and the largest normal binade.
FORMATS = {"f64": (53, -1022, 1023), "f32": (24, -126, 127), "f16": (11, -14, 15), "bf16": (8, -126, 127)}

UNARY = {
    **{name: getattr(mpmath, name) for name in "sqrt exp expm1 log log1p sin cos tan asin acos atan".split()},
    **{name: getattr(mpmath, name) for name in "sinh cosh tanh asinh acosh atanh erf erfc".split()},
    "recip": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
}
BOUNDED = {"exp", "expm1", "sinh", "cosh", "erfc", "sigmoid", "erf", "tanh"}


def nearest(value, dtype):
    precision, lowest, highest = FORMATS[dtype]
    sign, mantissa, exponent, bits = mpmath.mpf(value)._mpf_
    quantum = max(exponent + bits - 1, lowest) - precision + 1
    if exponent + bits < quantum - 2:
        return -0.0 if sign else 0.0
    whole = round(Fraction(int(mantissa)) * Fraction(2) ** (exponent - quantum))
    size = math.inf if whole.bit_length() + quantum > highest + 1 else math.ldexp(whole, quantum)
    return -size if sign else size


def arguments(name, dtype, rng):
    precision, lowest, highest = FORMATS[dtype]
    underflow = (precision / 2 - lowest) * math.log(2)  # where exp(-x) is subnormal
    yield from (rng.uniform(-1, 1), rng.uniform(0, 1), rng.uniform(1, 9), rng.uniform(-9, -1))
    yield from (2.0 ** (1 - precision), -(2.0**-precision), 3 * 2.0 ** (lowest - precision + 1))
    if name in BOUNDED:
        yield from (-underflow, math.sqrt(underflow), (highest + 1) * math.log(2))
    else:
        yield from (1 - 2.0**-precision, rng.uniform(1, 1.9) * 2.0**highest)


def rows(rng):
    for dtype in FORMATS:
        for name, function in UNARY.items():
            for x in (nearest(x, dtype) for x in arguments(name, dtype, rng)):
                y = function(mpmath.mpf(x))
                yield name, dtype, x, math.nan if isinstance(y, mpmath.mpc) else nearest(y, dtype)
        for _ in range(10):
            a, b = nearest(rng.uniform(0, 40), dtype), nearest(rng.uniform(-30, 30), dtype)
            yield "pow", dtype, a, b, nearest(mpmath.mpf(a) ** b, dtype)
            yield "div", dtype, a, b, nearest(mpmath.mpf(a) / b, dtype)
            yield "mod", dtype, a / 64, b, nearest(mpmath.mpf(a / 64) % b, dtype)


def short(x):
    digits, _, exponent = x.hex().partition("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}" if exponent else digits


if __name__ == "__main__":
    lines = (
        " ".join([name, dtype, *map(short, numbers)]) for name, dtype, *numbers in rows(random.Random(1))
    )
    (Path(__file__).parents[1] / "data/elementary.txt").write_text("\n".join(lines) + "\n")
