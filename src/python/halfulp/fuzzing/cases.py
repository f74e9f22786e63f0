"""One random graph of a campaign."""

import dataclasses
from typing import Self

from .. import _core
from ..arrays import Array, to_array, to_arrays
from ..display import glimpse
from ..graph import Node
from ..network import Network


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A network whose result is "y", its inputs, and a cotangent for that result."""

    network: Network
    inputs: dict[str, Array]
    cotangent: Array

    @classmethod
    def of(cls, handles: "_core._Case") -> Self:
        network, inputs, cotangent = handles
        return cls(Network(network), to_arrays(inputs), to_array(cotangent))

    def nodes(self) -> list[Node]:
        last = self.network.node("y").number
        return [node for node in self.network.nodes[: last + 1] if node.operands]

    def listing(self) -> str:
        lines = [f"%{self.network.node(name).number} = {glimpse(each)}" for name, each in self.inputs.items()]
        return "\n".join([*lines, *(f"{node!r} {node.attributes or ''}".rstrip() for node in self.nodes())])
