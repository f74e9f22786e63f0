"""Inputs of -1, 0 and 1, times a power of two that keeps their size, on which sums and products are exact."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...arrays import Array, array
from ..trial import Results, Trial
from .bench import Bench, Outcome, wide
from .domains import floats, has_ties_that_matter, is_signed, obstacle
from .exactness import Exactness, exactness

#: The shares of the elements that are not zero. The fewer there are, the longer a sum may be.
_DENSITIES = [2.0 ** (-step / 2) for step in range(1, 9)]


def _power_of_two(x: Any) -> Any:
    """The nearest, with the sign."""
    with np.errstate(divide="ignore"):
        return np.sign(x) * 2 ** np.round(np.log2(np.abs(x)))


def _size(x: Array) -> float:
    """A power of two near its typical size. It is at most the largest element, so the dtype holds it."""
    return float(min(_power_of_two(np.sqrt(np.mean(x * x))), 2 ** np.floor(np.log2(np.abs(x).max()))))


def _signs(x: Array, density: float) -> Array:
    """Each element by one rule, so that zeros, symmetry and order stay."""
    if not x.any():
        return x
    is_kept = np.abs(x) >= np.quantile(np.abs(x), 1 - density, method="lower")
    return np.where(is_kept, np.sign(x) * _size(x), 0.0)


def _sparse(inputs: Mapping[str, Array], density: float) -> dict[str, Array]:
    return {name: _signs(x, density) if is_signed(x) else _power_of_two(x) for name, x in inputs.items()}


def _exact_trial(
    bench: Bench, inputs: Mapping[str, Array]
) -> tuple[Trial, dict[str, Array], Exactness] | None:
    """The densest inputs and cotangents for which as many tensors as can be are free of rounding."""
    best = None
    for density in _DENSITIES:
        if (trial := bench.with_values(_sparse(inputs, density))) is None:
            break
        cotangents = {name: _signs(wide(each), density) for name, each in bench.results.cotangents.items()}
        found = exactness(trial, bench.results, cotangents)
        if len(found.steps) > (len(best[2].steps) if best else 0):
            best = trial, cotangents, found
        if not found.has_long_sums:
            break
    return best


def _require_exact(bench: Bench, trial: Trial, results: Results, exact: Exactness, given: str) -> None:
    for name, step in exact.steps.items():
        got, expected = wide(results.tensors[name]), wide(exact.values[name])
        # A term is a whole step. Less comes from another algorithm, as from an FFT, and is for the judge.
        wrong = np.argwhere(~(np.abs(got - expected) < step / 2))
        if len(wrong):
            at = tuple(wrong[0])
            spans = ", ".join(
                f"{low} to {high}" for low, high in zip(wrong.min(0), wrong.max(0), strict=True)
            )
            raise bench.failure(
                trial,
                given,
                f'No order of these sums rounds, but "{name}" differs in {len(wrong)} of {got.size} '
                f"elements, within [{spans}].\n"
                f"At {list(map(int, at))} it is {got[at]:g}, and should be {expected[at]:g}.",
            )


def whole_numbers(bench: Bench) -> Iterator[Outcome]:
    inputs, given = floats(bench.trial), "small whole numbers times a power of two"
    if reason := obstacle(bench.trial) or ("" if inputs else "no input may be changed"):
        yield bench.outcome("skipped", reason)
        return
    if has_ties_that_matter(bench.trial):
        yield bench.outcome("skipped", "the reference ranks values, and whole numbers would tie")
        return
    trial: Trial | None
    if found := _exact_trial(bench, inputs):
        trial, cotangents, exact = found
    else:
        signed = {name: (x, _size(x) / 2) for name, x in inputs.items() if is_signed(x)}
        # Toward zero, so that nothing leaves the range of the given values.
        values = {name: np.trunc(x / step) * step for name, (x, step) in signed.items()}
        trial, cotangents, exact = bench.with_values(values) if values else None, {}, Exactness({}, {}, False)
    if trial is None:
        yield bench.outcome("skipped", f"{given} may be outside the reference's domain")
        return

    def judged(results: Results) -> Outcome:
        _require_exact(bench, trial, results, exact, given)
        detail = f"{given}; exact in {', '.join(exact.steps)}" if exact.steps else given
        if exact.steps.keys() >= results.values.keys():
            return bench.outcome("passed", detail)
        # Whole numbers land on kinks and on zeros of norms, where no one gradient is owed.
        return bench.judge(trial, results._replace(gradients={}), detail, bench.is_gross)

    yield bench.tried(
        trial,
        given,
        judged,
        gradients=bool(exact.steps.keys() & bench.results.gradients.keys()),
        cotangent=lambda name, random: array(cotangents.get(name, random), random.dtype),
    )
