"""Rules for PyTorch, each right and wrong: those of fuzz/mutants.cpp, and such as libraries have."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable


class Pair(NamedTuple):
    reference: Any
    right: Any
    wrong: Any
    inputs: Any = None
    #: For a backward that gives no gradient by its labels or its exponent.
    wrt: Any = None


def rule(forward, backward):
    """`backward` takes the cotangent, the output and the arguments."""

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *arguments):
            y = forward(*arguments)
            ctx.numbers = [None if torch.is_tensor(each) else each for each in arguments]
            ctx.save_for_backward(y, *(each if torch.is_tensor(each) else None for each in arguments))
            return y

        @staticmethod
        def backward(ctx, g):
            y, *tensors = ctx.saved_tensors
            found = backward(
                g, y, *(n if x is None else x for x, n in zip(tensors, ctx.numbers, strict=True))
            )
            found = found if isinstance(found, tuple) else (found,)
            return *found, *[None] * (len(tensors) - len(found))

    return Rule


def pair(reference, right, wrong, inputs=None):
    return Pair(reference, rule(reference, right), rule(reference, wrong), inputs)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


def rope(x, offset):
    half = x.shape[-1] // 2
    angles = (torch.arange(x.shape[-2]) + offset)[:, None] * 100.0 ** (-torch.arange(half) / max(half, 1))
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def rope_back(g, offset):
    half = g.shape[-1] // 2
    signs = torch.cat([g.new_ones(half), -g.new_ones(half)])
    return rope(g * signs, offset) * signs


def others_product(x):
    ones = torch.ones_like(x[..., :1])
    before = torch.cat([ones, x[..., :-1]], -1).cumprod(-1)
    return before * torch.cat([x[..., 1:], ones], -1).flip(-1).cumprod(-1).flip(-1)


def pool_back(g, x):
    rows = x[..., : g.shape[-1] * 2].unflatten(-1, (-1, 2))
    return F.pad((F.one_hot(rows.argmax(-1), 2) * g[..., None]).flatten(-2), (0, x.shape[-1] % 2))


def index_loss_slope(x, labels):
    return (x.softmax(-1) - F.one_hot(labels, x.shape[-1])) / len(x)


def bce_slope(p, t):
    return (p - t) / (p * (1 - p)) / p.numel()


def soft_loss(x, labels):
    return -(labels * x.log_softmax(-1)).sum(-1).mean()


def sigmoid_gelu_slope(x):
    s = torch.sigmoid(1.702 * x)
    return s + 1.702 * x * s * (1 - s)


def gelu_slope(x):
    return 0.5 * (1 + torch.erf(x / math.sqrt(2))) + x * torch.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def power_slope(x, n):
    return torch.where(n == 0, 0, n * x ** torch.where(n == 0, 1, n - 1))


def softmax_back(g, y, axis):
    return y * (g - (g * y).sum(axis, keepdim=True))


MUTANTS = {
    "sum-ignores-upstream": pair(
        lambda x: x.sum(), lambda g, y, x: g.expand_as(x), lambda g, y, x: torch.ones_like(x)
    ),
    "mean-ignores-upstream": pair(
        lambda x: x.mean(),
        lambda g, y, x: g.expand_as(x) / x.numel(),
        lambda g, y, x: torch.ones_like(x) / x.numel(),
    ),
    "cross-entropy-ignores-upstream": pair(
        F.cross_entropy,
        lambda g, y, x, t: g * index_loss_slope(x, t),
        lambda g, y, x, t: index_loss_slope(x, t),
        (normal(4, 7), torch.tensor([1, 6, 0, 1])),
    ),
    "bce-ignores-upstream": pair(
        F.binary_cross_entropy, lambda g, y, p, t: g * bce_slope(p, t), lambda g, y, p, t: bce_slope(p, t)
    )._replace(wrt=[0]),
    "softmax-over-batch": pair(
        lambda x: x.softmax(-1), lambda g, y, x: softmax_back(g, y, -1), lambda g, y, x: softmax_back(g, y, 0)
    ),
    "log-softmax-passes-nothing": pair(
        lambda x: x.log_softmax(-1),
        lambda g, y, x: g - y.exp() * g.sum(-1, keepdim=True),
        lambda g, y, x: torch.zeros_like(g),
    ),
    "gelu-sigmoid-approximation": pair(
        lambda x: F.gelu(x), lambda g, y, x: g * gelu_slope(x), lambda g, y, x: g * sigmoid_gelu_slope(x)
    ),
    "max-pool-spreads-evenly": pair(
        lambda x: F.max_pool1d(x, 2),
        lambda g, y, x: pool_back(g, x),
        lambda g, y, x: F.pad(g.repeat_interleave(2, -1) / 2, (0, x.shape[-1] % 2)),
    ),
    "cross-entropy-assumes-unit-labels": pair(
        soft_loss,
        lambda g, y, x, t: g * (x.softmax(-1) * t.sum(-1, keepdim=True) - t) / x[..., 0].numel(),
        lambda g, y, x, t: g * (x.softmax(-1) - t) / x[..., 0].numel(),
    )._replace(wrt=[0]),
    "where-multiplies-by-mask": pair(
        torch.where,
        lambda g, y, mask, a, b: (None, torch.where(mask, g, 0), torch.where(mask, 0, g)),
        lambda g, y, mask, a, b: (None, g * mask, g * ~mask),
        (normal(2, 3) > 0, normal(2, 3), normal(3)),
    ),
    "reduction-ignores-axis": pair(
        lambda x: x.sum(0),
        lambda g, y, x: g.expand_as(x),
        lambda g, y, x: g.reshape(-1, 1).expand(-1, len(x)).reshape(x.shape),
    ),
    "rope-drops-offset": pair(
        rope,
        lambda g, y, x, offset: rope_back(g, offset),
        lambda g, y, x, offset: rope_back(g, 0),
        lambda draw: (draw.floats((draw.extent(), 2 * draw.between(1, 4))), draw.between(0, 9)),
    ),
    "split-stops-gradients": pair(
        lambda x: x[..., :1].clone(),
        lambda g, y, x: F.pad(g, (0, x.shape[-1] - g.shape[-1])),
        lambda g, y, x: F.pad(g, (0, x.shape[-1] - g.shape[-1])).detach(),
    ),
    "div-squares-divisor": pair(
        lambda a, b: a / b,
        lambda g, y, a, b: (g / b, -g * (y / b)),
        lambda g, y, a, b: (g / b, -(g * a) / (b * b)),
    ),
    "pow-zero-is-nan": pair(
        lambda x, n: x**n,
        lambda g, y, x, n: g * power_slope(x, n),
        lambda g, y, x, n: g * n * x ** (n - 1),
    )._replace(wrt=[0]),
    "log-softmax-untransposed": pair(
        lambda x: x.log_softmax(-1),
        lambda g, y, x: g - y.exp() * g.sum(-1, keepdim=True),
        lambda g, y, x: g - (y.exp() * g).sum(-1, keepdim=True),
    ),
    "prod-divides-by-factor": pair(
        lambda x: x.prod(-1),
        lambda g, y, x: g[..., None] * others_product(x),
        lambda g, y, x: (g * y)[..., None] / x,
    ),
    "tanh-from-rounded-output": pair(
        lambda x: x.tanh(),
        lambda g, y, x: g * 4 * torch.sigmoid(2 * x) * torch.sigmoid(-2 * x),
        lambda g, y, x: g * (1 - y * y),
    ),
}


def rms_norm(x, weight, eps=1e-6):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def rms_norm_rule(backward_eps):
    class RmsNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return rms_norm(x, weight)

        @staticmethod
        def backward(ctx, g):
            x, weight = ctx.saved_tensors
            h, scaled = x.float(), (g * weight).float()
            rstd = torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + backward_eps)
            dx = rstd * scaled - rstd**3 * h * (scaled * h).mean(-1, keepdim=True)
            return dx.to(x.dtype), (g * h * rstd).reshape(-1, x.shape[-1]).sum(0).to(x.dtype)

    return RmsNorm


def layer_norm_rule(correction):
    class LayerNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias):
            rstd = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
            normed = (x - x.mean(-1, keepdim=True)) * rstd
            ctx.save_for_backward(normed, rstd, weight)
            return normed * weight + bias

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            normed, rstd, weight = ctx.saved_tensors
            h, width = g * weight, g.shape[-1]
            along = (h * normed).sum(-1, keepdim=True) / (width - correction)
            return rstd * (h - h.mean(-1, keepdim=True) - normed * along), (g * normed).sum(0), g.sum(0)

    return LayerNorm


def swiglu_back(g, gate, up, sign):
    s = torch.sigmoid(gate)
    return g * up * s * (1 + gate * (1 + sign * s)), g * gate * s


def fused_loss_rule(counts_ignored):
    class FusedLoss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h, weight, labels):
            logits, is_kept = (h @ weight.T).float(), labels != -100
            lse, safe = logits.logsumexp(-1), labels.clamp(min=0)
            ctx.save_for_backward(h, weight, lse, safe, is_kept)
            return ((lse - logits.gather(1, safe[:, None])[:, 0]) * is_kept).sum() / is_kept.sum()

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            h, weight, lse, labels, is_kept = ctx.saved_tensors
            d = torch.exp((h @ weight.T).float() - lse[:, None])
            d[torch.arange(len(h)), labels] -= 1
            d = (d * is_kept[:, None] * g / (len(h) if counts_ignored else is_kept.sum())).to(h.dtype)
            return d @ weight, d.T @ h, None

    return FusedLoss


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def flash_rule(block, whole_blocks_only):
    def scores(q, k, first):
        hidden = torch.arange(k.shape[-2]) + first > torch.arange(q.shape[-2])[:, None]
        return (q.float() @ k.float().mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -math.inf)

    class Flash(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            s = scores(q, k, 0)
            lse = s.logsumexp(-1, keepdim=True)
            out = torch.exp(s - lse).to(v.dtype) @ v
            ctx.save_for_backward(q, k, v, out, lse)
            return out

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            q, k, v, out, lse = ctx.saved_tensors
            delta, keys = (g.float() * out.float()).sum(-1, keepdim=True), k.shape[-2]
            dq, dk, dv = torch.zeros(q.shape), torch.zeros_like(k), torch.zeros_like(v)
            for first in range(0, max(keys // block, 1) * block if whole_blocks_only else keys, block):
                part = slice(first, first + block)
                p = torch.exp(scores(q, k[..., part, :], first) - lse)
                ds = p * (g.float() @ v[..., part, :].float().mT - delta) / math.sqrt(q.shape[-1])
                dq += ds @ k[..., part, :].float()
                dk[..., part, :], dv[..., part, :] = ds.mT @ q.float(), p.mT @ g.float()
            return dq.to(q.dtype), dk, dv

    return Flash


def rotated(x):
    a, b = x.chunk(2, -1)
    return torch.cat([-b, a], -1)


def tables():
    angles = torch.arange(6.0)[:, None] * 100.0 ** (-torch.arange(4) / 4)
    return angles.cos().repeat(1, 2), angles.sin().repeat(1, 2)


def fake_quantised(x, scale):
    clipped = (x / scale).clamp(-4, 3)
    return (clipped + (clipped.round() - clipped).detach()) * scale


def embedding_back(g, table, ids, accumulate):
    return torch.zeros_like(table).index_put((ids,), g, accumulate=accumulate)


def tanh_gelu_slope(x, cubic):
    t = torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))
    return 0.5 * x * ((1 - t * t) * (0.79788456 + cubic * x * x)) + 0.5 * (1 + t)


def unit_back(g, y, x, floor):
    length = x.norm(dim=-1, keepdim=True).clamp(min=floor)
    return (g - y * (g * y).sum(-1, keepdim=True)) / length


def shared_by_ties(x, y):
    is_top = x == y[..., None]
    return is_top.to(x.dtype) / is_top.sum(-1, keepdim=True)


LIBRARY = {
    "RMSNorm that drops eps": Pair(rms_norm, rms_norm_rule(1e-6), rms_norm_rule(0)),
    "LayerNorm with n - 1": Pair(
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        layer_norm_rule(0),
        layer_norm_rule(1),
        (normal(4, 256), torch.ones(256), torch.zeros(256)),
    ),
    "SwiGLU with a wrong sign": pair(
        lambda gate, up: F.silu(gate) * up,
        lambda g, y, gate, up: swiglu_back(g, gate, up, -1),
        lambda g, y, gate, up: swiglu_back(g, gate, up, 1),
    ),
    "fused cross entropy that counts ignored rows": Pair(
        lambda h, weight, labels: F.cross_entropy((h @ weight.T).float(), labels),
        fused_loss_rule(False),
        fused_loss_rule(True),
        (normal(5, 8), normal(11, 8), torch.tensor([3, -100, 10, 0, 3])),
    ),
    "flash attention that drops a partial block": Pair(
        attention, flash_rule(16, False), flash_rule(16, True), tuple(normal(3, 1, 2, 32, 8))
    ),
    "RoPE that rotates forward again": pair(
        lambda x, cos, sin: x * cos + rotated(x) * sin,
        lambda g, y, x, cos, sin: g * cos - rotated(g) * sin,
        lambda g, y, x, cos, sin: g * cos + rotated(g) * sin,
        (normal(2, 6, 8), *tables()),
    ),
    "straight-through estimator that clips one side": pair(
        fake_quantised,
        lambda g, y, x, scale: g * ((x / scale > -4) & (x / scale < 3)),
        lambda g, y, x, scale: g * (x / scale < 3),
        (normal(4, 6), 0.5),
    ),
    "embedding that overwrites repeated rows": pair(
        lambda table, ids: table[ids],
        lambda g, y, table, ids: embedding_back(g, table, ids, True),
        lambda g, y, table, ids: embedding_back(g, table, ids, False),
        (normal(9, 4), torch.tensor([7, 2, 4])),
    ),
    "GELU with a mistyped constant": pair(
        lambda x: F.gelu(x, approximate="tanh"),
        lambda g, y, x: g * tanh_gelu_slope(x, 0.1070322243),
        lambda g, y, x: g * tanh_gelu_slope(x, 0.1073022243),
    ),
    "softplus that overflows": pair(
        lambda x: F.softplus(x),
        lambda g, y, x: g * torch.sigmoid(x),
        lambda g, y, x: g * x.exp() / (1 + x.exp()),
    ),
    "linear that is right only for a square weight": pair(
        F.linear,
        lambda g, y, x, w, b: (g @ w, g.T @ x, g.sum(0)),
        lambda g, y, x, w, b: (g @ w, (x.T @ g).reshape(w.shape), g.sum(0)),
        (normal(4, 4), normal(4, 4).T, normal(4)),
    ),
    "normalisation that divides by zero": pair(
        lambda x: F.normalize(x, dim=-1, eps=1e-4),
        lambda g, y, x: torch.where(x.norm(dim=-1, keepdim=True) < 1e-4, g / 1e-4, unit_back(g, y, x, 1e-4)),
        lambda g, y, x: unit_back(g, y, x, 0),
    ),
    "maximum that counts each tie": pair(
        lambda x: x.amax(-1),
        lambda g, y, x: g[..., None] * shared_by_ties(x, y),
        lambda g, y, x: g[..., None] * (x == y[..., None]),
    ),
    "sigmoid through f16": pair(
        lambda x: 1 / (1 + torch.exp(-x)),
        lambda g, y, x: g * y * (1 - y),
        lambda g, y, x: g * y.half() * (1 - y.half()),
    ),
    "leaky ReLU that clips its cotangent": pair(
        lambda x: torch.where(x > 0, x, 0.1 * x),
        lambda g, y, x: torch.where(x >= 0, g, 0.1 * g),
        lambda g, y, x: torch.where(x >= 0, g, 0.1 * g).clamp(-100, 100),
    ),
    "logsumexp that is 3% off in bf16": pair(
        lambda x: x.logsumexp(-1),
        lambda g, y, x: g[..., None] * torch.exp(x - y[..., None]),
        lambda g, y, x: g[..., None] * x.softmax(-1) * (1.03 if x.dtype == torch.bfloat16 else 1),
    ),
}
