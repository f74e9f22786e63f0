"""ATen's convolutions and poolings."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..gradients import with_gradient_of
from ..value import Value
from .call import RULES, Call, Ints, Optional, each_axis, rule


def _batched(call: Call, x: Value, rank: int, function: Callable[[Value], Value]) -> Value:
    """PyTorch's spatial layers also take one image with no batch axis."""
    return function(x) if x.ndim == rank + 2 else function(x[None]).reshape(call.shape)


@rule("conv1d", "conv2d", "conv3d")
def _conv(
    call: Call,
    x: Value,
    weight: Value,
    bias: Optional = None,
    stride: Ints = (1,),
    padding: Ints | str = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Value:
    rank = weight.ndim - 2
    stride, dilation = each_axis(stride, rank), each_axis(dilation, rank)
    before = after = each_axis(0 if isinstance(padding, str) else padding, rank)
    if padding == "same":
        totals = [(size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
        before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return _batched(
        call, x, rank, lambda x: ops.conv(x, weight, bias, stride, before, dilation, groups, pad_after=after)
    )


@rule("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(
    call: Call,
    x: Value,
    weight: Value,
    bias: Optional = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Value:
    rank = weight.ndim - 2
    stride, padding, dilation = each_axis(stride, rank), each_axis(padding, rank), each_axis(dilation, rank)
    after = [cropped - added for cropped, added in zip(padding, each_axis(output_padding, rank), strict=True)]
    return _batched(
        call,
        x,
        rank,
        lambda x: ops.conv_transpose(x, weight, bias, stride, padding, dilation, groups, pad_after=after),
    )


@rule("convolution")
def _convolution(call: Call, x: Value, weight: Value, bias: Optional, *options: Any) -> Value:
    stride, padding, dilation, transposed, output_padding, groups = options
    if transposed:
        return _conv_transpose(call, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return _conv(call, x, weight, bias, stride, padding, dilation, groups)


def _max_pool(
    rank: int,
    call: Call,
    x: Value,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    function: Any = ops.max_pool,
) -> Value:
    window = [each_axis(amount, rank) for amount in (size, stride or size, padding, dilation)]
    return _batched(call, x, rank, lambda x: function(x, *window, ceil_mode))


def _max_pool_with_indices(*arguments: Any) -> tuple[Value, Value]:
    return _max_pool(*arguments), _max_pool(*arguments, function=ops.max_pool_indices)  # type: ignore[misc]


def _avg_pool(
    rank: int,
    call: Call,
    x: Value,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override is None:
        pool = functools.partial(ops.avg_pool, count_padding=count_include_pad)
        return _max_pool(rank, call, x, size, stride, padding, (1,), ceil_mode, pool)
    size, stride, padding = (each_axis(amount, rank) for amount in (size, stride or size, padding))
    reach = (np.array(call.shape[-rank:]) - 1) * stride + size
    batch, after = [0] * (x.ndim - rank), reach - padding - x.shape[-rank:]
    windows = ops.unfold(ops.pad(x, batch + padding, batch + after.tolist()), size, stride)
    return windows.sum(range(-rank, 0)) / divisor_override


def _bins(old: int, new: int) -> tuple[Any, Any]:
    """The places in each bin of an adaptive pooling, padded with its last place; and which are its own."""
    starts, ends = np.arange(new) * old // new, -(np.arange(1, new + 1) * -old // new)
    places = starts[:, None] + np.arange((ends - starts).max())
    return np.minimum(places, ends[:, None] - 1), places < ends[:, None]


def _adaptive_avg_pool(rank: int, call: Call, x: Value, _: Ints) -> Value:
    pairs = list(zip(x.shape[-rank:], call.shape[-rank:], strict=True))
    if all(new == 1 for _, new in pairs):
        return _batched(call, x, rank, ops.global_avg_pool)
    if all(old % new == 0 for old, new in pairs):
        return _avg_pool(rank, call, x, [old // new for old, new in pairs])
    for axis, (old, new) in enumerate(pairs, -rank):
        places, counts = _bins(old, new)
        counted = call.constant(counts.reshape(*counts.shape, *[1] * (-axis - 1)), np.bool_)
        sums = ops.where(counted, ops.gather(x, places, axis), 0).sum(axis)
        x = sums / call.promoted(ops.cast(counted, np.int64).sum(1))
    return x


def _planes(x: Value, rank: int) -> Value:
    """With the last axes as one."""
    return x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))


def _adaptive_max_pool(rank: int, call: Call, x: Value, _: Ints) -> tuple[Value, Value]:
    pairs = list(zip(x.shape[-rank:], call.shape[-rank:], strict=True))
    if all(old % new == 0 for old, new in pairs):
        return _max_pool_with_indices(rank, call, x, [old // new for old, new in pairs])
    # [windows, taps]
    table = np.zeros((1, 1), np.int64)
    for old, new in pairs:
        table = (table[:, None, :, None] * old + _bins(old, new)[0][:, None]).reshape(len(table) * new, -1)
    planes = _planes(x, rank)
    windows = ops.gather(planes, table, -1)
    places = ops.broadcast(call.constant(table, np.int64), windows.shape)
    chosen = ops.gather_elements(places, ops.argmax(windows, -1, True), -1)[..., 0]
    return ops.gather_elements(planes, chosen, -1).reshape(call.shape), chosen.reshape(call.shape)


def _max_unpool(
    rank: int, call: Call, x: Value, indices: Value, output_size: Ints, stride: Ints = (), padding: Ints = ()
) -> Value:
    """Where windows overlap, several elements go to one place, and PyTorch gives each its cotangent."""
    operands = _planes(call.spread(0), rank), _planes(indices, rank), _planes(x, rank)
    return with_gradient_of(ops.scatter(*operands, -1), ops.scatter_add(*operands, -1)).reshape(call.shape)


def _max_pool_backward(rank: int, call: Call, cotangent: Value, x: Value, *window_and_indices: Any) -> Value:
    zeros, places = _planes(call.spread(0), rank), _planes(window_and_indices[-1], rank)
    return ops.scatter_add(zeros, places, _planes(cotangent, rank), -1).reshape(call.shape)


for _rank in (1, 2, 3):
    RULES[f"max_pool{_rank}d_with_indices_backward"] = functools.partial(_max_pool_backward, _rank)
    RULES[f"max_pool{_rank}d"] = functools.partial(_max_pool, _rank)
    RULES[f"max_pool{_rank}d_with_indices"] = functools.partial(_max_pool_with_indices, _rank)
    RULES[f"max_unpool{_rank}d"] = functools.partial(_max_unpool, _rank)
    RULES[f"avg_pool{_rank}d"] = functools.partial(_avg_pool, _rank)
    RULES[f"adaptive_avg_pool{_rank}d"] = functools.partial(_adaptive_avg_pool, _rank)
    RULES[f"adaptive_max_pool{_rank}d"] = functools.partial(_adaptive_max_pool, _rank)
    RULES[f"_adaptive_avg_pool{_rank}d"] = functools.partial(_adaptive_avg_pool, _rank)
