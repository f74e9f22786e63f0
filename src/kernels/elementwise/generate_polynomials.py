"""Writes polynomials.hpp and precise_constants.hpp beside this file. Needs mpmath.

Each polynomial is a Chebyshev interpolant, and each piece of a table has the least squares of relative error
at Chebyshev points. Errors are measured with the coefficients as they are written, on a grid far finer than
their oscillation.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.prec = 200
Real = Any  # mpmath has no type hints
UNIT_ROUNDOFF = mp.mpf(2) ** -53
PRECISE_ERROR = mp.mpf(2) ** -77
NODES = 48
GRID = 1500
#: What two AVX-512 registers hold.
ENTRIES = 16


@dataclass
class Target:
    name: str
    formula: str
    function: Callable[[Real], Real]
    low: float
    high: float
    centre: float = 0.0

    @property
    def radius(self) -> Real:
        return max(abs(mp.mpf(end) - self.centre) for end in (self.low, self.high))

    def chebyshev_points(self, count: int) -> list[Real]:
        middle, half = (mp.mpf(self.low) + self.high) / 2, (mp.mpf(self.high) - self.low) / 2
        return [middle + half * mp.cospi((k + mp.mpf(0.5)) / count) for k in range(count)]

    def fit(self, tolerance: Real) -> list[Real]:
        """The coefficients, in powers of (v - centre), of the lowest degree that meets `tolerance`."""
        values = [self.function(v) for v in self.chebyshev_points(NODES)]
        series = [
            mp.fdot(values, [mp.cospi(j * (k + mp.mpf(0.5)) / NODES) for k in range(NODES)]) * 2 / NODES
            for j in range(NODES)
        ]
        terms = next(n for n in range(1, NODES) if mp.norm(series[n:], 1) < tolerance * min(values))
        interval = [mp.mpf(self.low) - self.centre, mp.mpf(self.high) - self.centre]
        return list(reversed(mp.chebyfit(lambda t: self.function(t + self.centre), interval, terms)))

    def fit_relative(self, terms: int) -> list[Real]:
        """As `fit`, for a function whose size varies much over the interval."""
        points = [(v - self.centre, self.function(v)) for v in self.chebyshev_points(2 * terms)]
        rows = [[(t / self.radius) ** i / y for i in range(terms)] for t, y in points]
        solution = mp.lu_solve(mp.matrix(rows), mp.ones(len(rows), 1))
        return [c / self.radius**i for i, c in enumerate(solution)]

    def measure(self, coefficients: list[Real], grid: int = GRID) -> tuple[Real, Real]:
        """The largest relative error, and the function's smallest value."""
        points = [(v, self.function(v)) for v in self.chebyshev_points(grid)]
        error = max(abs(mp.polyval(coefficients[::-1], v - self.centre) / y - 1) for v, y in points)
        return error, min(y for _, y in points)


def over_root(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def scaled_erfc(w: Real) -> Real:
    x = 1 / w - 4
    return mp.erfc(x) * mp.exp(x * x) / w


EXPM1 = Target("expm1", "(exp(v) - 1) / v", lambda r: mp.expm1(r) / r if r else 1, -0.34765625, 0.34765625)
LOG = Target(
    "log", "ln((1 + s) / (1 - s)) / s at v = s²", over_root(lambda s: 2 * mp.atanh(s)), 0, 121 / 4096
)
ERFC = Target("erfc", "erfc(x) exp(x²) / v at v = 1 / (x + 4)", scaled_erfc, 65 / 2048, 0.25, 0.140625)
ERF = Target("erf", "erf(x) / x at v = x²", over_root(mp.erf), 0, 28, 14)
ESTIMATES = [
    (EXPM1, -45),
    (replace(EXPM1, name="short_expm1", low=-89 / 4096, high=89 / 4096), -49),
    (LOG, -50),
    (Target("log1p", "ln(1 + v) / v", lambda r: mp.log1p(r) / r if r else 1, -33 / 1024, 35 / 1024), -49),
    (replace(ERFC, low=99 / 2048, centre=0.1484375), -44),
    (ERF, -41),
]
#: name, formula, function, step, terms
PIECEWISE = [
    ("erf", "erf(x) / x", lambda x: mp.erf(x) / x, 11 / 32, 10),
    ("erfc", "erfc(x)", mp.erfc, 0.25, 12),
]
PRECISE = [
    EXPM1,
    LOG,
    ERFC,
    Target("erf", ERF.formula, ERF.function, 0, 0.25),
    Target("sin", "sin(x) / x at v = x²", over_root(mp.sin), 0, 0.625),
    Target("cos", "cos(x) at v = x²", lambda z: mp.cos(mp.sqrt(z)), 0, 0.625),
    Target("atan", "atan(x) / x at v = x²", over_root(mp.atan), 0, 0.171875),
]


def hex_double(value: Real) -> str:
    digits, exponent = float(value).hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{int(exponent)}"


def rounded_up(bound: Real) -> str:
    """A two-digit bound with at least a tenth to spare."""
    fraction, exponent = mp.frexp(bound * 1.1)
    return hex_double(mp.ldexp(mp.ceil(fraction * 32) / 32, exponent))


def table(items: Iterable[str]) -> str:
    cells = list(items)
    rows = (", ".join(cells[i : i + 4]) for i in range(0, len(cells), 4))
    return "{" + ",\n     ".join(rows) + "}"


def parts(value: Real, count: int) -> list[Real]:
    """Doubles that add up to `value`, the largest first."""
    first = mp.mpf(float(value))
    return [first] + (parts(value - first, count - 1) if count > 1 else [])


def errors(target: Target, coefficients: list[Real], grid: int = GRID) -> tuple[Real, Real]:
    """The fields `error` and `rounding`."""
    error, smallest = target.measure(coefficients, grid)
    rounding = sum((2 * i + 6) * abs(c) * target.radius**i for i, c in enumerate(coefficients))
    return error, rounding * UNIT_ROUNDOFF / smallest


def estimate(target: Target, log2_tolerance: int) -> str:
    coefficients = [mp.mpf(float(c)) for c in target.fit(mp.mpf(2) ** log2_tolerance)]
    error, rounding = errors(target, coefficients)
    return f"""/// {target.formula}
inline constexpr Polynomial<{len(coefficients)}> {target.name}_polynomial = {{
    .low = {hex_double(target.low)}, .high = {hex_double(target.high)}, .centre = {hex_double(target.centre)},
    .error = {rounded_up(error)}, .rounding = {rounded_up(rounding)},
    .coefficients =
    {table(map(hex_double, coefficients))}}};
"""


def piecewise(name: str, formula: str, function: Callable[[Real], Real], step: float, terms: int) -> str:
    radius = step * (0.5 + 2**-10)
    centres = [j * step for j in range(ENTRIES)]
    targets = [Target(name, formula, function, c - radius, c + radius, c) for c in centres]
    pieces = [[mp.mpf(float(c)) for c in target.fit_relative(terms)] for target in targets]
    measured = [errors(target, piece, 20 * terms) for target, piece in zip(targets, pieces, strict=True)]
    error, rounding = map(max, zip(*measured, strict=True))
    rows = ",\n    ".join(table(map(hex_double, row)) for row in zip(*pieces, strict=True))
    return f"""/// {formula}
inline constexpr Piecewise<{terms}> {name}_table = {{
    .step = {hex_double(step)}, .radius = {hex_double(radius)},
    .error = {rounded_up(error)}, .rounding = {rounded_up(rounding)},
    .coefficients = {{{{
    {rows}}}}}}};
"""


def entries(name: str, comment: str, values: Iterable[Real]) -> str:
    return f"""/// {comment}
alignas(64) inline constexpr Entries {name} =
    {table(map(hex_double, values))};
"""


def reduction_tables() -> list[str]:
    powers = [mp.mpf(2) ** (mp.mpf(j) / ENTRIES) for j in range(ENTRIES)]
    inverses = [mp.mpf(20 / n) for n in sorted(range(15, 31), key=lambda n: n % ENTRIES)]
    return [
        entries("powers_of_two", "2^(j/16), rounded", powers),
        entries("inverses", "20/n, rounded, at n mod 16, for n from 15 to 30", inverses),
        entries("logarithms", "-ln(inverses[j]), rounded", (-mp.log(x) for x in inverses)),
    ]


def precise(target: Target) -> str:
    exact = target.fit(PRECISE_ERROR / 4)
    smallest = target.measure(exact)[1]

    def tail_error(head: int) -> Real:
        terms = ((2 * (i - head) + 2) * abs(exact[i]) * target.radius**i for i in range(head, len(exact)))
        return sum(terms) * UNIT_ROUNDOFF / smallest

    head = next(n for n in range(len(exact)) if tail_error(n) < PRECISE_ERROR)
    split = [parts(c, 2) for c in exact]
    assert target.measure([high + low for high, low in split])[0] < PRECISE_ERROR, target.name
    assert sum(abs(c) * target.radius**i for i, c in enumerate(exact)) < 8 * smallest, target.name
    return f"""/// {target.formula}, for v from {target.low} to {target.high}
inline constexpr PrecisePolynomial<{len(exact)}, {head}> precise_{target.name}_polynomial = {{
    {hex_double(target.centre)},
    {table(hex_double(high) for high, _ in split)},
    {table(hex_double(low) for _, low in split[:head])}}};
"""


def constant(name: str, value: Real, count: int) -> str:
    return f"inline constexpr double {name}[] = {table(map(hex_double, parts(value, count)))};\n"


def two_over_pi() -> str:
    with mp.workprec(1400):
        words = [int(mp.floor(mp.ldexp(2 / mp.pi, 64 * i))) % 2**64 for i in range(21)]
    return f"""/// 2/π in base 2^64, from its integer part on.
inline constexpr std::uint64_t two_over_pi_words[] =
    {table(f"{word:#018x}" for word in words)};
"""


def write(name: str, declarations: str, definitions: list[str]) -> None:
    body = "\n".join(definitions)
    text = f"""// Written by generate_polynomials.py.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace halfulp::kernels::elementwise {{
{declarations}
// clang-format off
{body}// clang-format on

}}  // namespace halfulp::kernels::elementwise
"""
    (Path(__file__).parent / name).write_text(text, encoding="utf-8")


POLYNOMIAL = """
/// P(v) = Σ coefficients[i]·(v - centre)^i stands for a positive function f.
template <std::size_t N>
struct Polynomial {
  double low, high, centre;
  /// In real arithmetic, |P(v) - f(v)| ≤ error·f(v) for v from `low` to `high`.
  double error;
  /// What evaluating it adds, if term i meets at most 2i + 6 roundings:
  /// Σ (2i + 6)·2^-53·|coefficients[i]|·max|v - centre|^i / min f.
  double rounding;
  std::array<double, N> coefficients;
};

/// A table that two AVX-512 registers hold.
using Entries = std::array<double, 16>;

/// Piece j is Σ coefficients[i][j]·(x - j·step)^i, for x within `radius` of j·step. `error` and `rounding`
/// are those of a `Polynomial`, for the worst piece.
template <std::size_t N>
struct Piecewise {
  double step, radius, error, rounding;
  alignas(64) std::array<Entries, N> coefficients;
};
"""

PRECISE_POLYNOMIAL = """
/// Σ (high[i] + low[i])·(v - centre)^i is within a relative 2^-77 of a positive function f. Horner's rule in
/// plain doubles on the terms past `Head` adds less than another 2^-77. The terms' magnitudes add up to less
/// than 8·min f.
template <std::size_t N, std::size_t Head>
struct PrecisePolynomial {
  double centre;
  std::array<double, N> high;
  std::array<double, Head> low;
};
"""


def write_first_tier() -> None:
    polynomials = [estimate(*entry) for entry in ESTIMATES] + [piecewise(*entry) for entry in PIECEWISE]
    write("polynomials.hpp", POLYNOMIAL, polynomials + reduction_tables())


if __name__ == "__main__":
    write_first_tier()
    constants = [constant("ln_two", mp.log(2), 2) + constant("half_pi", mp.pi / 2, 3), two_over_pi()]
    write("precise_constants.hpp", PRECISE_POLYNOMIAL, constants + [precise(target) for target in PRECISE])
