"""The running statistics that a normalisation updates in training."""

from .. import ops
from ..value import Value
from .gradients import in_one_dtype
from .recording.steps import Invocation


def updated_statistic(call: Invocation, of_variance: bool, old: Value, x: Value) -> Value:
    if 0 in x.shape:
        return old
    named, (x, wide) = call.named(), in_one_dtype([x, old])
    momentum = float(named["momentum" if "momentum" in named else "exponential_average_factor"])
    given = ops.stop_gradient(x), ops.stop_gradient(wide), momentum, True, call.name == "instance_norm"
    new = ops.running_variance(*given, correction=1) if of_variance else ops.running_mean(*given)
    return new if new.dtype == old.dtype else new.astype(old.dtype)
