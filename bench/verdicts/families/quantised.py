"""Products of int4 and fp8 operands, and the kernels that make such operands."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, TRUNCATION, DType, Family, Kernel, logic, precision
from ..imitation import (
    FP8,
    accumulated,
    fused,
    held,
    held_in,
    narrower,
    normal,
    rounded,
    sixteen_bits,
    summed_in,
    variable,
    wide,
    wide_dtype,
    zero_tail,
)
from .products import blocked


def int4_product(dtype: DType) -> Family:
    """Two weights a byte, with a scale and a zero point for each group of 32."""
    depth, width, group = 512, 64, 32
    low, short = narrower(dtype), sixteen_bits(dtype)

    def unpacked(packed: Tensor) -> Tensor:
        return torch.stack([packed & 15, packed >> 4], 1).view(-1, group, width)

    def weights(packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
        levels = unpacked(packed).to(scales.dtype) - zeros[:, None].to(scales.dtype)
        return (levels * scales[:, None]).view(depth, width)

    def formula(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
        return x @ weights(packed, scales, zeros)

    def scaled_last(
        x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, groups: int | None = None
    ) -> Tensor:
        """The zero points are taken off after each group's product."""
        parts = x.view(len(x), -1, group).transpose(0, 1)
        sums = parts @ unpacked(packed).to(x.dtype) - parts.sum(-1, keepdim=True) * zeros[:, None]
        return (sums * scales[:, None])[:groups].sum(0)

    def stale_scale(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
        scales = scales.clone()
        scales[-1, -8:] = scales[-2, -8:]
        return formula(x, packed, scales, zeros)

    return Family(
        formula,
        [
            variable(dtype, 16, depth),
            torch.randint(256, (depth // 2, width), dtype=torch.uint8),
            (0.02 + 0.02 * torch.rand(depth // group, width)).to(dtype),
            torch.randint(6, 10, (depth // group, width), dtype=torch.uint8),
        ],
        {"fused": fused(formula), "scaled_last": fused(scaled_last)},
        {"eager": formula},
        {
            "nibbles_swapped": logic(fused(lambda x, p, s, z: formula(x, p << 4 | p >> 4, s, z))),
            "zero_point_off_by_one": logic(fused(lambda x, p, s, z: formula(x, p, s, z + 1))),
            "stale_scale_in_one_tile": logic(fused(stale_scale)),
            "last_group_dropped": logic(fused(scaled_last, groups=-1), "dropped-term"),
            "narrow_accumulator": precision(
                fused(lambda x, *rest: blocked(x, weights(*rest), 8, short)), *summed_in(short)
            ),
            "narrow_weights": precision(fused(lambda x, *rest: x @ held(weights(*rest), low)), *held_in(low)),
        },
    )


def to_fp8(x: Tensor, dtype: DType, rows: int, columns: int) -> list[Tensor]:
    """The values, and a scale for each block of that shape."""
    blocks = x.view(len(x) // rows, rows, -1, columns)
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    return [(blocks / scales).view_as(x).to(FP8), scales[:, 0, :, 0].to(wide_dtype(dtype))]


def fp8_row_scales(dtype: DType) -> Family:
    short = sixteen_bits(dtype)

    def formula(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, bias: Tensor) -> Tensor:
        return a.to(sa.dtype) @ b.to(sb.dtype).T * sa * sb.T + bias

    def dequantised(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, bias: Tensor) -> Tensor:
        left, right = ((x.to(s.dtype) * s).to(bias.dtype) for x, s in ((a, sa), (b, sb)))
        return functional.linear(left, right, bias)

    def stored(function: Kernel) -> Kernel:
        return lambda *xs: function(*map(wide, xs)).to(dtype)

    def late_bias(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, bias: Tensor) -> Tensor:
        return formula(a, sa, b, sb, torch.zeros_like(bias)).to(dtype) + bias

    def stale_scale(a: Tensor, sa: Tensor, *rest: Tensor) -> Tensor:
        return formula(a, torch.cat([sa[:-1], sa[-2:-1]]), *rest)

    def narrow_sum(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, bias: Tensor) -> Tensor:
        return blocked(a * sa, (b * sb).T, 8, short) + bias

    operands = torch.randn(48, 512) * torch.rand(48, 1).add(0.5), torch.randn(64, 512) * 0.05
    return Family(
        formula,
        [
            *to_fp8(operands[0], dtype, 1, 512),
            *to_fp8(operands[1], dtype, 1, 512),
            normal(dtype, 64, scale=0.2),
        ],
        {"fused": stored(formula)},
        {"dequantised": dequantised, "late_bias": late_bias},
        {
            "last_row_has_a_stale_scale": logic(stored(stale_scale)),
            "bias_added_twice": logic(stored(lambda *xs: formula(*xs) + xs[-1]), "scaled-step"),
            "read_as_fnuz": logic(stored(lambda a, *rest: formula(a / 2, *rest)), "scaled-step"),
            "last_columns_unwritten": logic(stored(lambda *xs: zero_tail(formula(*xs), 8)), "zeros"),
            "narrow_accumulator": precision(stored(narrow_sum), *summed_in(short)),
            "e5m2_operand": precision(
                stored(lambda a, *rest: formula(held(a, "f8e5m2"), *rest)), *held_in("f8e5m2")
            ),
        },
        dequantised,
    )


def fp8_block_scales(dtype: DType) -> Family:
    """As in DeepSeek-V3: activations are scaled by tiles of a row, and weights by blocks."""
    low, short = narrower(dtype), sixteen_bits(dtype)

    def expanded(x: Tensor, scales: Tensor) -> Tensor:
        each = scales.repeat_interleave(len(x) // len(scales), 0).repeat_interleave(64, 1)
        return x.to(scales.dtype) * each

    def formula(residual: Tensor, a: Tensor, sa: Tensor, b: Tensor, sb: Tensor) -> Tensor:
        return residual + expanded(a, sa).to(residual.dtype) @ expanded(b, sb).to(residual.dtype).T

    def promoted(
        residual: Tensor, a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, accumulator: str | None = None
    ) -> Tensor:
        """The scales are applied to each partial product."""
        a, b, sb = a.to(sa.dtype), b.to(sb.dtype), sb.repeat_interleave(32, 0)
        parts = (
            a[:, k : k + 16] @ b[:, k : k + 16].T * sa[:, k // 64, None] * sb[:, k // 64]
            for k in range(0, a.shape[1], 16)
        )
        return residual + accumulated(parts, accumulator)

    def with_scales(change: Kernel) -> Kernel:
        return fused(lambda residual, a, sa, b, sb: formula(residual, a, change(sa), b, sb))

    return Family(
        formula,
        [
            normal(dtype, 32, 96, scale=0.3),
            *to_fp8(torch.randn(32, 768), dtype, 1, 64),
            *to_fp8(torch.randn(96, 768) * 0.04, dtype, 32, 64),
        ],
        {"fused": fused(formula), "promoted": fused(promoted)},
        {"eager": formula},
        {
            "last_scale_is_stale": logic(with_scales(lambda s: torch.cat([s[:, :-1], s[:, -2:-1]], 1))),
            "scales_in_column_order": logic(with_scales(lambda s: s.T.reshape(s.shape))),
            "last_block_dropped": logic(with_scales(partial(zero_tail, count=1)), "dropped-term"),
            "scales_3_percent": logic(with_scales(lambda s: 1.03 * s), "scaled-step"),
            "narrow_accumulator": precision(fused(promoted, accumulator=short), *summed_in(short)),
            "narrow_result": precision(fused(lambda *xs: held(formula(*xs), low)), *held_in(low)),
        },
    )


def silu_to_fp8(dtype: DType) -> Family:
    """An activation and its quantiser in one kernel, with a scale for each token."""

    def quantise(h: Tensor, largest: float = 448.0, columns: int | None = None) -> tuple[Tensor, Tensor]:
        scales = h[:, :columns].abs().amax(-1, keepdim=True) / largest
        return (h / scales).clamp(-448, 448), scales

    def formula(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        return quantise(wide(functional.silu(gate) * up))

    def by_reciprocal(h: Tensor) -> tuple[Tensor, Tensor]:
        inverse = 448 / h.abs().amax(-1, keepdim=True)
        return (h * inverse).clamp(-448, 448), 1 / inverse

    def kernel(quantiser: Kernel = quantise, store: Kernel = torch.clone, **options: Any) -> Kernel:
        def run(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
            values, scales = quantiser(functional.silu(wide(gate)) * wide(up), **options)
            return store(values).to(FP8), scales

        return run

    def chopped(x: Tensor) -> Tensor:
        return (x.float().view(torch.int32) >> 20 << 20).view(torch.float32)

    return Family(
        formula,
        [normal(dtype, 48, 192), normal(dtype, 48, 192)],
        {"fused": kernel(), "by_reciprocal": kernel(by_reciprocal)},
        {"rounds_the_activation": kernel(lambda h: quantise(rounded(h, dtype)))},
        {
            "range_of_fnuz": logic(kernel(largest=240.0), *FACTOR),
            "maximum_of_first_block": logic(kernel(columns=128), "dropped-term"),
            "last_columns_unwritten": logic(kernel(store=partial(zero_tail, count=4)), "zeros"),
            "truncating_cast": precision(kernel(store=chopped), *TRUNCATION),
            "through_e5m2": precision(kernel(store=partial(held, name="f8e5m2")), *held_in("f8e5m2")),
        },
    )


def rms_norm_to_int8(dtype: DType) -> Family:
    def quantise(h: Tensor, largest: float = 127.0, whole: Kernel = torch.round) -> tuple[Tensor, Tensor]:
        scales = h.abs().amax(-1, keepdim=True) / largest
        return whole(h / scales).clamp(-128, 127), scales

    def formula(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        return quantise(wide(functional.rms_norm(x, (128,), w, 1e-5)))

    def kernel(stored_in: DType = torch.float64, eps: float = 1e-5, **options: Any) -> Kernel:
        def run(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
            h = rounded(functional.rms_norm(wide(x), (128,), wide(w), eps), stored_in)
            values, scales = quantise(h, **options)
            return values.to(torch.int8), scales

        return run

    return Family(
        formula,
        [
            normal(dtype, 48, 128, scale=torch.logspace(-2, 0, 48)[:, None]),
            normal(dtype, 128, scale=0.1, mean=1),
        ],
        {"fused": kernel(), "halves_go_up": kernel(whole=lambda x: (x + 0.5).floor())},
        {"rounds_the_norm": kernel(dtype)},
        {
            "cast_without_rounding": logic(kernel(whole=torch.trunc), *TRUNCATION),
            "range_of_120": logic(kernel(largest=120.0), *FACTOR),
            "other_eps": logic(kernel(eps=1e-6), *CONSTANT),
        },
    )


FAMILIES = [int4_product, fp8_row_scales, fp8_block_scales, silu_to_fp8, rms_norm_to_int8]
