"""Gathers the comparisons of one variation, tensor by tensor."""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from .. import _core
from ..arrays import Array, borrowed, dtype_name, to_tensor
from .report import LARGE, Change, Kind, Variation
from .trace import Trace

ABSENT = "not every run computes them"
_COUNTING = "they hold integers, which may count the rows or the tokens"
REARRANGED = "their rows are in an order that depends on the values"

#: So many vectors are looked for, in blocks of so many others.
_SOUGHT, _BLOCK = 32, 2**12


def change_of(name: str, ours: Array, theirs: Array) -> Change | None:
    dtype = dtype_name(ours.dtype)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return Change(name, dtype, ours.size, ours.size, 0, math.inf)
    different, lone_nans, ulps, relative = _core.difference(*(to_tensor(borrowed(x)) for x in (ours, theirs)))
    return Change(name, dtype, ours.size, different, ulps, relative, lone_nans) if different else None


def nearest(name: str, pairs: Iterable[tuple[Array, Array]]) -> tuple[int, Change | None]:
    """Of several ways to pair the elements, the position of the one with the least change, and that."""
    changes = []
    for at, pair in enumerate(pairs):
        if (change := change_of(name, *pair)) is None:
            return at, None
        changes.append(change)
    return min(enumerate(changes), key=lambda each: (each[1].relative, each[1].different))


def lies_elsewhere(part: Array, paired: Array, whole: Array) -> bool:
    """Whether vectors of `part` that are far from those in `paired` have near ones in `whole`.

    They do where tokens are sorted by their experts.
    """
    if not part.ndim or not part.shape[-1] == paired.shape[-1] == whole.shape[-1]:
        return False
    ours, theirs, others = (x.reshape(-1, x.shape[-1]) for x in (part, paired, whole))
    picked = np.random.default_rng(0).permutation(len(ours))[:_SOUGHT]
    with np.errstate(all="ignore"):
        sought = ours[picked].astype(np.float64)
        sizes, apart = np.square(sought).sum(1), np.square(sought - theirs[picked].astype(np.float64)).sum(1)
        least = np.full(len(sought), np.inf)
        for start in range(0, len(others), _BLOCK):
            block = others[start : start + _BLOCK].astype(np.float64)
            squares = sizes[:, None] - 2 * sought @ block.T + np.square(block).sum(1)
            least = np.fmin(least, np.fmin.reduce(squares, 1))
        is_far = apart > LARGE**2 * sizes
        return bool(2 * (is_far & (least < apart / 400)).sum() > is_far.sum())


class Tally:
    def __init__(self, name: str, kind: Kind, outputs: Collection[str]) -> None:
        self._name, self._kind, self._outputs = name, kind, outputs
        self._changes: dict[str, Change | None] = {}
        self._left_out: dict[str, str] = {}
        #: The outputs that say something of the rows, and those that need not.
        self._telling: set[str] = set()
        self._excused: set[str] = set()
        self.has_large_change = False
        self.has_change = False

    def note(self, name: str, change: Change | None, has_rows: bool = True) -> None:
        may_count = self._kind != "repeat" and name not in self._outputs and not self.has_change
        if change and change.dtype in ("i32", "i64") and may_count:
            return self.leave_out(name, _COUNTING)
        self._changes[name] = change
        self.has_change |= change is not None
        self.has_large_change |= change is not None and change.relative > LARGE
        if has_rows:
            self._telling.add(name)

    def is_suspect(self, change: Change | None) -> bool:
        """Whether the change is so sudden that the wrong rows may have been paired."""
        return change is not None and change.relative > LARGE and not self.has_large_change

    def leave_out(self, name: str, reason: str, is_excused: bool = False) -> None:
        self._changes.pop(name, None)
        self._left_out[name] = reason
        if is_excused:
            self._excused.add(name)

    def variation(self, lost: Mapping[str, str]) -> Variation:
        """A later run may have shown that the rows of some tensors are `lost`, and fitted here by chance."""
        for name, reason in lost.items():
            if self._kind != "repeat" and self._changes.get(name):
                self.leave_out(name, reason)
        changes = {name: each for name, each in self._changes.items() if each is not None}
        doubt = None
        if missed := sorted(set(self._outputs) - self._changes.keys() - self._excused):
            doubt = f'the output "{missed[0]}" could not be compared'
        elif not self._telling.intersection(self._outputs):
            doubt = "no output has rows to compare"
        changed = tuple(name for name in changes if name in self._outputs)
        return Variation(
            self._name, self._kind, changes, tuple(self._changes), self._left_out, changed, doubt
        )


def repeated(first: Trace, second: Trace) -> Tally:
    tally = Tally("repeat", "repeat", first.outputs)
    for name in {**first.tensors, **second.tensors}:
        if name in first.tensors and name in second.tensors:
            tally.note(name, change_of(name, first.tensors[name], second.tensors[name]))
        else:
            tally.leave_out(name, ABSENT)
    return tally
