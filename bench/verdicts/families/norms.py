"""Normalisations of rows."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, DType, Family, Kernel, logic, precision
from ..imitation import (
    accumulated,
    fused,
    held,
    held_in,
    narrower,
    scaled_gradient,
    sixteen_bits,
    summed_in,
    variable,
    wide,
)


def rms_norm(dtype: DType) -> Family:
    low, short = narrower(dtype), sixteen_bits(dtype)

    def formula(x: Tensor, w: Tensor, eps: float = 1e-5) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], w, eps)

    def scale(x: Tensor) -> Tensor:
        return torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)

    def llama(x: Tensor, w: Tensor) -> Tensor:
        return w * (wide(x) * scale(wide(x))).to(x.dtype)

    def from_squares(x: Tensor, w: Tensor, columns: int = 128, accumulator: str | None = None) -> Tensor:
        return (
            w * x * torch.rsqrt(accumulated(x[:, :columns].square().split(1, -1), accumulator) / 128 + 1e-5)
        )

    return Family(
        formula,
        [variable(dtype, 64, 128, scale=0.03), variable(dtype, 128, scale=0.1, mean=1)],
        {"fused": fused(formula)},
        {"eager": formula, "llama": llama},
        {
            "eps_outside_root": logic(
                fused(lambda x, w: w * x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-5)), *CONSTANT
            ),
            "other_eps": logic(fused(formula, eps=1e-4), *CONSTANT),
            "last_column_unread": logic(fused(from_squares, columns=127), "dropped-term"),
            "dx_lacks_projection": logic(fused(lambda x, w: w * x * scale(x).detach()), "scaled-step"),
            "dw_lacks_last_row": logic(
                fused(lambda x, w: torch.cat([w.expand(63, -1), w.detach()[None]]) * x * scale(x)),
                "dropped-term",
            ),
            "narrow_accumulator": precision(fused(from_squares, accumulator=short), *summed_in(short)),
            "narrow_before_weight": precision(fused(lambda x, w: w * held(x * scale(x), low)), *held_in(low)),
        },
        llama,
    )


def normalised(x: Tensor, eps: float = 1e-5, correction: int = 0) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True)
    if correction:
        variance = variance * x.shape[-1] / (x.shape[-1] - correction)
    return centred * torch.rsqrt(variance + eps)


def normalised_in_one_pass(x: Tensor) -> Tensor:
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt((x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0) + 1e-5)


class AddAndNorm(torch.autograd.Function):
    """Its backward pass reads the sum as it was stored, with the mean and the deviation in f32."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, residual: Tensor, w: Tensor, b: Tensor, fault: str
    ) -> tuple[Tensor, Tensor]:
        h = wide(x) + wide(residual)
        mean, scale = h.mean(-1, keepdim=True), torch.rsqrt(h.var(-1, correction=0, keepdim=True) + 1e-5)
        ctx.fault, ctx.kept = fault, (h.to(x.dtype), mean, scale, wide(w))
        return ((h - mean) * scale * wide(w) + wide(b)).to(x.dtype), h.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dh: Tensor) -> tuple[Tensor | None, ...]:
        h, mean, scale, w = ctx.kept
        unit, g = (wide(h) - mean) * scale, wide(dy) * w
        dx = g - unit * (g * unit).mean(-1, keepdim=True)
        dx = scale * (dx if ctx.fault == "no mean" else dx - g.mean(-1, keepdim=True))
        dx = dx if ctx.fault == "no residual" else dx + wide(dh)
        db = wide(dy)[: -1 if ctx.fault == "short db" else None].sum(0)
        return *(each.to(h.dtype) for each in (dx, dx, (wide(dy) * unit).sum(0), db)), None


def layer_norm_with_residual(dtype: DType) -> Family:
    width, low, sizes = 96, narrower(dtype), torch.logspace(-1.7, 0.5, 48)[:, None]

    def formula(x: Tensor, residual: Tensor, w: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        h = x + residual
        return functional.layer_norm(h, (width,), w, b), h

    def steps(
        x: Tensor, residual: Tensor, w: Tensor, b: Tensor, norm: Kernel = normalised, **options: Any
    ) -> tuple[Tensor, Tensor]:
        h = x + residual
        return norm(h, **options) * w + b, h

    def padding_in_variance(h: Tensor) -> Tensor:
        """The lanes past the row are not masked again after the mean is taken off."""
        centred = functional.pad(h, (0, 32)) - h.mean(-1, keepdim=True)
        return centred[:, :width] * torch.rsqrt(centred.square().sum(-1, keepdim=True) / width + 1e-5)

    def stored_sum(fault: str = "") -> Kernel:
        return lambda *xs: AddAndNorm.apply(*xs, fault)

    return Family(
        formula,
        [
            variable(dtype, 48, width, scale=sizes),
            variable(dtype, 48, width, scale=sizes),
            variable(dtype, width, scale=0.1, mean=1),
            variable(dtype, width, scale=0.3),
        ],
        {"fused": fused(formula), "one_pass_in_f32": fused(steps, norm=normalised_in_one_pass)},
        {"eager": formula, "stepwise": steps, "stored_sum": stored_sum()},
        {
            "unbiased_variance": logic(fused(steps, correction=1), "unbiased-variance", *CONSTANT),
            "other_eps": logic(fused(steps, eps=1e-4), *CONSTANT),
            "padding_in_variance": logic(fused(steps, norm=padding_in_variance)),
            "dx_lacks_mean": logic(stored_sum("no mean"), "scaled-step"),
            "dx_lacks_residual": logic(stored_sum("no residual"), "scaled-step"),
            "db_lacks_last_row": logic(stored_sum("short db"), "dropped-term"),
            "narrow_sum": precision(fused(steps, norm=lambda h: normalised(held(h, low))), *held_in(low)),
        },
        steps,
    )


def offset_layer_norm(dtype: DType) -> Family:
    """Rows whose mean is several deviations from zero, with no weights."""

    def formula(x: Tensor) -> Tensor:
        return functional.layer_norm(x, (64,))

    return Family(
        formula,
        [variable(dtype, 64, 64, mean=6 if dtype.itemsize == 2 else 100)],
        {"fused": fused(formula)},
        {"eager": formula, "stepwise": normalised},
        {
            "unbiased_variance": logic(fused(normalised, correction=1), "unbiased-variance", *FACTOR),
            "dx_5_percent": logic(fused(lambda x: formula(scaled_gradient(x, 1.05))), *FACTOR),
            "one_pass_variance": precision(normalised_in_one_pass, "one-pass-variance"),
        },
        normalised,
    )


FAMILIES = [rms_norm, layer_norm_with_residual, offset_layer_norm]
