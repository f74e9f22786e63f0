"""Tensors that share memory and are written in place, as values that never change.

PyTorch keeps two things apart, and so does this. A `Storage` has the elements, and every alias sees a write
to it. A `History` has the way back for gradients: a tensor shares it with its views, but not with what
`detach` gives, and a write that autograd does not see leaves it as it was.
"""

import dataclasses

import numpy as np

from .. import ops
from ..arrays import Array
from ..errors import UnsupportedError
from ..gradients import with_gradient_of
from ..value import Value
from .recording.steps import Layout


def _taken(flat: Value, numbers: Array) -> Value:
    step = int(numbers[1] - numbers[0]) if numbers.size > 1 else 1
    if step > 0 and (np.diff(numbers) == step).all():
        return flat[int(numbers[0]) : int(numbers[-1]) + 1 : step]
    return ops.gather(flat, numbers)


class Contents:
    """Elements by their places. A write to a part records nothing, so n of them and one read cost O(n)."""

    def __init__(self, value: Value, layout: Layout) -> None:
        self._restart(value, layout)

    def _restart(self, value: Value, layout: Layout) -> None:
        self._layout = layout
        self._pieces = [value]
        self._flattened: dict[int, Value] = {}
        #: The elements of the pieces are numbered in one run. This is where each piece starts, and the end.
        self._starts = [0, layout.size]
        #: For each place from the layout's offset on, the number of its element, or -1.
        self._numbers: Array | None = None

    def _located(self, layout: Layout) -> tuple[Array, Array]:
        own = self._layout
        if self._numbers is None:
            self._numbers = np.full(own.span, -1)
            self._numbers[own.places() - own.offset] = np.arange(own.size)
        if layout.dtype != own.dtype:
            raise UnsupportedError("memory that is written is also viewed in another dtype")
        places = layout.places() - own.offset
        is_inside = own.offset <= layout.offset and layout.offset + layout.span <= own.offset + own.span
        if not is_inside or (self._numbers[places] < 0).any():
            raise UnsupportedError("it reaches memory that is no part of the tensor")
        return self._numbers, places

    def _flat(self, piece: int) -> Value:
        if piece not in self._flattened:
            self._flattened[piece] = self._pieces[piece].reshape(-1)
        return self._flattened[piece]

    def read(self, layout: Layout) -> Value:
        if len(self._pieces) == 1 and layout == self._layout:
            return self._pieces[0]
        if layout.size == 0:
            return self._pieces[0].constant(np.zeros(layout.shape), layout.dtype)
        table, places = self._located(layout)
        numbers = table[places]
        owners = np.searchsorted(self._starts, numbers, side="right") - 1
        order = np.argsort(owners, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
        parts = [
            _taken(self._flat(owner := owners[group[0]]), numbers[group] - self._starts[owner])
            for group in groups
        ]
        flat = parts[0] if len(parts) == 1 else _taken(ops.concat(parts), np.argsort(order))
        value = flat.reshape(layout.shape)
        if layout == self._layout:
            self._restart(value, layout)
        return value

    def write(self, value: Value, layout: Layout) -> None:
        own = self._layout
        is_all = (layout.dtype, layout.offset, layout.size) == (own.dtype, own.offset, own.size)
        if layout == own or (is_all and layout.is_dense and own.is_dense):
            self._restart(value, layout)
        elif layout.size > 0:
            table, places = self._located(layout)
            table[places] = self._starts[-1] + np.arange(layout.size)
            self._pieces.append(value)
            self._starts.append(self._starts[-1] + layout.size)


@dataclasses.dataclass
class Storage:
    #: Only the values count, whatever gradients they would pass.
    contents: Contents
    #: How many writes it has had.
    version: int = 0


@dataclasses.dataclass
class History:
    #: Of the tensor that is no view.
    layout: Layout
    #: The values as of the storage's `version`, with their gradients. None where no gradient goes back.
    contents: Contents | None = None
    version: int = 0


class Slot:
    """One torch tensor."""

    def __init__(self, storage: Storage, history: History, layout: Layout, value: Value | None) -> None:
        """`value` is what it holds now, if that has been recorded."""
        self._storage, self._history, self.layout = storage, history, layout
        self._is_base = layout is history.layout
        self._hold(value)

    @classmethod
    def fresh(cls, value: Value, layout: Layout, has_gradient: bool) -> "Slot":
        history = History(layout, Contents(value, layout) if has_gradient else None)
        return cls(Storage(Contents(value, layout)), history, layout, value)

    def _hold(self, value: Value | None) -> None:
        self._value, self._version = value, self._storage.version

    @property
    def has_gradient(self) -> bool:
        return self._history.contents is not None

    @property
    def is_recorded(self) -> bool:
        """Whether reading it would add nothing to the tape."""
        return self._value is not None and self._version == self._storage.version

    def view(self, layout: Layout, value: Value | None = None) -> "Slot":
        return Slot(self._storage, self._history, layout, value)

    def reshape(self, layout: Layout, value: Value | None = None) -> None:
        self.layout = layout
        self._hold(value)

    def detached(self, layout: Layout, value: Value | None = None) -> "Slot":
        return Slot(self._storage, History(layout), layout, value)

    def carrying(self, carrier: Value, is_equal: bool) -> "Slot":
        """An alias whose gradient goes to `carrier`, which `is_equal` to it or has other values."""
        version = self._storage.version if is_equal else -1
        history = History(self.layout, Contents(carrier, self.layout), version)
        return Slot(self._storage, history, self.layout, carrier if is_equal else None)

    def _with_gradients(self) -> Contents:
        storage, history = self._storage, self._history
        if history.contents is None or history.version != storage.version:
            value = storage.contents.read(history.layout)
            if history.contents is None:
                value = ops.stop_gradient(value)
            else:
                value = with_gradient_of(value, history.contents.read(history.layout))
            history.contents, history.version = Contents(value, history.layout), storage.version
        return history.contents

    def read(self, differentiable: bool = True) -> Value:
        """Unless `differentiable`, the caller must let no gradient into the result."""
        if self._value is not None and self.is_recorded:
            return self._value
        if not differentiable:
            return self._storage.contents.read(self.layout)
        if self.has_gradient:
            value = self._with_gradients().read(self.layout)
        else:
            value = self._storage.contents.read(self.layout)
            value = ops.stop_gradient(value) if self.layout.dtype.is_floating_point else value
        self._hold(value)
        return value

    def write(self, value: Value, differentiable: bool, has_gradient: bool) -> None:
        """`differentiable` says whether autograd sees the write, and `has_gradient` is of the value."""
        is_seen = differentiable and (has_gradient or self.has_gradient)
        if is_seen:
            self._with_gradients().write(value, self.layout)
            self._history.version += 1
        self._storage.contents.write(value, self.layout)
        self._storage.version += 1
        self._hold(value if is_seen or not self.has_gradient else None)

    def reroute(self, value: Value, of_base_too: bool) -> None:
        """The same elements, with another way back for their gradient."""
        if of_base_too or self._is_base:
            self.write(value, differentiable=True, has_gradient=True)
        else:
            self._hold(value)
