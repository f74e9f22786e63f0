"""Finds each row of the batch in each tensor of two runs, and compares those that both have.

The axis that grows with the batch size is the batch's. Where it is flattened with tokens or heads, the
values show how: the right way to take it apart is the one under which the two runs agree best.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .report import Kind
from .tally import ABSENT, REARRANGED, Tally, lies_elsewhere, nearest
from .trace import Trace

_NO_BATCH = "they have no batch axis and depend on the whole batch"
_IRREGULAR = "no one axis of theirs follows the batch size"


class Layout(NamedTuple):
    """Where a counted thing, such as the rows, lies in a tensor. Each has runs of `inner` along `axis`."""

    axis: int
    inner: int

    def labels(self, shape: Sequence[int], count: int) -> Array:
        """Which of the `count` things each element belongs to. It broadcasts to `shape`."""
        along = np.arange(shape[self.axis]) // self.inner % count
        return along.reshape([-1 if axis == self.axis else 1 for axis in range(len(shape))])

    def take(self, tensor: Array, count: int, chosen: Sequence[int]) -> Array:
        before, after = tensor.shape[: self.axis], tensor.shape[self.axis + 1 :]
        apart = tensor.reshape(*before, -1, count, self.inner, *after)
        return np.take(apart, chosen, self.axis + 1).reshape(*before, -1, *after)


def layouts_of(shape: Sequence[int], axis: int, count: int) -> Iterator[Layout]:
    """The usual one is first: the counted things outermost."""
    each, rest = divmod(shape[axis], count)
    return (Layout(axis, inner) for inner in range(0 if rest else each, 0, -1) if each % inner == 0)


class Batch(NamedTuple):
    """A run, and the numbers of its rows."""

    trace: Trace
    rows: Sequence[int]


class Rows:
    """Runs of two sizes teach it where the rows lie, so those are to be compared first."""

    def __init__(self) -> None:
        #: None for a tensor that has no batch axis.
        self.layouts: dict[str, Layout | None] = {}
        #: Why the rows of these cannot be found.
        self.lost: dict[str, str] = {}

    def compare(self, name: str, kind: Kind, ours: Batch, theirs: Batch) -> Tally:
        tally = Tally(name, kind, ours.trace.outputs)
        for tensor in {**ours.trace.tensors, **theirs.trace.tensors}:
            if tensor not in ours.trace.tensors or tensor not in theirs.trace.tensors:
                tally.leave_out(tensor, ABSENT)
            elif tensor in self.lost:
                tally.leave_out(tensor, self.lost[tensor])
            else:
                self._compare(tensor, ours, theirs, tally)
        return tally

    def _compare(self, name: str, ours: Batch, theirs: Batch, tally: Tally) -> None:
        a, b, m, n = ours.trace.tensors[name], theirs.trace.tensors[name], len(ours.rows), len(theirs.rows)
        a, b = _unsqueezed(a, m, b, n), _unsqueezed(b, n, a, m)
        if not a.size and not b.size:
            return tally.note(name, None, has_rows=False)
        axes = self._axes(name, a, m, b, n)
        if axes is None:
            self.lost[name] = _IRREGULAR
            return tally.leave_out(name, _IRREGULAR)
        layouts = [each for axis in axes for each in layouts_of(a.shape, axis, m)]
        if (known := self.layouts.get(name)) in layouts:
            layouts.sort(key=lambda each: each != known)
        shared = [row for row in ours.rows if row in theirs.rows]
        here, there = ([each.rows.index(row) for row in shared] for each in (ours, theirs))
        pairs = ((each.take(a, m, here), each.take(b, n, there)) for each in layouts)
        # With one size alone, a tensor has no rows if it stays as it is when they move.
        may_stay = name not in self.layouts and len(shared) == m == n
        at, change = nearest(name, itertools.chain(pairs, [(a, b)] if may_stay or not layouts else []))
        if at == len(layouts):
            self.layouts[name] = None
            if change:
                return tally.leave_out(name, _NO_BATCH, is_excused=True)
            return tally.note(name, None, has_rows=False)
        layout = layouts[at]
        is_plain_output = name in ours.trace.outputs and a.shape[layout.axis] == m
        if tally.is_suspect(change) and not is_plain_output:
            x, y = layout.take(a, m, here), layout.take(b, n, there)
            if lies_elsewhere(x, y, b) if m <= n else lies_elsewhere(y, x, a):
                self.lost[name] = REARRANGED
                return tally.leave_out(name, REARRANGED)
        if m != n or may_stay:
            self.layouts[name] = layout
        tally.note(name, change)

    def _axes(self, name: str, a: Array, m: int, b: Array, n: int) -> list[int] | None:
        """Those that may hold the rows. None if the shapes fit no such axis."""
        if a.shape == b.shape and m == n and name in self.layouts:
            known = self.layouts[name]
            return [] if known is None else [known.axis]
        if a.shape == b.shape:
            return list(range(a.ndim)) if m == n else []
        if a.ndim != b.ndim:
            return None
        axis, *others = (axis for axis in range(a.ndim) if a.shape[axis] != b.shape[axis])
        follows = not others and a.shape[axis] % m == 0 and a.shape[axis] * n == b.shape[axis] * m
        return [axis] if follows else None


def _unsqueezed(tensor: Array, count: int, other: Array, other_count: int) -> Array:
    """A batch of one may have lost its axis to `squeeze`."""
    if count == 1 and tensor.ndim < other.ndim:
        for axis in (axis for axis, extent in enumerate(other.shape) if extent == other_count):
            shape = [1 if at == axis else extent for at, extent in enumerate(other.shape)]
            if tuple(each for each in shape if each != 1) == tensor.squeeze().shape:
                return tensor.reshape(shape)
    return tensor
