"""ATen's losses."""

from typing import Any

import numpy as np

from .. import ops
from ..arrays import is_floating
from ..value import Value
from .call import REDUCTIONS, Call, Optional, flat, rule, rules, with_axis


def _reduced(losses: Value, reduction: int) -> Value:
    return losses if REDUCTIONS[reduction] == "none" else getattr(ops, REDUCTIONS[reduction])(losses)


@rule("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    x: Value,
    target: Value,
    weight: Optional = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Any:
    if label_smoothing != 0:
        return NotImplemented
    if is_floating(target.dtype):
        weight = weight if weight is None else call.promoted(weight)
        return ops.cross_entropy(call.promoted(x), call.promoted(target), REDUCTIONS[reduction], None, weight)
    return ops.cross_entropy(x, _classes(x, target), REDUCTIONS[reduction], ignore_index, weight)


def _classes(x: Value, target: Value) -> Value:
    """The one class of a vector of scores may come as a vector too."""
    return target.reshape(()) if x.ndim == 1 else target


@rule("nll_loss", "nll_loss_nd", "nll_loss2d", "nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(
    call: Call, x: Value, target: Value, weight: Optional = None, reduction: int = 1, ignore_index: int = -100
) -> Value:
    return ops.nll_loss(x, _classes(x, target), REDUCTIONS[reduction], ignore_index, weight)


def _distance(function: Any, call: Call, x: Value, target: Value, reduction: int = 1) -> Any:
    return function(call.promoted(x), call.promoted(target), REDUCTIONS[reduction])


# `binary_cross_entropy` is left to PyTorch's decomposition and formulas. It clamps the logarithms at -100 and
# the slope at 1e12, which the built-in of that name does not.
rules(_distance, {"mse_loss": ops.mse_loss, "l1_loss": ops.l1_loss})


@rule("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    call: Call,
    x: Value,
    target: Value,
    weight: Optional = None,
    pos_weight: Optional = None,
    reduction: int = 1,
) -> Value:
    def loss(x: Value, target: Value, *weights: Optional) -> Value:
        return ops.binary_cross_entropy_with_logits(x, target, REDUCTIONS[reduction], *weights)

    return call.in_widest(loss, x, target, weight, pos_weight)


@rule("soft_margin_loss")
def _soft_margin_loss(call: Call, x: Value, target: Value, reduction: int = 1) -> Value:
    return _reduced(ops.softplus(-x * call.promoted(target)), reduction)


def _rows(x: Value) -> Value:
    return x if x.ndim == 2 else with_axis(x)[None]


@rule("multi_margin_loss")
def _multi_margin_loss(
    call: Call,
    x: Value,
    target: Value,
    p: float = 1,
    margin: float = 1,
    weight: Optional = None,
    reduction: int = 1,
) -> Value:
    x, target = _rows(x), flat(target)[:, None]
    shortfall = ops.relu(margin - ops.gather_elements(x, target, 1) + x)
    terms = ops.where(ops.iota(x, x.shape[1]) == target, 0, shortfall if p == 1 else shortfall * shortfall)
    return _reduced(
        (terms if weight is None else terms * ops.gather(flat(weight), target)).mean(1), reduction
    )


@rule("multilabel_margin_loss", "multilabel_margin_loss_forward")
def _multilabel_margin_loss(call: Call, x: Value, target: Value, reduction: int = 1) -> Value:
    """A row's labels end at its first negative one."""
    x, target = _rows(x), _rows(target)
    counts = ops.cumsum(ops.cast(target < 0, np.int64), 1) == 0
    labels = ops.where(counts, target, 0)
    is_label = ops.scatter_add(ops.zeros_like(labels), labels, ops.cast(counts, labels.dtype), 1) > 0
    shortfall = ops.relu(1 - ops.gather_elements(x, labels, 1)[:, :, None] + x[:, None])
    terms = ops.where(counts[:, :, None] & ~is_label[:, None], shortfall, 0)
    return _reduced(terms.sum((1, 2)) / x.shape[1], reduction)
