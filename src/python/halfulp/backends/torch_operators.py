"""PyTorch's operators for the primitives, and its own functions for the built-in composites."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..arrays import is_sub_byte
from ..errors import UnsupportedError
from ..graph import Node
from .walk import REDUCTIONS, Ints, Window, by_channel, causal_mask, plain, shares_heads, span, taps, windowed


def dtype_of(node: Node) -> torch.dtype:
    if is_sub_byte(node.dtype):
        raise UnsupportedError(f"torch has no operators on {node.dtype}")
    dtype: torch.dtype = getattr(torch, node.dtype.name)
    return dtype


def _wide(x: Tensor) -> Tensor:
    """Steps that stand for one operation keep f32 between them, as a fused kernel would."""
    return x.float() if x.is_floating_point() and x.itemsize < 4 else x


def _cbrt(node: Node, x: Tensor) -> Tensor:
    """torch has none. Newton's step corrects for the rounding of the exponent."""
    sign = torch.ones_like(x, dtype=torch.float64).copysign(x.detach())
    y = sign * (sign * x.double()) ** (1 / 3)
    return (y - ((y - x.double() / (y * y)) / 3).nan_to_num(0).detach()).to(x.dtype)


def _cast(node: Node, x: Tensor, saturate: bool) -> Tensor:
    if saturate and dtype_of(node).is_floating_point:
        x = x.double().clamp(-torch.finfo(dtype_of(node)).max, torch.finfo(dtype_of(node)).max)
    if not node.name and node.dtype.kind in "iu" and x.is_floating_point():
        # A recipe, whose steps have no names, counts on 0 for an index. PyTorch's result is unspecified.
        x = x.double().nan_to_num(0, math.inf, -math.inf)
    return x.to(dtype_of(node))


def _merged(x: Tensor, axes: Ints) -> Tensor:
    """With the axes as one last axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x.permute(kept + axes).reshape(
        *(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    )


def _reduce(function: Callable[..., Tensor], node: Node, x: Tensor, axes: Ints, keep: bool = True) -> Tensor:
    # To PyTorch no axes would be all of them.
    result = function(x, axes) if axes else function(x[..., None], [-1])
    return result.to(dtype_of(node)).reshape(node.shape)


def _cumsum(node: Node, x: Tensor, axis: int, reverse: bool, exclusive: bool) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive and x.shape[axis] > 0:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    sums = x.cumsum(axis, dtype=x.dtype)
    return sums.flip(axis) if reverse else sums


def _prod_of_others(node: Node, x: Tensor) -> Tensor:
    itself = torch.eye(x.shape[-1], dtype=torch.bool, device=x.device)
    return torch.where(itself, 1, x[..., None, :]).prod(-1, dtype=x.dtype)


def _matmul(node: Node, a: Tensor, b: Tensor, addend: Tensor | None = None) -> Tensor:
    if addend is None:
        return a @ b
    if a.ndim == 2:
        return torch.addmm(addend, a, b)
    return torch.baddbmm(addend.flatten(0, -3), a.flatten(0, -3), b.flatten(0, -3)).reshape(node.shape)


def _padded(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    return F.pad(
        x, [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair], value=value
    )


def _bias_of(addend: Tensor | None) -> Tensor | None:
    """The vector, if the addend is one broadcast along the channels. PyTorch then adds it in the kernel."""
    if addend is None or addend.numel() == 0:
        return None
    others = [axis for axis in range(addend.ndim) if axis != 1]
    if any(addend.stride(axis) != 0 and addend.shape[axis] > 1 for axis in others):
        return None
    return addend[(0, slice(None), *[0] * (addend.ndim - 2))]


def _with_addend(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def added(node: Node, a: Tensor, b: Tensor, addend: Tensor | None = None, *, window: Window) -> Tensor:
        bias = _bias_of(addend) if function is not _conv_filter else None
        if addend is None or bias is not None:
            return function(node, a, b, bias, window)
        return (function(node, _wide(a), _wide(b), None, window) + addend).to(a.dtype)

    return windowed(added)


def _conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    size, stride, dilation, pad_before, pad_after, groups = window
    if pad_before != pad_after:
        x, pad_before = _padded(x, pad_before, pad_after), [0] * len(size)
    return torch.convolution(x, weight, bias, stride, pad_before, dilation, False, [0] * len(size), groups)


def _conv_transpose(node: Node, y: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    size, stride, dilation, pad_before, pad_after, groups = window
    axes = range(len(size))
    reach = [(y.shape[2 + i] - 1) * stride[i] + (size[i] - 1) * dilation[i] + 1 for i in axes]
    extra = [node.shape[2 + i] + pad_before[i] + pad_after[i] - reach[i] for i in axes]
    shared = list(map(min, pad_before, pad_after))
    image = torch.convolution(y, weight, bias, stride, shared, dilation, True, extra, groups)
    starts = [pad_before[i] - shared[i] for i in axes]
    return image[..., *(slice(starts[i], starts[i] + node.shape[2 + i]) for i in axes)]


def _conv_filter(node: Node, x: Tensor, y: Tensor, _: None, window: Window) -> Tensor:
    size, stride, dilation, pad_before, pad_after, groups = window
    gradient = getattr(torch.nn.grad, f"conv{len(size)}d_weight")
    result: Tensor = gradient(_padded(x, pad_before, pad_after), node.shape, y, stride, 0, dilation, groups)
    return result


def _max_pool(node: Node, x: Tensor, window: Window) -> Any:
    size, stride, dilation, pad_before, pad_after, _ = window
    pool = getattr(F, f"max_pool{len(size)}d")
    indices = node.operation == "max_pool_indices"
    if pad_before == pad_after and all(
        2 * pad <= extent for pad, extent in zip(pad_before, size, strict=True)
    ):
        pooled = pool(x, size, stride, pad_before, dilation, return_indices=indices)
        return pooled[1] if indices else pooled
    lowest = (torch.finfo if x.is_floating_point() else torch.iinfo)(x.dtype).min
    # Most formats of one byte have no infinity.
    lowest = -math.inf if x.is_floating_point() and x.itemsize > 1 else lowest
    pooled = pool(
        _padded(x, pad_before, pad_after, lowest), size, stride, 0, dilation, return_indices=indices
    )
    if not indices:
        return pooled
    places = torch.arange(math.prod(x.shape[2:]), device=x.device).reshape(x.shape[2:])
    return _padded(places, pad_before, pad_after).flatten()[pooled[1]]


def _unfold(node: Node, x: Tensor, window: Window) -> Tensor:
    size, stride, dilation, *_ = window
    for axis, (extent, step, gap) in enumerate(zip(size, stride, dilation, strict=True), x.ndim - len(size)):
        x = x.unfold(axis, (extent - 1) * gap + 1, step)[..., ::gap]
    return x


def _fold(node: Node, x: Tensor, window: Window) -> Tensor:
    rank = len(window.size)
    image = node.shape[-rank:]
    places = torch.tensor(taps(image, window).flatten(), device=x.device)
    zeros = _wide(x).new_zeros(*node.shape[:-rank], math.prod(image))
    return zeros.index_add(-1, places, _wide(x).flatten(-2 * rank)).reshape(node.shape).to(x.dtype)


def _slice(node: Node, x: Tensor, start: Ints, step: Ints) -> Tensor:
    slices, flips = span(start, step, node.shape)
    return x[slices].flip(flips) if flips else x[slices]


def _pad(node: Node, x: Tensor, fill: Tensor, start: Ints, step: Ints) -> Tensor:
    slices, flips = span(start, step, x.shape)
    padded = fill.expand(node.shape).clone()
    padded[slices] = x.flip(flips) if flips else x
    return padded


def _wrapped(index: Tensor, extent: int) -> Tensor:
    return torch.where(index < 0, index + extent, index)


def _scatter(node: Node, base: Tensor, index: Tensor, updates: Tensor, axis: int, kind: str) -> Tensor:
    index = _wrapped(index, base.shape[axis])
    if kind == "sum":
        return base.scatter_add(axis, index, updates)
    return base.scatter_reduce(axis, index, updates, {"max": "amax", "min": "amin"}.get(kind, kind))


_SAME_NAME = """neg abs sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh sigmoid erf erfc sign floor ceil trunc round isnan isinf add sub mul pow maximum minimum fmod
    not_equal less less_equal greater greater_equal where""".split()
_OTHER_NAME = {
    "recip": "reciprocal",
    "invert": "bitwise_not",
    "mod": "remainder",
    "equal": "eq",
    "bit_and": "bitwise_and",
    "bit_or": "bitwise_or",
    "bit_xor": "bitwise_xor",
    "shift_left": "bitwise_left_shift",
    "shift_right": "bitwise_right_shift",
    "stop_gradient": "detach",
}

PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: plain(getattr(torch, _OTHER_NAME.get(name, name))) for name in [*_SAME_NAME, *_OTHER_NAME]},
    "div": lambda node, a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "cbrt": _cbrt,
    "cast": _cast,
    "add_all": lambda node, *terms: torch.stack(terms).sum(0, dtype=dtype_of(node)),
    "sum": functools.partial(_reduce, torch.sum),
    "mean": functools.partial(_reduce, torch.mean),
    "max": functools.partial(_reduce, torch.amax),
    "min": functools.partial(_reduce, torch.amin),
    "prod": functools.partial(_reduce, lambda x, axes: _merged(x, [axis % x.ndim for axis in axes]).prod(-1)),
    "argmax": lambda node, x, axes, keep: x.argmax(axes[0], keep),
    "argmin": lambda node, x, axes, keep: x.argmin(axes[0], keep),
    "cumsum": _cumsum,
    "prod_of_others": _prod_of_others,
    "argsort": lambda node, x, axis, descending: x.argsort(dim=axis, descending=descending, stable=True),
    "matmul": _matmul,
    "conv": _with_addend(_conv),
    "conv_transpose": _with_addend(_conv_transpose),
    "conv_filter": _with_addend(_conv_filter),
    "max_pool": windowed(_max_pool),
    "max_pool_indices": windowed(_max_pool),
    "unfold": windowed(_unfold),
    "fold": windowed(_fold),
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x, order: x.permute(order),
    "broadcast": lambda node, x: x.expand(node.shape),
    "slice": _slice,
    "pad": _pad,
    "concat": lambda node, *parts, axis: torch.cat(parts, axis),
    "gather": lambda node, x, index, axis: x.gather(axis, _wrapped(index, x.shape[axis])),
    "scatter": _scatter,
}


def _norm_over(
    function: Callable[..., Tensor], node: Node, x: Tensor, *affine: Tensor, axes: Ints, eps: float
) -> Any:
    first = x.ndim - len(axes)
    if not axes or axes != list(range(first, x.ndim)) or any(each.ndim > len(axes) for each in affine):
        return NotImplemented
    return function(x, x.shape[first:], *(each.expand(x.shape[first:]) for each in affine), eps=eps)


def _attention(
    node: Node,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    inverse_root: int,
    softcap: float,
    causal: int,
    window: int,
) -> Tensor:
    scale = scale / math.sqrt(q.shape[-1] or 1) if inverse_root else scale
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) if shares_heads(q, x) else x for x in (k, v))
    if window or (causal and (softcap or mask is not None)):
        seen = torch.tensor(causal_mask(q.shape[-2], k.shape[-2], window), device=q.device)
        hidden = False if mask is None or mask.dtype == torch.bool else -math.inf
        mask, causal = seen if mask is None else torch.where(seen, mask, hidden), False
    if softcap <= 0:
        mask = mask if mask is None else torch.atleast_2d(mask)
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=bool(causal), scale=scale)
    scores = softcap * torch.tanh(_wide(q) @ _wide(k).mT * scale / softcap)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    return (torch._safe_softmax(scores, -1) @ _wide(v)).to(q.dtype)


def _scaled_matmul_add(
    node: Node, a: Tensor, b: Tensor, addend: Tensor | None = None, *, alpha: float, beta: float
) -> Any:
    if addend is None or a.ndim != b.ndim or a.ndim not in (2, 3) or a.shape[:-2] != b.shape[:-2]:
        return NotImplemented
    return (torch.addmm if a.ndim == 2 else torch.baddbmm)(addend, a, b, alpha=alpha, beta=beta)


def _avg_pool(
    node: Node,
    x: Tensor,
    size: Ints,
    stride: Ints,
    dilation: Ints,
    pad_before: Ints,
    pad_after: Ints,
    count_padding: int,
    ceil: int,
) -> Any:
    too_padded = any(2 * pad > extent for pad, extent in zip(pad_before, size, strict=True))
    if len(size) > 3 or set(dilation) != {1} or pad_before != pad_after or too_padded:
        return NotImplemented
    return getattr(F, f"avg_pool{len(size)}d")(x, size, stride, pad_before, bool(ceil), bool(count_padding))


def _class_loss(
    function: Callable[..., Tensor],
    node: Node,
    x: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: int,
    ignore: Ints,
) -> Any:
    if labels.is_floating_point() and function is F.nll_loss:
        return NotImplemented
    if weight is not None and weight.requires_grad:
        return NotImplemented
    labels = labels if labels.is_floating_point() else labels.long()
    return function(
        x, labels, weight, ignore_index=ignore[0] if ignore else -100, reduction=REDUCTIONS[reduction]
    )


def _pair_loss(
    function: Callable[..., Tensor], node: Node, x: Tensor, target: Tensor, *, reduction: int
) -> Tensor:
    return function(*torch.broadcast_tensors(x, target), reduction=REDUCTIONS[reduction])


def _batch_norm(node: Node, x: Tensor, *affine: Tensor, eps: float) -> Any:
    # PyTorch refuses a batch of one value a channel.
    if x.numel() <= x.shape[1]:
        return NotImplemented
    return F.batch_norm(x, None, None, *affine, training=True, eps=eps)


def _batch_norm_inference(
    node: Node, x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor, eps: float
) -> Tensor:
    if not (mean.requires_grad or variance.requires_grad):
        return F.batch_norm(x, mean, variance, *affine, eps=eps)
    # PyTorch's own gives the statistics no gradient.
    mean, variance, *scales = (by_channel(_wide(each), x.ndim) for each in (mean, variance, *affine))
    y = (x - mean) * torch.rsqrt(variance + eps) * (scales[0] if scales else 1)
    return (y + scales[1] if len(scales) > 1 else y).to(x.dtype)


def _group_norm(node: Node, x: Tensor, *affine: Tensor, groups: int, eps: float) -> Tensor:
    weight, bias = (*affine, None, None)[:2]
    return torch.group_norm(x, groups, weight, bias, eps)


COMPOSITES: dict[str, Callable[..., Any]] = {
    "relu": lambda node, x: F.relu(x),
    "leaky_relu": lambda node, x, slope: F.leaky_relu(x, slope),
    "softplus": lambda node, x: F.softplus(x),
    "silu": lambda node, x: F.silu(x),
    "gelu": lambda node, x: F.gelu(x),
    "gelu_tanh": lambda node, x: F.gelu(x, approximate="tanh"),
    "swiglu": lambda node, gate, up: (F.silu(_wide(gate)) * up).to(gate.dtype),
    "clip": lambda node, x, low, high: torch.clamp(x, low, high),
    "softmax": lambda node, x, axis: x.softmax(axis),
    "safe_softmax": lambda node, x, axis: torch._safe_softmax(x, axis),
    "log_softmax": lambda node, x, axis: x.log_softmax(axis),
    "attention": _attention,
    "scaled_matmul_add": _scaled_matmul_add,
    "elu": lambda node, x, alpha, scale, input_scale: torch.ops.aten.elu(x, alpha, scale, input_scale),
    "selu": lambda node, x, alpha, gamma: torch.ops.aten.elu(x, alpha, gamma, 1),
    "celu": lambda node, x, alpha: F.celu(x, alpha),
    "hard_swish": lambda node, x: F.hardswish(x),
    "mish": lambda node, x: F.mish(x),
    "log_sigmoid": lambda node, x: F.logsigmoid(x),
    "scaled_softplus": lambda node, x, beta, threshold: F.softplus(x, beta, min(threshold, 40)),
    **{name: plain(getattr(torch, name)) for name in ("atan2", "hypot", "logaddexp", "lgamma", "digamma")},
    "cumprod": lambda node, x, axis, reverse, exclusive: (
        NotImplemented if reverse or exclusive else x.cumprod(axis).to(x.dtype)
    ),
    "standard_deviation": lambda node, x, axes, correction: _reduce(
        functools.partial(torch.std, correction=correction), node, x, axes
    ),
    "norm": lambda node, x, axes: _reduce(
        lambda x, axes: torch.linalg.vector_norm(x, 2, axes), node, x, axes
    ),
    "logsumexp": lambda node, x, axes: _reduce(torch.logsumexp, node, x, axes),
    "variance": lambda node, x, axes, correction: _reduce(
        functools.partial(torch.var, correction=correction), node, x, axes
    ),
    "rms_norm": functools.partial(_norm_over, F.rms_norm),
    "layer_norm": functools.partial(_norm_over, F.layer_norm),
    "group_norm": _group_norm,
    "group_norm_silu": lambda node, *operands, groups, eps: F.silu(
        _group_norm(node, *map(_wide, operands), groups=groups, eps=eps)
    ).to(dtype_of(node)),
    "batch_norm": _batch_norm,
    "batch_norm_inference": _batch_norm_inference,
    "avg_pool": _avg_pool,
    "cross_entropy": functools.partial(_class_loss, F.cross_entropy),
    "nll_loss": functools.partial(_class_loss, F.nll_loss),
    "binary_cross_entropy": functools.partial(_pair_loss, F.binary_cross_entropy),
    "binary_cross_entropy_with_logits": functools.partial(_pair_loss, F.binary_cross_entropy_with_logits),
    "mse_loss": functools.partial(_pair_loss, F.mse_loss),
    "l1_loss": functools.partial(_pair_loss, F.l1_loss),
}
