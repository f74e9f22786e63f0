"""Writes Floats/References.v: polynomials far closer to each function than the kernels' are.

Floats/Polynomials.v proves that they are close, so nothing here is trusted. Run it again only if a kernel's
interval grows past the one below.
"""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.prec = 400
BITS = 110


def scaled_erfc(v: mp.mpf) -> mp.mpf:
    x = 1 / v - 4
    return mp.erfc(x) * mp.exp(x * x) / v


# name: function, centre, binary logarithm of a scale near the radius, radius, number of coefficients
REFERENCES: dict[str, tuple[Callable[[mp.mpf], mp.mpf], float, int, float, int]] = {
    "expm1": (lambda v: mp.expm1(v) / v, 0, -1, 0.375, 16),
    "log": (lambda v: 2 * mp.atanh(mp.sqrt(v)) / mp.sqrt(v), 2**-6, -6, 2**-6, 12),
    "log1p": (lambda v: mp.log1p(v) / v, 0, -4, 2**-4, 14),
    "erf": (lambda v: mp.erf(mp.sqrt(v)) / mp.sqrt(v), 14.5, 4, 14.5, 54),
    "erfc": (scaled_erfc, 0.125, -3, 0.125, 31),
}


def dyadic(value: mp.mpf, exponent: int) -> str:
    return f"D ({int(mp.nint(mp.ldexp(value, -exponent))):#x}) ({exponent})"


def definition(name: str) -> str:
    function, centre, scale, radius, count = REFERENCES[name]
    fitted = mp.chebyfit(lambda t: function(centre + t), [-radius, radius], count)
    terms = " ::\n   ".join(dyadic(c, -BITS - i * scale) for i, c in enumerate(reversed(fitted)))
    shift = f"(X - constant ({dyadic(mp.mpf(centre), -6)}))"
    return f"\nDefinition {name}_reference : polynomial := compose\n  ({terms} :: nil)\n  {shift}.\n"


if __name__ == "__main__":
    header = "(** Written by proofs/references.py. *)\nFrom Halfulp Require Import Floats.Dyadic.\n"
    (Path(__file__).parent / "Floats/References.v").write_text(header + "".join(map(definition, REFERENCES)))
