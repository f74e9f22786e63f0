"""ATen's operators that make, move and convert elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..value import Value
from .call import RULES, Call, Ints, flat, rule, rules, size, with_axis


@rule(*"view.default _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as".split())
def _reshape(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    """The other arguments say nothing that the result's shape does not."""
    return x.reshape(call.shape)


@rule("alias", "clone", "contiguous", "lift_fresh_copy", "lift_fresh", "to", "_to_copy", "type_as")
def _convert(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return call.promoted(x)


@rule("expand", "expand_as", "broadcast_to")
def _expand(call: Call, x: Value, *_: Any) -> Value:
    return ops.broadcast(x, call.shape)


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def _dropout(call: Call, x: Value, p: float, train: bool) -> Value:
    if train and 0 < p < 1:
        raise UnsupportedError("it is random; call module.eval() first")
    return x * 0 if train and p == 1 else x


RULES["detach"] = lambda call, x: ops.stop_gradient(x)
RULES["broadcast_tensors"] = lambda call, tensors: [_expand(call, x) for x in tensors]
RULES["permute"] = lambda call, x, dims: ops.permute(x, dims)
RULES["transpose"] = lambda call, x, first, second: ops.transpose(with_axis(x), first, second)
RULES["t"] = RULES["numpy_T"] = lambda call, x: x.T
RULES["flip"] = lambda call, x, dims: ops.flip(x, dims) if dims and x.ndim else x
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


def _uniform(number: int, call: Call, *_: Any, **__: Any) -> Value:
    return call.spread(number)


rules(_uniform, dict.fromkeys(["ones", "ones_like", "new_ones"], 1))
rules(_uniform, dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor"], 0))
rules(_uniform, dict.fromkeys(["empty", "empty_like", "empty_permuted", "empty_strided"], 0))
rules(_uniform, dict.fromkeys(["new_empty", "new_empty_strided"], 0))


@rule("arange")
def _arange(call: Call, *bounds: float, dtype: Any = None) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    kind = float if is_floating(call.dtype) else int
    return call.promoted(call.recorder.constant(kind(start) + kind(step) * np.arange(call.shape[0]), None))


@rule("linspace")
def _linspace(call: Call, start: Value | float, end: Value | float, steps: int, dtype: Any = None) -> Value:
    """Each half counts from its own end. For integers the ends are truncated first."""

    def bound(x: Value | float) -> Value:
        held = call.promoted(x, np.float64 if is_floating(call.dtype) else np.int64)
        return ops.stop_gradient(call.promoted(held, np.float64))

    first, last, counts = bound(start), bound(end), call.constant(np.arange(steps), np.float64)
    step = (last - first) / max(steps - 1, 1)
    from_start = counts < max(steps // 2, 1)
    return call.promoted(ops.where(from_start, first + step * counts, last - step * (steps - 1 - counts)))


@rule("eye")
def _eye(call: Call, n: int, m: int | None = None, dtype: Any = None) -> Value:
    rows, columns = (call.constant(np.arange(extent), np.int64) for extent in call.shape)
    return call.promoted(rows[:, None] == columns)


def _along(x: Value, dim: int, index: Any) -> Value:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


RULES["select.int"] = lambda call, x, dim, index: _along(x, dim, index)
RULES["unbind.int"] = lambda call, x, dim=0: [_along(x, dim, index) for index in range(x.shape[dim])]


@rule("slice.Tensor")
def _slice(
    call: Call, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return _along(x, dim, slice(start, end, step))


@rule("slice_scatter")
def _slice_scatter(
    call: Call,
    x: Value,
    src: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    starts, steps = [0] * x.ndim, [1] * x.ndim
    starts[dim], _, steps[dim] = slice(start, end, step).indices(x.shape[dim])
    return ops.update_slice(x, call.promoted(src), starts, steps) if size(src) else x


@rule("select_scatter")
def _select_scatter(call: Call, x: Value, src: Value, dim: int, index: int) -> Value:
    return _slice_scatter(call, x, ops.unsqueeze(src, dim), dim, index)


@rule("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(call: Call, x: Value, size: int | Ints, dim: int = 0) -> list[Value]:
    extent = x.shape[dim]
    if isinstance(size, int):
        size = [min(size, extent - start) for start in range(0, extent, size or 1)] or [0]
    return ops.split(x, size, dim)


@rule("cat", "concat", "concatenate")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector joins tensors of any rank.
    return ops.concat([call.promoted(x) for x in tensors if x.ndim == len(call.shape)], dim)


@rule("pad")
def _pad(call: Call, x: Value, pad: Ints, mode: str = "constant", value: float | None = None) -> Value:
    amounts = [*pad, *[0] * (2 * x.ndim - len(pad))]
    ends = amounts[-2::-2], amounts[::-2]
    if mode == "constant":
        return ops.pad(x, *ends, call.promoted(value or 0))
    added, removed = ([[limit(amount, 0) for amount in end] for end in ends] for limit in (max, min))

    def cropped(x: Value) -> Value:
        return ops.pad(x, removed[0], removed[1]) if min(amounts) < 0 else x

    # What a negative amount crops is still reflected or repeated, but does not wrap around.
    if mode == "circular":
        return ops.pad(cropped(x), added[0], added[1], "wrap")
    return cropped(ops.pad(x, added[0], added[1], "reflect" if mode == "reflect" else "edge"))


RULES["constant_pad_nd"] = lambda call, x, pad, value=0: _pad(call, x, pad, value=value)
for _rank in (1, 2, 3):
    RULES[f"reflection_pad{_rank}d"] = lambda call, x, padding: _pad(call, x, padding, "reflect")
    RULES[f"replication_pad{_rank}d"] = lambda call, x, padding: _pad(call, x, padding, "replicate")


def _diagonal_places(x: Value, offset: int, dim1: int, dim2: int) -> Any:
    return np.diagonal(np.arange(size(x)).reshape(x.shape), offset, dim1, dim2)


@rule("diagonal.default")
def diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return ops.gather(flat(x), _diagonal_places(x, offset, dim1, dim2))


@rule("diagonal_scatter")
def _diagonal_scatter(
    call: Call, x: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    places = _diagonal_places(x, offset, dim1, dim2).reshape(-1)
    return ops.scatter(flat(x), places, flat(call.promoted(src)), 0).reshape(x.shape)


def _strided_places(shape: Ints, strides: Ints, offset: int | None) -> Any:
    steps = (np.arange(extent) * stride for extent, stride in zip(shape, strides, strict=True))
    return np.asarray(sum(np.ix_(*steps), offset or 0))


@rule("as_strided")
def _as_strided(call: Call, x: Value, shape: Ints, stride: Ints, storage_offset: int | None = None) -> Value:
    """Of a tensor that is the whole of its storage, in row-major order."""
    places = _strided_places(shape, stride, storage_offset)
    if places.max() >= size(x):
        raise UnsupportedError("it reads past its operand")
    return ops.gather(flat(x), call.constant(places, np.int64))


@rule("as_strided_scatter")
def _as_strided_scatter(
    call: Call, x: Value, src: Value, shape: Ints, stride: Ints, storage_offset: int | None = None
) -> Value:
    places = _strided_places(shape, stride, storage_offset).reshape(-1)
    if places.max(initial=0) >= size(x):
        raise UnsupportedError("it writes past its operand")
    return ops.scatter(flat(x), places, flat(call.promoted(src)), 0).reshape(x.shape)


@rule("unfold")
def _unfold(call: Call, x: Value, dimension: int, size: int, step: int) -> Value:
    if x.ndim == 0:
        return x
    axis = dimension % x.ndim
    windows = ops.gather(x, np.arange(call.shape[axis])[:, None] * step + np.arange(size), axis)
    return ops.permute(windows, [*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1])
