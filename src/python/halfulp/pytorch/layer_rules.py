"""ATen's operators for the layers of neural networks. They stay composites."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import nn, ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..value import Value
from .call import RULES, Call, rule

Ints = Sequence[int]
Optional = Value | None
_REDUCTIONS: tuple[nn.Reduction, ...] = ("none", "mean", "sum")

RULES["linear"] = lambda call, x, weight, bias=None: ops.linear(x, weight, bias)
RULES["relu"] = lambda call, x: nn.relu(x) if is_floating(x.dtype) else ops.maximum(x, 0)
RULES["silu"] = lambda call, x: nn.silu(x)
RULES["leaky_relu"] = lambda call, x, negative_slope=0.01: nn.leaky_relu(x, negative_slope)
RULES["gelu"] = lambda call, x, approximate="none": nn.gelu_tanh(x) if approximate == "tanh" else nn.gelu(x)
RULES["log_sigmoid"] = lambda call, x: -nn.softplus(-x)
RULES["softmax.int"] = RULES["_softmax"] = lambda call, x, dim, dtype=None: nn.softmax(call.promoted(x), dim)
RULES["_safe_softmax"] = lambda call, x, dim, dtype=None: nn.safe_softmax(call.promoted(x), dim)
RULES["log_softmax.int"] = lambda call, x, dim, dtype=None: nn.log_softmax(call.promoted(x), dim)
RULES["_log_softmax"] = RULES["log_softmax.int"]


@rule("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    # Unlike clamp, it has no slope at its bounds.
    return ops.where(x <= min_val, min_val, ops.where(x >= max_val, max_val, x))


@rule("softplus")
def _softplus(call: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x if beta == 1 else x * beta
    smooth = nn.softplus(x) if beta == 1 else nn.softplus(scaled) / beta
    # Past the usual threshold the two branches agree to less than half an ULP of f32.
    return smooth if threshold >= 20 and x.dtype != np.float64 else ops.where(scaled > threshold, x, smooth)


def _normalised(call: Call, function: Any, x: Value, *operands: Optional, **options: Any) -> Value:
    """PyTorch lets a narrow input have f32 weights and statistics."""
    dtype = max((each.dtype for each in (x, *operands) if each is not None), key=lambda each: each.itemsize)
    widened = [None if each is None else call.promoted(each, dtype) for each in (x, *operands)]
    return call.promoted(function(*widened, **options))


@rule("layer_norm")
def _layer_norm(
    call: Call,
    x: Value,
    shape: Ints,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return _normalised(call, nn.layer_norm, x, weight, bias, eps=eps, axes=range(-len(shape), 0))


@rule("rms_norm")
def _rms_norm(call: Call, x: Value, shape: Ints, weight: Optional = None, eps: float | None = None) -> Value:
    default = 2.0**-52 if x.dtype == np.float64 else 2.0**-23
    return _normalised(
        call, nn.rms_norm, x, weight, eps=default if eps is None else eps, axes=range(-len(shape), 0)
    )


@rule("group_norm")
def _group_norm(
    call: Call,
    x: Value,
    groups: int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    return _normalised(call, lambda x, *affine: nn.group_norm(x, groups, *affine, eps=eps), x, weight, bias)  # type: ignore[misc]


def _statistical(per_instance: bool, call: Call, x: Value, *arguments: Any) -> Value:
    weight, bias, mean, variance, from_input, _, eps, _ = arguments
    if not from_input:
        return _normalised(call, nn.batch_norm_inference, x, mean, variance, weight, bias, eps=eps)
    if per_instance:
        return _group_norm(call, x, x.shape[1], weight, bias, eps)
    return _normalised(call, nn.batch_norm, x, weight, bias, eps=eps)


RULES["batch_norm"] = functools.partial(_statistical, False)
RULES["instance_norm"] = functools.partial(_statistical, True)
RULES["_native_batch_norm_legit_no_training"] = lambda call, x, weight, bias, mean, variance, momentum, eps: (
    _normalised(call, nn.batch_norm_inference, x, mean, variance, weight, bias, eps=eps),
)


def _each(amount: int | Ints, rank: int) -> list[int]:
    amounts = [amount] if isinstance(amount, int) else list(amount)
    return amounts * rank if len(amounts) == 1 else amounts


def _batched(call: Call, x: Value, rank: int, function: Any) -> Value:
    """PyTorch's spatial layers also take one image with no batch axis."""
    result: Value = function(x) if x.ndim == rank + 2 else function(x[None]).reshape(call.shape)
    return result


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
    stride, dilation = _each(stride, rank), _each(dilation, rank)
    before = after = _each(0 if isinstance(padding, str) else padding, rank)
    if padding == "same":
        totals = [(size - 1) * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
        before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return _batched(
        call, x, rank, lambda x: nn.conv(x, weight, bias, stride, before, dilation, groups, pad_after=after)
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
    stride, padding, dilation = _each(stride, rank), _each(padding, rank), _each(dilation, rank)
    after = [cropped - added for cropped, added in zip(padding, _each(output_padding, rank), strict=True)]
    return _batched(
        call,
        x,
        rank,
        lambda x: nn.conv_transpose(x, weight, bias, stride, padding, dilation, groups, pad_after=after),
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
    function: Any = nn.max_pool,
) -> Value:
    window = [_each(amount, rank) for amount in (size, stride or size, padding, dilation)]
    return _batched(call, x, rank, lambda x: function(x, *window, ceil_mode))


def _max_pool_with_indices(*arguments: Any) -> tuple[Value, Value]:
    return _max_pool(*arguments), _max_pool(*arguments, function=nn.max_pool_indices)  # type: ignore[misc]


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
    if divisor_override is not None:
        raise UnsupportedError("divisor_override")
    pool = functools.partial(nn.avg_pool, count_padding=count_include_pad)
    return _max_pool(rank, call, x, size, stride, padding, (1,), ceil_mode, pool)


def _adaptive_avg_pool(rank: int, call: Call, x: Value, _: Ints) -> Value:
    pairs = list(zip(x.shape[-rank:], call.shape[-rank:], strict=True))
    if all(new == 1 for _, new in pairs):
        return _batched(call, x, rank, nn.global_avg_pool)
    if all(new > 0 and old % new == 0 for old, new in pairs):
        return _avg_pool(rank, call, x, [old // new for old, new in pairs])
    for axis, (old, new) in enumerate(pairs, -rank):
        bins = [ops.slice(x, axis, at * old // new, math.ceil((at + 1) * old / new)) for at in range(new)]
        x = ops.concat([each.mean(axis, keep=True) for each in bins], axis)
    return x


def _adaptive_max_pool(rank: int, call: Call, x: Value, _: Ints) -> tuple[Value, Value]:
    pairs = list(zip(x.shape[-rank:], call.shape[-rank:], strict=True))
    if any(new == 0 or old % new != 0 for old, new in pairs):
        raise UnsupportedError("its windows differ in size")
    return _max_pool_with_indices(rank, call, x, [old // new for old, new in pairs])


def _upsample_nearest(
    rank: int, call: Call, x: Value, size: Ints | None, scales: Sequence[float] | None
) -> Any:
    # With a scale that does not give the new extent exactly, PyTorch's positions follow the scale.
    if scales is not None and [old * scale for old, scale in zip(x.shape[2:], scales, strict=True)] != [
        *call.shape[2:]
    ]:
        return NotImplemented
    return nn.upsample_nearest(x, call.shape[2:])


for _rank in (1, 2, 3):
    RULES[f"max_pool{_rank}d"] = functools.partial(_max_pool, _rank)
    RULES[f"max_pool{_rank}d_with_indices"] = functools.partial(_max_pool_with_indices, _rank)
    RULES[f"avg_pool{_rank}d"] = functools.partial(_avg_pool, _rank)
    RULES[f"adaptive_avg_pool{_rank}d"] = functools.partial(_adaptive_avg_pool, _rank)
    RULES[f"adaptive_max_pool{_rank}d"] = functools.partial(_adaptive_max_pool, _rank)
    RULES[f"_adaptive_avg_pool{_rank}d"] = functools.partial(_adaptive_avg_pool, _rank)
    RULES[f"upsample_nearest{_rank}d.vec"] = functools.partial(_upsample_nearest, _rank)


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Optional = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if dropout_p > 0:
        raise UnsupportedError("its dropout is random; call module.eval() first")
    mask = call.promoted(attn_mask) if attn_mask is not None and is_floating(attn_mask.dtype) else attn_mask
    if len(call.shape) == 2:
        return nn.attention(q[None], k[None], v[None], causal=is_causal, mask=mask, scale=scale)[0]

    def spread(x: Value) -> Value:
        shape = (*call.shape[:-3], x.shape[-3] if enable_gqa else call.shape[-3], *x.shape[-2:])
        return x if x.shape == shape else ops.broadcast(x, shape)

    return nn.attention(spread(q), spread(k), spread(v), causal=is_causal, mask=mask, scale=scale)


@rule("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    x: Value,
    target: Value,
    weight: Optional = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Any:
    if label_smoothing != 0:
        return NotImplemented
    ignored = None if is_floating(target.dtype) else ignore_index
    return nn.cross_entropy(x, target, _REDUCTIONS[reduction], ignored, weight)


@rule("nll_loss", "nll_loss_nd", "nll_loss2d")
def _nll_loss(
    call: Call, x: Value, target: Value, weight: Optional = None, reduction: int = 1, ignore_index: int = -100
) -> Value:
    return nn.nll_loss(x, target, _REDUCTIONS[reduction], ignore_index, weight)


def _distance(function: Any, call: Call, x: Value, target: Value, reduction: int = 1) -> Any:
    return function(call.promoted(x), call.promoted(target), _REDUCTIONS[reduction])


RULES["mse_loss"] = functools.partial(_distance, nn.mse_loss)
RULES["l1_loss"] = functools.partial(_distance, nn.l1_loss)


@rule("binary_cross_entropy")
def _binary_cross_entropy(
    call: Call, x: Value, target: Value, weight: Optional = None, reduction: int = 1
) -> Any:
    return (
        NotImplemented
        if weight is not None
        else _distance(nn.binary_cross_entropy, call, x, target, reduction)
    )


@rule("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    call: Call,
    x: Value,
    target: Value,
    weight: Optional = None,
    pos_weight: Optional = None,
    reduction: int = 1,
) -> Any:
    plain = weight is None and pos_weight is None
    return (
        _distance(nn.binary_cross_entropy_with_logits, call, x, target, reduction)
        if plain
        else NotImplemented
    )
