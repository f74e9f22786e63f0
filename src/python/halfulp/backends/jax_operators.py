"""JAX's operators for the primitives, and its own functions for the built-in composites."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..arrays import is_floating, is_sub_byte
from ..errors import UnsupportedError
from ..graph import Node
from .walk import REDUCTIONS, Ints, Window, by_channel, causal_mask, plain, shares_heads, span, taps, windowed


def as_dtype(x: Array, dtype: np.dtype[Any]) -> Array:
    """Under `jax.vjp`, `astype` compiles a program even where there is nothing to convert."""
    return x if x.dtype == dtype and not jax.typeof(x).weak_type else x.astype(dtype)


def _in_f32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Steps that stand for one operation keep f32 between them, as a fused kernel would."""

    @functools.wraps(function)
    def widened(node: Node, *operands: Array, **attributes: Any) -> Any:
        wide = [
            x.astype(np.float32) if is_floating(x.dtype) and x.dtype.itemsize < 4 else x for x in operands
        ]
        result = function(node, *wide, **attributes)
        return result if result is NotImplemented else as_dtype(result, node.dtype)

    return widened


def _with_addend(function: Callable[..., Array]) -> Callable[..., Any]:
    added = _in_f32(lambda node, a, b, addend, **form: function(node, a, b, **form) + addend)
    return lambda node, *operands, **form: (function if len(operands) == 2 else added)(
        node, *operands, **form
    )


def _cast(node: Node, x: Array, saturate: bool) -> Array:
    if saturate and is_floating(node.dtype):
        largest = float(jnp.finfo(node.dtype).max)
        x = jnp.clip(x.astype(np.float64), -largest, largest)
    return as_dtype(x, node.dtype)


def _concat(node: Node, *parts: Array, axis: int) -> Array:
    if is_sub_byte(node.dtype):
        raise UnsupportedError(f"XLA ends the process on the CPU if it concatenates {node.dtype}")
    return jnp.concatenate(parts, axis)


def _reduce(function: Callable[..., Array], node: Node, x: Array, axes: Ints, keep: bool = True) -> Array:
    return as_dtype(function(x, axis=tuple(axes), keepdims=keep), node.dtype)


def _cumsum(node: Node, x: Array, axis: int, reverse: bool, exclusive: bool) -> Array:
    if exclusive and x.shape[axis] > 0:
        shift = [(0, 0, 0)] * x.ndim
        shift[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
        x = lax.pad(x, np.zeros((), x.dtype), shift)
    return lax.cumsum(x, axis, reverse)


def _conv(node: Node, x: Array, weight: Array, window: Window) -> Array:
    padding = list(zip(window.pad_before, window.pad_after, strict=True))
    return lax.conv_general_dilated(
        x, weight, window.stride, padding, rhs_dilation=window.dilation, feature_group_count=window.groups
    )


def _conv_transpose(node: Node, y: Array, weight: Array, window: Window) -> Array:
    image = jax.ShapeDtypeStruct(node.shape, y.dtype)
    return jax.linear_transpose(lambda x: _conv(node, x, weight, window), image)(y)[0]


def _conv_filter(node: Node, x: Array, y: Array, window: Window) -> Array:
    weights = jax.ShapeDtypeStruct(node.shape, y.dtype)
    return jax.linear_transpose(lambda weight: _conv(node, x, weight, window), weights)(y)[0]


def _unfold(node: Node, x: Array, window: Window) -> Array:
    image = x.shape[x.ndim - len(window.size) :]
    return x.reshape(*x.shape[: x.ndim - len(image)], math.prod(image))[..., taps(image, window)]


def _fold(node: Node, x: Array, window: Window) -> Array:
    rank = len(window.size)
    zeros = jnp.zeros((*node.shape[:-rank], math.prod(node.shape[-rank:])), x.dtype)
    return zeros.at[..., taps(node.shape[-rank:], window)].add(x).reshape(node.shape)


def _max_pool_indices(node: Node, x: Array, window: Window) -> Array:
    places = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    # A tap in the padding stands for the window's last real one, and so never wins before it.
    padded = np.pad(places, list(zip(window.pad_before, window.pad_after, strict=True)), constant_values=-1)
    tapped = padded.flatten()[taps(padded.shape, window)].reshape(*node.shape[2:], -1)
    tapped = np.sort(np.where(tapped < 0, tapped.max(-1, keepdims=True), tapped))
    winners = x.reshape(*x.shape[:2], places.size)[..., tapped].argmax(-1, keepdims=True)
    return jnp.take_along_axis(tapped[None, None], winners, -1)[..., 0]


def _max_pool(node: Node, x: Array, window: Window) -> Array:
    if set(window.dilation) == {1} and is_floating(x.dtype):
        padding = [(0, 0), (0, 0), *zip(window.pad_before, window.pad_after, strict=True)]
        return lax.reduce_window(x, -math.inf, lax.max, (1, 1, *window.size), (1, 1, *window.stride), padding)
    # JAX cannot differentiate a dilated window.
    places = _max_pool_indices(node, x, window).reshape(*x.shape[:2], math.prod(node.shape[2:]))
    return jnp.take_along_axis(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), places, -1).reshape(
        node.shape
    )


def _slice(node: Node, x: Array, start: Ints, step: Ints) -> Array:
    slices, flips = span(start, step, node.shape)
    return lax.rev(x[slices], flips) if flips else x[slices]


def _pad(node: Node, x: Array, fill: Array, start: Ints, step: Ints) -> Array:
    slices, flips = span(start, step, x.shape)
    return jnp.broadcast_to(fill, node.shape).at[slices].set(lax.rev(x, flips) if flips else x)


def _scatter(node: Node, base: Array, index: Array, updates: Array, axis: int, kind: str) -> Array:
    places: list[Any] = list(np.indices(index.shape, sparse=True))
    places[axis] = index
    return getattr(base.at[tuple(places)], {"sum": "add", "prod": "multiply"}.get(kind, kind))(updates)


_IN_NUMPY = """abs sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sign
    floor ceil trunc round isnan isinf invert add pow maximum minimum mod fmod equal not_equal less
    less_equal greater greater_equal where""".split()
_IN_LAX = "neg rsqrt erf erfc cbrt sub mul div stop_gradient".split()

PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: plain(getattr(jnp, name)) for name in _IN_NUMPY},
    **{name: plain(getattr(lax, name)) for name in _IN_LAX},
    **{f"bit_{name}": plain(getattr(jnp, f"bitwise_{name}")) for name in ("and", "or", "xor")},
    **{
        name: functools.partial(_reduce, getattr(jnp, name)) for name in ("sum", "mean", "prod", "max", "min")
    },
    "recip": plain(jnp.reciprocal),
    "sigmoid": plain(jax.nn.sigmoid),
    "shift_left": plain(jnp.left_shift),
    "shift_right": plain(jnp.right_shift),
    "cast": _cast,
    "add_all": lambda node, *terms: as_dtype(jnp.stack(terms).sum(0), node.dtype),
    "argmax": lambda node, x, axes, keep: jnp.argmax(x, axes[0], keepdims=keep),
    "argmin": lambda node, x, axes, keep: jnp.argmin(x, axes[0], keepdims=keep),
    "cumsum": _cumsum,
    "prod_of_others": lambda node, x: (
        jnp.where(np.eye(x.shape[-1], dtype=bool), 1, x[..., None, :]).prod(-1).astype(x.dtype)
    ),
    "argsort": lambda node, x, axis, descending: jnp.argsort(x, axis, descending=descending).astype(np.int64),
    "matmul": _with_addend(lambda node, a, b: a @ b),
    "conv": windowed(_with_addend(_conv)),
    "conv_transpose": windowed(_with_addend(_conv_transpose)),
    "conv_filter": windowed(_with_addend(_conv_filter)),
    "max_pool": windowed(_max_pool),
    "max_pool_indices": windowed(_max_pool_indices),
    "unfold": windowed(_unfold),
    "fold": windowed(_in_f32(_fold)),
    "reshape": lambda node, x: x.reshape(node.shape),
    "permute": lambda node, x, order: x.transpose(order),
    "broadcast": lambda node, x: jnp.broadcast_to(x, node.shape),
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "gather": lambda node, x, index, axis: jnp.take_along_axis(x, index, axis),
    "scatter": _scatter,
}


def _affine(x: Array, *affine: Array) -> Array:
    x = x * affine[0] if affine else x
    return x + affine[1] if len(affine) > 1 else x


def _layer_norm(node: Node, x: Array, *affine: Array, axes: Ints, eps: float) -> Array:
    return _affine(jax.nn.standardize(x, tuple(axes), epsilon=eps), *affine)


def _rms_norm(node: Node, x: Array, *affine: Array, axes: Ints, eps: float) -> Array:
    return _affine(x * lax.rsqrt(jnp.mean(x * x, tuple(axes), keepdims=True) + eps), *affine)


def _by_channel(x: Array, *affine: Array) -> Array:
    return _affine(x, *(by_channel(each, x.ndim) for each in affine))


def _group_norm(node: Node, x: Array, *affine: Array, groups: int, eps: float) -> Array:
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    return _by_channel(jax.nn.standardize(grouped, epsilon=eps).reshape(x.shape), *affine)


def _batch_norm(node: Node, x: Array, *affine: Array, eps: float) -> Array:
    return _by_channel(jax.nn.standardize(x, (0, *range(2, x.ndim)), epsilon=eps), *affine)


def _batch_norm_inference(
    node: Node, x: Array, mean: Array, variance: Array, *affine: Array, eps: float
) -> Array:
    return _by_channel(
        jax.nn.standardize(x, None, by_channel(mean, x.ndim), by_channel(variance, x.ndim), eps), *affine
    )


def _safe_softmax(node: Node, x: Array, axis: int) -> Array:
    return jax.nn.softmax(x, axis, where=x != -math.inf)


def _attention(
    node: Node,
    q: Array,
    k: Array,
    v: Array,
    *masks: Array,
    scale: float,
    inverse_root: int,
    softcap: float,
    causal: int,
    window: int,
) -> Array:
    k, v = (jnp.repeat(x, q.shape[-3] // x.shape[-3], -3) if shares_heads(q, x) else x for x in (k, v))
    scores = q @ k.mT * (scale / math.sqrt(q.shape[-1] or 1) if inverse_root else scale)
    if softcap > 0:
        scores = softcap * jnp.tanh(scores / softcap)
    if causal or window:
        masks = (*masks, jnp.asarray(causal_mask(q.shape[-2], k.shape[-2], window)))
    for mask in masks:
        scores = jnp.where(mask, scores, -math.inf) if mask.dtype == np.bool_ else scores + mask
    return (_safe_softmax(node, scores, -1) if masks else jax.nn.softmax(scores)) @ v


def _reduced(losses: Array, reduction: int) -> Array:
    return losses if REDUCTIONS[reduction] == "none" else getattr(losses, REDUCTIONS[reduction])()


def _cross_entropy(node: Node, x: Array, labels: Array, *, reduction: int, ignore: Ints) -> Array:
    axis = min(1, x.ndim - 1)
    scores = jax.nn.log_softmax(x, axis)
    if is_floating(labels.dtype):
        return _reduced(-(labels * scores).sum(axis), reduction)
    counts = labels.astype(np.int64) != ignore[0] if ignore else jnp.ones(labels.shape, bool)
    picked = jnp.take_along_axis(scores, jnp.expand_dims(jnp.where(counts, labels, 0), axis), axis)
    losses = jnp.where(counts, -picked.squeeze(axis), 0)
    if REDUCTIONS[reduction] == "mean":
        return losses.sum() / counts.sum().astype(x.dtype)
    return _reduced(losses, reduction)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "swiglu": lambda node, gate, up: jax.nn.silu(gate) * up,
    "attention": _attention,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "group_norm_silu": lambda node, *operands, groups, eps: jax.nn.silu(
        _group_norm(node, *operands, groups=groups, eps=eps)
    ),
    "batch_norm": _batch_norm,
    "batch_norm_inference": _batch_norm_inference,
    "cross_entropy": _cross_entropy,
    "mse_loss": lambda node, x, y, reduction: _reduced(jnp.square(x - y), reduction),
    "l1_loss": lambda node, x, y, reduction: _reduced(jnp.abs(x - y), reduction),
}

COMPOSITES: dict[str, Callable[..., Any]] = {
    "relu": lambda node, x: jax.nn.relu(x),
    "leaky_relu": lambda node, x, slope: jax.nn.leaky_relu(x, slope),
    "softplus": lambda node, x: jax.nn.softplus(x),
    "silu": lambda node, x: jax.nn.silu(x),
    "gelu": lambda node, x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": lambda node, x: jax.nn.gelu(x, approximate=True),
    "elu": lambda node, x, alpha, scale, input_scale: (
        jax.nn.elu(x, alpha) if scale == input_scale == 1 else NotImplemented
    ),
    "celu": lambda node, x, alpha: jax.nn.celu(x, alpha),
    "log_sigmoid": lambda node, x: jax.nn.log_sigmoid(x),
    "lgamma": lambda node, x: lax.lgamma(x),
    "digamma": lambda node, x: lax.digamma(x),
    "atan2": lambda node, y, x: jnp.arctan2(y, x),
    "logaddexp": lambda node, a, b: jnp.logaddexp(a, b),
    "clip": lambda node, x, low, high: jnp.clip(x, low, high),
    "softmax": lambda node, x, axis: jax.nn.softmax(x, axis),
    "safe_softmax": _safe_softmax,
    "log_softmax": lambda node, x, axis: jax.nn.log_softmax(x, axis),
    "norm": lambda node, x, axes: _reduce(jnp.linalg.vector_norm, node, x, axes),
    "logsumexp": lambda node, x, axes: _reduce(jax.nn.logsumexp, node, x, axes),
    "variance": lambda node, x, axes, correction: _reduce(
        functools.partial(jnp.var, ddof=correction), node, x, axes
    ),
    **{name: _in_f32(function) for name, function in _COMPOSED.items()},
}
