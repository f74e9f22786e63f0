"""The causal convolution and the scan of a state-space layer."""

import torch
from torch import Tensor
from torch.nn import functional

from ..family import FACTOR, DType, Family, Kernel, logic, precision
from ..imitation import fused, held, held_in, narrower, scaled_gradient, summed_in, variable


def causal_conv(dtype: DType) -> Family:
    channels, tokens, low = 32, 80, narrower(dtype)

    def formula(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return functional.silu(
            functional.conv1d(x, w[:, None], bias, padding=3, groups=channels)[..., :tokens]
        )

    def steps(x: Tensor, w: Tensor, bias: Tensor, padding: str = "constant", first: int = 0) -> Tensor:
        padded, y = functional.pad(x, (3, 0), padding), bias[:, None]
        for tap in range(first, 4):
            y = y + w[:, tap, None] * padded[..., tap : tap + x.shape[-1]]
        return y * y.sigmoid()

    def forgets(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return torch.cat([steps(chunk, w, bias) for chunk in x.split(64, -1)], -1)

    return Family(
        formula,
        [
            variable(dtype, 2, channels, tokens),
            variable(dtype, channels, 4, scale=0.5),
            variable(dtype, channels, scale=0.3),
        ],
        {"fused": fused(formula), "by_taps": fused(steps)},
        {"eager": formula, "stepwise": steps},
        {
            "second_chunk_starts_empty": logic(fused(forgets), "dropped-term"),
            "wraps_around": logic(fused(steps, padding="circular")),
            "oldest_tap_dropped": logic(fused(steps, first=1), "dropped-term", "scaled-step"),
            "no_bias": logic(fused(lambda x, w, bias: formula(x, w, 0 * bias)), "scaled-step"),
            "dbias_averaged": logic(
                fused(lambda x, w, bias: formula(x, w, scaled_gradient(bias, 0.5))), *FACTOR
            ),
            "narrow_input": precision(fused(lambda x, *rest: formula(held(x, low), *rest)), *held_in(low)),
        },
        steps,
    )


def gated_scan(dtype: DType) -> Family:
    """h[t] = exp(rate[t]) h[t - 1] + x[t]."""
    low = narrower(dtype)

    def formula(x: Tensor, rates: Tensor, carried: Kernel = lambda h, t: h) -> Tensor:
        decays, states = rates.exp().unbind(), [x[0]]
        for t in range(1, len(x)):
            states.append(decays[t] * carried(states[-1], t) + x[t])
        return torch.stack(states)

    def by_logarithms(x: Tensor, rates: Tensor) -> Tensor:
        logs = rates.cumsum(0)
        return logs.exp() * (x * (-logs).exp()).cumsum(0)

    def by_doubling(x: Tensor, rates: Tensor) -> Tensor:
        decays = rates.exp()
        for gap in (1, 2, 4, 8, 16):
            x = torch.cat([x[:gap], decays[gap:] * x[:-gap] + x[gap:]])
            decays = torch.cat([decays[:gap], decays[gap:] * decays[:-gap]])
        return x

    rates = (-0.02 - 0.2 * torch.rand(24, 128)).to(dtype).requires_grad_()
    return Family(
        formula,
        [variable(dtype, 24, 128), rates],
        {"fused": fused(formula), "by_logarithms": fused(by_logarithms)},
        {"eager": formula, "by_doubling": by_doubling},
        {
            "carry_lost": logic(
                fused(formula, carried=lambda h, t: h * (t != 16)), "scaled-step", "dropped-term"
            ),
            "gradient_stops_at_chunk": logic(
                fused(formula, carried=lambda h, t: h.detach() if t == 16 else h),
                "scaled-step",
                "dropped-term",
            ),
            "decay_lags": logic(fused(lambda x, rates: formula(x, rates.roll(1, 0)))),
            "decay_in_base_two": logic(fused(lambda x, rates: formula(x, rates * 0.693147)), "scaled-step"),
            "narrow_state": precision(
                fused(formula, carried=lambda h, t: held(h, low)), *held_in(low), *summed_in(low)
            ),
        },
    )


FAMILIES = [causal_conv, gated_scan]
