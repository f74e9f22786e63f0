"""Chooses the runs of a study of invariance, and has them compared."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np

from ..errors import Error, UnsupportedError, UsageError
from .batches import Batches, axes_of
from .report import LARGE, Invariance, Kind, Variation
from .rows import Batch, Rows
from .runners import Runner
from .tally import Tally, change_of, repeated

#: Kernels change at powers of two, and an odd size leaves a partial tile.
SIZES = (1, 2, 3, 4, 8, 16, 32, 65)
#: Those of them are left out whose tensors would take more.
MOST_BYTES = 2**30


class _Trial(NamedTuple):
    name: str
    kind: Kind
    run: Callable[[], Tally]


class Experiment:
    def __init__(
        self,
        runner: Runner,
        batch_axes: int | Mapping[str, int | None] | None,
        seed: int,
        advance: Callable[[int, int], object],
    ) -> None:
        self._runner, self._advance, self._rows = runner, advance, Rows()
        self._warnings = runner.warnings()
        axes = axes_of(runner.inputs, runner.batch_axes(), batch_axes)
        self._batches = Batches(runner.inputs, axes, seed)
        self._size = self._batches.size
        self._base = Batch(runner.run(runner.inputs), range(self._size))
        #: The last other batch that was run, since the next variation may start from it.
        self._last = self._base
        if not runner.has_fixed_batch and not self._probe() and batch_axes is None and len(axes) > 1:
            # A weight that is given as an argument may have the batch's extent by chance.
            whole, self._batches = self._batches, Batches(runner.inputs, dict([*axes.items()][:1]), seed)
            if not self._probe():
                self._batches = whole

    def _probe(self) -> bool:
        """Whether another batch size runs. It shows where each tensor has its rows."""
        try:
            self._resized(self._size + 1)
        except Error:
            return False
        return True

    def _batch(self, rows: Sequence[int]) -> Batch:
        if rows != self._base.rows and rows != self._last.rows:
            self._last = self._base  # which frees its tensors
            self._last = Batch(self._runner.run(self._batches.of(rows)), rows)
        return self._base if rows == self._base.rows else self._last

    def _repeated(self) -> Tally:
        return repeated(self._base.trace, self._runner.run(self._runner.inputs, again=True))

    def _resized(self, size: int) -> Tally:
        if self._runner.has_fixed_batch:
            raise UnsupportedError(
                "the model's shapes are fixed; give the torch module itself, or a file with a dynamic batch"
            )
        return self._rows.compare(f"batch of {size}", "batch", self._base, self._batch(range(size)))

    def _moved(self, size: int) -> Tally:
        ours, moved = self._batch(range(size)), [size - 1, *range(size - 1)]
        return self._rows.compare(f"position in {size}", "position", ours, self._batch(moved))

    def _among_others(self, size: int) -> Tally:
        # Each row that is replaced is made from the one before it.
        others = [row + self._size * size - 1 if row % 2 else row for row in range(size)]
        given, made = self._batches.of(range(size)), self._batches.of(others)
        if not any(change_of(name, given[name], made[name]) for name in self._batches.axes):
            raise UnsupportedError("no other rows can be made from these inputs; give rows that differ")
        ours = self._batch(range(size))
        return self._rows.compare(f"neighbours in {size}", "neighbours", ours, self._batch(others))

    def _decoding(self, steps: int, is_demanded: bool) -> list[_Trial]:
        try:
            decoder = self._runner.decoder()
        except UnsupportedError as error:
            if is_demanded:
                raise UsageError(f"decoding cannot be studied: {error}") from None
            self._warnings.append(f"Decoding was not tried: {error}.")
            return []
        return [_Trial("decoding", "decoding", lambda: decoder.run(steps).compare(self._rows))]

    def _usual_sizes(self) -> list[int]:
        tensors = {each.ctypes.data: each.nbytes for each in self._base.trace.tensors.values()}
        most = max(2, self._size, MOST_BYTES * self._size // max(sum(tensors.values()), 1))
        sizes = sorted({*SIZES, 2 * self._size})
        if sizes[-1] > most and not self._runner.has_fixed_batch:
            self._warnings.append(
                f"Batches of more than {most} were not tried, as their tensors would take over "
                f"{MOST_BYTES >> 30} GiB; batch_sizes can ask for them."
            )
        return [each for each in sizes if each <= most]

    def _trials(
        self, chosen: Collection[Kind] | None, given: Sequence[int] | None, steps: int
    ) -> list[_Trial]:
        kinds = get_args(Kind) if chosen is None else chosen
        sizes = [each for each in given or self._usual_sizes() if each != self._size]
        if "batch" in kinds and not sizes:
            raise UsageError(f"the inputs are a batch of {self._size} already; give other batch_sizes")
        is_fixed = self._runner.has_fixed_batch
        # Rows are moved in the given batch, and in the largest, which spans more tiles.
        larger = [] if is_fixed else [each for each in sizes if each > self._size][-1:]
        crowds = [self._size, *larger] if self._size > 1 else larger or [2]
        trials = [_Trial("repeat", "repeat", self._repeated)]
        for size in sizes[:1] if is_fixed else sizes:
            name = "batch" if is_fixed else f"batch of {size}"
            trials.append(_Trial(name, "batch", functools.partial(self._resized, size)))
        for size in reversed(crowds):
            trials.append(_Trial(f"position in {size}", "position", functools.partial(self._moved, size)))
        among = functools.partial(self._among_others, crowds[0])
        trials.append(_Trial(f"neighbours in {crowds[0]}", "neighbours", among))
        trials = [each for each in trials if each.kind in kinds]
        return trials + (self._decoding(steps, chosen is not None) if "decoding" in kinds else [])

    def run(
        self, backend: str, chosen: Collection[Kind] | None, sizes: Sequence[int] | None, steps: int
    ) -> Invariance:
        trials, outcomes = self._trials(chosen, sizes, steps), list[Tally | Variation]()
        for done, trial in enumerate(trials):
            self._advance(done, len(trials))
            try:
                outcomes.append(trial.run())
            except Error as error:
                first_line = str(error).partition("\n")[0].removesuffix(".")
                outcomes.append(Variation(trial.name, trial.kind, doubt=first_line))
        self._advance(len(trials), len(trials))
        variations = [
            each if isinstance(each, Variation) else each.variation(self._rows.lost) for each in outcomes
        ]
        order = {name: at for at, name in enumerate(self._base.trace.tensors)}
        firsts = [each.first for each in variations if each.first]
        first = min(firsts, key=lambda each: order.get(each.name, len(order)), default=None)
        warnings = (*self._warnings, *self._remarks(variations))
        return Invariance(backend, self._size, self._batches.axes, tuple(variations), first, warnings)

    def _remarks(self, variations: Sequence[Variation]) -> list[str]:
        trace, remarks = self._base.trace, []
        if any(each.kind == "repeat" and each.changes for each in variations):
            remarks.append("Bits change from run to run, so the other variations may show only that.")
        elif any(
            each.first and each.first.relative > LARGE and each.kind != "decoding" for each in variations
        ):
            axes = ", ".join(f'{axis} of "{name}"' for name, axis in self._batches.axes.items())
            remarks.append(
                "A first change is too large for rounding. Either the rows affect each other, or the batch "
                f"is not axis {axes}; then give batch_axes."
            )
        if trace.outputs.issuperset(trace.tensors):
            remarks.append("Only the outputs could be seen.")
        outputs = (name for name in trace.tensors if name in trace.outputs)
        if lost := [name for name in outputs if np.any(trace.tensors[name] != trace.tensors[name])]:
            remarks.append(f'The output "{lost[0]}" holds NaN, which is taken to equal any other NaN.')
        return remarks
