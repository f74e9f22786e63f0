"""Losses over a vocabulary."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..family import CONSTANT, FACTOR, DType, Family, logic, precision
from ..imitation import (
    accumulated,
    fused,
    held,
    held_in,
    narrower,
    normal,
    scaled_gradient,
    sixteen_bits,
    summed_in,
    variable,
    wide,
)


def linear_cross_entropy(dtype: DType) -> Family:
    labels, low = torch.randint(512, (96,)), narrower(dtype)
    labels[::32] = -100

    def formula(x: Tensor, w: Tensor, y: Tensor, **options: Any) -> Tensor:
        return functional.cross_entropy(x @ w, y, **options)

    def steps(x: Tensor, w: Tensor, y: Tensor) -> Tensor:
        logits = x @ w
        losses = logits.logsumexp(-1) - logits.gather(1, y.clamp(min=0)[:, None])[:, 0]
        return (losses * (y >= 0)).sum() / (y >= 0).sum()

    return Family(
        formula,
        [variable(dtype, 96, 64), variable(dtype, 64, 512, scale=0.2), labels],
        {"fused": fused(formula)},
        {"upcast": lambda x, w, y: functional.cross_entropy(wide(x @ w), y).to(x.dtype)},
        {
            "counts_ignored_tokens": logic(
                fused(lambda x, w, y: formula(x, w, y, reduction="sum") / len(y)), *FACTOR
            ),
            "smooths_labels": logic(fused(formula, label_smoothing=0.02), "scaled-step"),
            "gradient_2_percent": logic(fused(lambda *xs: scaled_gradient(formula(*xs), 1.02)), *FACTOR),
            "narrow_logits": precision(
                fused(lambda x, w, y: functional.cross_entropy(held(x @ w, low), y)), *held_in(low)
            ),
        },
        steps,
    )


def token_cross_entropy(dtype: DType) -> Family:
    """A loss in f32 for each token, with PaLM's penalty on the log-sum-exp."""
    short = sixteen_bits(dtype)

    def formula(logits: Tensor, y: Tensor) -> Tensor:
        logits = wide(logits)
        return functional.cross_entropy(logits, y, reduction="none") + 0.01 * logits.logsumexp(-1).square()

    def kernel(
        logits: Tensor,
        y: Tensor,
        words: int = 500,
        penalty: float = 0.01,
        slope: float = 1.0,
        accumulator: str | None = None,
    ) -> Tensor:
        logits = wide(logits)
        top = logits.amax(-1).detach()
        terms = (logits[:, :words] - top[:, None]).exp().split(4, -1)
        log_sum = top + accumulated((each.sum(-1) for each in terms), accumulator).log()
        return (
            log_sum - logits.gather(1, y[:, None])[:, 0] + penalty * scaled_gradient(log_sum, slope).square()
        )

    def variant(**options: Any) -> Any:
        return lambda *xs: kernel(*xs, **options)

    def steps(logits: Tensor, y: Tensor) -> Tensor:
        log_sum = wide(logits).logsumexp(-1)
        return log_sum - logits.gather(1, y[:, None])[:, 0] + 0.01 * log_sum * log_sum

    return Family(
        formula,
        [variable(dtype, 32, 500, scale=2), torch.randint(500, (32,))],
        {"fused": formula, "in_blocks": kernel},
        {},
        {
            "last_block_unread": logic(variant(words=496), "dropped-term"),
            "penalty_doubled": logic(variant(penalty=0.02), *CONSTANT),
            "gradient_lacks_penalty": logic(variant(slope=0.0), *CONSTANT),
            "one_label_shifted": logic(
                lambda logits, y: kernel(logits, torch.cat([y[:-1], (y[-1:] + 1) % 500]))
            ),
            "narrow_accumulator": precision(variant(accumulator=short), *summed_in(short)),
        },
        steps,
    )


def distillation(dtype: DType) -> Family:
    """The Kullback-Leibler divergence of a student from a teacher, at a temperature."""
    low = narrower(dtype)

    def formula(student: Tensor, teacher: Tensor, heat: float = 1.5) -> Tensor:
        logs = ((x / heat).log_softmax(-1) for x in (student, teacher))
        return functional.kl_div(*logs, reduction="batchmean", log_target=True) * 1.5**2

    def steps(student: Tensor, teacher: Tensor, rows: int = 32) -> Tensor:
        p, log_p, log_q = (
            (teacher / 1.5).softmax(-1),
            *((x / 1.5).log_softmax(-1) for x in (teacher, student)),
        )
        return (p * (log_p - log_q)).sum(-1)[:rows].sum() / 32 * 1.5**2

    return Family(
        formula,
        [variable(dtype, 32, 256, scale=2), normal(dtype, 32, 256, scale=2)],
        {"fused": fused(formula), "by_rows": fused(steps)},
        {"eager": formula, "stepwise": steps},
        {
            "reversed": logic(fused(lambda student, teacher: formula(teacher, student))),
            "other_temperature": logic(fused(formula, heat=1.6), *CONSTANT),
            "last_row_dropped": logic(fused(steps, rows=31), "dropped-term"),
            "gradient_lacks_temperature": logic(
                fused(lambda s, t: formula(scaled_gradient(s, 1.5), t)), *FACTOR
            ),
            "narrow_teacher": precision(fused(lambda s, t: formula(s, held(t, low))), *held_in(low)),
        },
        steps,
    )


FAMILIES = [linear_cross_entropy, token_cross_entropy, distillation]
