"""Sorts. All are stable."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ... import ops
from ...arrays import is_floating
from ...value import Value
from .bodies import Body, formula_of
from .elementwise import compare, computable
from .known import Known
from .layout import along, iota


def _in_order(operands: Sequence[Value], order: Value, axis: int) -> list[Value]:
    return [ops.gather_elements(x, order, axis) for x in operands]


def sort_by_keys(
    operands: Sequence[Value], axis: int, count: int = 1, descending: bool = False
) -> list[Value]:
    """By the first `count` operands in turn. The zeros are equal, and NaN is the largest."""
    order = ops.argsort(computable(operands[count - 1]), axis, descending)
    for key in reversed(operands[: count - 1]):
        (moved,) = _in_order([computable(key)], order, axis)
        (order,) = _in_order([order], ops.argsort(moved, axis, descending), axis)
    return _in_order(operands, order, axis)


def total_order_key(known: Known, x: Value) -> Value:
    """For `argsort`. XLA puts a NaN with a minus sign below everything, which only a constant can show."""
    array = known.constant(x) if is_floating(x.dtype) else None
    if array is None or not (np.isnan(array) & np.signbit(array)).any():
        return computable(x)
    magnitude = np.abs(array).view(f"u{array.itemsize}").astype(np.int64)
    return x.constant(np.where(np.signbit(array), -magnitude, magnitude))


def _canonical(x: Value) -> Value:
    if not is_floating(x.dtype):
        return x
    return ops.where(compare(x, x, "NE"), np.nan, ops.where(compare(x, x.constant(0), "EQ"), 0, x))


def _by_keys(count: int, direction: str, is_total: bool, *pairs: Value) -> list[Value]:
    """The comparator that JAX writes, or with no total order the plain one."""
    keys = [_canonical(x) if is_total else x for x in pairs[: 2 * count]]
    precedes = compare(keys[-2], keys[-1], direction, is_total)
    for at in reversed(range(0, 2 * count - 2, 2)):
        a, b = keys[at : at + 2]
        precedes = compare(a, b, direction, is_total) | (compare(a, b, "EQ", is_total) & precedes)
    return [precedes]


def _partners(count: int) -> Iterator[np.ndarray[tuple[int], np.dtype[np.int64]]]:
    """The stages of a bitonic sorter in which the lower place always takes the lesser element.

    So places past the end, as if they held the largest elements, are never exchanged, and can be left out.
    """
    places, block = np.arange(count), 2
    while block < 2 * count:
        for mask in (block - 1, *(block >> halvings for halvings in range(2, block.bit_length()))):
            yield np.where(places ^ mask < count, places ^ mask, places)
        block *= 2


def _order_by_exchanges(
    operands: Sequence[Value], axis: int, precedes: Callable[..., Sequence[Value]]
) -> Value:
    first = operands[0]
    order = iota(first, "i64", first.shape, axis)
    for partners in _partners(first.shape[axis]):
        other = ops.gather(order, partners, axis)
        mine, theirs = _in_order(operands, order, axis), _in_order(operands, other, axis)
        (leads,) = precedes(*(x for pair in zip(mine, theirs, strict=True) for x in pair))
        (trails,) = precedes(*(x for pair in zip(theirs, mine, strict=True) for x in pair))
        is_lesser = ops.where(leads ^ trails, leads, order < other)
        is_lower = along(first.constant(np.arange(len(partners)) < partners), axis, first.ndim)
        order = ops.where(is_lesser ^ is_lower, other, order)
    return order


def sort(operands: Sequence[Value], axis: int, comparator: Body) -> list[Value]:
    """`comparator` takes two elements of each operand in turn, and says whether the first ones precede."""
    axis %= operands[0].ndim
    pairs = [x for x in operands for _ in range(2)]
    if (formula := formula_of(comparator, pairs)) is not None:
        for count in range(1, len(operands) + 1):
            for direction, is_total in (("LT", True), ("LT", False), ("GT", True), ("GT", False)):
                if formula == formula_of(functools.partial(_by_keys, count, direction, is_total), pairs):
                    return sort_by_keys(operands, axis, count, direction == "GT")
    return _in_order(operands, _order_by_exchanges(operands, axis, comparator), axis)
