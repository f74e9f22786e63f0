"""The layers of neural networks. docs/operations.md defines each one."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from .errors import position_of
from .value import Operand, Over, Value, apply, as_indices, record

__all__ = [
    "relu", "leaky_relu", "softplus", "silu", "gelu", "gelu_tanh", "swiglu", "softmax", "safe_softmax",
    "log_softmax", "rms_norm", "layer_norm", "group_norm", "group_norm_silu", "batch_norm",
    "batch_norm_inference", "rms_norm_matmul", "conv", "conv_transpose", "max_pool", "max_pool_indices",
    "avg_pool", "global_avg_pool", "global_max_pool", "upsample_nearest", "rope", "attention",
    "cache_write", "cached_attention", "cross_entropy", "nll_loss", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "mse_loss", "l1_loss", "scaled_softplus", "log_sigmoid", "swish",
    "elu", "selu", "celu", "hard_sigmoid", "hard_swish", "mish", "softsign", "thresholded_relu", "shrink",
    "prelu",
]  # fmt: skip

#: One number for every spatial axis, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Reduction: TypeAlias = Literal["none", "mean", "sum"]


def _per_axis(x: Value, *amounts: PerAxis) -> list[PerAxis]:
    spatial = getattr(x, "ndim", 0) - 2
    return [[amount] * spatial if isinstance(amount, int) else amount for amount in amounts]


def _window(x: Value, *amounts: PerAxis, pad_after: PerAxis | None) -> list[PerAxis]:
    """The last amount is the padding, which is the same at both ends unless `pad_after` is given."""
    return _per_axis(x, *amounts, amounts[-1] if pad_after is None else pad_after)


def _pool(
    x: Value, size: PerAxis, stride: PerAxis | None, *rest: PerAxis, pad_after: PerAxis | None
) -> list[PerAxis]:
    return _window(x, size, size if stride is None else stride, *rest, pad_after=pad_after)


def _reduction(name: Reduction) -> int:
    return position_of(name, ("none", "mean", "sum"), "reduction")


def relu(x: Value) -> Value:
    return apply("relu", x)


def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    return apply("leaky_relu", x, slope=slope)


def softplus(x: Value) -> Value:
    return apply("softplus", x)


def silu(x: Value) -> Value:
    return apply("silu", x)


def gelu(x: Value) -> Value:
    return apply("gelu", x)


def gelu_tanh(x: Value) -> Value:
    return apply("gelu_tanh", x)


def scaled_softplus(x: Value, beta: float = 1, threshold: float = math.inf) -> Value:
    return apply("scaled_softplus", x, beta=beta, threshold=threshold)


def log_sigmoid(x: Value) -> Value:
    return apply("log_sigmoid", x)


def swish(x: Value, alpha: float = 1) -> Value:
    return apply("swish", x, alpha=alpha)


def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return apply("elu", x, alpha=alpha, scale=scale, input_scale=input_scale)


def selu(x: Value) -> Value:
    return apply("selu", x)


def celu(x: Value, alpha: float = 1) -> Value:
    return apply("celu", x, alpha=alpha)


def hard_sigmoid(x: Value) -> Value:
    return apply("hard_sigmoid", x)


def hard_swish(x: Value) -> Value:
    return apply("hard_swish", x)


def mish(x: Value) -> Value:
    return apply("mish", x)


def softsign(x: Value) -> Value:
    return apply("softsign", x)


def thresholded_relu(x: Value, alpha: float = 1) -> Value:
    return apply("thresholded_relu", x, alpha=alpha)


def shrink(x: Value, bias: float = 0, threshold: float = 0.5) -> Value:
    return apply("shrink", x, bias=bias, threshold=threshold)


def prelu(x: Value, slope: Operand) -> Value:
    return apply("prelu", x, slope)


def swiglu(gate: Value, up: Value | None = None) -> Value:
    """silu(gate) * up. Of one value, the first half of the last axis is the gate."""
    return record("swiglu_halves", gate) if up is None else apply("swiglu", gate, up)


def softmax(x: Value, axis: int = -1) -> Value:
    return apply("softmax", x, axis=axis)


def safe_softmax(x: Value, axis: int = -1) -> Value:
    """As softmax, but a row that is all -inf gives zeros."""
    return apply("safe_softmax", x, axis=axis)


def log_softmax(x: Value, axis: int = -1) -> Value:
    return apply("log_softmax", x, axis=axis)


def rms_norm(x: Value, weight: Value | None = None, eps: float = 1e-6, axes: Over = -1) -> Value:
    return record("rms_norm", x, weight, eps, axes)


def layer_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5, axes: Over = -1
) -> Value:
    return record("layer_norm", x, weight, bias, eps, axes)


def group_norm(
    x: Value, groups: int, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5
) -> Value:
    return record("group_norm", x, groups, weight, bias, eps)


def group_norm_silu(
    x: Value, groups: int, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5
) -> Value:
    return record("group_norm_silu", x, groups, weight, bias, eps)


def batch_norm(x: Value, weight: Value | None = None, bias: Value | None = None, eps: float = 1e-5) -> Value:
    """Training: from the statistics of the batch."""
    return record("batch_norm", x, weight, bias, eps)


def batch_norm_inference(
    x: Value,
    mean: Value,
    variance: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return record("batch_norm_inference", x, mean, variance, weight, bias, eps)


def rms_norm_matmul(x: Value, weight: Value | None, matrix: Value, eps: float = 1e-6) -> Value:
    return record("rms_norm_matmul", x, weight, matrix, eps)


def conv(
    x: Value,
    filter: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    pad_after: PerAxis | None = None,
) -> Value:
    """x[n, channels, ...], filter[out, channels / groups, ...], bias[out]"""
    return record(
        "conv", x, filter, bias, *_window(x, stride, dilation, padding, pad_after=pad_after), groups
    )


def conv_transpose(
    x: Value,
    filter: Value,
    bias: Value | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    pad_after: PerAxis | None = None,
) -> Value:
    """filter[channels, out / groups, ...]. The padding crops the result, and a negative amount extends it."""
    window = _window(x, stride, dilation, padding, pad_after=pad_after)
    return record("conv_transpose", x, filter, bias, *window, groups)


def max_pool(
    x: Value,
    size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil: bool = False,
    *,
    pad_after: PerAxis | None = None,
) -> Value:
    """The stride is the window's size by default."""
    return record("max_pool", x, *_pool(x, size, stride, dilation, padding, pad_after=pad_after), ceil)


def max_pool_indices(
    x: Value,
    size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil: bool = False,
    *,
    pad_after: PerAxis | None = None,
) -> Value:
    window = _pool(x, size, stride, dilation, padding, pad_after=pad_after)
    return record("max_pool_indices", x, *window, ceil)


def avg_pool(
    x: Value,
    size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil: bool = False,
    *,
    count_padding: bool = False,
    pad_after: PerAxis | None = None,
) -> Value:
    window = _pool(x, size, stride, dilation, padding, pad_after=pad_after)
    return record("avg_pool", x, *window, count_padding, ceil)


def global_avg_pool(x: Value) -> Value:
    return record("global_avg_pool", x)


def global_max_pool(x: Value) -> Value:
    return record("global_max_pool", x)


def upsample_nearest(x: Value, extents: Sequence[int]) -> Value:
    return record("upsample_nearest", x, extents)


def rope(x: Value, offset: Operand = 0, theta: float = 10000, interleaved: bool = False) -> Value:
    """Rotates x[..., positions, d] by the angles (position + offset) * theta^(-2i/d)."""
    return record("rope", x, offset, theta, interleaved)


def attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    causal: bool = False,
    window: int = 0,
    mask: Value | None = None,
    scale: float | None = None,
    rope_theta: float | None = None,
    rope_interleaved: bool = False,
    rope_offset: Operand = 0,
    softcap: float = 0,
) -> Value:
    """Over [..., heads, positions, d]. A mask is true where a key is seen, or floats to add to the scores."""
    return record(
        "attention", q, k, v, causal, window, mask, scale, rope_theta, rope_interleaved, rope_offset, softcap
    )


def cache_write(cache: Value, rows: Value, position: Operand) -> Value:
    return record("cache_write", cache, rows, as_indices(position, cache))


def cached_attention(q: Value, k_cache: Value, v_cache: Value, position: Operand) -> Value:
    return record("cached_attention", q, k_cache, v_cache, as_indices(position, q))


def cross_entropy(
    logits: Value,
    labels: Operand,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
    weight: Value | None = None,
) -> Value:
    """The labels are class indices, or floats of the logits' shape."""
    return record(
        "cross_entropy", logits, as_indices(labels, logits), _reduction(reduction), ignore_index, weight
    )


def nll_loss(
    log_probabilities: Value,
    labels: Operand,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
    weight: Value | None = None,
) -> Value:
    return record(
        "nll_loss",
        log_probabilities,
        as_indices(labels, log_probabilities),
        _reduction(reduction),
        ignore_index,
        weight,
    )


def binary_cross_entropy(probabilities: Value, labels: Operand, reduction: Reduction = "mean") -> Value:
    return apply("binary_cross_entropy", probabilities, labels, reduction=_reduction(reduction))


def binary_cross_entropy_with_logits(
    logits: Value,
    labels: Operand,
    reduction: Reduction = "mean",
    weight: "Operand | None" = None,
    pos_weight: "Operand | None" = None,
) -> Value:
    """The weights broadcast. `pos_weight` multiplies only the term of the positive class."""
    weights = [] if weight is None else [weight]
    if pos_weight is not None:
        weights = [1 if weight is None else weight, pos_weight]
    return apply(
        "binary_cross_entropy_with_logits", logits, labels, *weights, reduction=_reduction(reduction)
    )


def mse_loss(x: Value, target: Operand, reduction: Reduction = "mean") -> Value:
    return apply("mse_loss", x, target, reduction=_reduction(reduction))


def l1_loss(x: Value, target: Operand, reduction: Reduction = "mean") -> Value:
    return apply("l1_loss", x, target, reduction=_reduction(reduction))
