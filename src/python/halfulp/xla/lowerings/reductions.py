"""Reductions and prefix scans. A body that is one operation becomes one operation, rounded once."""

import functools
import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from ... import ops
from ...arrays import Array, is_floating
from ...value import Value
from .bodies import Body, formula_of, kinds_of
from .elementwise import ELEMENTWISE, compare, computable
from .known import Known
from .layout import extents, merged, other_axes
from .sums import summed

_WHOLE: dict[str, Callable[..., Value]] = {
    "sum": summed, "prod": ops.prod, "max": ops.max, "min": ops.min, "logsumexp": ops.logsumexp,
}  # fmt: skip
_PAIRWISE: dict[str, Callable[..., Value]] = {
    "max": ELEMENTWISE["maximum"], "min": ELEMENTWISE["minimum"],
}  # fmt: skip


def is_identity(known: Known, init: Value, kind: str) -> bool:
    """Whether combining with it changes nothing. Either zero counts for a sum."""
    array = known.constant(init)
    if array is None or kind not in _WHOLE:
        return False
    number: float = array.astype(np.float64).item() if is_floating(init.dtype) else int(array)
    if kind in ("sum", "prod"):
        return number == (kind == "prod")
    if is_floating(init.dtype):
        return number == (math.inf if kind == "min" else -math.inf)
    if init.dtype == np.bool_:
        return number == (kind == "min")
    limits = ml_dtypes.iinfo(init.dtype)
    return number == int(limits.max if kind == "min" else limits.min)


def _by_kind(known: Known, x: Value, init: Value, axes: Sequence[int], kind: str) -> Value:
    if not is_identity(known, init, kind):
        kept = other_axes(x.ndim, axes)
        terms = merged(x, *([axis] for axis in kept), axes)
        x, axes = ops.concat([ops.broadcast(init, [*extents(x, kept), 1]), terms], -1), [-1]
    return _WHOLE[kind](computable(x), axes).astype(x.dtype) if axes else x


def called(body: Body, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
    """With a result that is a constant spread to the arguments' shape."""
    return [ops.broadcast(each, new[0].shape) for each in body(*old, *new)]


def _by_pairs(terms: Sequence[Value], inits: Sequence[Value], body: Body) -> list[Value]:
    """Along the last axis. Neighbours are combined, so the order is kept. XLA leaves the grouping open."""
    shape = terms[0].shape[:-1]
    terms = [
        ops.concat([ops.broadcast(init, [*shape, 1]), x], -1) for init, x in zip(inits, terms, strict=True)
    ]
    while (count := terms[0].shape[-1]) > 1:
        pairs = called(body, [x[..., : count - 1 : 2] for x in terms], [x[..., 1::2] for x in terms])
        terms = [
            ops.concat([pair, x[..., -1:]], -1) if count % 2 else pair
            for pair, x in zip(pairs, terms, strict=True)
        ]
    return [x.reshape(shape) for x in terms]


def _extreme_and_place(direction: str, a: Value, i: Value, b: Value, j: Value) -> list[Value]:
    """The body that JAX writes for argmax and argmin."""
    wins = compare(a, b, direction) | compare(a, a, "NE")
    return [ops.where(wins, a, b), ops.where(wins | (compare(a, b, "EQ") & compare(i, j, "LT")), i, j)]


def _counts_from(places: Array | None, first: Array | None, axis: int) -> bool:
    if places is None or first is None or places.size == 0:
        return False
    rows = np.moveaxis(places, axis, -1)
    return bool((rows[..., 0] == first).all() and (rows[..., 1:] > rows[..., :-1]).all())


def _arg_reduced(
    known: Known, operands: Sequence[Value], inits: Sequence[Value], axis: int, body: Body
) -> list[Value] | None:
    x, places = operands
    formula = formula_of(body, [*operands, *operands])
    for kind, direction, find in (("max", "GT", ops.argmax), ("min", "LT", ops.argmin)):
        model = functools.partial(_extreme_and_place, direction)
        if (
            formula is not None
            and is_identity(known, inits[0], kind)
            and formula == formula_of(model, [*operands, *operands])
            and _counts_from(known.constant(places), known.constant(inits[1]), axis)
        ):
            found = find(computable(x), axis, True)
            return [ops.squeeze(ops.gather_elements(each, found, axis), [axis]) for each in operands]
    return None


def reduce(
    known: Known, operands: Sequence[Value], inits: Sequence[Value], axes: Sequence[int], body: Body
) -> list[Value]:
    """`body` takes what has been gathered of each operand, and then the next elements."""
    kinds = kinds_of(body, operands)
    if kinds is not None and all(kind in _WHOLE for kind in kinds):
        return [
            _by_kind(known, x, init, axes, kind) for x, init, kind in zip(operands, inits, kinds, strict=True)
        ]
    if (
        len(operands) == 2
        and len(axes) == 1
        and (found := _arg_reduced(known, operands, inits, axes[0], body))
    ):
        return found
    kept = [[axis] for axis in other_axes(operands[0].ndim, axes)]
    return _by_pairs([merged(x, *kept, sorted(axes)) for x in operands], inits, body)


def cumulative(x: Value, axis: int, kind: str, reverse: bool = False) -> Value:
    """By "sum", "prod", "max", "min" or "logsumexp"."""
    if kind == "sum":
        return ops.cumsum(computable(x), axis, reverse).astype(x.dtype)
    if kind == "prod":
        return ops.cumprod(computable(x), axis, reverse).astype(x.dtype)
    if reverse:
        return ops.flip(cumulative(ops.flip(x, [axis]), axis, kind), [axis])
    if kind == "logsumexp":
        return ops.logcumsumexp(x, axis)
    extent, reach = x.shape[axis], 1
    while reach < extent:
        later = _PAIRWISE[kind](ops.slice(x, axis, 0, extent - reach), ops.slice(x, axis, reach, extent))
        x, reach = ops.concat([ops.slice(x, axis, 0, reach), later], axis), 2 * reach
    return x
