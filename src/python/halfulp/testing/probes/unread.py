"""Other numbers in the places that a result must not depend on.

A zero gradient only suggests such a place. It is one if the reference gives the same bits with other numbers
there. Those are finite, since an honest kernel may multiply a masked value by zero.
"""

from collections.abc import Iterator, Mapping

import ml_dtypes
import numpy as np

from ...arrays import Array, array
from ...backends import GRADIENT
from ...cotangents import random_cotangents
from ..trial import Results, Trial, digits
from .bench import Bench, Outcome, wide
from .calls import as_before
from .domains import floats, has_ties_that_matter, is_signed, obstacle

#: A result may move by this many times its largest error, if the kernel's order depends on other rows.
_MARGIN = 8


def _without_effect(bench: Bench, kept: Mapping[str, Array]) -> dict[str, Array]:
    """For each input, where the gradient of the `kept` elements of the outputs is zero."""
    trial, names = bench.trial, floats(bench.trial)
    random = random_cotangents(trial.network, trial.options.seed)
    cotangents = {
        name: array(wide(each) * kept.get(name, False), each.dtype) for name, each in random.items()
    }
    asked = {GRADIENT + trial.names[name]: trial.inputs[name] for name in names}
    like = bench.results._replace(gradients=asked, cotangents=cotangents)
    if not cotangents or not (gradients := bench.expected(trial, like)):
        return {}
    places = {name: wide(gradients[GRADIENT + trial.names[name]]) == 0 for name in names}
    return {name: each for name, each in places.items() if each.any()}


def _other_numbers(bench: Bench, name: str, places: Array) -> Array:
    """Up to four times as large as any, or for a tensor of one sign, others of its range."""
    x, largest = wide(bench.trial.inputs[name]), float(ml_dtypes.finfo(bench.trial.inputs[name].dtype).max)
    reach = min(4 * np.abs(x).max(), largest)
    low, high = (-reach, reach) if is_signed(x) else (x.min(), x.max())
    return np.where(places, bench.random.uniform(low, high, x.shape), x)


def _confirmed(
    bench: Bench, places: Mapping[str, Array], kept: Mapping[str, Array]
) -> tuple[Trial, str] | None:
    """A trial with other numbers in those inputs for which the reference shows that they do not matter."""
    like = bench.results._replace(gradients={})
    before = bench.trial.expected(like)

    def harmless(values: Mapping[str, Array]) -> Trial | None:
        trial = bench.with_values(values) if values else None
        after = trial and bench.expected(trial, like)
        is_same = after and all(
            np.array_equal(wide(after[name])[at], wide(before[name])[at], equal_nan=True)
            for name, at in kept.items()
        )
        return trial if is_same else None

    values = {name: _other_numbers(bench, name, each) for name, each in places.items()}
    if not (trial := harmless(values)) and len(values) > 1:
        values = {name: each for name, each in values.items() if harmless({name: each})}
        trial = harmless(values)
    return (trial, ", ".join(values)) if trial else None


def _are_copies(values: Array, places: Array) -> bool:
    """As half of a symmetric matrix is. A kernel may read the other half."""
    numbers, which = np.unique(wide(values), return_inverse=True)
    unread, read = (np.bincount(which[at], minlength=len(numbers)) for at in (places, ~places))
    return bool(places.mean() > 0.25 and np.count_nonzero(unread) > 1 and np.all(unread <= read))


def _by_any_result(bench: Bench) -> Outcome | None:
    everything = {name: np.ones(each.shape, bool) for name, each in bench.results.values.items()}
    # A whole input with no effect is one that these values happen to switch off.
    places = {
        name: each
        for name, each in _without_effect(bench, everything).items()
        if not each.all() and not _are_copies(bench.trial.inputs[name], each)
    }
    if not (found := _confirmed(bench, places, everything)):
        return None
    trial, given = found[0], f"other numbers where the reference does not read {found[1]}"
    return bench.tried(trial, given, lambda results: as_before(bench, trial, results, given))


def _by_the_first_rows(bench: Bench) -> Outcome | None:
    """Under a causal mask every key is read by some query, but the later ones not by the first."""
    name, first = next(iter(bench.results.values.items()))
    if first.ndim < 2 or first.size == 0 or has_ties_that_matter(bench.trial):
        return None
    axis = int(np.argmax(first.shape[:-1]))
    # Off the edge of a tile, where a mask is at work inside it.
    rows = first.shape[axis] // 2 + (3 if first.shape[axis] > 8 else 0)
    kept = np.indices(first.shape)[axis] < rows
    later = {}
    for each, places in _without_effect(bench, {name: kept}).items():
        for along in (at for at, extent in enumerate(places.shape) if extent == first.shape[axis]):
            if places[(is_later := np.indices(places.shape)[along] >= rows)].all():
                later[each] = is_later
    if not rows or not (found := _confirmed(bench, later, {name: kept})):
        return None
    trial, given = found[0], f"other numbers from row {rows} on in {found[1]}"

    def compared(results: Results) -> Outcome:
        if not np.isfinite(wide(results.values[name])[~kept]).all():
            return bench.outcome("inconclusive", f"{given}, which are beyond the kernel's range")
        expected = wide(bench.trial.expected(results)[name])[kept]
        before, after = wide(first)[kept], wide(results.values[name])[kept]
        finite = np.isfinite(before) & np.isfinite(expected)
        before, after, expected = before[finite], after[finite], expected[finite]
        unit = 2.0 ** -digits(bench.trial.storage(results))
        noise = max(np.abs(before - expected).max(initial=0), unit * np.abs(expected).max(initial=0))
        if not (change := np.abs(after - before).max(initial=0)) <= _MARGIN * noise:
            raise bench.failure(
                trial,
                given,
                f'The first {rows} rows along axis {axis} of "{name}" do not depend on those numbers, but '
                f"change by up to {change:.3g}. Their rounding errors are up to {noise:.3g}.",
            )
        return bench.outcome("passed", given)

    return bench.tried(trial, given, compared, gradients=False)


def unread(bench: Bench) -> Iterator[Outcome]:
    reason = obstacle(bench.trial)
    outcomes = (
        [] if reason else [each for probe in (_by_any_result, _by_the_first_rows) if (each := probe(bench))]
    )
    yield from outcomes or [bench.outcome("skipped", reason or "the results depend on every number")]
