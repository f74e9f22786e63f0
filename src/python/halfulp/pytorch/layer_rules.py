"""ATen's activations, normalisations and attention. They stay composites."""

import functools
import math
from typing import Any

import numpy as np

from .. import ops
from ..arrays import is_floating
from ..errors import UnsupportedError
from ..value import Value
from .call import RULES, Call, Ints, Optional, rule, rules, size, unary, with_axis
from .conventions import group_moments_have_gradients

RULES["linear"] = lambda call, x, weight, bias=None: (
    ops.linear(x, weight, bias)
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    else NotImplemented
)
RULES["relu"] = lambda call, x: ops.relu(x) if is_floating(x.dtype) else ops.maximum(x, 0)
RULES["leaky_relu"] = lambda call, x, negative_slope=0.01: ops.leaky_relu(x, negative_slope)
RULES["gelu"] = lambda call, x, approximate="none": {"none": ops.gelu, "tanh": ops.gelu_tanh}[approximate](x)
RULES["elu"] = lambda call, x, alpha=1, scale=1, input_scale=1: ops.elu(x, alpha, scale, input_scale)
RULES["celu"] = lambda call, x, alpha=1: ops.celu(x, alpha)
RULES["_prelu_kernel"] = lambda call, x, weight: ops.prelu(x, weight)
RULES["glu"] = lambda call, x, dim=-1: _gated(*ops.split(x, [x.shape[dim] // 2] * 2, dim))


def _gated(x: Value, gate: Value) -> Value:
    return x * ops.sigmoid(gate)


rules(unary, {"silu": ops.silu, "selu": ops.selu, "mish": ops.mish})
rules(unary, {"hardsigmoid": ops.hard_sigmoid, "hardswish": ops.hard_swish})
rules(unary, dict.fromkeys(("log_sigmoid", "log_sigmoid_forward"), ops.log_sigmoid))


def _softmax(function: Any, call: Call, x: Value, dim: int, dtype: Any = None) -> Any:
    """The last argument is a dtype, or a flag for f32. The result's dtype says the same."""
    return function(with_axis(call.promoted(x)), dim)


rules(_softmax, {"softmax.int": ops.softmax, "_softmax": ops.softmax, "_safe_softmax": ops.safe_softmax})
rules(_softmax, dict.fromkeys(("log_softmax.int", "_log_softmax"), ops.log_softmax))


@rule("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    # Unlike clamp, it has no slope at its bounds.
    low, high = (call.rounded(bound, call.result.dtype) for bound in (min_val, max_val))
    return ops.where(x <= low, low, ops.where(x >= high, high, x))


@rule("hardshrink")
def _hardshrink(call: Call, x: Value, lambd: float = 0.5) -> Value:
    return ops.where(abs(x) <= call.rounded(lambd, call.result.dtype), 0, x)


@rule("softshrink")
def _softshrink(call: Call, x: Value, lambd: float = 0.5) -> Value:
    x, bound = call.promoted(x, call.working_dtype), call.rounded(lambd, call.working_dtype)
    return call.promoted(ops.where(abs(x) <= bound, 0, x - ops.where(x < 0, -bound, bound)))


@rule("threshold")
def _threshold(call: Call, x: Value, threshold: float, value: float) -> Value:
    dtype = call.working_dtype
    return ops.where(call.promoted(x, dtype) <= call.rounded(threshold, dtype), call.promoted(value), x)


@rule("rrelu")
def _rrelu(
    call: Call,
    x: Value,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Value:
    if training:
        raise UnsupportedError("it is random; call module.eval() first")
    return ops.leaky_relu(x, (lower + upper) / 2)


@rule("softplus")
def _softplus(call: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    # Past the usual threshold the two branches agree to less than half an ULP of f32.
    is_usual = beta == 1 and threshold >= 20 and call.result.dtype != np.float64
    return ops.softplus(x) if is_usual else ops.scaled_softplus(x, beta, threshold)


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
    return call.in_widest(ops.layer_norm, x, weight, bias, eps=eps, axes=range(-len(shape), 0))


@rule("rms_norm")
def _rms_norm(call: Call, x: Value, shape: Ints, weight: Optional = None, eps: float | None = None) -> Value:
    default = 2.0**-52 if call.result.dtype == np.float64 else 2.0**-23
    return call.in_widest(
        ops.rms_norm, x, weight, eps=default if eps is None else eps, axes=range(-len(shape), 0)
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
    return call.in_widest(lambda x, *affine: ops.group_norm(x, groups, *affine, eps=eps), x, weight, bias)  # type: ignore[misc]


def _moments(call: Call, x: Value, eps: float, have_gradients: bool = False) -> list[Value]:
    """The mean and the inverse deviation that a `native_` normalisation gives too."""
    dtype, shape = call.results[1].dtype, call.results[1].shape
    rows = call.promoted(x if have_gradients else ops.stop_gradient(x), dtype).reshape(math.prod(shape), -1)
    return [each.reshape(shape) for each in (rows.mean(-1), ops.inverse_deviation(rows, -1, eps=eps))]


@rule("native_layer_norm")
def _native_layer_norm(
    call: Call, x: Value, shape: Ints, weight: Optional, bias: Optional, eps: float
) -> Any:
    if not size(x):
        return NotImplemented
    return [_layer_norm(call, x, shape, weight, bias, eps), *_moments(call, x, eps)]


@rule("native_group_norm")
def _native_group_norm(
    call: Call, x: Value, weight: Optional, bias: Optional, *extents_and_options: Any
) -> Any:
    *_, groups, eps = extents_and_options
    if not size(x):
        return NotImplemented
    moments = _moments(call, x, eps, group_moments_have_gradients())
    return [_group_norm(call, x, groups, weight, bias, eps), *moments]


def _statistical(per_instance: bool, call: Call, x: Value, *arguments: Any) -> Value:
    weight, bias, mean, variance, from_input, _, eps, _ = arguments
    if not from_input:
        return call.in_widest(ops.batch_norm_inference, x, mean, variance, weight, bias, eps=eps)
    if per_instance:
        return _group_norm(call, x, x.shape[1], weight, bias, eps)
    return call.in_widest(ops.batch_norm, x, weight, bias, eps=eps)


RULES["batch_norm"] = functools.partial(_statistical, False)
RULES["instance_norm"] = functools.partial(_statistical, True)
RULES["_native_batch_norm_legit_no_training"] = lambda call, x, weight, bias, mean, variance, momentum, eps: (
    call.in_widest(ops.batch_norm_inference, x, mean, variance, weight, bias, eps=eps)
)


@rule("scaled_dot_product_attention", "_scaled_dot_product_fused_attention_overrideable")
def _attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Optional = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    debug_or_dropout_mask: Any = None,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Value:
    """Without `enable_gqa`, PyTorch has already refused heads that are shared in groups."""
    if dropout_p > 0:
        raise UnsupportedError("its dropout is random; call module.eval() first")
    dtype, mask = q.dtype, attn_mask
    if mask is not None and is_floating(mask.dtype):
        # Narrow operands may have an f32 mask.
        dtype = call.widest(q, mask)
        mask = call.promoted(mask, dtype)

    def spread(x: Value, keeps_heads: bool) -> Value:
        batch = (*call.shape[:-3], x.shape[-3]) if keeps_heads and x.ndim > 2 else call.shape[:-2]
        return ops.broadcast(call.promoted(x, dtype), (*batch, *x.shape[-2:]))

    q, k, v = spread(q, False), spread(k, True), spread(v, True)
    return call.promoted(ops.attention(q, k, v, causal=is_causal, mask=mask, scale=scale))


# The kernels that PyTorch chooses among. Their other results are notes for their backward passes.
@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention_for_cpu(
    call: Call, q: Value, k: Value, v: Value, *options: Any, attn_mask: Optional = None, **named: Any
) -> Value:
    return _attention(call, q, k, v, attn_mask, *options, **named)


@rule("_scaled_dot_product_flash_attention")
def _flash_attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    dropout_p: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Value:
    # This kernel alone aligns its causal mask with the last key.
    queries, keys = q.shape[-2], k.shape[-2]
    if is_causal and queries != keys:
        seen = call.constant(np.tri(queries, keys, keys - queries, dtype=bool), np.bool_)
        return _attention(call, q, k, v, seen, dropout_p, scale=scale)
    return _attention(call, q, k, v, None, dropout_p, is_causal, scale=scale)


@rule("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def _efficient_attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    attn_bias: Optional,
    compute_log_sumexp: bool,
    *options: Any,
    **named: Any,
) -> Value:
    return _attention(call, q, k, v, attn_bias, *options, **named)


@rule("_scaled_dot_product_attention_math")
def _attention_math(
    call: Call, q: Value, k: Value, v: Value, attn_mask: Optional = None, *options: Any, **named: Any
) -> Value:
    # This one adds its mask, whatever the dtype.
    if attn_mask is not None and not is_floating(attn_mask.dtype):
        attn_mask = call.promoted(attn_mask)
    return _attention(call, q, k, v, attn_mask, *options, **named)
