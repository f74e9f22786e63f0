"""What the given inputs show of a kernel's domain. It may rely on anything that they have in common."""

import numpy as np

from ...arrays import Array, is_floating
from ...backends.walk import ancestors
from ..trial import Trial, digits
from .bench import wide


def ignored(trial: Trial) -> list[str]:
    """The arguments that the reference does not read: room for results, or something precomputed."""
    network = trial.network
    outputs = [network.node(name).number for name in network.output_names]
    read = {each.number for each in ancestors(network, outputs)}
    inputs = {own for own in network.input_names if network.node(own).number not in read}
    return [name for name, own in trial.names.items() if own in inputs.difference(trial.reference.routed_by)]


def obstacle(trial: Trial) -> str:
    """Why the values cannot be changed, if they cannot. A saved log-sum-exp, for one, would be stale."""
    names = ignored(trial)
    return f"the reference ignores {names[0]}, which may be derived from the other inputs" if names else ""


def is_normalised(values: Array, axis: int) -> bool:
    """Whether it holds probabilities, their logarithms or unit vectors along that axis."""
    if not is_floating(values.dtype) or values.shape[axis] < 2 or not values.size:
        return False
    x, slack = wide(values), 4 * 2.0 ** -min(digits(values.dtype), 16)
    with np.errstate(all="ignore"):
        return any(np.all(np.abs(each.sum(axis) - 1) <= slack) for each in (x, x * x, np.exp(x)))


def repeats_itself(values: Array, axis: int) -> bool:
    """By halves or in pairs, as the tables of a rotary embedding do. A kernel may read only one of each."""
    x = np.moveaxis(wide(values), axis, 0)
    pairs = (x[: len(x) // 2], x[len(x) // 2 :]), (x[::2], x[1::2])
    return any(np.array_equal(*pair) for pair in pairs) and not np.all(x == x[:1])


def has_ties_that_matter(trial: Trial) -> bool:
    """Whether a kernel may rightly read, where scores tie, what the reference does not."""
    nodes = trial.network.nodes
    equates = any(each.operation == "equal" and is_floating(nodes[each.operands[0]].dtype) for each in nodes)
    ranks = any(each.operation.startswith("arg") for each in trial.network.decompose().nodes)
    return ranks or equates or trial.reference.has_choices


def floats(trial: Trial) -> dict[str, Array]:
    """In f64, those that may be changed. An infinity or a huge number marks a mask, which may not."""
    found = {}
    for name, values in trial.inputs.items():
        if is_floating(values.dtype) and values.size and np.all(np.abs(x := wide(values)) < np.inf):
            is_mask = len(np.unique(x)) == 2 and x.max() == 0
            if not is_mask and not any(is_normalised(values, axis) for axis in range(values.ndim)):
                found[name] = x
    return found


def is_signed(x: Array) -> bool:
    """A tensor of one sign may be a scale, a variance or a decay."""
    return bool(x.min() < 0 < x.max())
