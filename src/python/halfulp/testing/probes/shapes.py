"""Probes with other strides, and with extents that are no multiple of a tile."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...arrays import Array
from ...report import Verdict
from ..layouts import axis_order, laid_out, like
from ..trial import Mismatch, Trial
from .bench import Bench, Declined, Outcome, ProbeFailure
from .calls import as_before
from .domains import is_normalised, obstacle, repeats_itself

#: An argument's name and one of its axes.
_Axis = tuple[str, int]
_MOST_EXTENTS = 6


def _swapped(order: Sequence[int]) -> list[int]:
    return [*order[:-2], *order[-2:][::-1]]


_LAYOUTS: dict[str, Callable[[Array, Sequence[int]], Array]] = {
    "NaN before and after": lambda values, order: laid_out(values, order, nan_around=True),
    "gaps of NaN between the rows of": lambda values, order: laid_out(
        values, order, gaps=True, nan_around=True
    ),
    "the two inner axes swapped in the memory of": lambda values, order: laid_out(
        values, _swapped(order), nan_around=True
    ),
}


def _in_layout(bench: Bench, layout: str, names: Sequence[str], cotangents: bool) -> Outcome:
    arrays, lay = bench.trial.arguments.arrays, _LAYOUTS[layout]
    laid = {
        name: like(arrays[name], lay(bench.trial.inputs[name], axis_order(arrays[name]))) for name in names
    }
    trial = bench.trial.on(laid, same_values=True)
    given = f"{layout} {', '.join([*names, *(['the cotangents'] if cotangents else [])])}"
    return bench.tried(
        trial,
        given,
        lambda results: as_before(bench, trial, results, given),
        cotangent=lambda _, random: lay(random, range(random.ndim)) if cotangents else random,
    )


def strided(bench: Bench) -> Iterator[Outcome]:
    trial, imported = bench.trial, bench.trial.reference.subject.imported
    steps = imported.recording.steps if imported else []
    if trial.arguments.are_of("jax", "Array"):
        yield bench.outcome("skipped", "JAX has no strides")
    elif any(hasattr(step, "called") and "as_strided" in step.called.name for step in steps):
        yield bench.outcome("skipped", "the reference depends on strides")
    else:
        names, has_gradients = list(trial.inputs), bool(bench.results.gradients)
        for layout in _LAYOUTS:
            outcome = _in_layout(bench, layout, names, has_gradients)
            if outcome.status != "declined" or len(names) + has_gradients == 1:
                yield outcome
                continue
            # A kernel may check one argument's strides and forget another's.
            yield from (_in_layout(bench, layout, [name], False) for name in names)
            if has_gradients:
                yield _in_layout(bench, layout, [], True)


def _resized(bench: Bench, axes: Sequence[_Axis], extent: int) -> Trial | None:
    """Cut short, or continued from the start."""
    values: dict[str, Array] = {}
    for name, axis in axes:
        x = values.get(name, bench.trial.inputs[name])
        values[name] = x.take(np.arange(extent) % x.shape[axis], axis)
    return bench.with_values(values, nan_around=True)


def _other_extents(trial: Trial, axes: Sequence[_Axis], extent: int) -> list[int]:
    """There are none where another argument may speak of this extent, and would then be stale."""
    integers = {name: each for name, each in trial.inputs.items() if each.dtype.kind in "iu" and each.size}
    # The last of some offsets, or the total of some lengths.
    ends = {name: {int(each.max()), int(each.sum())} for name, each in integers.items() if each.ndim < 2}
    extents = {each for values in trial.inputs.values() for each in values.shape}
    if extent in trial.arguments.whole_numbers.union(*ends.values()):
        return []
    for name, axis in axes:
        values = trial.inputs[name]
        if is_normalised(values, axis) or repeats_itself(values, axis) or ends.get(name, set()) & extents:
            return []
    steps = (1,) if extent < 8 else (2,) if extent % 2 else (3, 2)
    if not any(extent - steps[0] <= each.max() <= extent for each in integers.values()):
        return [extent - step for step in steps]
    # They may be indices or lengths along it, for which a longer axis still has room. None may be repeated.
    return [] if any(name in integers for name, _ in axes) else [extent + step for step in steps]


def _at_extent(bench: Bench, trial: Trial, given: str) -> Outcome:
    return bench.tried(trial, given, lambda results: bench.judge(trial, results, given))


def _is_made_for_its_extent(bench: Bench, axes: Sequence[_Axis], extent: int) -> bool:
    """As one with a head's size in its scale is. At twice the extent, no tile is partial that was not."""
    if (trial := _resized(bench, axes, 2 * extent)) is None:
        return False
    try:
        return Verdict(trial.judge(bench.call(trial)).report.verdict).is_fault
    except Mismatch:
        return True
    except Declined as refusal:
        # A kernel that checks its extents has vouched for the one that it took.
        return not isinstance(refusal.__cause__, AssertionError | ValueError | NotImplementedError)


def _groups(axes: list[_Axis], trial: Trial) -> Iterator[list[list[_Axis]]]:
    """All axes of one extent together. If the reference refuses that, those in one place from the end."""
    yield [axes]
    places = {(name, axis): axis - trial.inputs[name].ndim for name, axis in axes}
    if len(set(places.values())) > 1:
        yield [[each for each in axes if places[each] == place] for place in sorted(set(places.values()))]


def _ragged_along(bench: Bench, axes: Sequence[_Axis], extent: int) -> Outcome | None:
    trials = ((other, _resized(bench, axes, other)) for other in _other_extents(bench.trial, axes, extent))
    other, trial = next(((other, trial) for other, trial in trials if trial is not None), (0, None))
    if trial is None:
        return None
    given = f"{other} for {extent} along " + ", ".join(f"axis {axis} of {name}" for name, axis in axes)
    try:
        return _at_extent(bench, trial, given)
    except ProbeFailure:
        if not _is_made_for_its_extent(bench, axes, extent):
            raise
    return bench.outcome("declined", f"{given} (it fails for {2 * extent} too, so it is made for {extent})")


def ragged(bench: Bench) -> Iterator[Outcome]:
    if reason := obstacle(bench.trial):
        yield bench.outcome("skipped", reason)
        return
    by_extent: dict[int, list[_Axis]] = {}
    for name, values in bench.trial.inputs.items():
        for axis, extent in enumerate(values.shape):
            by_extent.setdefault(extent, []).append((name, axis))
    extents = sorted((each for each in by_extent if each > 2), reverse=True)[:_MOST_EXTENTS]
    if not extents:
        yield bench.outcome("skipped", "no axis is longer than 2")
    for extent in extents:
        for groups in _groups(by_extent[extent], bench.trial):
            if outcomes := [each for axes in groups if (each := _ragged_along(bench, axes, extent))]:
                yield from outcomes
                break
        else:
            yield bench.outcome("skipped", f"the reference or the other arguments fix the extent {extent}")
