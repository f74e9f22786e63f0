"""Prints the two fitted polynomials of floats_kernels.cpp, and their weighted errors."""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[float], float]


def fit(name: str, function: Function, weight: Function, low: float, high: float, degree: int) -> None:
    """Least squares, weighted again by its own errors until they are level (Lawson)."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    y, weights = np.vectorize(function)(x), np.vectorize(weight)(x)
    shares = np.ones_like(x)
    for _ in range(200):
        terms = np.polynomial.polynomial.polyfit(x, y, degree, w=weights * np.sqrt(shares))
        shares *= np.abs(np.polynomial.polynomial.polyval(x, terms) - y) * weights
        shares /= shares.max()
    terms = terms.astype(np.float32)
    error = np.max(np.abs(np.polynomial.polynomial.polyval(x, terms.astype(float)) - y) * weights)
    print(f"{name}, {error * 2**24:.2f} * 2^-24:", ", ".join(f"{term!s}F" for term in terms))


def scaled_tail(u: float) -> float:
    t = u + 0.5
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


fit("erf", lambda x: math.log1p(-math.erf(x)) / x, lambda x: x * math.erfc(x) / math.erf(x), 0, 4, 8)
fit("erfc", scaled_tail, lambda u: 1 / scaled_tail(u), 2 / 12.1 - 0.5, 0.5, 9)
