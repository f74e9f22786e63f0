"""Kernels that work on each element or each row alone."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, TRUNCATION, DType, Family, Kernel, logic, precision
from ..imitation import (
    accumulated,
    constant,
    fused,
    held,
    held_in,
    narrower,
    normal,
    scaled_gradient,
    sixteen_bits,
    summed_in,
    truncated,
    variable,
    wide,
    wide_dtype,
    with_values,
    zero_tail,
)


def rope(dtype: DType) -> Family:
    low, short = narrower(dtype), sixteen_bits(dtype)
    angles = torch.arange(100.0, 148)[:, None] * 10000.0 ** -(torch.arange(32) / 32)

    def formula(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        cos, sin = (torch.cat([table, table], -1).to(x.dtype) for table in (cos, sin))
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    def as_complex(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
        return torch.cat([turned.real, turned.imag], -1)

    def interleaved(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        turned = formula(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)
        return torch.stack(turned.chunk(2, -1), -1).flatten(-2)

    def with_tables(change: Kernel) -> Kernel:
        return fused(lambda x, cos, sin: formula(x, change(cos), change(sin)))

    return Family(
        formula,
        [variable(dtype, 3, 48, 64), angles.cos().to(wide_dtype(dtype)), angles.sin().to(wide_dtype(dtype))],
        {"fused": fused(formula), "as_complex": fused(as_complex)},
        {"eager": formula, "stored_tables": with_tables(lambda table: table.to(dtype))},
        {
            "interleaved": logic(fused(interleaved)),
            "last_position_repeated": logic(with_tables(lambda table: torch.cat([table[:-1], table[-2:-1]]))),
            "backward_turns_forward": logic(
                fused(lambda x, cos, sin: with_values(formula(x, cos, -sin), formula(x, cos, sin))),
                "scaled-step",
            ),
            "tables_2_percent": logic(with_tables(lambda table: 1.02 * table), *FACTOR),
            "narrow_tables": precision(with_tables(partial(held, name=low)), *held_in(low)),
            "truncating_store": precision(
                fused(lambda *xs: truncated(formula(*xs), short)),
                *TRUNCATION,
                *(held_in(short) if dtype.itemsize > 2 else ()),
            ),
        },
    )


def geglu(dtype: DType) -> Family:
    low = narrower(dtype)

    def formula(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
        return functional.gelu(gate, approximate=approximate) * up

    def steps(gate: Tensor, up: Tensor, root: float = 0.5**0.5) -> Tensor:
        return 0.5 * gate * (1 + torch.erf(gate * root)) * up

    def as_jax(gate: Tensor, up: Tensor) -> Tensor:
        return 0.5 * gate * torch.erfc(-gate * constant(0.5**0.5, gate)) * up

    def frozen_gate(gate: Tensor, up: Tensor) -> Tensor:
        return gate * torch.special.ndtr(gate).detach() * up

    return Family(
        formula,
        [variable(dtype, 40, 200, scale=1.5), variable(dtype, 40, 200)],
        {"fused": fused(formula)},
        {"eager": formula, "stepwise": steps, "as_jax": as_jax},
        {
            "tanh_form": logic(fused(formula, approximate="tanh"), "tanh-gelu"),
            "sigmoid_form": logic(fused(lambda gate, up: gate * torch.sigmoid(1.702 * gate) * up)),
            "other_root": logic(fused(steps, root=(2 / math.pi) ** 0.5), *CONSTANT),
            "slope_lacks_a_term": logic(fused(frozen_gate), "scaled-step"),
            "last_columns_unwritten": logic(fused(lambda *xs: zero_tail(formula(*xs), 8)), "zeros"),
            "dup_3_percent": logic(fused(lambda gate, up: formula(gate, scaled_gradient(up, 1.03))), *FACTOR),
            "narrow_activation": precision(
                fused(lambda gate, up: held(functional.gelu(gate), low) * up), *held_in(low)
            ),
        },
        steps,
    )


def softmax(dtype: DType) -> Family:
    low, short, scale = narrower(dtype), sixteen_bits(dtype), 0.3

    def formula(x: Tensor, scale: float = scale) -> Tensor:
        return (x * scale).softmax(-1)

    def steps(x: Tensor, total: Kernel = lambda e: e.sum(-1, keepdim=True)) -> Tensor:
        scores = x * scale
        e = (scores - scores.amax(-1, keepdim=True).detach()).exp()
        return e / total(e)

    def base_two(x: Tensor) -> Tensor:
        e = torch.exp2((x - x.amax(-1, keepdim=True).detach()) * (scale * math.log2(math.e)))
        return e * e.sum(-1, keepdim=True).reciprocal()

    return Family(
        formula,
        [variable(dtype, 40, 200, scale=4)],
        {"fused": fused(formula), "base_two": fused(base_two)},
        {"eager": formula, "stepwise": steps, "as_jax": lambda x: formula(x, constant(scale, x))},
        {
            "padding_counts_as_zero": logic(fused(lambda x: formula(functional.pad(x, (0, 56)))[:, :200])),
            "sum_lacks_last_column": logic(
                fused(steps, total=lambda e: e[:, :-1].sum(-1, keepdim=True)), "dropped-term"
            ),
            "temperature_3_percent": logic(fused(formula, scale=1.03 * scale), *CONSTANT),
            "backward_lacks_row_sum": logic(
                fused(steps, total=lambda e: e.sum(-1, keepdim=True).detach()), "scaled-step"
            ),
            "narrow_accumulator": precision(
                fused(steps, total=lambda e: accumulated(e.split(1, -1), short)), *summed_in(short)
            ),
            "narrow_scores": precision(fused(lambda x: formula(held(x, low))), *held_in(low)),
        },
        steps,
    )


def adam_step(dtype: DType) -> Family:
    """AdamW, with its moments in f32."""
    rate, first, second, eps, low = 0.01, 0.9, 0.95, 1e-3, narrower(dtype)

    def formula(
        p: Tensor,
        g: Tensor,
        m: Tensor,
        v: Tensor,
        step: int = 3,
        decay: float = 1.0,
        second: float = second,
        root: Kernel = lambda v: v.sqrt() + eps,
    ) -> tuple[Tensor, Tensor, Tensor]:
        g = g.to(m.dtype)
        m, v = first * m + (1 - first) * g, second * v + (1 - second) * g * g
        update = m / (1 - first**step) / root(v / (1 - second**step))
        return p * (1 - rate * decay) - (rate * update).to(p.dtype), m, v

    def folded(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The corrections go into the rate and eps, and the averages are interpolations."""
        m, v, correction = m.lerp(g, 1 - first), v.lerp(g * g, 1 - second), (1 - second**3) ** 0.5
        return p - rate * p - rate * correction / (1 - first**3) * m / (v.sqrt() + eps * correction), m, v

    def kernel(function: Kernel = formula, **options: Any) -> Kernel:
        def run(*xs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            p, m, v = function(*map(wide, xs), **options)
            return p.to(dtype), m, v

        return run

    state = wide_dtype(dtype)
    return Family(
        formula,
        [
            normal(dtype, 48, 100, scale=0.02),
            normal(dtype, 48, 100, scale=0.1),
            normal(state, 48, 100, scale=0.02),
            (0.002 * torch.rand(48, 100)).to(state),
        ],
        {"fused": kernel(), "folded": kernel(folded)},
        {"eager": formula},
        {
            "step_off_by_one": logic(kernel(step=2), *CONSTANT),
            "no_weight_decay": logic(kernel(decay=0.0), *CONSTANT),
            "other_beta": logic(kernel(second=0.999), *CONSTANT),
            "eps_inside_root": logic(kernel(root=lambda v: (v + eps).sqrt())),
            "narrow_gradient": precision(
                kernel(lambda p, g, m, v: formula(p, held(g, low), m, v)), *held_in(low)
            ),
        },
    )


FAMILIES = [rope, geglu, softmax, adam_step]
