"""ATen's operators that read and write at indices or under masks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..gradients import with_gradient_of
from ..value import Value
from .call import RULES, Call, Operand, along, flat, limits, rule, rules, size, with_axis
from .reduction_rules import insertion_points

Indices = Sequence[Value | None]

RULES["index_select"] = lambda call, x, dim, index: ops.gather(with_axis(x), flat(index), dim)
RULES["take"] = lambda call, x, index: ops.gather(flat(x), index)


@rule("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return ops.gather_elements(with_axis(x), with_axis(index), dim)


def _put(x: Value, places: Value, updates: Value, accumulate: bool) -> Value:
    # The updates may have more axes than the places, if their extents are 1.
    updates = updates.reshape(updates.shape[max(updates.ndim - places.ndim, 0) :])
    put = ops.scatter_add if accumulate else ops.scatter
    spread = ops.broadcast(updates, places.shape)
    return _by_numbers(put, flat(x), flat(places), flat(spread), 0).reshape(x.shape)


def _by_numbers(function: Callable[..., Value], x: Value, index: Value, updates: Value, dim: int) -> Value:
    """Bools have no sums or products of their own."""
    if x.dtype != np.bool_:
        return function(x, index, updates, dim)
    return ops.cast(function(ops.cast(x, np.int64), index, ops.cast(updates, np.int64), dim), np.bool_)


@rule("put")
def _put_flat(call: Call, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    return _put(x, flat(index), flat(source), accumulate)


def _identity(reduce: str, x: Value) -> float:
    lowest, highest = limits(x.dtype)
    return {"amax": lowest, "amin": highest, "prod": 1}.get(reduce, 0)


@rule("scatter_reduce")
def _scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    src: Operand,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> Value:
    if size(index) == 0:
        return x
    x, index, src = with_axis(x), with_axis(index), call.promoted(src)
    # The source may be larger than the index.
    updates = ops.broadcast(src[tuple(map(slice, index.shape[: src.ndim]))], index.shape)
    if reduce is None:
        return ops.scatter(x, index, updates, dim)
    if reduce == "mean" or not include_self:
        zeros, ones = (
            ops.broadcast(x.constant(n, np.int64), like.shape) for n, like in enumerate((x, index))
        )
        counts = ops.scatter_add(zeros, index, ones, dim)
        x = x if include_self else ops.where(counts > 0, x.constant(_identity(reduce, x)), x)
    kind: Any = {"mean": "sum", "amax": "max", "amin": "min"}.get(reduce, reduce)
    combined = _by_numbers(lambda *operands: ops.scatter_reduce(kind, *operands), x, index, updates, dim)
    if reduce != "mean":
        return combined
    divisor = call.promoted(counts + 1 if include_self else ops.maximum(counts, 1))
    quotient = combined / divisor
    return quotient if is_floating(x.dtype) else quotient - call.promoted(ops.fmod(combined, divisor) < 0)


@rule("scatter")
def _scatter(
    call: Call, x: Value, dim: int, index: Value, src: Operand, *, reduce: str | None = None
) -> Value:
    return _scatter_reduce(call, x, dim, index, src, reduce and {"add": "sum", "multiply": "prod"}[reduce])


RULES["scatter_add"] = lambda call, x, dim, index, src: _scatter_reduce(call, x, dim, index, src, "sum")


@rule("index_reduce")
def _index_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> Value:
    shape = list(with_axis(x).shape)
    shape[dim] = size(index)
    spread = ops.broadcast(along(flat(index), dim, len(shape)), shape)
    return _scatter_reduce(call, x, dim, spread, source, reduce, include_self=include_self)


@rule("index_add")
def _index_add(call: Call, x: Value, dim: int, index: Value, source: Value, *, alpha: float = 1) -> Value:
    return _index_reduce(
        call, x, dim, index, source if alpha == 1 else RULES["mul"](call, source, alpha), "sum"
    )


RULES["index_copy"] = lambda call, x, dim, index, source: _index_reduce(call, x, dim, index, source, None)
RULES["index_fill"] = RULES["index_copy"]


def _counts(indices: Value, extent: int) -> Value:
    """How often each place is named."""
    places = ops.cast(flat(indices), np.int64)
    return ops.scatter_add(ops.broadcast(places.constant(0), [extent]), places, ops.full_like(places, 1), 0)


def _is_mask(index: Value) -> bool:
    return index.dtype in (np.bool_, np.uint8)


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: Indices) -> Value:
    """NumPy's advanced indexing."""
    used = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(map(_is_mask, used.values())):
        raise UnsupportedError("a mask as an index makes a shape depend on values")
    axes = list(used)
    if len(axes) == 1:
        return ops.gather(x, used[axes[0]], axes[0])
    others = [axis for axis in range(x.ndim) if axis not in used]
    # The axes of the indices stay in place if they are neighbours, and otherwise go first.
    at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    joint: Any = 0
    for axis, index in used.items():
        # Through a gather, which wraps a negative index and refuses one that is out of range.
        joint = joint * x.shape[axis] + ops.gather(ops.iota(x, x.shape[axis]), index)
    extents = [x.shape[axis] for axis in others]
    merged = [*extents[:at], math.prod(x.shape[axis] for axis in axes), *extents[at:]]
    return ops.gather(ops.permute(x, others[:at] + axes + others[at:]).reshape(merged), joint, at)


def _turns(mask: Value) -> Value:
    """For each true element how many come before it, and elsewhere 0."""
    return ops.where(mask, ops.cumsum(ops.cast(mask, np.int64), 0, exclusive=True), 0)


def _put_under_mask(call: Call, x: Value, axis: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """The mask covers some axes from `axis` on. The values have one axis for its true elements."""
    shape = [*x.shape[:axis], size(mask), *x.shape[axis + mask.ndim :]]
    chosen, merged = flat(call.promoted(mask, np.bool_)), x.reshape(shape)
    values = values.reshape(([1] * len(shape) + [*values.shape])[-len(shape) :])
    if values.shape[axis] != 1:
        values = ops.gather(values, _turns(chosen), axis)
    written = RULES["add"](call, merged, values) if accumulate else values
    return ops.where(along(chosen, axis, len(shape)), written, merged).reshape(x.shape)


@rule("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    (axis, first), *others = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    if size(values) == 0:
        return x
    if _is_mask(first) and not others:
        return _put_under_mask(call, x, axis, first, call.promoted(values), accumulate)
    places = _index(call, ops.iota(x, size(x)).reshape(x.shape), indices)
    return _put(x, places, call.promoted(values), accumulate)


def _clamped(x: Value, indices: Indices) -> Indices:
    pairs = zip(indices, x.shape, strict=False)
    return [index if index is None else ops.clip(index, -extent, extent - 1) for index, extent in pairs]


@rule("_unsafe_masked_index")
def _masked_index(call: Call, x: Value, mask: Value, indices: Indices, fill: float) -> Value:
    if size(x) == 0:
        return call.spread(fill)
    return ops.where(mask, _index(call, x, _clamped(x, indices)), call.promoted(fill))


@rule("_unsafe_masked_index_put_accumulate")
def _masked_index_put(call: Call, x: Value, mask: Value, indices: Indices, values: Value) -> Value:
    return _index_put(call, x, _clamped(x, indices), ops.where(mask, values, values.constant(0)), True)


@rule("histc")
def _histc(call: Call, x: Value, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    """Which bin an element is in hangs on how PyTorch rounds its position."""
    if not is_floating(x.dtype) or call.result.dtype.itemsize < 4:
        return NotImplemented  # type: ignore[no-any-return]
    x, rounded = flat(x), functools.partial(call.rounded, dtype=call.result.dtype)
    low, high = (ops.min(x), ops.max(x)) if min == max else (rounded(min), rounded(max))
    low, high = (rounded(ops.where(low == high, end + step, end)) for end, step in ((low, -1), (high, 1)))
    position = rounded(rounded(rounded(x - low) * bins) / rounded(high - low))
    places = ops.where((x >= low) & (x <= high), ops.minimum(ops.cast(position, np.int64), bins - 1), bins)
    return call.promoted(_counts(places, bins + 1)[:bins])


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    x, mask = ops.broadcast(x, call.shape), ops.broadcast(mask, call.shape)
    return _put_under_mask(call, x, 0, mask, flat(source), False) if size(source) else x


@rule("repeat_interleave.Tensor")
def _repeat_interleave(call: Call, repeats: Value, *, output_size: int) -> Value:
    ends = ops.cumsum(call.promoted(repeats, np.int64), 0)
    return call.promoted(insertion_points(ends, ops.iota(ends, output_size), True))


def _rows(weight: Value, indices: Value, scale_grad_by_freq: bool) -> Value:
    rows = ops.embedding(weight, indices)
    if not scale_grad_by_freq:
        return rows
    counts = ops.gather(_counts(indices, weight.shape[0]), indices)[..., None]
    return with_gradient_of(rows, rows / ops.cast(counts, rows.dtype))


@rule("embedding")
def _embedding(
    call: Call,
    weight: Value,
    indices: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    rows = _rows(weight, indices, scale_grad_by_freq)
    if padding_idx < 0:
        return rows
    return ops.where((indices == padding_idx)[..., None], ops.stop_gradient(rows), rows)


@rule("renorm")
def _renorm(call: Call, x: Value, p: float, dim: int, maxnorm: float) -> Value:
    lengths = RULES["linalg_vector_norm"](call, x, p, [at for at in range(x.ndim) if at != dim % x.ndim])
    is_long = lengths > maxnorm
    return ops.where(is_long, x * (maxnorm / (ops.where(is_long, lengths, 1) + 1e-7)), x)


@rule("embedding_renorm")
def _embedding_renorm(call: Call, weight: Value, indices: Value, max_norm: float, norm_type: float) -> Value:
    lengths = RULES["linalg_vector_norm"](call, weight, norm_type, 1)
    is_long = (_counts(indices, weight.shape[0]) > 0)[:, None] & (lengths > max_norm)
    return ops.where(is_long, weight * ops.stop_gradient(max_norm / (lengths + 1e-7)), weight)


def _embedding_bag(
    wraps_padding: bool,
    call: Call,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Value:
    """The other results are notes for PyTorch's backward pass, and differ by device."""
    if scale_grad_by_freq:
        raise UnsupportedError("PyTorch's gradient under scale_grad_by_freq differs by device")
    count, bags, order = size(indices), call.shape[0], ops.iota(weight, size(indices))
    if count == 0:
        return call.spread(0)
    bag = insertion_points(call.promoted(offsets, np.int64), order, True) - 1
    if padding_idx is not None:
        bag = ops.where(
            indices == (padding_idx % weight.shape[0] if wraps_padding else padding_idx), bags, bag
        )
    rows = ops.embedding(weight, indices)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    index = ops.broadcast(bag[:, None], rows.shape)

    def combined(kind: Any, start: float, terms: Value) -> Value:
        """One more bag takes what belongs to none."""
        base = ops.broadcast(terms.constant(start), (bags + 1, terms.shape[1]))
        return ops.scatter_reduce(kind, base, index[:, : terms.shape[1]], terms, 0)

    if mode == 2:
        # All of the gradient goes to the first of the largest.
        largest = ops.gather(combined("max", -math.inf, rows), bag)
        first = combined("min", count, ops.where((rows == largest) | ops.isnan(rows), order[:, None], count))
        return ops.gather_elements(ops.pad(rows, [0, 0], [1, 0]), first[:bags], 0)
    sums = combined("sum", 0, rows)[:bags]
    if mode == 0:
        return sums
    sizes = combined("sum", 0, ops.full_like(order[:, None], 1))[:bags]
    return sums / call.promoted(ops.maximum(sizes, 1))


# For the private ones, a padding index of -1 is none.
rules(_embedding_bag, {"embedding_bag": True, "_embedding_bag": False, "_embedding_bag_forward_only": False})
