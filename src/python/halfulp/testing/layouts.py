"""Puts values in memory, with chosen strides and chosen numbers around them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, is_floating, to_torch
from ..frameworks import is_instance

#: In elements. Offsets are multiples of it, so that a kernel finds the alignment that it is used to.
_ALIGNMENT = 128


def axis_order(given: Any) -> list[int]:
    """From the outermost axis in memory to the innermost. An axis that takes no steps keeps its place."""
    is_torch = is_instance(given, "torch", "Tensor")
    strides = given.stride() if is_torch else getattr(given, "strides", [0] * len(given.shape))
    stepping = [axis for axis, stride in enumerate(strides) if stride and given.shape[axis] > 1]
    by_stride = iter(sorted(stepping, key=lambda axis: -abs(strides[axis])))
    return [next(by_stride) if axis in stepping else axis for axis in range(len(given.shape))]


def laid_out(values: Array, order: Sequence[int], *, gaps: bool = False, nan_around: bool = False) -> Array:
    """A view of a longer array. With `gaps` there is room after each row, or each element of a vector.

    Around floats lie zeros or NaN. Around integers lie their own values, which are safe as indices.
    """
    inner = values.transpose(order)
    room = list(inner.shape)
    if gaps and room:
        room[-1] = 2 * room[-1] if len(room) == 1 else room[-1] + 16
    size = int(np.prod(room))
    # A kernel that reads whole tiles goes furthest past the end.
    after = _ALIGNMENT * (1 + min(size // max(room[0] if room else 1, 1), 1024))
    total = _ALIGNMENT + size + after
    if is_floating(values.dtype) or not values.size:
        memory = np.full(total, np.nan if nan_around and is_floating(values.dtype) else 0, values.dtype)
    else:
        memory = np.resize(values.ravel()[::-1], total).copy()
    view = memory[_ALIGNMENT : _ALIGNMENT + size].reshape(room)
    if gaps and room:
        view = view[::2] if len(room) == 1 else view[..., : inner.shape[-1]]
    view[...] = inner
    return view.transpose(np.argsort(order))


def like(given: Any, values: Array) -> Any:
    """In the framework and on the device of `given`. A view from `laid_out` keeps what lies around it."""
    if is_instance(given, "jax", "Array"):
        return sys.modules["jax"].device_put(np.array(values), given.sharding)
    if not is_instance(given, "torch", "Tensor"):
        return values
    memory = values.base
    if not (isinstance(memory, np.ndarray) and memory.flags.owndata and memory.ndim == 1):
        return to_torch(values).to(given.device).requires_grad_(given.requires_grad)
    offset = (values.ctypes.data - memory.ctypes.data) // values.itemsize
    strides = [stride // values.itemsize for stride in values.strides]
    tensor = to_torch(memory).to(given.device).as_strided(values.shape, strides, offset)
    return tensor.detach().requires_grad_(given.requires_grad)
