"""Sums that a program asks for in bf16 or f16, as JAX's backward passes do. XLA rounds each partial sum."""

import math
from collections.abc import Sequence

import numpy as np

from ... import ops
from ...arrays import DTYPES
from ...recipe import Recipe
from ...value import Value
from .layout import extents, full, merged, other_axes

#: On the CPU, XLA adds the terms of a block in turn, and then likewise the blocks. Its extent on each axis.
_BLOCK = 32
#: Up to so many terms, `check` allows any sum to round as it goes.
_FEW = 10


def _in_blocks(x: Value, axes: Sequence[int]) -> Value:
    """By scatters, which `check` takes to be added in memory."""
    kept, counts = other_axes(x.ndim, axes), extents(x, axes)
    rows = merged(x, axes, kept)
    while rows.shape[0] > 1:
        places = np.ix_(*(np.arange(count) // _BLOCK for count in counts))
        counts = [-(-count // _BLOCK) for count in counts]
        blocks = x.constant(np.ravel_multi_index(places, counts).reshape(-1, 1))
        zeros = full(x, 0, x.dtype, [math.prod(counts), rows.shape[1]])
        rows = ops.scatter_add(zeros, ops.broadcast(blocks, rows.shape), rows, 0)
    return rows.reshape(extents(x, kept))


def _spread(cotangent: Value, x: Value, axes: Sequence[int]) -> Value:
    return ops.broadcast(ops.unsqueeze(cotangent, axes), x.shape)


_NARROW_SUM = Recipe(
    "narrow_sum", lambda x, axes: ops.computed_as(ops.sum(x, axes), _in_blocks(x, axes)), [_spread]
)


def summed(x: Value, axes: Sequence[int]) -> Value:
    """The bits of `ops.sum`. `jnp.sum` asks for f32, so this does not excuse a kernel that stands for it."""
    if x.dtype in (DTYPES["bf16"], DTYPES["f16"]) and 0 not in x.shape and math.prod(extents(x, axes)) > _FEW:
        return _NARROW_SUM(x, axes=sorted(axis % x.ndim for axis in axes))
    return ops.sum(x, axes)
