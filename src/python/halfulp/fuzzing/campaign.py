"""Campaigns against another framework: random graphs, judged by `check`, with findings grouped by cause."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core, backends
from ..arrays import Array, array, is_floating, to_arrays, type_text
from ..display import counted, glimpse
from ..errors import RangeError, UnsupportedError, position_of
from ..files import save_tensors
from ..judging import check
from ..network import Network, Node, Path
from ..report import Finding
from ..run import Run
from ..tape import Tape
from ..value import Value
from .worker import Failure, Worker

_SHARD = 500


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


@dataclasses.dataclass(frozen=True)
class BackendFinding:
    #: "value", "gradient", "error" for an exception, "crash" or "hang".
    kind: str
    #: The one that fails alone; or else those that `check` blames; or else all those of the graph.
    operations: tuple[str, ...]
    #: The hypothesis of `check` that explains it, or else the symptom.
    cause: str
    #: Of the first case that showed it.
    message: str
    number: int
    occurrences: int
    smallest: Case = dataclasses.field(compare=False, repr=False)

    def save(self, folder: Path) -> None:
        """As files that `halfulp check` takes."""
        os.makedirs(folder, exist_ok=True)
        self.smallest.network.save(os.path.join(folder, "model.halfulp"))
        save_tensors(os.path.join(folder, "inputs.safetensors"), self.smallest.inputs)
        save_tensors(os.path.join(folder, "cotangent.safetensors"), {"y": self.smallest.cotangent})


@dataclasses.dataclass(frozen=True, repr=False)
class Campaign:
    #: The cases by how they ended: "passed", "inconclusive", "unsupported" or "failed".
    outcomes: Mapping[str, int]
    #: In the order of their first cases.
    findings: list[BackendFinding]

    def __bool__(self) -> bool:
        """Whether nothing failed, and something passed."""
        return not self.findings and self.outcomes.get("passed", 0) > 0

    def __repr__(self) -> str:
        lines = []
        for each in self.findings:
            heading = f"{', '.join(each.operations)}: {each.kind}, {each.cause}"
            lines += [f"{heading} ({counted(each.occurrences, 'case')}, first {each.number})"]
            lines += [f"  {line}" for line in (each.message, *each.smallest.listing().splitlines())]
        tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        lines.append(f"{tally}; {counted(len(self.findings), 'distinct finding')}")
        return "\n".join(map(_core.printable, lines))


class _Result(NamedTuple):
    outcome: str
    kind: str = ""
    cause: str = ""
    message: str = ""
    #: The operations of the nodes that `check` blames.
    blamed: tuple[str, ...] = ()


def _generated(seed: int, number: int) -> Case:
    handle, tensors = _core.fuzz_case(seed, number)
    network = Network(handle)
    run = network.run(to_arrays(tensors), threads=1)
    nodes = [node for node in network.nodes[: network.node("y").number + 1] if node.operands]
    return _copied(run, nodes, run.backward("loss", "y")["y"])


def _copied(run: Run, nodes: list[Node], cotangent: Array) -> Case:
    """The last node is the result, and any other operand a leaf. Names let `check` judge each node."""
    network, result = run.network, nodes[-1]
    conventions = _core.conventions(network._handle)
    tape = Tape(kinks="jax" if conventions.jax else "pytorch", zero_annihilates=conventions.zero_annihilates)
    copies: dict[int, Value] = {}
    inputs: dict[str, Array] = {}

    def leaf(source: Node) -> Value:
        if source.value is not None:
            return tape.constant(source.value)
        name = f"x{len(inputs)}"
        inputs[name] = run[source.symbol]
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


def _each_node_alone(case: Case) -> Iterator[Case]:
    run = case.network.run(case.inputs, threads=1)
    gradients = run.vjp("y", case.cotangent)
    for node in case.nodes():
        yield _copied(run, [node], (gradients if is_floating(node.dtype) else run)[node.symbol])


def _has_derivatives(case: Case) -> bool:
    """At an infinity or a NaN there are none, and each framework has its own convention."""
    network = case.network
    if not network.differentiable_names or not is_floating(case.cotangent.dtype):
        return False
    run = network.run(case.inputs, threads=1)
    gradients = run.vjp("y", case.cotangent)
    names = [name for name in run if is_floating(run[name].dtype)]
    return all(np.isfinite(array(arrays[name], "f64")).all() for arrays in (run, gradients) for name in names)


def _cause(finding: Finding) -> str:
    worst = finding.worst
    if finding.explanations:
        return next(iter(finding.explanations))
    if worst is None:
        return "wrong type"
    for name, test in (("NaN", math.isnan), ("infinity", math.isinf)):
        if test(worst.got) != test(worst.expected):
            return f"{'spurious' if test(worst.got) else 'missing'} {name}"
    return "out of budget"


@dataclasses.dataclass(frozen=True)
class _Judge:
    worker: Worker
    gradients: bool
    profile: Any

    def __call__(self, case: Case) -> _Result:
        network = case.network
        differentiable = self.gradients and _has_derivatives(case)
        grad, cotangent = ("y", case.cotangent) if differentiable else (None, None)
        try:
            results = self.worker.run(network, case.inputs, grad, cotangent)
        except UnsupportedError:
            return _Result("unsupported")
        except Failure as failure:
            return _Result("failed", failure.kind, "no result", failure.message.partition("\n")[0])
        report = check(
            network, case.inputs, results, grad=grad, cotangent=cotangent, profile=self.profile, threads=1
        )
        if report.first_bad is None:
            return _Result("passed" if report.passed else "inconclusive")
        bad = report[report.first_bad]
        node = network.node(bad.name.removeprefix(backends.GRADIENT))
        message = f"{bad.name}, {type_text(node.dtype, node.shape)}, is {bad.verdict}: {bad.reason}"
        if bad.worst is not None:
            message += f"; at {list(bad.worst.position)} it has {bad.worst.got!r} for {bad.worst.expected!r}"
        if not bad.name.startswith(backends.GRADIENT):
            return _Result("failed", "value", _cause(bad), message, (node.operation,))
        readers = tuple(reader.operation for reader in case.nodes() if node.number in reader.operands)
        return _Result("failed", "gradient", _cause(bad), message, readers)


def _merged(campaigns: Iterable[Campaign]) -> Campaign:
    outcomes: collections.Counter[str] = collections.Counter()
    distinct: dict[tuple[object, ...], BackendFinding] = {}
    for campaign in campaigns:
        outcomes.update(campaign.outcomes)
        for finding in campaign.findings:
            key = finding.kind, finding.operations, finding.cause
            first = distinct.setdefault(key, dataclasses.replace(finding, occurrences=0))
            distinct[key] = dataclasses.replace(first, occurrences=first.occurrences + finding.occurrences)
    return Campaign(dict(outcomes), list(distinct.values()))


def _trial(judge: _Judge, seed: int, number: int) -> Campaign:
    smallest = _generated(seed, number)
    result = judge(smallest)
    if result.outcome != "failed":
        return Campaign({result.outcome: 1}, [])
    for alone in _each_node_alone(smallest) if len(smallest.nodes()) > 1 else ():
        if (again := judge(alone)).kind == result.kind:
            smallest, result = alone, again
            break
    operations = tuple(node.operation for node in smallest.nodes())
    if len(operations) > 1:
        operations, result = (
            result.blamed or operations,
            result._replace(cause=f"{result.cause}, only in a graph"),
        )
    return Campaign(
        {"failed": 1},
        [BackendFinding(result.kind, operations, result.cause, result.message, number, 1, smallest)],
    )


def _shard(
    backend: Any, seed: int, gradients: bool, profile: Any, seconds: float, numbers: range
) -> Campaign:
    with Worker(backend, seconds) as worker:
        judge = _Judge(worker, gradients, profile)
        return _merged(_trial(judge, seed, number) for number in numbers)


def fuzz_backend(
    backend: str | backends.Backend,
    *,
    seed: int = 0,
    cases: int = 1000,
    first: int = 0,
    gradients: bool | None = None,
    profile: Path | Mapping[str, Any] | None = None,
    timeout: float = 60,
    executor: concurrent.futures.Executor | None = None,
    shard: int = _SHARD,
) -> Campaign:
    """Runs random graphs on a backend, in a process of its own, and judges them with `check`.

    `backend` is a name, or a function of a `backends.Job` that another process can import. A case that takes
    more than `timeout` seconds is a hang. Each `shard` cases get a new process, which frees what the backend
    has cached, and are one task of the `executor`. A case depends only on the seed and its number, so the
    findings are the same.
    """
    if isinstance(backend, str):
        position_of(backend, tuple(backends.BACKENDS), "backend")
    if min(cases, shard) < 1 or min(first, seed) < 0 or not timeout > 0:
        raise RangeError("cases, shard and timeout must be positive, and first and seed at least 0")
    gradients = backend != "onnxruntime" if gradients is None else gradients
    run = functools.partial(_shard, backend, seed, gradients, profile, timeout)
    numbers = range(first, first + cases)
    shards = [numbers[start : start + shard] for start in range(0, cases, shard)]
    return _merged(map(run, shards) if executor is None else executor.map(run, shards))
