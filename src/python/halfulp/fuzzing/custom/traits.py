"""What the network of a reference shows about its function."""

import math

from ...arrays import is_floating
from ...backends.walk import ancestors
from ...gradients import CUSTOM_GRADIENT
from ...graph import Node
from ...network import Network
from ...testing.probes.exactness import MOVES

_COMPARISONS = {"greater", "greater_equal", "less", "less_equal", "equal", "not_equal"}
#: They mix elements, and may give as many as they take.
_MIXING = {
    "matmul",
    "conv",
    "cumsum",
    "gather",
    "scatter",
    "concat",
    "pad",
    "permute",
    "slice",
    "fold",
    "unfold",
}


def _steps(network: Network) -> list[Node]:
    outputs = [network.node(name).number for name in network.output_names]
    return [each for each in ancestors(network, outputs) if each.operands]


def is_elementwise(network: Network) -> bool:
    network = network.decompose()
    return not any(
        each.operation in _MIXING
        or "axes" in each.attributes
        or any(math.prod(network.nodes[at].shape) > math.prod(each.shape) > 0 for at in each.operands)
        for each in _steps(network)
    )


def _arithmetic(network: Network) -> list[Node]:
    return [each for each in _steps(network) if is_floating(each.dtype) and each.operation not in MOVES]


def lone_primitive(network: Network) -> str | None:
    """If it is one elementwise primitive and no more."""
    steps = _arithmetic(network.decompose())
    return steps[0].operation if len(steps) == 1 and is_elementwise(network) else None


def selects(network: Network) -> bool:
    """Whether it only moves and chooses among its elements."""
    return not _arithmetic(network.decompose())


def decides(network: Network, name: str) -> bool:
    """Whether the values of that input have a say in a choice."""
    network = network.decompose()
    choices = [each.number for each in _steps(network) if not is_floating(each.dtype)]
    return any(each.number == network.node(name).number for each in ancestors(network, choices))


def compares(network: Network) -> bool:
    """Whether it has kinks that `check` does not know as such, as `where(a > b, a, b)` has, or ranks."""
    return any(each.operation in ("argsort", "top_k") for each in _steps(network)) or any(
        each.operation in _COMPARISONS and is_floating(network.nodes[each.operands[0]].dtype)
        for each in _steps(network)
    )


def redirects_gradients(network: Network) -> bool:
    return any(each.operation in ("stop_gradient", CUSTOM_GRADIENT) for each in _steps(network))
