"""Batches of any size, made of the given rows and of others like them."""

import re
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from ..arrays import Array, is_floating, is_storage_only, type_text
from ..errors import ShapeError, SymbolError, UsageError, expect

#: Inputs whose values say how to read the others.
_STRUCTURE = re.compile("mask|pos|len|type|segment", re.IGNORECASE)
#: An additive mask holds zeros and such numbers.
_MASKED = -1e4


class Batches:
    """A row is known by a number. Those from `size` on are made up, each from one of the given rows."""

    def __init__(self, inputs: Mapping[str, Array], axes: Mapping[str, int], seed: int) -> None:
        self._inputs, self._seed = inputs, seed
        self.axes = dict(axes)
        first = next(iter(axes))
        self.size: int = inputs[first].shape[axes[first]]
        #: The inputs that differ in a row that is made up. Token ids may look like positions.
        self._data = [name for name in axes if not _is_structure(name, inputs[name])]
        self._data = self._data or [name for name in axes if not _STRUCTURE.search(name)][:1]

    def of(self, rows: Sequence[int]) -> dict[str, Array]:
        made = {
            name: np.stack([self._row(name, row) for row in rows], axis) for name, axis in self.axes.items()
        }
        return dict(self._inputs) | made

    def _row(self, name: str, number: int) -> Array:
        whole = self._inputs[name]
        row: Array = np.asarray(np.take(whole, number % self.size, self.axes[name]))
        if number < self.size or name not in self._data or not row.size:
            return row
        # Shuffled values stay in their range, as token ids must.
        random = np.random.default_rng([self._seed, number])
        if axes := [axis for axis, extent in enumerate(row.shape) if extent > 1]:
            row = np.take(row, random.permutation(row.shape[axes[-1]]), axes[-1])
        if not is_floating(row.dtype) or is_storage_only(row.dtype):
            return row
        # Scaled too, or a statistic of the batch would be that of the given rows. Probabilities stay below 1.
        wide, largest = row.astype(np.float64), float(ml_dtypes.finfo(row.dtype).max)
        factor = random.uniform(0.5, 0.8) if ((wide >= 0) & (wide <= 1)).all() else random.uniform(1.25, 2)
        return np.asarray(wide * np.where(np.abs(wide) < largest / 2, factor, 1)).astype(row.dtype)


def _is_structure(name: str, values: Array) -> bool:
    """Whether it is a mask, or holds positions or lengths. Other rows have these as they are."""
    wide = values.astype(np.float64)
    is_mask = ((wide == 0) | (wide == 1) | (wide <= _MASKED)).all()
    counts = not is_floating(values.dtype) and values.ndim > 1 and (np.diff(wide) >= 0).all()
    return bool(is_mask or counts or _STRUCTURE.search(name))


def _axes_of(
    inputs: Mapping[str, Array], guessed: Mapping[str, int], given: int | Mapping[str, int | None] | None
) -> dict[str, int]:
    """The first input that has its axis sets the batch size. An input with another extent there is shared."""
    chosen = given if isinstance(given, Mapping) else {}
    if given is not None and not isinstance(given, Mapping):
        guessed = dict.fromkeys(guessed, expect(given, int, "an axis, or axes by name, for batch_axes"))
    axes: dict[str, int] = {}
    for name, axis in [*chosen.items(), *(each for each in guessed.items() if each[0] not in chosen)]:
        if name not in inputs:
            raise SymbolError(f"batch_axes names {name!r}, but the inputs are {', '.join(inputs)}")
        if axis is None:
            continue
        shape = inputs[name].shape
        has_axis = -len(shape) <= expect(axis, int, f"an axis or None for {name!r}") < len(shape)
        if has_axis and all(inputs[other].shape[at] == shape[axis] for other, at in axes.items()):
            axes[name] = axis % len(shape)
        elif name in chosen:
            found = type_text(inputs[name].dtype, shape)
            raise ShapeError(f"{name!r} is {found}, so its axis {axis} is not the batch's; mend batch_axes")
    if not axes or not all(inputs[name].shape[axis] for name, axis in axes.items()):
        raise UsageError("no input has a batch with a row in it; give such inputs, or mend batch_axes")
    return axes


def likely_axes(
    inputs: Mapping[str, Array], usual: Mapping[str, int], given: int | Mapping[str, int | None] | None
) -> list[dict[str, int]]:
    """The likeliest first. A weight may be an argument before or after the rows, and have their extent."""
    guesses = [_axes_of(inputs, usual, given)]
    if not isinstance(given, Mapping):
        from_last = _axes_of(inputs, dict(reversed([*usual.items()])), given)
        for axes in (guesses[0], from_last):
            for each in (axes, dict([*axes.items()][:1])):
                guesses += [] if each in guesses else [each]
    return guesses
