"""The random graphs of a campaign, and the ways to cut one down."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from .. import _core
from ..arrays import Array, array, is_floating, to_arrays
from ..display import glimpse
from ..network import Network, Node
from ..run import Run
from ..tape import Tape
from ..value import Value


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """A network whose one result is "y", its inputs, and a cotangent for that result."""

    network: Network
    inputs: dict[str, Array]
    cotangent: Array

    def nodes(self) -> list[Node]:
        last = self.network.node("y").number
        return [node for node in self.network.nodes[: last + 1] if node.operands]

    def listing(self) -> str:
        lines = [f"%{self.network.node(name).number} = {glimpse(each)}" for name, each in self.inputs.items()]
        return "\n".join([*lines, *(f"{node!r} {node.attributes or ''}".rstrip() for node in self.nodes())])


def generated(seed: int, number: int) -> Case:
    handle, tensors = _core.fuzz_case(seed, number)
    network = Network(handle)
    run = network.run(to_arrays(tensors), threads=1)
    nodes = [node for node in network.nodes[: network.node("y").number + 1] if node.operands]
    return copied(run, nodes, run.backward("loss", "y")["y"])


def copied(run: Run, nodes: list[Node], cotangent: Array, leaves: Mapping[int, Array] | None = None) -> Case:
    """The last node is the result, and any other operand a leaf. Names let `check` judge each node.

    A leaf takes its value from `leaves`, or else from the run.
    """
    network, result = run.network, nodes[-1]
    conventions = _core.conventions(network._handle)
    tape = Tape(kinks="jax" if conventions.jax else "pytorch", zero_annihilates=conventions.zero_annihilates)
    copies: dict[int, Value] = {}
    inputs: dict[str, Array] = {}

    def leaf(source: Node) -> Value:
        value = (leaves or {}).get(source.number, run[source.symbol])
        if source.value is not None:
            return tape.constant(value)
        name = f"x{len(inputs)}"
        inputs[name] = value
        return tape.input(name, source.shape, source.dtype)

    for node in nodes:
        for number in node.operands:
            if number not in copies:
                copies[number] = leaf(network.nodes[number])
        operands = [copies[number]._handle for number in node.operands]
        with contextlib.nullcontext() if any(node.passes_cotangent) else tape.no_grad():
            copies[node.number] = Value(_core.apply_again(network._handle, node.number, operands))
        # A named broadcast could not be a convolution's bias.
        if node is not result and node.operation not in ("reshape", "broadcast"):
            tape.name(copies[node.number], f"n{node.number}")
    tape.output(copies[result.number], "y")
    return Case(tape.seal(), inputs, cotangent)


def each_node_alone(case: Case) -> Iterator[Case]:
    run = case.network.run(case.inputs, threads=1)
    gradients = run.vjp("y", case.cotangent)
    for node in case.nodes():
        yield copied(run, [node], (gradients if is_floating(node.dtype) else run)[node.symbol])


def has_derivatives(case: Case) -> bool:
    """At an infinity or a NaN there are none, and each framework has its own convention."""
    network = case.network
    if not network.differentiable_names or not is_floating(case.cotangent.dtype):
        return False
    run = network.run(case.inputs, threads=1)
    gradients = run.vjp("y", case.cotangent)
    names = [name for name in run if is_floating(run[name].dtype)]
    return all(np.isfinite(array(arrays[name], "f64")).all() for arrays in (run, gradients) for name in names)
