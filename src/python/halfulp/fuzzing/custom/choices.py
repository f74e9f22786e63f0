"""The random choices behind one case, which can be made again more simply.

A failing case is shrunk by drawing it again with simpler choices, so that its operands keep their domains and
their relations, whatever function drew them.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ...arrays import Array

_Option = TypeVar("_Option")
#: The most cases that are tried in shrinking one.
_MOST_STEPS = 300
#: Up to this many elements are simplified one by one.
_FEW = 6


@dataclasses.dataclass(frozen=True)
class Made:
    #: Positions among options, of which the first is the simplest.
    picks: Mapping[str, int] = dataclasses.field(default_factory=dict)
    arrays: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    #: Whether an array that is now too long keeps its end.
    keeps_ends: bool = False


class Choices:
    """The types of a case come from `structure`, which is the same for `shared` cases in a row."""

    def __init__(self, seed: int, number: int, shared: int, fixed: Made | None = None) -> None:
        self.number, self.group = number, number // shared
        self.structure = np.random.default_rng([seed, self.group, 0])
        self.random = np.random.default_rng([seed, number, 1])
        self._fixed = fixed or Made()
        self.picks: dict[str, int] = {}
        self.arrays: dict[str, Array] = {}

    def pick(self, name: str, options: Sequence[_Option], drawn: _Option) -> _Option:
        self.picks[name] = min(self._fixed.picks.get(name, options.index(drawn)), len(options) - 1)
        return options[self.picks[name]]

    def flag(self, name: str, chance: float, random: np.random.Generator) -> bool:
        return self.pick(name, (False, True), bool(random.random() < chance))

    def array(self, name: str, drawn: Array) -> Array:
        x = self._fixed.arrays.get(name)
        if x is None or not (x.size and drawn.size):
            x = drawn
        elif x.ndim != drawn.ndim:
            x = np.resize(x, drawn.shape)
        for axis, extent in enumerate(drawn.shape if drawn.size else ()):
            first = max(x.shape[axis] - extent, 0) if self._fixed.keeps_ends else 0
            x = x.take((first + np.arange(extent)) % x.shape[axis], axis)
        self.arrays[name] = x
        return x


def _rounded(x: Array, digits: int) -> Array:
    """To that many decimal digits. No element becomes zero, which could make it another failure."""
    return np.array([float(f"{each:.{digits}g}") for each in x.ravel()]).reshape(x.shape)


def _simpler_picks(made: Made) -> Iterator[Made]:
    def with_picks(changes: Mapping[str, int]) -> Iterator[Made]:
        if any(made.picks[name] != at for name, at in changes.items()):
            yield from (Made({**made.picks, **changes}, made.arrays, ends) for ends in (False, True))

    # Most rules that are wrong are wrong for any shape, and each new shape is an import.
    for most in (0, 1):
        yield from with_picks({n: min(at, most) if "extent" in n else 0 for n, at in made.picks.items()})
    for name, at in made.picks.items():
        for lower in sorted({0, min(1, at), at // 2, max(at - 1, 0)}):
            yield from with_picks({name: lower})


def _simpler_arrays(made: Made) -> Iterator[Made]:
    for name, x in made.arrays.items():
        options = [np.ones_like(x), _rounded(x, 1), _rounded(x, 3)]
        for at in range(x.size if 1 < x.size <= _FEW else 0):
            options.append(np.where(np.arange(x.size).reshape(x.shape) == at, 1, x))
        for each in options:
            if not np.array_equal(each, x):
                yield Made(made.picks, {**made.arrays, name: each})


def shrunk(failing: Made, again: Callable[[Made], Made | None]) -> None:
    """`again` draws a case from simpler choices, and gives those that it made if it fails in the same way."""
    steps = 0
    for simpler in (_simpler_picks, _simpler_arrays):
        tried = set()
        has_gained = True
        while has_gained and steps < _MOST_STEPS:
            has_gained = False
            for each in simpler(failing):
                arrays = [(name, x.tobytes()) for name, x in each.arrays.items()]
                if (key := (*each.picks.items(), *arrays, each.keeps_ends)) in tried:
                    continue
                tried.add(key)
                steps += 1
                if (made := again(each)) is not None:
                    failing, has_gained = made, True
                    break
