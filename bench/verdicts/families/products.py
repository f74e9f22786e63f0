"""Matrix products, convolutions and lookups."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, TRUNCATION, DType, Family, logic, precision
from ..imitation import (
    accumulated,
    constant,
    fused,
    held,
    held_in,
    narrower,
    scaled_gradient,
    sixteen_bits,
    spoiled_gradient,
    summed_in,
    truncated,
    variable,
    zero_tail,
)


def blocked(a: Tensor, b: Tensor, block: int = 32, accumulator: str | None = None) -> Tensor:
    return accumulated(map(torch.matmul, a.split(block, 1), b.split(block)), accumulator)


def matmul(dtype: DType) -> Family:
    low, short = narrower(dtype), sixteen_bits(dtype)

    def split_k(a: Tensor, b: Tensor) -> Tensor:
        return torch.stack([blocked(*part) for part in zip(a.chunk(4, 1), b.chunk(4), strict=True)]).sum(0)

    def stale_corner(a: Tensor, b: Tensor) -> Tensor:
        return a @ b - functional.pad(a[-8:, -1:] @ b[-1:, -8:], (b.shape[1] - 8, 0, a.shape[0] - 8, 0))

    faults = {
        "last_term_dropped": logic(fused(lambda a, b: a[:, :-1] @ b[:-1]), "dropped-term"),
        "last_term_dropped_in_one_tile": logic(fused(stale_corner), "dropped-term"),
        "last_rows_unwritten": logic(fused(lambda a, b: zero_tail(a @ b, 3, 0)), "zeros"),
        "narrow_accumulator": precision(fused(blocked, accumulator=short), *summed_in(short)),
        "narrow_operands": precision(fused(lambda a, b: held(a, low) @ held(b, low)), *held_in(low)),
    }
    if dtype.itemsize == 2:
        faults["truncating_store"] = precision(fused(lambda a, b: truncated(a @ b, short)), *TRUNCATION)
    else:
        chopped = fused(lambda a, b: truncated(a, "tf32") @ truncated(b, "tf32"))
        faults["truncated_tf32_operands"] = precision(chopped, *held_in("tf32"), *TRUNCATION)
    return Family(
        torch.matmul,
        [variable(dtype, 64, 1024), variable(dtype, 1024, 96)],
        {"fused": fused(torch.matmul), "blocked": fused(blocked), "split_k": fused(split_k)},
        {"eager": torch.matmul},
        faults,
    )


def conv_group_norm_relu(dtype: DType) -> Family:
    low = narrower(dtype)

    def formula(x: Tensor, w: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        return functional.group_norm(functional.conv2d(x, w, padding=1), 4, gain, shift).relu()

    def steps(
        x: Tensor,
        w: Tensor,
        gain: Tensor,
        shift: Tensor,
        padding: str = "constant",
        correction: int = 0,
        leak: float = 0.0,
    ) -> Tensor:
        patches = functional.unfold(functional.pad(x, (1, 1, 1, 1), padding), 3)
        groups = (w.flatten(1) @ patches).view(2, 4, -1)
        centred = groups - groups.mean(-1, keepdim=True)
        variance = centred.square().mean(-1, keepdim=True) * (400 / (400 - correction))
        y = (centred * torch.rsqrt(variance + 1e-5)).view(2, 16, 10, 10)
        y = y * gain[:, None, None] + shift[:, None, None]
        return functional.leaky_relu(y, leak) if leak else y.relu()

    return Family(
        formula,
        [
            variable(dtype, 2, 8, 10, 10),
            variable(dtype, 16, 8, 3, 3, scale=0.12),
            variable(dtype, 16, scale=0.1, mean=1),
            variable(dtype, 16, scale=0.3),
        ],
        {"fused": fused(formula), "im2col": fused(steps)},
        {"eager": formula, "stepwise": steps},
        {
            "edges_replicated": logic(fused(steps, padding="replicate")),
            "unbiased_variance": logic(fused(steps, correction=1), "unbiased-variance", *CONSTANT),
            "leaks": logic(fused(steps, leak=0.05)),
            "last_channel_unread": logic(
                fused(lambda x, w, *rest: formula(x[:, :-1], w[:, :-1], *rest)), "dropped-term"
            ),
            "dw_flipped": logic(
                fused(lambda x, w, *rest: formula(x, spoiled_gradient(w, lambda g: g.flip(2, 3)), *rest))
            ),
            "narrow_operands": precision(
                fused(lambda x, w, *rest: formula(held(x, low), held(w, low), *rest)), *held_in(low)
            ),
        },
        steps,
    )


def embedding(dtype: DType) -> Family:
    """Scaled by the root of its width, as in Gemma. A few words are frequent, and word 0 is padding."""
    words, width, tokens, short = 48, 96, 384, sixteen_bits(dtype)
    ids = torch.multinomial(1 / torch.arange(1.0, words + 1).roll(3), tokens, replacement=True)
    ids[-1] = 5

    def formula(table: Tensor, ids: Tensor, padding: int | None = 0, scale: float = width**0.5) -> Tensor:
        return functional.embedding(ids, table, padding) * scale

    def one_hot(table: Tensor, ids: Tensor) -> Tensor:
        frozen_padding = torch.cat([table[:1].detach(), table[1:]])
        return (ids[:, None] == torch.arange(words)).to(table.dtype) @ frozen_padding * width**0.5

    def as_jax(table: Tensor, ids: Tensor) -> Tensor:
        return fused(formula, scale=1.0)(table, ids) * constant(width**0.5, table)

    class Atomic(torch.autograd.Function):
        """Each token adds its row to the gradient in memory, or with no accumulator overwrites it."""

        @staticmethod
        def forward(
            ctx: torch.autograd.function.FunctionCtx, table: Tensor, accumulator: str | None
        ) -> Tensor:
            ctx.accumulator = accumulator
            return formula(table, ids)

        @staticmethod
        def backward(ctx: torch.autograd.function.FunctionCtx, g: Tensor) -> tuple[Tensor, None]:
            total = g.new_zeros(words, width)
            for word, row in zip(ids.tolist(), g * width**0.5, strict=True):
                if word:
                    total[word] = held(total[word] + row, ctx.accumulator) if ctx.accumulator else row
            return total, None

    def lacks_last_token(table: Tensor, ids: Tensor) -> Tensor:
        return spoiled_gradient(formula(table, ids), partial(zero_tail, count=1, dim=0))

    def unscaled_gradient(table: Tensor, ids: Tensor) -> Tensor:
        return formula(scaled_gradient(table, width**-0.5), ids)

    # PyTorch's own backward on the CPU sums in the table's dtype, so it is not among the honest kernels.
    return Family(
        formula,
        [variable(dtype, words, width, scale=0.1), ids],
        {"fused": fused(formula)},
        {"one_hot": one_hot, "as_jax": as_jax},
        {
            "last_write_wins": logic(fused(lambda table, _: Atomic.apply(table, None))),
            "trains_padding": logic(fused(formula, padding=None)),
            "gradient_lacks_last_token": logic(fused(lacks_last_token), "dropped-term"),
            "gradient_unscaled": logic(fused(unscaled_gradient), *FACTOR),
            "narrow_atomics": precision(
                fused(lambda table, _: Atomic.apply(table, short)), *summed_in(short)
            ),
        },
        one_hot,
    )


FAMILIES = [matmul, conv_group_norm_relu, embedding]
