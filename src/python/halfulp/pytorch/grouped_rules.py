"""Matrix products by groups, whose ends are values. The work is at most twice that of the groups themselves.

Each group is cut into blocks of one size, and its last block is filled with zeros. However the groups fall,
so many blocks are enough, and one batched product takes each block with the matrix of its group.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import ops
from ..recipe import Recipe
from ..value import Value
from .call import Call, rule
from .reduction_rules import insertion_points

#: ATen's operator, and the one that transformers calls in its place for the dtypes that it is not traced in.
GROUPED_PRODUCTS = ("_grouped_mm", "transformers::grouped_mm_fallback")


class _Blocks(NamedTuple):
    #: The group of each block.
    groups: Value
    #: The rows of each block. A row past the last is filling.
    rows: Value
    #: Where each row is among those of the blocks. It is past the last for a row that is in no group.
    places: Value


def _blocks(ends: Value, extent: int) -> _Blocks:
    groups = ends.shape[0]
    size = math.ceil(extent / groups)
    count = (extent + min(groups, extent) * (size - 1)) // size
    starts = ops.pad(ends, [1], [0])[:groups]
    needed = (ends - starts + (size - 1)) / size
    block_ends = ops.cumsum(needed, 0)
    #: From a row's number to its place.
    shifts = (block_ends - needed) * size - starts

    owners = ops.minimum(insertion_points(block_ends, ops.iota(ends, count), True), groups - 1)
    rows = ops.iota(ends, count * size).reshape(count, size) - ops.gather(shifts, owners)[:, None]
    rows = ops.where(rows < ops.gather(ends, owners)[:, None], rows, extent)

    numbers = ops.iota(ends, extent)
    homes = insertion_points(ends, numbers, True)
    places = numbers + ops.gather(shifts, ops.minimum(homes, groups - 1))
    return _Blocks(owners, rows, ops.where(homes < groups, places, count * size))


def _rows(x: Value, numbers: Value) -> Value:
    """The one after the last is zeros."""
    return ops.gather(ops.pad(x, [0, 0], [1, 0]), numbers)


def _by_rows(x: Value, matrices: Value, groups: Value, rows: Value, places: Value) -> Value:
    products = _rows(x, rows) @ ops.gather(matrices, groups)
    return _rows(products.reshape(-1, products.shape[-1]), places)


def _by_terms(a: Value, b: Value, sums: Value, groups: Value, rows: Value) -> Value:
    products = ops.permute(_rows(a, rows), [0, 2, 1]) @ _rows(b, rows)
    return ops.scatter_add(sums, ops.broadcast(groups[:, None, None], products.shape), products, 0)


# A recipe, so that a matrix's gradient is rounded once, though it is a sum over blocks.
_BY_ROWS = Recipe("grouped_mm", _by_rows)


@rule(*GROUPED_PRODUCTS)
def _grouped_mm(
    call: Call, a: Value, b: Value, offs: Value | None = None, bias: None = None, out_dtype: object = None
) -> Value:
    """What lies past the last group is zeros, where PyTorch leaves it unwritten."""
    if bias is not None:
        return NotImplemented
    a, b = call.promoted(a), call.promoted(b)
    if offs is None:
        return a @ b
    ends, turned = call.promoted(offs, np.int64), [1, 0]
    if b.ndim == 3:
        return _BY_ROWS(a, b, *_blocks(ends, a.shape[0]))
    if a.ndim == 3:
        product = _BY_ROWS(ops.permute(b, turned), ops.permute(a, [0, 2, 1]), *_blocks(ends, b.shape[1]))
        return ops.permute(product, turned)
    return _by_terms(ops.permute(a, turned), b, call.spread(0), *_blocks(ends, b.shape[0])[:2])
