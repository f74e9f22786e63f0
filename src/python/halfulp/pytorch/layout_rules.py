"""ATen's operators that make, move, convert and index elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..value import Value
from .call import RULES, Call, rule

Indices = Sequence[Value | None]


@rule(
    "view.default",
    "_unsafe_view",
    "reshape",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "view_as",
    "reshape_as",
)
def _reshape(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return x if x.shape == call.shape else x.reshape(call.shape)


@rule("alias", "clone", "contiguous", "lift_fresh_copy", "lift_fresh", "to", "_to_copy", "type_as")
def _convert(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return call.promoted(x)


@rule("expand", "expand_as", "broadcast_to")
def _expand(call: Call, x: Value, *_: Any) -> Value:
    return x if x.shape == call.shape else ops.broadcast(x, call.shape)


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def _dropout(call: Call, x: Value, p: float, train: bool) -> Value:
    if train and p > 0:
        raise UnsupportedError("it is random; call module.eval() first")
    return x


RULES["detach"] = lambda call, x: ops.stop_gradient(x)
RULES["broadcast_tensors"] = lambda call, tensors: [_expand(call, x) for x in tensors]
RULES["permute"] = lambda call, x, dims: ops.permute(x, dims)
RULES["transpose.int"] = lambda call, x, first, second: ops.transpose(x, first, second) if x.ndim else x
RULES["t"] = RULES["numpy_T"] = lambda call, x: x.T
RULES["flip"] = lambda call, x, dims: ops.flip(x, dims)
RULES["repeat"] = lambda call, x, repeats: ops.tile(
    x.reshape([1] * (len(repeats) - x.ndim) + [*x.shape]), repeats
)
RULES["tril"] = lambda call, x, diagonal=0: ops.tril(x, diagonal)
RULES["triu"] = lambda call, x, diagonal=0: ops.triu(x, diagonal)
RULES["stack"] = lambda call, tensors, dim=0: ops.stack([call.promoted(x) for x in tensors], dim)
RULES["copy"] = lambda call, x, source, non_blocking=False: call.spread(source)
RULES["fill"] = RULES["full_like"] = RULES["full"] = lambda call, _, value, dtype=None: call.spread(value)
RULES["new_full"] = lambda call, _, size, value, dtype=None: call.spread(value)
RULES["scalar_tensor"] = lambda call, value, dtype=None: call.spread(value)
for _name in (
    "zero",
    "zeros",
    "zeros_like",
    "new_zeros",
    "empty",
    "empty_like",
    "new_empty",
    "empty_permuted",
):
    RULES[_name] = lambda call, *_, **__: call.spread(0)
for _name in ("ones", "ones_like", "new_ones"):
    RULES[_name] = lambda call, *_, **__: call.spread(1)


@rule("arange")
def _arange(call: Call, *bounds: float, dtype: Any = None) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    wide = np.float64 if is_floating(call.dtype) else np.int64
    counts = call.tape.constant(np.arange(call.shape[0]), wide)
    return call.promoted(counts if (start, step) == (0, 1) else counts * step + start)


def _along(x: Value, dim: int, index: Any) -> Value:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


RULES["select.int"] = lambda call, x, dim, index: _along(x, dim, index)
RULES["unbind.int"] = lambda call, x, dim=0: [_along(x, dim, index) for index in range(x.shape[dim])]
RULES["index_select"] = lambda call, x, dim, index: ops.gather(x, index.reshape(-1), dim)


@rule("slice.Tensor")
def _slice(
    call: Call, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return _along(x, dim, slice(start, end, step))


@rule("split", "split_with_sizes")
def _split(call: Call, x: Value, size: int | Sequence[int], dim: int = 0) -> list[Value]:
    extent = x.shape[dim]
    if isinstance(size, int):
        size = [min(size, extent - start) for start in range(0, extent, size or 1)] or [0]
    return ops.split(x, size, dim)


@rule("cat", "concat", "concatenate")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector joins tensors of any rank.
    return ops.concat([call.promoted(x) for x in tensors if x.ndim == len(call.shape)], dim)


@rule("pad")
def _pad(
    call: Call, x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    amounts = [*pad, *[0] * (2 * x.ndim - len(pad))]
    border = {"replicate": "edge", "reflect": "reflect", "circular": "wrap"}.get(mode)
    return ops.pad(x, amounts[-2::-2], amounts[::-2], border or call.promoted(value or 0))


RULES["constant_pad_nd"] = lambda call, x, pad, value=0: _pad(call, x, pad, value=value)


@rule("embedding")
def _embedding(
    call: Call,
    weight: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if scale_grad_by_freq:
        raise UnsupportedError("scale_grad_by_freq gives no derivative")
    rows = ops.embedding(weight, indices)
    return (
        rows
        if padding_idx < 0
        else ops.where((indices == padding_idx)[..., None], ops.stop_gradient(rows), rows)
    )


def _positions(x: Value) -> Value:
    return ops.iota(x, math.prod(x.shape)).reshape(x.shape)


@rule("diagonal.default")
def _diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places = np.diagonal(np.arange(math.prod(x.shape)).reshape(x.shape), offset, dim1, dim2)
    return ops.gather(x.reshape(-1), places)


@rule("unfold")
def _unfold(call: Call, x: Value, dimension: int, size: int, step: int) -> Value:
    axis = dimension % x.ndim
    windows = ops.gather(x, np.arange(call.shape[axis])[:, None] * step + np.arange(size), axis)
    return ops.permute(windows, [*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1])


@rule("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    # The index may be smaller than x along the other axes.
    box = tuple(slice(None if axis == dim % x.ndim else extent) for axis, extent in enumerate(index.shape))
    return ops.gather_elements(x[box], index, dim)


def _put(x: Value, positions: Value, updates: Value, accumulate: bool) -> Value:
    flat_updates = ops.broadcast(updates, positions.shape).reshape(-1)
    put = ops.scatter_add if accumulate else ops.scatter
    return put(x.reshape(-1), positions.reshape(-1), flat_updates, 0).reshape(x.shape)


def _scatter(call: Call, x: Value, dim: int, index: Value, source: Value | float, accumulate: bool) -> Value:
    updates = call.promoted(source)
    updates = updates[tuple(map(slice, index.shape[: updates.ndim]))]
    return _put(x, _gather(call, _positions(x), dim, index), updates, accumulate)


RULES["scatter.src"] = RULES["scatter.value"] = lambda call, x, dim, index, src: _scatter(
    call, x, dim, index, src, False
)
RULES["scatter_add"] = lambda call, x, dim, index, src: _scatter(call, x, dim, index, src, True)


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: Indices) -> Value:
    """NumPy's advanced indexing."""
    used = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (np.bool_, np.uint8) for index in used.values()):
        raise UnsupportedError("a mask as an index makes a shape depend on values")
    axes = list(used)
    if len(axes) == 1:
        return ops.gather(x, used[axes[0]], axes[0])
    others = [axis for axis in range(x.ndim) if axis not in used]
    # The axes of the indices stay in place if they are neighbours, and otherwise go first.
    at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    flat: Any = 0
    for axis, index in used.items():
        # Through a gather, which wraps a negative index and refuses one that is out of range.
        flat = flat * x.shape[axis] + ops.gather(ops.iota(x, x.shape[axis]), index)
    extents = [x.shape[axis] for axis in others]
    merged = [*extents[:at], math.prod(x.shape[axis] for axis in axes), *extents[at:]]
    return ops.gather(ops.permute(x, others[:at] + axes + others[at:]).reshape(merged), flat, at)


@rule("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == np.bool_ and math.prod(values.shape) == 1:
        value = call.promoted(values).reshape(())
        spread = mask.reshape([*mask.shape, *[1] * (x.ndim - mask.ndim)])
        return ops.where(spread, x + value if accumulate else value, x)
    return _put(x, _index(call, _positions(x), indices), call.promoted(values), accumulate)
