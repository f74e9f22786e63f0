"""Whether an export computes what its source does, and where the two part."""

import collections
import dataclasses
import html
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .arrays import Array, array, is_floating
from .backends import Job
from .backends.walk import ancestors
from .errors import UsageError
from .graph import Graph, Node
from .judging import check, subject_of
from .model import Inputs, Model
from .network import Network
from .report import Report, Verdict
from .run import Run

#: Two tensors match within this many roundings of their norm. That only places a fault; `check` finds it.
_MATCHING_ROUNDINGS = 256
_LOOSEST_MATCH = 0.03
_SKETCH, _COMPARED_IN_FULL = 256, 3
_MOVES = ("reshape", "permute")


@dataclasses.dataclass(frozen=True, repr=False)
class ExportReport:
    #: `check`'s, of the export's outputs. It is no pass if any is `missing`.
    verdict: Verdict
    #: The first module whose output has no match in the export, and after which none has. None for a pass.
    first_bad: str | None
    #: The unmatched tensor of the export that is nearest to that output, and how far it is, by their norms.
    nearest: str | None
    distance: float | None
    #: Each module output that has a match, with that tensor's name in the export.
    matches: Mapping[str, str]
    outputs: Report
    #: The source's outputs that the export lacks.
    missing: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    def __bool__(self) -> bool:
        return self.passed

    def _summary(self) -> str:
        summary = f"{self.verdict}: {len(self.matches)} module outputs have a match in the export"
        if self.missing:
            summary += f"; it lacks the outputs {list(self.missing)}"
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


def _computed(network: Graph) -> Iterable[Node]:
    return (node for node in network.nodes if node.name and node.operands and is_floating(node.dtype))


def _sorted(values: Array) -> Array:
    """So that a tensor matches in any layout."""
    return np.sort(np.nan_to_num(array(values, "f64"), posinf=0, neginf=0), axis=None)


def _sketch(ordered: Array) -> Array:
    return ordered[:: ordered.size // _SKETCH + 1].copy()


def _distance(ours: Array, theirs: Array) -> float:
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(ours) or 1))


def _is_folded(network: Graph, node: Node, readers: Mapping[int, list[Node]]) -> bool:
    """Exporters fold a batch norm into the convolution or the product before it."""
    maker = node
    while maker.operation in _MOVES:
        maker = network.nodes[maker.operands[0]]
    contracts = maker.operation in ("conv", "conv_transpose", "matmul")
    return contracts and [reader.operation for reader in readers[node.number]] == ["batch_norm_inference"]


class _Candidates:
    """The export's tensors. A short sketch of each saves comparing all of them in full."""

    def __init__(self, export: Run) -> None:
        self._export = export
        self._by_size = collections.defaultdict(list)
        for node in _computed(export.network):
            self._by_size[math.prod(node.shape)].append((node.name, _sketch(_sorted(export[node.name]))))

    def nearest(self, values: Array, excluded: Container[str] = ()) -> tuple[float, str] | tuple[None, None]:
        ours = _sorted(values)
        sketch = _sketch(ours)
        rough = [
            (_distance(sketch, theirs), name)
            for name, theirs in self._by_size[ours.size]
            if name not in excluded
        ]
        closest = [
            (_distance(ours, _sorted(self._export[name])), name)
            for _, name in sorted(rough)[:_COMPARED_IN_FULL]
        ]
        return min(closest) if closest else (None, None)


def _matches(source: Run, candidates: _Candidates) -> dict[str, str]:
    matches = {}
    for node in _computed(source.network):
        rounding = max(float(ml_dtypes.finfo(node.dtype).eps), 2.0**-23)
        distance, name = candidates.nearest(source[node.symbol])
        if distance is not None and name and distance <= min(_MATCHING_ROUNDINGS * rounding, _LOOSEST_MATCH):
            matches[node.name] = name
    return matches


def _first_lost(network: Graph, matches: Iterable[str]) -> str | None:
    # An output that a matched one is computed from was fused away, and is right.
    vouched = {node.number for node in ancestors(network, (network.node(name).number for name in matches))}
    readers = collections.defaultdict(list)
    for node in network.nodes:
        for operand in node.operands:
            readers[operand].append(node)
    lost = (node for node in _computed(network) if node.number not in vouched)
    return next((node.name for node in lost if not _is_folded(network, node, readers)), None)


def check_export(source: Model | Network | Any, export: Model | Any, inputs: Inputs) -> ExportReport:
    """Compares a torch module, or any model, with an export of it: an ONNX file or another model.

    halfulp evaluates both, so no runtime's own faults come into it. Inputs and outputs are paired by name if
    the names agree, and otherwise in order.
    """
    (ours, named, _), theirs = subject_of(source, inputs), subject_of(export, inputs).model
    feeds = ours._named(named)
    given = [name for name in ours.input_names if name in feeds]
    needed = [each.name for each in theirs.inputs if not each.has_default or each.name in given]
    typed = Job.of(ours, feeds).inputs
    exported = theirs.run({name: typed[own] for own, name in _paired(given, needed, "inputs").items()})
    has_all = set(ours.output_names) <= set(theirs.output_names)
    outputs = _paired(ours.output_names, ours.output_names if has_all else theirs.output_names, "outputs")
    report = check(ours, feeds, {own: exported[name] for own, name in outputs.items()}, exact_shapes=True)
    missing = [name for name in ours.output_names if name not in outputs]
    verdict = Verdict.inconclusive if missing and report.passed else report.verdict
    run, candidates = ours.run(feeds), _Candidates(exported)
    matches = _matches(run, candidates)
    first_bad = None if report.passed else _first_lost(run.network, matches)
    distance, nearest = (
        candidates.nearest(run[first_bad], set(matches.values())) if first_bad else (None, None)
    )
    return ExportReport(verdict, first_bad, nearest, distance, matches, report, missing)
