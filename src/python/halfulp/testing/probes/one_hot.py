"""One-hot values, with which attention's results are its weights."""

from collections.abc import Iterator

import numpy as np

from ...arrays import Array
from ...graph import Node
from ...network import Network
from ..trial import Trial
from .bench import Bench, Outcome
from .domains import obstacle

#: Operations that pass on the elements of their first operand.
_MOVES = ("reshape", "permute", "broadcast", "slice", "gather", "cast", "tile", "flip")
_MOST_CALLS = 4


def _origin(network: Network, number: int) -> Node:
    node = network.nodes[number]
    return _origin(network, node.operands[0]) if node.operation in _MOVES else node


def _values(network: Network) -> Iterator[tuple[str, int]]:
    """The inputs that are averaged under a softmax, each with the number of its keys."""
    # Those that come from a softmax or an exponential, with no product since.
    weights: set[int] = set()
    for node in network.nodes:
        operand = None
        if node.operation == "attention":
            operand = node.operands[2]
        elif node.operation == "matmul":
            operand = node.operands[1] if node.operands[0] in weights else None
        elif node.operation in ("softmax", "safe_softmax", "exp") or weights.intersection(node.operands):
            weights.add(node.number)
        if operand is not None and (origin := _origin(network, operand)).operation == "input":
            if len(origin.shape) > 1 and len(network.nodes[operand].shape) > 1:
                yield origin.name, network.nodes[operand].shape[-2]


def _keys(shape: tuple[int, ...], count: int) -> Array:
    """Which key each row is. In a paged cache no one axis tells, and any numbering will do."""
    rows = shape[:-1]
    axes = [axis for axis, extent in enumerate(rows) if extent == count]
    numbers: Array = np.indices(rows)[axes[-1]] if axes else np.arange(np.prod(rows)).reshape(rows)
    return numbers[..., None]


def _judged(bench: Bench, trial: Trial, given: str) -> Outcome:
    return bench.tried(
        trial, given, lambda results: bench.judge(trial, results, given, bench.is_gross), gradients=False
    )


def one_hot(bench: Bench) -> Iterator[Outcome]:
    arguments = {own: name for name, own in bench.trial.names.items()}
    found = {arguments[own]: keys for own, keys in _values(bench.trial.network) if own in arguments}
    if reason := obstacle(bench.trial) or ("" if found else "no input is averaged under a softmax"):
        yield bench.outcome("skipped", reason)
        return
    for name, count in found.items():
        shape = bench.trial.inputs[name].shape
        block, column = np.divmod(_keys(shape, count), shape[-1])
        # Past that many blocks, a column is the sum of several weights.
        calls = min(int(block.max()) + 1, _MOST_CALLS)
        for call in range(calls):
            values = (column == np.arange(shape[-1])) & (block % calls == call)
            given = f"one-hot rows in {name}" + (f", part {call + 1} of {calls}" if calls > 1 else "")
            trial = bench.with_values({name: values.astype(np.float64)})
            yield (
                _judged(bench, trial, given)
                if trial
                else bench.outcome("skipped", f"the reference refuses {given}")
            )
