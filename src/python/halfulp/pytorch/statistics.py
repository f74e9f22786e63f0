"""The running statistics that a normalisation updates in training."""

import math
from typing import Any

from .. import ops
from ..recipe import Recipe
from ..value import Value
from .gradients import in_one_dtype
from .recording.steps import Invocation


def _updated(old: Value, x: Value, momentum: float, of_variance: int, per_instance: int) -> Value:
    rows = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    axes = [2] if per_instance else [0, 2]
    found = ops.variance(rows, axes, True, correction=1) if of_variance else rows.mean(axes, True)
    return (1 - momentum) * old + momentum * found.mean([0, 2])


_RUNNING_STATISTIC = Recipe("running_statistic", _updated, [False, False])


def updated_statistic(call: Invocation, of_variance: bool, old: Value, x: Value) -> Value:
    if 0 in x.shape:
        return old
    named = call.named()
    attributes: dict[str, Any] = {
        "momentum": float(named["momentum" if "momentum" in named else "exponential_average_factor"]),
        "of_variance": int(of_variance),
        "per_instance": int(call.name == "instance_norm"),
    }
    new = _RUNNING_STATISTIC(*in_one_dtype([old, x]), **attributes)
    return new if new.dtype == old.dtype else new.astype(old.dtype)
