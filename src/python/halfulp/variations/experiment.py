"""Chooses the runs of a study of invariance, and has them compared."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np

from ..errors import Error, UnsupportedError, UsageError
from .batches import Batches, likely_axes
from .report import LARGE, Invariance, Kind, Variation
from .rows import Batch, Rows
from .runners import NotCausalError, Runner
from .tally import Tally, change_of, repeated

#: Kernels change at powers of two, and an odd size leaves a partial tile.
SIZES = (1, 2, 3, 4, 8, 16, 32, 65)
#: Those of them are left out whose tensors would take more.
MOST_BYTES = 2**30
#: With few tokens in a row, only a batch of this size reaches the kernels for large products. It is tried if
#: its tensors take no more than that.
LARGE_SIZE, LARGE_BYTES = 513, 2**24
#: A race may go the same way twice.
REPEATS = 4


class _Trial(NamedTuple):
    name: str
    kind: Kind
    #: It gives None if the variation does not apply.
    run: Callable[[], Tally | None]


def _outcome(trial: _Trial) -> Tally | Variation | None:
    try:
        return trial.run()
    except NotCausalError as error:
        raise UsageError(f"decoding cannot be studied: {error}") from None
    except Error as error:
        return Variation(trial.name, trial.kind, doubt=str(error).partition("\n")[0].removesuffix("."))


class Experiment:
    def __init__(
        self,
        runner: Runner,
        batch_axes: int | Mapping[str, int | None] | None,
        seed: int,
        advance: Callable[[int, int], object],
    ) -> None:
        self._runner, self._advance, self._seed = runner, advance, seed
        self._warnings = runner.warnings()
        self._guesses = likely_axes(runner.inputs, runner.batch_axes(), batch_axes)
        self._trace = runner.run(runner.inputs)
        if not self._trace.outputs:
            raise UsageError("the code returns no tensor, so there is nothing to compare")
        self._assume(self._guesses[0])

    def _assume(self, axes: Mapping[str, int]) -> None:
        self._batches, self._rows = Batches(self._runner.inputs, axes, self._seed), Rows()
        self._size, self._is_fixed = self._batches.size, self._runner.is_fixed(*next(iter(axes.items())))
        self._base = Batch(self._trace, range(self._size))
        #: The last other batch that was run, since the next variation may start from it.
        self._last = self._base

    def _resizes(self, axes: Mapping[str, int], sizes: Sequence[int]) -> bool:
        """Whether these inputs take another size, and an output follows. It shows each tensor's rows too."""
        self._assume(axes)
        with contextlib.suppress(Error):
            # One row would broadcast against anything.
            self._resized(next((each for each in sizes if each not in (1, self._size)), self._size + 1))
        return any(self._rows.layouts.get(name) for name in self._trace.outputs)

    def _find_rows(self, sizes: Sequence[int]) -> None:
        if not any(self._resizes(axes, sizes) for axes in self._guesses) and len(self._guesses) > 1:
            self._resizes(self._guesses[0], sizes)
        if any(each.ndim and name not in self._batches.axes for name, each in self._runner.inputs.items()):
            self._warnings.append(f"The rows are {self._axes_text()}, and they share the other inputs.")

    def _axes_text(self) -> str:
        named = [f'axis {axis} of "{name}"' for name, axis in self._batches.axes.items()]
        return ", ".join(named[:2]) + (f" and {len(named) - 2} more" if len(named) > 2 else "")

    def _batch(self, rows: Sequence[int]) -> Batch:
        if rows != self._base.rows and rows != self._last.rows:
            self._last = self._base  # which frees its tensors
            self._last = Batch(self._runner.run(self._batches.of(rows)), rows)
        return self._base if rows == self._base.rows else self._last

    def _repeated(self) -> Tally:
        for after in range(1, REPEATS + 1):
            tally = repeated(self._trace, self._runner.run(self._runner.inputs, after))
            if tally.has_change:
                break
        return tally

    def _resized(self, size: int) -> Tally:
        if self._is_fixed:
            raise UnsupportedError(
                "the model's batch size is fixed; give the code itself, or a file with a dynamic batch"
            )
        return self._rows.compare(f"batch of {size}", "batch", self._base, self._batch(range(size)))

    def _differ(self, rows: Sequence[int], others: Sequence[int]) -> bool:
        ours, theirs = self._batches.of(rows), self._batches.of(others)
        return any(change_of(name, ours[name], theirs[name]) for name in self._batches.axes)

    def _among(self, size: int) -> list[int]:
        """Each second row is replaced by one that is made from the row before it."""
        others = [row + self._size * size - 1 if row % 2 else row for row in range(size)]
        if not self._differ(range(size), others):
            raise UnsupportedError("no other rows can be made from these inputs; give rows that differ")
        return others

    def _moved(self, size: int) -> Tally:
        rows: Sequence[int] = range(size)
        # With one size alone, equal rows could not be told from a constant.
        if not self._rows.layouts and not self._differ(rows, [rows[-1], *rows[:-1]]):
            rows = self._among(size)
        ours, moved = self._batch(rows), self._batch([rows[-1], *rows[:-1]])
        return self._rows.compare(f"position in {size}", "position", ours, moved)

    def _among_others(self, size: int) -> Tally:
        ours, theirs = self._batch(range(size)), self._batch(self._among(size))
        return self._rows.compare(f"neighbours in {size}", "neighbours", ours, theirs)

    def _decoded(self, steps: int, is_demanded: bool) -> Tally | None:
        try:
            return self._runner.decoded(steps).compare(self._rows)
        except NotCausalError as error:
            if is_demanded:
                raise
            self._warnings.append(f"Decoding was not tried: {error}.")
            return None

    def _usual_sizes(self) -> list[int]:
        tensors = {each.ctypes.data: each.nbytes for each in self._trace.tensors.values()}
        taken = max(sum(tensors.values()), 1)
        most = max(2, self._size, MOST_BYTES * self._size // taken)
        sizes = sorted({*SIZES, 2 * self._size})
        if sizes[-1] > most and not self._is_fixed:
            self._warnings.append(
                f"Batches of more than {most} were not tried, as their tensors would take over "
                f"{MOST_BYTES >> 30} GiB; batch_sizes can ask for them."
            )
        given = sum(self._runner.inputs[name].nbytes for name in self._batches.axes)
        if sizes[-1] < LARGE_SIZE <= LARGE_BYTES * self._size // (taken + given):
            sizes.append(LARGE_SIZE)
        return [each for each in sizes if each <= most]

    def _trials(
        self, chosen: Collection[Kind] | None, given: Sequence[int] | None, steps: int
    ) -> list[_Trial]:
        kinds = get_args(Kind) if chosen is None else chosen
        sizes = [each for each in given or self._usual_sizes() if each != self._size]
        if "batch" in kinds and not sizes:
            raise UsageError(f"the inputs are a batch of {self._size} already; give other batch_sizes")
        is_fixed = self._is_fixed
        # Rows are moved in the given batch, and in the largest, which spans more tiles.
        larger = [] if is_fixed else [each for each in sizes if each > self._size][-1:]
        crowds = [self._size, *larger] if self._size > 1 else larger or [2]
        trials = []
        for size in sizes[:1] if is_fixed else sizes:
            name = "batch" if is_fixed else f"batch of {size}"
            trials.append(_Trial(name, "batch", functools.partial(self._resized, size)))
        for size in reversed(crowds):
            trials.append(_Trial(f"position in {size}", "position", functools.partial(self._moved, size)))
        among = functools.partial(self._among_others, crowds[0])
        trials.append(_Trial(f"neighbours in {crowds[0]}", "neighbours", among))
        decoded = functools.partial(self._decoded, steps, chosen is not None)
        return [each for each in (*trials, _Trial("decoding", "decoding", decoded)) if each.kind in kinds]

    def run(
        self, backend: str, chosen: Collection[Kind] | None, sizes: Sequence[int] | None, steps: int
    ) -> Invariance:
        # Before all else, so that it is the second call.
        repeats = chosen is None or "repeat" in chosen
        outcomes = [_outcome(_Trial("repeat", "repeat", self._repeated))] if repeats else []
        trials = []
        if chosen is None or set(chosen) != {"repeat"}:
            self._find_rows(sizes or SIZES)
            trials = self._trials(chosen, sizes, steps)
        total = len(outcomes) + len(trials)
        for trial in trials:
            self._advance(len(outcomes), total)
            outcomes.append(_outcome(trial))
        self._advance(total, total)
        variations = [
            each if isinstance(each, Variation) else each.variation(self._rows.lost)
            for each in outcomes
            if each is not None
        ]
        order = {name: at for at, name in enumerate(self._trace.tensors)}
        firsts = [each.first for each in variations if each.first]
        first = min(firsts, key=lambda each: order.get(each.name, len(order)), default=None)
        warnings = (*self._warnings, *self._remarks(variations))
        return Invariance(backend, self._size, self._batches.axes, tuple(variations), first, warnings)

    def _remarks(self, variations: Sequence[Variation]) -> list[str]:
        trace, remarks = self._trace, []
        if any(each.kind == "repeat" and each.changes for each in variations):
            remarks.append("Bits change from run to run, so the other variations may show only that.")
        elif any(
            each.first and each.first.relative > LARGE and each.kind != "decoding" for each in variations
        ):
            remarks.append(
                "A first change is too large for rounding. Either the rows affect each other, or they are "
                f"not {self._axes_text()}; then give batch_axes."
            )
        if trace.outputs.issuperset(trace.tensors):
            remarks.append("Only the outputs could be seen.")
        outputs = (name for name in trace.tensors if name in trace.outputs)
        if lost := [name for name in outputs if np.any(trace.tensors[name] != trace.tensors[name])]:
            remarks.append(f'The output "{lost[0]}" holds NaN, which is taken to equal any other NaN.')
        return remarks
