"""Whole layers, with many roundings between their inputs and their results."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, ZEROS, DType, Family, Kernel, logic, precision
from ..imitation import fused, held, held_in, narrower, scaled_gradient, variable, wide
from .attention import causal, eager_causal, flash


def mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, act: Kernel = functional.silu) -> Tensor:
    return (act(x @ gate) * (x @ up)) @ down


def swiglu_mlp(dtype: DType) -> Family:
    low = narrower(dtype)
    steps = partial(mlp, act=lambda h: h * h.sigmoid())
    return Family(
        mlp,
        [
            variable(dtype, 32, 128),
            variable(dtype, 128, 256, scale=0.09),
            variable(dtype, 128, 256, scale=0.09),
            variable(dtype, 256, 128, scale=0.06),
        ],
        {"fused": fused(mlp)},
        {"eager": mlp, "stepwise": steps},
        {
            "hard_swish": logic(fused(mlp, act=functional.hardswish)),
            "slope_lacks_a_term": logic(fused(mlp, act=lambda h: h * h.sigmoid().detach()), "scaled-step"),
            "one_percent": logic(fused(lambda *xs: 1.01 * mlp(*xs)), *FACTOR),
            "last_unit_dropped": logic(
                fused(lambda x, gate, up, down: mlp(x, gate[:, :-1], up[:, :-1], down[:-1])), "dropped-term"
            ),
            "narrow_operands": precision(fused(lambda *xs: mlp(*(held(x, low) for x in xs))), *held_in(low)),
        },
        steps,
    )


def experts(dtype: DType) -> Family:
    """Each token goes to two of eight. The reference runs every expert, so its shapes are fixed."""
    low = narrower(dtype)

    def formula(x: Tensor, logits: Tensor, w: Tensor) -> Tensor:
        scores, chosen = logits.topk(2)
        every = functional.silu(torch.einsum("td,edh->teh", x, w))
        return (every.gather(1, chosen[..., None].expand(-1, -1, 48)) * scores.softmax(-1)[..., None]).sum(1)

    def routed(
        x: Tensor,
        logits: Tensor,
        w: Tensor,
        renormalise: bool = True,
        capacity: int | None = None,
        slots: int = 2,
    ) -> Tensor:
        chosen = logits.topk(2).indices
        shares = wide(logits).softmax(-1).gather(1, chosen)
        shares = (shares / shares.sum(-1, keepdim=True) if renormalise else shares).to(x.dtype)
        out = x.new_zeros(len(x), 48)
        for expert, weights in enumerate(w):
            tokens, slot = (each[:capacity] for each in torch.where(chosen[:, :slots] == expert))
            out = out.index_add(0, tokens, functional.silu(x[tokens] @ weights) * shares[tokens, slot, None])
        return out

    return Family(
        formula,
        [variable(dtype, 64, 32), variable(dtype, 64, 8), variable(dtype, 8, 32, 48, scale=0.18)],
        {"fused": fused(formula), "grouped": fused(routed)},
        {"eager": formula, "looped": routed},
        {
            "not_renormalised": logic(fused(routed, renormalise=False)),
            "overflow_dropped": logic(fused(routed, capacity=16), "dropped-term"),
            "second_choice_dropped": logic(fused(routed, slots=1), "dropped-term"),
            "routed_scale": logic(fused(lambda *xs: 1.03 * routed(*xs)), *FACTOR),
            "router_gets_no_gradient": logic(
                fused(lambda x, r, w: routed(x, scaled_gradient(r, 0.0), w)), *ZEROS
            ),
            "narrow_weights": precision(fused(lambda x, r, w: routed(x, r, held(w, low))), *held_in(low)),
        },
    )


def decoder(dtype: DType) -> Family:
    def layers(
        x: Tensor,
        gain: Tensor,
        *weights: Tensor,
        attend: Kernel = causal,
        act: Kernel = functional.silu,
        branch: float = 1.0,
    ) -> Tensor:
        for _ in range(4):
            h = functional.rms_norm(x, (128,), gain, 1e-5)
            mixed = attend(*((h @ w).view(1, -1, 2, 64).transpose(1, 2) for w in weights[:3]))
            x = x + mixed.transpose(1, 2).reshape(-1, 128) @ weights[3]
            h = functional.rms_norm(x, (128,), gain, 1e-5)
            x = x + branch * (act(h @ weights[4]) * (h @ weights[5])) @ weights[6]
        return x

    weights = [variable(dtype, 128, width, scale=0.09) for width in (128, 128, 128, 128, 256, 256)]
    return Family(
        layers,
        [
            variable(dtype, 96, 128),
            variable(dtype, 128, scale=0.1, mean=1),
            *weights,
            variable(dtype, 256, 128, scale=0.06),
        ],
        {"fused": fused(layers)},
        {"eager": layers, "with_flash": partial(layers, attend=flash)},
        {
            "sees_one_future_key": logic(partial(layers, attend=partial(flash, reach=1)), "shifted-mask"),
            "attention_scale": logic(partial(layers, attend=partial(flash, scale=72**-0.5)), *CONSTANT),
            "gelu_for_silu": logic(partial(layers, act=functional.gelu)),
            "branch_3_percent": logic(partial(layers, branch=1.03), *CONSTANT),
        },
        partial(layers, attend=eager_causal),
    )


FAMILIES = [swiglu_mlp, experts, decoder]
