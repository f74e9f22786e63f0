"""Operations that only move elements."""

import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...arrays import DTypeLike
from ...value import Value


def full(like: Value, number: float, dtype: DTypeLike, shape: Sequence[int]) -> Value:
    """On the tape of `like`."""
    return ops.broadcast(like.constant(number, dtype), shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    return vector.reshape([vector.shape[0] if at == axis else 1 for at in range(rank)])


def iota(like: Value, dtype: DTypeLike, shape: Sequence[int], axis: int) -> Value:
    counting = like.constant(np.arange(shape[axis])).astype(dtype)
    return ops.broadcast(along(counting, axis, len(shape)), shape)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def other_axes(rank: int, *groups: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in group for group in groups)]


def extents(x: Value, axes: Sequence[int]) -> list[int]:
    return [x.shape[axis] for axis in axes]


def merged(x: Value, *groups: Sequence[int]) -> Value:
    """With one axis for each group of its axes."""
    order = [axis for group in groups for axis in group]
    return ops.permute(x, order).reshape([math.prod(extents(x, group)) for group in groups])


def broadcast_in_dim(x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Axis i of x becomes axes[i]."""
    spaced = [x.shape[list(axes).index(axis)] if axis in axes else 1 for axis in range(len(shape))]
    return ops.broadcast(ops.permute(x, inverse(axes)).reshape(spaced) if axes else x, shape)


def strided_slice(
    x: Value, starts: Sequence[int], stops: Sequence[int], steps: Sequence[int] | None = None
) -> Value:
    return x[tuple(map(slice, starts, stops, steps or [1] * x.ndim))]


def pad(
    x: Value, fill: Value, low: Sequence[int], high: Sequence[int], interior: Sequence[int] | None = None
) -> Value:
    """A negative amount crops, after the interior is padded."""
    for axis, gap in enumerate(interior or ()):
        extent = x.shape[axis]
        if gap > 0 and extent > 1:
            after = [gap if at == axis + 1 else 0 for at in range(x.ndim + 1)]
            spread = ops.pad(ops.unsqueeze(x, [axis + 1]), [0] * len(after), after, fill)
            joined = spread.reshape(*x.shape[:axis], extent * (gap + 1), *x.shape[axis + 1 :])
            x = ops.slice(joined, axis, 0, joined.shape[axis] - gap)
    return ops.pad(x, low, high, fill) if any(low) or any(high) else x
