"""Attention, in tiles with an online softmax."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, DType, Family, Kernel, logic, precision
from ..imitation import (
    constant,
    fused,
    held,
    held_in,
    narrower,
    normal,
    rounded,
    scaled_gradient,
    variable,
    wide,
    wide_dtype,
    with_values,
    zero_tail,
)

TILE = 32


def behind(tokens: int) -> Tensor:
    """How far each key lies behind each query."""
    return torch.arange(tokens)[:, None] - torch.arange(tokens)


def causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def weighted(scores: Tensor, visible: Tensor, v: Tensor) -> Tensor:
    """As eager code has it: only the softmax is in f32."""
    return wide(scores.masked_fill(~visible, -torch.inf)).softmax(-1).to(v.dtype) @ v


def eager_causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return weighted(q @ k.mT * q.shape[-1] ** -0.5, behind(q.shape[-2]) >= 0, v)


def online(
    scores: Tensor, visible: Tensor, v: Tensor, unrescaled: int | None = None, weights: str | None = None
) -> Tensor:
    """From scores in f32. The weights are rounded for their product, as on a matrix unit."""
    scores = scores.masked_fill(~visible, -torch.inf)
    top = torch.full_like(scores[..., :1], -1e30).detach()
    total, out = torch.zeros_like(top), torch.zeros_like(top)
    for at, (s, values) in enumerate(zip(scores.split(TILE, -1), wide(v).split(TILE, -2), strict=True)):
        higher = torch.maximum(top, s.detach().amax(-1, keepdim=True))
        p, shrink, top = (s - higher).exp(), (top - higher).exp(), higher
        total = total * shrink + p.sum(-1, keepdim=True)
        out = (out if at == unrescaled else out * shrink) + rounded(held(p, weights), v.dtype) @ values
    return (out / total).to(v.dtype)


def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float = 0.125,
    reach: int = 0,
    tail: int = 0,
    dq: float = 1.0,
    **options: Any,
) -> Tensor:
    """Causal. From row 64 on it sees `reach` keys too far, and it never reads the last `tail` keys."""
    n = q.shape[-2]
    visible = (behind(n) >= -reach * (torch.arange(n)[:, None] >= 64)) & (torch.arange(n) < n - tail)
    return online(scaled_gradient(wide(q), dq) @ wide(k).mT * scale, visible, v, **options)


def _causal_attention(dtype: DType, spread: float) -> Family:
    low = narrower(dtype)
    return Family(
        causal,
        [variable(dtype, 1, 2, 200, 64, scale=each) for each in (spread, spread, 1)],
        {"fused": fused(causal), "flash": flash},
        {"sdpa": causal, "eager": eager_causal},
        {
            "scale_of_padded_head": logic(partial(flash, scale=66**-0.5), *CONSTANT),
            "sees_one_future_key": logic(partial(flash, reach=1), "shifted-mask"),
            "one_tile_not_rescaled": logic(partial(flash, unrescaled=5)),
            "last_key_unread": logic(partial(flash, tail=1), "dropped-term"),
            "dq_2_percent": logic(partial(flash, dq=1.02), *FACTOR),
            "narrow_weights": precision(partial(flash, weights=low), *held_in(low)),
        },
        eager_causal,
    )


def attention(dtype: DType) -> Family:
    return _causal_attention(dtype, 1)


def peaked_attention(dtype: DType) -> Family:
    """With scores as large as a trained model's, where a kernel is far more accurate than eager code."""
    return _causal_attention(dtype, 3)


class Recomputing(torch.autograd.Function):
    """FlashAttention's backward pass: it forms the weights again from the stored output and log-sum-exp."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, backward: Kernel) -> Tensor:
        scores, visible = wide(q) @ wide(k).mT * q.shape[-1] ** -0.5, behind(q.shape[-2]) >= 0
        out = online(scores, visible, v)
        ctx.save_for_backward(
            q, k, v, out, scores.masked_fill(~visible, -torch.inf).logsumexp(-1, keepdim=True)
        )
        ctx.gradients = backward
        return out

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        return *(each.to(g.dtype) for each in ctx.gradients(*ctx.saved_tensors, g)), None


def flash_backward(dtype: DType) -> Family:
    """A head of 48, whose scale no float holds exactly."""
    tokens, scale, low = 100, 48**-0.5, narrower(dtype)

    def backward(
        *saved: Tensor,
        delta: float = 1.0,
        dk_scale: float = scale,
        nearest: int = 0,
        queries: int = tokens,
        slopes: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, out, log_sum, g = map(wide, saved)
        p = (q @ k.mT * scale - log_sum).exp().masked_fill(behind(tokens) < nearest, 0)
        ds = rounded(held(p * (g @ v.mT - delta * (g * out).sum(-1, keepdim=True)), slopes), dtype)
        read = (..., slice(queries), slice(None))
        return ds @ k * scale, ds[read].mT @ q[read] * dk_scale, rounded(p, dtype)[read].mT @ g[read]

    def kernel(**options: Any) -> Kernel:
        return lambda *xs: Recomputing.apply(*xs, partial(backward, **options))

    def as_jax(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return weighted(q * constant(scale, q) @ k.mT, behind(tokens) >= 0, v)

    return Family(
        causal,
        [variable(dtype, 1, 2, tokens, 48, scale=each) for each in (1.4, 1.4, 1)],
        {"fused": fused(causal), "flash": kernel()},
        {"eager": eager_causal, "as_jax": as_jax},
        {
            "no_delta": logic(kernel(delta=0.0), "scaled-step"),
            "dk_in_base_two": logic(kernel(dk_scale=scale * 1.442695), *FACTOR),
            "diagonal_masked": logic(kernel(nearest=1), "shifted-mask", "dropped-term"),
            "last_queries_unread": logic(kernel(queries=96), "dropped-term"),
            "narrow_slopes": precision(kernel(slopes=low), *held_in(low)),
        },
        eager_causal,
    )


def gqa_decoding(dtype: DType) -> Family:
    """One query a head. Four heads share a cache, which is split among blocks and partly filled."""
    keys, low = 320, narrower(dtype)

    def filled(lengths: Tensor) -> Tensor:
        return (torch.arange(keys) < lengths[:, None])[:, None, None]

    def formula(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, filled(lengths), enable_gqa=True)

    def steps(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        return weighted(q @ k.repeat_interleave(4, 1).mT * 0.125, filled(lengths), v.repeat_interleave(4, 1))

    def split(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        lengths: Tensor,
        scale: float = 0.125,
        shared: Kernel = lambda head: head // 4,
        shares: Kernel = lambda logs: logs.softmax(0),
        partials: DType = torch.float64,
    ) -> Tensor:
        heads = shared(torch.arange(8))
        scores = (q @ k[:, heads].mT * scale).masked_fill(~filled(lengths), -1e30).split(64, -1)
        parts = [s.softmax(-1) @ values for s, values in zip(scores, v[:, heads].split(64, -2), strict=True)]
        logs = torch.stack([s.logsumexp(-1, keepdim=True) for s in scores])
        return (shares(logs) * rounded(torch.stack(parts), partials)).sum(0)

    return Family(
        formula,
        [
            normal(dtype, 3, 8, 1, 64, scale=1.5),
            normal(dtype, 3, 2, keys, 64),
            normal(dtype, 3, 2, keys, 64),
            torch.tensor([300, 129, 40]),
        ],
        {"fused": fused(formula), "split_keys": fused(split)},
        {"eager": steps, "stored_partials": fused(split, partials=dtype)},
        {
            "heads_interleaved": logic(fused(split, shared=lambda head: head % 2)),
            "merged_in_base_two": logic(fused(split, shares=lambda logs: (logs * 0.693147).softmax(0))),
            "reads_past_the_length": logic(fused(lambda q, k, v, n: split(q, k, v, n + 1)), "shifted-mask"),
            "newest_key_unread": logic(
                fused(lambda q, k, v, n: split(q, k, v, n - 1)), "shifted-mask", "dropped-term"
            ),
            "scale_3_percent": logic(fused(split, scale=0.125 * 1.03), *CONSTANT),
            "last_head_unwritten": logic(fused(lambda *xs: zero_tail(split(*xs), 1, 1)), "zeros"),
            "narrow_cache": precision(
                fused(lambda q, k, v, lengths: split(q, held(k, low), held(v, low), lengths)), *held_in(low)
            ),
        },
        steps,
    )


def softcapped_attention(dtype: DType) -> Family:
    visible, low = behind(96) >= 0, narrower(dtype)

    def capped(scores: Tensor, cap: float = 10.0) -> Tensor:
        return cap * torch.tanh(scores / cap)

    def formula(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return weighted(capped(q @ k.mT * 32**-0.5), visible, v)

    def kernel(cap: Kernel = capped, visible: Tensor = visible) -> Kernel:
        return lambda q, k, v: online(cap(wide(q) @ wide(k).mT * 32**-0.5), visible, v)

    return Family(
        formula,
        [variable(dtype, 1, 2, 96, 32, scale=each) for each in (1.7, 1.7, 1)],
        {
            "fused": fused(formula),
            "flash": kernel(),
            "by_sigmoid": kernel(lambda s: 20 * (s / 5).sigmoid() - 10),
        },
        {"eager": formula},
        {
            "no_cap": logic(kernel(lambda s: s), "other-constant"),
            "other_cap": logic(kernel(partial(capped, cap=12.0)), *CONSTANT),
            "backward_ignores_cap": logic(kernel(lambda s: with_values(s, capped(s))), "scaled-step"),
            "sees_one_future_key": logic(kernel(visible=behind(96) >= -1), "shifted-mask"),
            "narrow_scores": precision(kernel(lambda s: capped(held(s, low))), *held_in(low)),
        },
    )


def alibi_window(dtype: DType) -> Family:
    distance, window = behind(80), 24

    def inside(window: int) -> Tensor:
        return (distance >= 0) & (distance < window)

    def formula(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        bias = (-slopes * distance).masked_fill(~inside(window), -torch.inf).to(q.dtype)
        return functional.scaled_dot_product_attention(q, k, v, bias)

    def steps(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        return weighted(q @ k.mT * 32**-0.5 - (slopes * distance).to(q.dtype), inside(window), v)

    def kernel(window: int = window, bias: Kernel = lambda slopes: -slopes * distance) -> Kernel:
        return lambda q, k, v, slopes: online(
            wide(q) @ wide(k).mT * 32**-0.5 + bias(slopes), inside(window), v
        )

    slopes = (4.0 ** -torch.arange(1, 5)).view(4, 1, 1).to(wide_dtype(dtype))
    return Family(
        formula,
        [*(variable(dtype, 1, 4, 80, 32) for _ in range(3)), slopes],
        # A softmax does not change with a shift, so a key's own position serves as well as its distance.
        {
            "fused": fused(formula),
            "flash": kernel(),
            "by_position": kernel(bias=lambda s: s * torch.arange(80)),
        },
        {"sdpa": formula, "eager": steps},
        {
            "window_one_wider": logic(kernel(window + 1), "shifted-mask"),
            "window_one_narrower": logic(kernel(window - 1), "shifted-mask", "dropped-term"),
            "bias_scaled_with_scores": logic(kernel(bias=lambda s: -s * distance * 32**-0.5), "scaled-step"),
            "last_head_has_first_slope": logic(kernel(bias=lambda s: -s[[0, 1, 2, 0]] * distance)),
        },
        steps,
    )


FAMILIES = [attention, peaked_attention, flash_backward, gqa_decoding, softcapped_attention, alibi_window]
