"""Whether an export computes what its source does, and where the two part."""

import collections
import dataclasses
import html
import math
from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from .arrays import Array, array, is_floating
from .errors import UsageError
from .judging import as_model, check
from .model import Inputs, Model
from .network import Network, Node
from .report import Report, Verdict
from .run import Run

#: Two tensors match within this many roundings of their norm. That only places a fault; `check` finds it.
_MATCHING_ROUNDINGS = 256
_LOOSEST_MATCH = 0.03
_MOVES = ("reshape", "permute")


@dataclasses.dataclass(frozen=True, repr=False)
class ExportReport:
    #: `check`'s, of the export's outputs.
    verdict: Verdict
    #: The first module whose output has no match in the export, and after which none has. None for a pass.
    first_bad: str | None
    #: The unmatched tensor of the export that is nearest to that output, and how far it is, by their norms.
    nearest: str | None
    distance: float | None
    #: Each module output that has a match, with that tensor's name in the export.
    matches: Mapping[str, str]
    outputs: Report

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    def __bool__(self) -> bool:
        return self.passed

    def _summary(self) -> str:
        summary = f"{self.verdict}: {len(self.matches)} module outputs have a match in the export"
        if self.first_bad is not None:
            summary += f"; the first that has none is {self.first_bad!r}"
        if self.nearest is not None:
            summary += f", which is {self.distance:.2g} of its norm from the export's {self.nearest!r}"
        return summary

    def __repr__(self) -> str:
        return f"{self._summary()}\n\n{self.outputs!r}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._summary())}</p>{self.outputs._repr_html_()}"


def _paired(ours: list[str], theirs: list[str], what: str) -> dict[str, str]:
    """By name if the names agree, and else in order."""
    if set(theirs) <= set(ours):
        return {name: name for name in theirs}
    if len(ours) != len(theirs):
        raise UsageError(f"the source has the {what} {ours}, but the export has {theirs}")
    return dict(zip(ours, theirs, strict=True))


def _computed(network: Network) -> Iterable[Node]:
    return (node for node in network.nodes if node.name and node.operands and is_floating(node.dtype))


def _sorted(values: Array) -> Array:
    """So that a tensor matches in any layout."""
    return np.sort(np.nan_to_num(array(values, "f64"), posinf=0, neginf=0), axis=None)


def _distance(ours: Array, theirs: Array) -> float:
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(ours) or 1))


def _is_folded(network: Network, node: Node, readers: Mapping[int, list[Node]]) -> bool:
    """Exporters fold a batch norm into the convolution or the product before it."""
    maker = node
    while maker.operation in _MOVES:
        maker = network.nodes[maker.operands[0]]
    contracts = maker.operation in ("conv", "conv_transpose", "matmul")
    return contracts and [reader.operation for reader in readers[node.number]] == ["batch_norm_inference"]


def _locate(source: Run, export: Run) -> tuple[dict[str, str], str | None, str | None, float | None]:
    network = source.network
    by_size = collections.defaultdict(list)
    for node in _computed(export.network):
        by_size[math.prod(node.shape)].append(node.name)

    matches, nearest = {}, {}
    for node in _computed(network):
        ours = _sorted(source[node.symbol])
        distances = sorted((_distance(ours, _sorted(export[name])), name) for name in by_size[ours.size])
        tolerance = min(
            _MATCHING_ROUNDINGS * max(float(ml_dtypes.finfo(node.dtype).eps), 2.0**-23), _LOOSEST_MATCH
        )
        if distances and distances[0][0] <= tolerance:
            matches[node.name] = distances[0][1]
        else:
            nearest[node.number] = distances

    # An output that a matched one is computed from was fused away, and is right.
    readers = collections.defaultdict(list)
    vouched = {network.node(name).number for name in matches}
    for node in reversed(network.nodes):
        for operand in node.operands:
            readers[operand].append(node)
        if node.number in vouched:
            vouched.update(node.operands)
    for number, distances in nearest.items():
        node = network.nodes[number]
        if number not in vouched and not _is_folded(network, node, readers):
            unmatched = ((name, distance) for distance, name in distances if name not in matches.values())
            return matches, node.name, *next(unmatched, (None, None))
    return matches, None, None, None


def check_export(source: Model | Network | Any, export: Model | Any, inputs: Inputs) -> ExportReport:
    """Compares a torch module, or any model, with an export of it: an ONNX file or another model.

    halfulp evaluates both, so no runtime's own faults come into it. Inputs and outputs are paired by name if
    the names agree, and otherwise in order.
    """
    ours, theirs = as_model(source, inputs), as_model(export, inputs)
    feeds = ours.bind(inputs).feeds
    needed = [declared.name for declared in theirs.inputs if not declared.has_default]
    exported = theirs.run({name: feeds[own] for own, name in _paired(list(feeds), needed, "inputs").items()})
    outputs = _paired(ours.output_names, theirs.output_names, "outputs")
    report = check(ours, feeds, {own: exported[name] for own, name in outputs.items()})
    matches, *place = _locate(ours.run(feeds), exported)
    first_bad, nearest, distance = (None, None, None) if report.passed else place
    return ExportReport(report.verdict, first_bad, nearest, distance, matches, report)  # type: ignore[arg-type]
