"""Judging a backend by the routing that it took itself."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping

import ml_dtypes

from ...arrays import Array, is_floating
from ...errors import UnsupportedError
from ...names import path_of
from ...network import Network
from ...report import Report
from ...run import Parameters
from ..comparing.eager import Request
from ..recording.isolation import Snapshot
from .binding import Routed, is_unsorted
from .flow import dispatched_paths
from .model import holding, weights_of
from .shadow import Answers
from .supplied import Supplied
from .ties import kernels_routing


def _under_every_name(network: Network, tensors: Mapping[str, Array]) -> dict[str, Array]:
    """A router's logits may be supplied as an output of the model."""
    names = network.names
    by_node = {number: tensors[name] for name, number in names.items() if name in tensors}
    return {name: by_node[number] for name, number in names.items() if number in by_node} | dict(tensors)


def _with_parameters(imported: Routed, parameters: Parameters) -> Routed:
    @contextlib.contextmanager
    def setting() -> Iterator[None]:
        with imported.importer.setting(), holding(weights_of(imported, parameters), Snapshot()):
            yield

    return dataclasses.replace(imported, importer=dataclasses.replace(imported.importer, setting=setting))


def _mismatched(imported: Routed, supplied: Supplied) -> list[str]:
    """The results of submodules that the backend may have called on other rows than the source does."""
    network = imported.network
    floats = {name for name in imported.module_results if is_floating(network.node(name).dtype)}
    numbers = {network.node(name).number for name in imported.binding.matched if name in network}
    # A call's lone result has a second name, and the backend may have made more calls.
    others = supplied.tensors.keys() - imported.module_results - set(network.output_names)
    names = (name for name in floats | others if path_of(name) in supplied.dispatched)
    return [name for name in names if name not in network or network.node(name).number not in numbers]


def _unit(network: Network) -> float:
    """The relative error of a rounding to the narrowest float in it. Nobody computes in fp8."""
    dtypes = {each.dtype for each in network.nodes if is_floating(each.dtype) and each.dtype.itemsize > 1}
    return max((float(ml_dtypes.finfo(each).eps) / 2 for each in dtypes), default=2.0**-8)


def judged(
    imported: Routed,
    parameters: Parameters | None,
    values: Callable[[], Mapping[str, Array]],
    left_out: Callable[[Network], list[str]],
    judge: Callable[[Network, list[str]], Report],
) -> Report:
    """`values` reads the backend's. `judge` takes a network, and names to leave out beside `left_out`."""
    dispatched = dispatched_paths(imported.recording, imported.reading.found)
    if not (dispatched or imported.binding.reads or any(map(is_unsorted, imported.recording.steps))):
        return judge(imported.network, [])
    imported = imported if parameters is None else _with_parameters(imported, parameters)
    # A tensor that is not judged must decide no routing. The shapes of routed rows are not known yet.
    unjudged = {name for name in left_out(imported.network) if path_of(name) not in dispatched}
    tensors = {name: each for name, each in values().items() if name not in unjudged}
    supplied = Supplied(_under_every_name(imported.network, tensors), dispatched)

    def report_of(bound: Routed) -> Report:
        return judge(bound.network, _mismatched(bound, supplied))

    try:
        bound = imported.answering(Answers(supplied=supplied))
    except (UnsupportedError, RuntimeError, IndexError):
        # The source cannot go on from the backend's indices. They are found wrong at their own tensor.
        return report_of(imported)
    report = report_of(bound)
    # A tie that hardly changes the results still changes which rows the experts get.
    is_whole = supplied.tensors.keys().isdisjoint(_mismatched(bound, supplied))
    if (report.passed and is_whole) or not bound.binding.choices:
        return report
    outputs = {name: each for name, each in supplied.tensors.items() if name in bound.network.output_names}
    with bound.importer.setting():
        forced = kernels_routing(bound, outputs, Request(), _unit(bound.network), supplied)
    return report_of(bound.answering(Answers(forced, supplied))) if forced else report
