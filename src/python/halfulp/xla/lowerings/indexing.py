"""Slices at computed positions. The axes that an index moves along are merged, so whole rows are moved."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...value import Value
from .bodies import Body, kinds_of
from .elementwise import computable
from .known import Known
from .layout import along, extents, inverse, merged, other_axes, strided_slice
from .reductions import called


@dataclasses.dataclass(frozen=True)
class IndexAxes:
    """The dimension numbers of a gather or a scatter. A start is a vector along the indices' last axis."""

    #: Of the result or the updates, those that run within a slice: offset_dims, update_window_dims.
    window_axes: Sequence[int]
    #: Of the operand, those of extent 1 that a slice drops: collapsed_slice_dims, inserted_window_dims.
    collapsed_axes: Sequence[int]
    #: Of the operand, that of each element of a start: start_index_map, scatter_dims_to_operand_dims.
    start_axes: Sequence[int]
    #: Of the operand and of the indices, those that run together.
    operand_batch_axes: Sequence[int] = ()
    index_batch_axes: Sequence[int] = ()

    def kept_axes(self, rank: int) -> list[int]:
        """Of the operand, the one that each of `window_axes` stands for."""
        return other_axes(rank, self.collapsed_axes, self.operand_batch_axes)


def _as_i64(index: Value) -> Value:
    """The largest u64 values must not wrap into range."""
    return (ops.minimum(index, 2**62) if index.dtype == np.uint64 else index).astype("i64")


def _starts(indices: Value, axes: IndexAxes) -> dict[int, Value]:
    wide = _as_i64(indices)
    return {axis: wide[..., at] for at, axis in enumerate(axes.start_axes)}


def in_bounds(shape: Sequence[int], indices: Value, axes: IndexAxes, sizes: Sequence[int]) -> Value:
    """For each start, whether its whole slice lies in an operand of `shape`."""
    fits = indices.constant(True, "bool")
    for axis, start in _starts(indices, axes).items():
        fits = fits & (start >= 0) & (start <= shape[axis] - sizes[axis])
    return ops.broadcast(fits, indices.shape[:-1])


def _rows(
    shape: Sequence[int], indices: Value, axes: IndexAxes, sizes: Sequence[int]
) -> tuple[list[int], Value]:
    """The axes along which slices move, and the number in those of each row: [*starts, *their sizes]."""
    batch = indices.shape[:-1]
    starts = {
        axis: ops.clip(start, 0, shape[axis] - sizes[axis])
        for axis, start in _starts(indices, axes).items()
        if sizes[axis] < shape[axis]
    }
    for axis, paired in zip(axes.operand_batch_axes, axes.index_batch_axes, strict=True):
        starts[axis] = along(ops.iota(indices, batch[paired]), paired, len(batch))
    moving = sorted(starts)
    rows = None
    for axis in moving:
        rows = starts[axis] if rows is None else rows * shape[axis] + starts[axis]
    rows = ops.broadcast(indices.constant(0, "i64") if rows is None else rows, batch)
    window = [sizes[axis] for axis in moving]
    rows = rows.reshape(*batch, *[1] * len(moving))
    if math.prod(window) > 1:
        rows = rows + np.ravel_multi_index(tuple(np.indices(window)), [shape[axis] for axis in moving])
    return moving, rows


def _places(axes: IndexAxes, rank: int, batch_rank: int, order: Sequence[int]) -> list[int]:
    """Where a result or the updates have the axes of the starts, and then the kept ones of `order`."""
    kept = axes.kept_axes(rank)
    batch = other_axes(batch_rank + len(kept), axes.window_axes)
    return [*batch, *(axes.window_axes[kept.index(axis)] for axis in order if axis in kept)]


def gather(x: Value, indices: Value, axes: IndexAxes, sizes: Sequence[int]) -> Value:
    """A slice that would reach outside the operand is moved inside."""
    batch, kept = indices.shape[:-1], axes.kept_axes(x.ndim)
    if 0 in batch or 0 in sizes:
        order, taken = kept, x.constant(np.zeros([*batch, *(sizes[axis] for axis in kept)], x.dtype))
    else:
        moving, rows = _rows(x.shape, indices, axes, sizes)
        still = other_axes(x.ndim, moving)
        stops = [x.shape[axis] if axis in moving else sizes[axis] for axis in range(x.ndim)]
        table = merged(strided_slice(x, [0] * x.ndim, stops), moving, *([axis] for axis in still))
        order, taken = [*moving, *still], ops.gather(table, rows)
    taken = taken.reshape([*batch, *(sizes[axis] for axis in order if axis in kept)])
    return ops.permute(taken, inverse(_places(axes, x.ndim, len(batch), order)))


def _scattered(table: Value, rows: Value, updates: Value, kind: str) -> Value:
    if kind == "first":
        return table
    if kind == "second":
        # Each row takes the last update that names it, which is found once for the whole row.
        none = ops.broadcast(rows.constant(-1), table.shape[:1])
        last = ops.scatter_reduce("max", none, rows, ops.iota(rows, rows.shape[0]), 0)
        return ops.where((last >= 0)[:, None], ops.gather(updates, last), table)
    spread, terms = ops.broadcast(rows[:, None], updates.shape), computable(updates)
    kind, terms = ("sum", -terms) if kind == "difference" else (kind, terms)
    return ops.apply("scatter_reduce", computable(table), spread, terms, kind=kind, axis=0).astype(
        table.dtype
    )


def _combined(
    tables: Sequence[Value], rows: Value, updates: Sequence[Value], body: Body, turns: int
) -> list[Value]:
    """The updates come in `turns` equal groups, and no group names a row twice."""
    kinds = kinds_of(body, tables)
    if kinds is not None and set(kinds) <= {"sum", "prod", "max", "min", "first", "second", "difference"}:
        return [
            _scattered(table, rows, each, kind)
            for table, each, kind in zip(tables, updates, kinds, strict=True)
        ]
    group = rows.shape[0] // turns
    for turn in (slice(first, first + group) for first in range(0, rows.shape[0], group)):
        new = called(
            body, [ops.gather(table, rows[turn]) for table in tables], [each[turn] for each in updates]
        )
        tables = [
            _scattered(table, rows[turn], each, "second") for table, each in zip(tables, new, strict=True)
        ]
    return list(tables)


def scatter(
    operands: Sequence[Value], indices: Value, updates: Sequence[Value], axes: IndexAxes, body: Body,
    unique: bool = False,
) -> list[Value]:  # fmt: skip
    """A slice that reaches outside the operand is dropped. `body` takes the old elements first."""
    shape, batch = operands[0].shape, indices.shape[:-1]
    if 0 in shape or 0 in updates[0].shape:
        return list(operands)
    window = dict(zip(axes.kept_axes(len(shape)), extents(updates[0], axes.window_axes), strict=True))
    sizes = [window.get(axis, 1) for axis in range(len(shape))]
    moving, rows = _rows(shape, indices, axes, sizes)
    still = other_axes(len(shape), moving)
    reached = [shape[axis] if axis in moving else sizes[axis] for axis in range(len(shape))]
    count = math.prod(shape[axis] for axis in moving)
    # What is dropped goes to one more row.
    fits = in_bounds(shape, indices, axes, sizes).reshape(*batch, *[1] * len(moving))
    rows = ops.where(fits, rows, count).reshape(-1)
    tables = [merged(strided_slice(x, [0] * len(shape), reached), moving, still) for x in operands]
    tables = [ops.pad(table, [0, 0], [1, 0], table.constant(1)) for table in tables]
    places = _places(axes, len(shape), len(batch), [*moving, *still])
    listed = [ops.permute(each, places).reshape(rows.shape[0], tables[0].shape[1]) for each in updates]
    results = []
    for x, table in zip(
        operands, _combined(tables, rows, listed, body, 1 if unique else math.prod(batch)), strict=True
    ):
        part = table[:count].reshape([reached[axis] for axis in (*moving, *still)])
        part = ops.permute(part, inverse([*moving, *still]))
        results.append(part if part.shape == shape else ops.update_slice(x, part, [0] * len(shape)))
    return results


def clamped_starts(
    known: Known, shape: Sequence[int], starts: Sequence[Value], sizes: Sequence[int]
) -> list[int | Value]:
    """A number for each that is known."""
    clamped: list[int | Value] = []
    for extent, start, size in zip(shape, starts, sizes, strict=True):
        number = 0 if size == extent else known.constant(start)
        last = extent - size
        clamped.append(
            ops.clip(_as_i64(start), 0, last) if number is None else min(max(int(number), 0), last)
        )
    return clamped


def dynamic_slice(known: Known, x: Value, starts: Sequence[Value], sizes: Sequence[int]) -> Value:
    for axis, start in enumerate(clamped_starts(known, x.shape, starts, sizes)):
        if isinstance(start, int):
            x = ops.slice(x, axis, start, start + sizes[axis])
        else:
            x = ops.gather(x, start + np.arange(sizes[axis]), axis)
    return x


def dynamic_update_slice(known: Known, x: Value, update: Value, starts: Sequence[Value]) -> Value:
    if 0 in update.shape or update.shape == x.shape:
        return update if update.shape == x.shape else x
    clamped = clamped_starts(known, x.shape, starts, update.shape)
    fixed = [start for start in clamped if isinstance(start, int)]
    if len(fixed) == x.ndim:
        return ops.update_slice(x, update, fixed)
    covered = x.constant(True, "bool")
    for axis, start in enumerate(clamped):
        if (size := update.shape[axis]) < x.shape[axis]:
            within = ops.iota(x, x.shape[axis]) - start
            covered = covered & along((within >= 0) & (within < size), axis, x.ndim)
            update = update if size == 1 else ops.gather(update, ops.clip(within, 0, size - 1), axis)
    return ops.where(covered, update, x)
