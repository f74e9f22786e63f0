"""Products and convolutions. Each is one exact sum, rounded once to the result's dtype."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ...arrays import DTYPES, DTypeLike, dtype_name, is_floating, is_storage_only
from ...value import Value
from .bits import width_of
from .layout import extents, full, inverse, merged, other_axes, pad
from .windows import Window

_Pair = Sequence[Sequence[int]]


def _holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    """Whether a float has every number of another dtype."""
    if wide == narrow:
        return True
    if wide not in (np.float32, np.float64):
        return False
    return width_of(narrow) < width_of(wide)


def _computing_dtype(a: Value, b: Value, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Integers wrap, so theirs need only be as wide as the result."""
    if is_floating(dtype):
        is_exact = _holds(dtype, a.dtype) and _holds(dtype, b.dtype) and not is_storage_only(dtype)
        return dtype if is_exact else DTYPES["f64"]
    return DTYPES["i64"] if dtype == np.bool_ or is_storage_only(dtype) else dtype


def dot_general(a: Value, b: Value, contracting: _Pair, batch: _Pair, dtype: DTypeLike = None) -> Value:
    """The result has the batch axes, then the others of `a`, then those of `b`."""
    dtype = a.dtype if dtype is None else DTYPES[dtype_name(dtype)]
    rows, columns = other_axes(a.ndim, contracting[0], batch[0]), other_axes(b.ndim, contracting[1], batch[1])
    shape = [*extents(a, batch[0]), *extents(a, rows), *extents(b, columns)]
    left = merged(a, *([axis] for axis in batch[0]), rows, contracting[0])
    right = merged(b, *([axis] for axis in batch[1]), contracting[1], columns)
    if is_floating(dtype) and not is_storage_only(dtype) and not a.dtype == b.dtype == dtype:
        # It rounds straight to the result's dtype, and shows a matrix unit the operands' own.
        left, right = (x if is_floating(x.dtype) else x.astype("f64") for x in (left, right))
        return ops.scaled_matmul(left, right, dtype=dtype).reshape(shape)
    inner = _computing_dtype(a, b, dtype)
    return ops.matmul(left.astype(inner), right.astype(inner)).astype(dtype).reshape(shape)


@dataclasses.dataclass(frozen=True)
class ConvolutionAxes:
    """As JAX's lhs_spec, rhs_spec and out_spec."""

    #: The axes of the batch, the features, and then space.
    image: Sequence[int]
    #: Those of the output features, the input features, and then space.
    filter: Sequence[int]
    result: Sequence[int]


def _transposed(x: Value, filter: Value, window: Window, groups: int) -> Value:
    """A convolution of a dilated image, without the zeros in between."""
    outputs, inputs, *size = filter.shape
    grouped = ops.flip(filter, range(2, filter.ndim)).reshape(groups, outputs // groups, inputs, *size)
    swapped = ops.transpose(grouped, 1, 2).reshape(groups * inputs, outputs // groups, *size)
    before = [window.span(axis) - 1 - amount for axis, amount in enumerate(window.low)]
    after = [window.span(axis) - 1 - amount for axis, amount in enumerate(window.high)]
    return ops.conv_transpose(
        x, swapped, None, window.base_dilation, before, window.dilation, groups, pad_after=after
    )


def _convolved(x: Value, filter: Value, window: Window, groups: int) -> Value:
    if x.ndim == 2:
        point = Window([1], [1], [(0, 0)], [1], [1])
        return _convolved(x[..., None], filter[..., None], point, groups)[..., 0]
    if any(window.gaps) and set(window.strides) == {1}:
        return _transposed(x, filter, window, groups)
    low, high = window.low, window.high
    if any(window.gaps) or min(*low, *high) < 0:
        x = pad(x, x.constant(0), [0, 0, *low], [0, 0, *high], [0, 0, *window.gaps])
        low = high = [0] * len(low)
    return ops.conv(x, filter, None, window.strides, low, window.dilation, groups, pad_after=high)


def _as_product(x: Value, filter: Value, window: Window, groups: int, dtype: np.dtype[Any]) -> Value:
    """For a result that is narrower than the operands, which only a product is rounded straight to."""
    padded = pad(x, x.constant(0), [0, 0, *window.low], [0, 0, *window.high], [0, 0, *window.gaps])
    taps = ops.unfold(padded, window.size, window.strides, window.dilation) if window.size else padded
    count, space, (outputs, inputs, *size) = x.shape[0], taps.shape[2 : x.ndim], filter.shape
    rows = taps.reshape(count, groups, inputs, math.prod(space), math.prod(size))
    columns = filter.reshape(groups, outputs // groups, inputs, math.prod(size))
    product = dot_general(columns, rows, ([2, 3], [2, 4]), ([0], [1]), dtype)
    return ops.permute(product, [2, 0, 1, 3]).reshape(count, outputs, *space)


def convolution(
    x: Value, filter: Value, axes: ConvolutionAxes, window: Window, feature_groups: int = 1,
    batch_groups: int = 1, dtype: DTypeLike = None,
) -> Value:  # fmt: skip
    dtype = x.dtype if dtype is None else DTYPES[dtype_name(dtype)]
    x, filter = ops.permute(x, axes.image), ops.permute(filter, axes.filter)
    if batch_groups > 1:
        count, features, *space = x.shape
        grouped = x.reshape(batch_groups, count // batch_groups, features, *space)
        x = ops.transpose(grouped, 0, 1).reshape(count // batch_groups, batch_groups * features, *space)
    shape = [x.shape[0], filter.shape[0], *window.positions(x.shape[2:])]
    inner, groups = _computing_dtype(x, filter, dtype), feature_groups * batch_groups
    if 0 in shape or 0 in x.shape or 0 in filter.shape:
        result = full(x, 0, dtype, shape)
    elif is_floating(dtype) and inner != dtype and not is_storage_only(dtype):
        result = _as_product(x, filter, window, groups, dtype)
    else:
        result = _convolved(x.astype(inner), filter.astype(inner), window, groups)
    return ops.permute(result.astype(dtype), inverse(axes.result))
