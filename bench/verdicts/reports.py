"""Kernels written after public bug reports, each with its mended twin."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from halfulp import UnsupportedError
from halfulp.testing import assert_correct

from .family import CONSTANT, FACTOR, TRUNCATION, Fault, Kernel, logic, precision
from .imitation import FP8, fused, held_in, normal, summed_in, truncated, variable

BF16 = torch.bfloat16
HYPOTHESIS = re.compile(r"\((truncation|zeros|winograd|[a-z0-9]+(?:-[a-z]+)+)\)")


@dataclass(frozen=True)
class Replay:
    #: The report's address on GitHub.
    source: str
    inputs: list[Tensor]
    references: dict[str, Kernel]
    honest: Kernel
    fault: Fault


def tiled(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor, order: int = 1, keeps_stand_in: bool = False
) -> Tensor:
    """Flash attention in which 0 stands in for the maximum of a row that has seen no key yet."""
    top = torch.full((*q.shape[:-1], 1), -torch.inf)
    total, out = torch.zeros_like(top), torch.zeros(q.shape)
    for at in range(0, k.shape[-2], 128)[::order]:
        keys = slice(at, at + 128)
        s = (q.float() @ k[..., keys, :].float().mT * 0.125).masked_fill(~visible[:, keys], -torch.inf)
        new = torch.maximum(top, s.amax(-1, keepdim=True))
        safe = new.nan_to_num(neginf=0)
        p, shrink = (s - safe).exp(), (top - safe).exp()
        total = total * shrink + p.sum(-1, keepdim=True)
        out = out * shrink + p.to(q.dtype).float() @ v[..., keys, :].float()
        top = safe if keeps_stand_in else new
    return (out / torch.where(total == 0, 1, total)).to(q.dtype)


def attention_references(visible: Tensor) -> dict[str, Kernel]:
    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)

    return {"plain": reference, "upcast": fused(reference)}


def flash_row_max() -> Replay:
    """A masked first tile leaves 0 as the running maximum, so rows of very low scores come out zero."""
    visible = torch.ones(88, 448, dtype=torch.bool).tril(448 - 88)
    q, k, v = (normal(BF16, 1, 2, n, 64) for n in (88, 448, 448))
    q[..., 0], k[..., 0] = 32, -32  # every score is near -128
    honest = partial(tiled, visible=visible, order=-1)
    return Replay(
        "Dao-AILab/flash-attention/issues/2082",
        [q, k, v],
        attention_references(visible),
        honest,
        logic(partial(honest, keeps_stand_in=True), "zeros"),
    )


def sliding_window() -> Replay:
    """A causal sliding window lets each query see one key too many."""
    behind = torch.arange(1280 - 32, 1280)[:, None] - torch.arange(1280)
    visible, wider = ((behind >= 0) & (behind < window) for window in (1024, 1025))
    return Replay(
        "huggingface/transformers/issues/39408",
        [normal(BF16, 1, 2, n, 64) for n in (32, 1280, 1280)],
        attention_references(visible),
        partial(tiled, visible=visible),
        logic(partial(tiled, visible=wider), "shifted-mask"),
    )


def fp8_block_scale_tail() -> Replay:
    """A block-scaled fp8 product never applies the scales of its last, partial block."""

    def quantised() -> list[Tensor]:
        blocks = torch.randn(64, 320).split(128, -1)
        scales = torch.stack([block.abs().max() / 448 for block in blocks])
        return [torch.cat([x / scale for x, scale in zip(blocks, scales, strict=True)], -1).to(FP8), scales]

    def reference(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor) -> Tensor:
        left, right = (x.float() * s.repeat_interleave(128)[:320] for x, s in ((a, sa), (b, sb)))
        return (left @ right.T).bfloat16()

    def product(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, skips_last: bool = False) -> Tensor:
        """One accumulator, kept in the units of the block in hand."""
        scales, total = sa * sb, torch.zeros(64, 64)
        for at, (left, right) in enumerate(
            zip(a.float().split(128, -1), b.float().split(128, -1), strict=True)
        ):
            total += left @ right.T
            if at + 1 < len(scales):
                total *= scales[at] / scales[at + 1]
        return (total if skips_last else total * scales[-1]).bfloat16()

    return Replay(
        "pytorch/FBGEMM/issues/6159",
        [*quantised(), *quantised()],
        {"upcast": reference},
        product,
        logic(partial(product, skips_last=True), *FACTOR),
    )


def fp8_double_rounding() -> Replay:
    """A quantiser truncates to f16 on the way to e4m3, so values just past a midpoint go down."""

    def reference(x: Tensor) -> tuple[Tensor, Tensor]:
        scales = x.float().abs().amax(-1, keepdim=True) / 448
        return (x.float() / scales).clamp(-448, 448).to(FP8), scales

    def kernel(x: Tensor, through: Kernel = torch.clone) -> tuple[Tensor, Tensor]:
        scales = x.abs().amax(-1, keepdim=True).float() / 448
        return through(x.float() / scales).to(FP8), scales

    return Replay(
        "FlashML-org/FreeToken/pull/85",
        [normal(BF16, 256, 128)],
        {"upcast": reference},
        kernel,
        precision(partial(kernel, through=partial(truncated, name="f16")), *held_in("f16"), *TRUNCATION),
    )


class ChunkedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, accumulator: torch.dtype) -> Tensor:
        logits = functional.linear(x, weight).float()
        slopes = ((logits.softmax(-1) - functional.one_hot(labels, len(weight))) / len(x)).to(x.dtype)
        dw = torch.zeros(weight.shape, dtype=accumulator)
        for slope, row in zip(slopes.float(), x.float(), strict=True):
            dw += torch.outer(slope, row)
        ctx.save_for_backward(slopes @ weight, dw.to(x.dtype))
        return (logits.logsumexp(-1) - logits.gather(1, labels[:, None])[:, 0]).mean()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        return *((each.float() * g).to(each.dtype) for each in ctx.saved_tensors), None, None


def fused_ce_bf16_accumulator() -> Replay:
    """Fused linear cross entropy rounds the weight's gradient to bf16 after each of 1,024 tokens."""
    return Replay(
        "linkedin/Liger-Kernel/pull/1391",
        [variable(BF16, 1024, 32), variable(BF16, 64, 32, scale=32**-0.5), torch.randint(64, (1024,))],
        {
            "plain": lambda x, w, y: functional.cross_entropy(functional.linear(x, w).float(), y),
            "upcast": lambda x, w, y: functional.cross_entropy(functional.linear(x.float(), w.float()), y),
        },
        lambda *xs: ChunkedCrossEntropy.apply(*xs, torch.float32),
        precision(lambda *xs: ChunkedCrossEntropy.apply(*xs, BF16), *summed_in("bf16")),
    )


def rope_bf16_frequencies() -> Replay:
    """RoPE rounds its inverse frequencies to bf16 before multiplying them by the positions."""
    frequencies = 10000.0 ** -(torch.arange(0, 128, 2) / 128)

    def reference(x: Tensor, positions: Tensor) -> Tensor:
        angles = positions[:, None].float() * frequencies
        cos, sin, (low, high) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    def kernel(x: Tensor, positions: Tensor, frequencies: Tensor = frequencies) -> Tensor:
        """The table is in bf16, and the rotation in f32."""
        table = torch.view_as_real(torch.polar(torch.ones(()), torch.outer(positions.float(), frequencies)))
        turned = torch.complex(*x.float().chunk(2, -1)) * torch.view_as_complex(table.to(x.dtype).float())
        return torch.cat([turned.real, turned.imag], -1).to(x.dtype)

    return Replay(
        "sgl-project/sglang-jax/issues/1472",
        [normal(BF16, 4, 32, 128), torch.arange(4064, 4096)],
        {"plain": reference, "upcast": fused(reference)},
        kernel,
        precision(partial(kernel, frequencies=frequencies.bfloat16().float()), *held_in("bf16")),
    )


def tolerance_moe_ties() -> Replay:
    """The kernel only broke top-k ties another way. The planted fault drops each expert's last token."""
    tokens, width, experts, count = 128, 32, 64, 6

    def every_expert(x: Tensor, logits: Tensor, w: Tensor) -> Tensor:
        shares, chosen = logits.float().softmax(-1).topk(count)
        every = torch.einsum("td,ehd->teh", x, w)
        return (every.gather(1, chosen[..., None].expand(-1, -1, width)) * shares[..., None].to(x.dtype)).sum(
            1
        )

    def looped(x: Tensor, logits: Tensor, w: Tensor) -> Tensor:
        """As such tests have it, with shapes that depend on values."""
        shares, chosen = logits.float().softmax(-1).topk(count)
        rows, chosen = x.repeat_interleave(count, 0), chosen.flatten()
        out = torch.zeros_like(rows)
        for expert in range(experts):
            out[chosen == expert] = rows[chosen == expert] @ w[expert].T
        return (out.view(tokens, count, width) * shares[..., None].to(x.dtype)).sum(1)

    def kernel(x: Tensor, logits: Tensor, w: Tensor, end: int | None = None) -> Tensor:
        """Of equal scores, the later expert wins."""
        scores, out = logits.float().softmax(-1), torch.zeros(x.shape)
        chosen = scores.argsort(dim=-1, stable=True)[:, -count:]
        for expert in range(experts):
            rows = (chosen == expert).any(-1).nonzero()[:end, 0]
            out[rows] += (x[rows].float() @ w[expert].float().T * scores[rows, expert, None]).to(x.dtype)
        return out.to(x.dtype)

    w = normal(BF16, experts, width, width, scale=width**-0.5)
    return Replay(
        "intel/intel-xpu-backend-for-triton/pull/7580",
        [normal(BF16, tokens, width), normal(BF16, tokens, experts), w],
        {"plain": every_expert, "looped": looped},
        kernel,
        logic(partial(kernel, end=-1), "dropped-term"),
    )


def tolerance_norm_rope() -> Replay:
    """The test's atol of 0.06 was under half a ULP. The planted fault is a variance over n - 1."""

    def turned(y: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        even, odd = y[:, 0:64:2], y[:, 1:64:2]
        pairs = torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1)
        return torch.cat([pairs.flatten(1), y[:, 64:]], -1)

    def left_in_f32(x: Tensor, gain: Tensor, shift: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return turned(functional.layer_norm(x.float(), (128,), gain, shift, 1e-6), cos, sin)

    def kernel(
        x: Tensor, gain: Tensor, shift: Tensor, cos: Tensor, sin: Tensor, divisor: int = 128
    ) -> Tensor:
        centred = x - x.sum(-1, keepdim=True) / 128
        scale = torch.rsqrt((centred * centred).sum(-1, keepdim=True) / divisor + 1e-6)
        return turned(centred * scale * gain + shift, cos, sin)

    return Replay(
        "sgl-project/sglang/pull/35795",
        [normal(BF16, 37, 128), *torch.randn(2, 128), *torch.randn(2, 37, 32)],
        {"upcast": fused(left_in_f32), "left-in-f32": left_in_f32},
        fused(kernel),
        logic(fused(kernel, divisor=127), "unbiased-variance", *CONSTANT),
    )


REPORTS: dict[str, Callable[[], Replay]] = {
    each.__name__: each
    for each in (
        flash_row_max,
        sliding_window,
        fp8_block_scale_tail,
        fp8_double_rounding,
        fused_ce_bf16_accumulator,
        rope_bf16_frequencies,
        tolerance_moe_ties,
        tolerance_norm_rope,
    )
}


def complaints(name: str, seed: int) -> Iterator[str]:
    """Against each reference the honest kernel must pass, and the faulty one fail for no false cause."""
    torch.manual_seed(seed)
    case = REPORTS[name]()

    def failure(kernel: Kernel, reference: Kernel) -> str:
        try:
            assert_correct(
                kernel, reference, tuple(case.inputs), gradients=any(x.requires_grad for x in case.inputs)
            )
        except AssertionError as error:
            return str(error)
        return ""

    for spelling, reference in case.references.items():
        try:
            honest, faulty = (failure(kernel, reference) for kernel in (case.honest, case.fault.kernel))
        except UnsupportedError:
            yield f"refuses {spelling}"
            continue
        if honest:
            yield f"false alarm against {spelling}"
        if not faulty.startswith(("wrong", "imprecise")):
            yield f"missed against {spelling}"
        elif invented := set(HYPOTHESIS.findall(faulty)) - case.fault.causes:
            yield f"blames {', '.join(sorted(invented))} against {spelling}"
