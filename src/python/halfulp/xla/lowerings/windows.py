"""Reductions over a sliding window."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...arrays import is_floating
from ...value import Value
from .bodies import Body, kinds_of
from .indexing import IndexAxes, scatter
from .known import Known
from .layout import extents, inverse, other_axes, pad
from .reductions import cumulative, is_identity, reduce


@dataclasses.dataclass(frozen=True)
class Window:
    """Each list has an entry for each axis that it slides along."""

    size: Sequence[int]
    strides: Sequence[int]
    #: Before and after, once the operand is dilated.
    padding: Sequence[Sequence[int]]
    #: Of the operand, and of the window.
    base_dilation: Sequence[int]
    dilation: Sequence[int]

    @property
    def low(self) -> list[int]:
        return [before for before, _ in self.padding]

    @property
    def high(self) -> list[int]:
        return [after for _, after in self.padding]

    @property
    def gaps(self) -> list[int]:
        return [step - 1 for step in self.base_dilation]

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def positions(self, shape: Sequence[int]) -> list[int]:
        padded = [
            max(0, (extent - 1) * step + 1) + sum(amounts)
            for extent, step, amounts in zip(shape, self.base_dilation, self.padding, strict=True)
        ]
        return [
            max(0, (each - self.span(axis)) // self.strides[axis] + 1) for axis, each in enumerate(padded)
        ]

    def along(self, axes: Sequence[int]) -> "Window":
        return Window(*([each[axis] for axis in axes] for each in dataclasses.astuple(self)))

    def active_axes(self) -> list[int]:
        """Those along which it does anything."""
        rows = zip(self.size, self.strides, self.low, self.high, self.base_dilation, strict=True)
        return [axis for axis, row in enumerate(rows) if row != (1, 1, 0, 0, 1)]


def _taps(x: Value, fill: Value, window: Window) -> Value:
    """With an axis for the positions in place of each of its own, and one more for the taps."""
    active = window.active_axes()
    order, part = [*other_axes(x.ndim, active), *active], window.along(active)
    shape = [*window.positions(x.shape), math.prod(window.size)]
    if 0 in shape:
        return ops.broadcast(fill, shape)
    padded = ops.permute(pad(x, fill, window.low, window.high, window.gaps), order)
    taps = ops.unfold(padded, part.size, part.strides, part.dilation) if active else padded
    return ops.permute(taps.reshape(*taps.shape[: x.ndim], shape[-1]), [*inverse(order), x.ndim])


def _as_scan(x: Value, window: Window, kind: str) -> Value | None:
    """JAX writes cumsum and its kin as a window that is as long as the axis."""
    active = window.active_axes()
    if len(active) != 1:
        return None
    extent, part = x.shape[active[0]], window.along(active)
    if (*part.size, *part.strides, *part.base_dilation, *part.dilation) != (extent, 1, 1, 1):
        return None
    reverse = {(extent - 1, 0): False, (0, extent - 1): True}.get((part.low[0], part.high[0]))
    return None if reverse is None else cumulative(x, active[0], kind, reverse)


def _as_pool(x: Value, window: Window, kind: str) -> Value | None:
    active = window.active_axes()
    part, batch = window.along(active), other_axes(x.ndim, active)
    pads_plainly = all(
        min(amounts) >= 0 and max(amounts) < (size if dilation == 1 else 1)
        for amounts, size, dilation in zip(part.padding, part.size, part.dilation, strict=True)
    )
    is_empty = 0 in x.shape or 0 in window.positions(x.shape)
    if kind not in ("max", "min") or not is_floating(x.dtype) or not active or is_empty:
        return None
    if not pads_plainly or any(part.gaps):
        return None
    planes = ops.permute(x if kind == "max" else -x, [*batch, *active])
    if len(batch) != 2:
        planes = planes.reshape(math.prod(extents(x, batch)), 1, *extents(x, active))
    pooled = ops.max_pool(planes, part.size, part.strides, part.low, part.dilation, pad_after=part.high)
    pooled = ops.permute(pooled.reshape(*extents(x, batch), *pooled.shape[2:]), inverse([*batch, *active]))
    return pooled if kind == "max" else -pooled


def reduce_window(
    known: Known, operands: Sequence[Value], inits: Sequence[Value], window: Window, body: Body
) -> list[Value]:
    kinds = kinds_of(body, operands) if len(operands) == 1 else None
    if kinds is not None and is_identity(known, inits[0], kinds[0]):
        for form in (_as_scan, _as_pool):
            if (result := form(operands[0], window, kinds[0])) is not None:
                return [result]
    taps = [_taps(x, init, window) for x, init in zip(operands, inits, strict=True)]
    return reduce(known, taps, inits, [operands[0].ndim], body)


def select_and_scatter(
    x: Value, source: Value, init: Value, window: Window, select: Body, combine: Body
) -> Value:
    """In each window, a tap replaces the chosen one unless `select(chosen, tap)`. The padding has no taps."""
    count = math.prod(x.shape)
    if count == 0 or 0 in source.shape:
        return ops.broadcast(init, x.shape)
    taps = _taps(ops.stop_gradient(x) if is_floating(x.dtype) else x, x.constant(0), window)
    places = _taps(x.constant(np.arange(count).reshape(x.shape)), x.constant(-1, "i64"), window)
    chosen, place = taps[..., 0], places[..., 0]
    for at in range(1, taps.shape[-1]):
        tap, its_place = taps[..., at], places[..., at]
        replaces = (its_place >= 0) & ((place < 0) | ~select(chosen, tap)[0])
        chosen, place = ops.where(replaces, tap, chosen), ops.where(replaces, its_place, place)
    axes = IndexAxes(window_axes=(), collapsed_axes=(0,), start_axes=(0,))
    base = ops.broadcast(init, [count])
    return scatter([base], place[..., None], [source], axes, combine)[0].reshape(x.shape)
