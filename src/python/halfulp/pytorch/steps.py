"""What the nodes that an operator records amount to."""

import dataclasses

import numpy as np

from ..arrays import is_floating
from ..graph import Node
from ..network import Network

_MOVES = {*"reshape permute broadcast slice pad concat gather unfold where neg stop_gradient".split()}
#: Their results need no rounding.
_EXACT = _MOVES | {*"abs sign floor ceil trunc round max min maximum minimum relu clip max_pool".split()}
#: Linear in each operand, so they have neither a kink nor an infinite slope.
_MULTILINEAR = _MOVES | {*"cast add sub mul add_all sum mean cumsum scatter fold matmul conv".split()}


@dataclasses.dataclass(frozen=True)
class Steps:
    #: The most on any path. The conversion of an operand is PyTorch's own, and does not count.
    roundings: int
    is_multilinear: bool
    results: int

    @classmethod
    def of(cls, network: Network, results: int) -> "Steps":
        nodes = network.nodes
        roundings: list[int] = []
        varies: list[bool] = []
        is_multilinear = True
        for node in nodes:
            before = max((roundings[operand] for operand in node.operands), default=0)
            roundings.append(before + _rounds(node, nodes))
            reads_floats = any(varies[operand] for operand in node.operands)
            varies.append(is_floating(node.dtype) and (reads_floats or node.operation == "input"))
            is_linear = node.operation in _MULTILINEAR and node.attributes.get("kind", "sum") == "sum"
            is_multilinear &= not reads_floats or (is_linear and varies[-1])
        return cls(max(roundings, default=0), is_multilinear, results)


def _rounds(node: Node, nodes: tuple[Node, ...]) -> bool:
    if not node.operands or not is_floating(node.dtype) or node.operation in _EXACT:
        return False
    if node.operation != "cast":
        return True
    source = nodes[node.operands[0]]
    widens = is_floating(source.dtype) and source.dtype.itemsize < node.dtype.itemsize
    return bool(source.operands) and not widens and source.dtype != np.bool_
