"""Campaigns against another framework: random graphs, judged by `check`, with findings grouped by cause."""

import collections
import concurrent.futures
import dataclasses
import functools
import math
import os
import pathlib
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .. import _core, backends
from ..arrays import to_tensors, type_text
from ..display import counted
from ..errors import RangeError, UnsupportedError, position_of
from ..judging import check
from ..network import Path
from ..report import Finding
from .cases import Case, each_node_alone, generated, has_derivatives
from .conventions import overflows_a_narrow_format, without_open_values
from .worker import Failure, Worker

_SHARD = 500
_SECONDS_TO_CANCEL = 10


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
        """As files that `halfulp check` takes. It replaces only those of an earlier reproducer."""
        case = self.smallest
        files = {"inputs.safetensors": case.inputs, "cotangent.safetensors": {"y": case.cotangent}}
        notes = (
            "inputs.safetensors    its inputs\n"
            "cotangent.safetensors the seed of the gradients of y\n\n"
            f"case {self.number}: {self.message}\n{case.listing()}\n"
        )
        tensors = {name: to_tensors(arrays) for name, arrays in files.items()}
        _core.write_reproducer(os.fsencode(folder), case.network._handle, tensors, notes)


@dataclasses.dataclass(frozen=True, repr=False)
class Campaign:
    #: The cases by how they ended: "passed", "inconclusive", "unsupported", "convention" or "failed".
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
        differentiable = self.gradients and has_derivatives(case)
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


def _beyond_conventions(judge: _Judge, alone: Case, result: _Result) -> tuple[Case, _Result] | None:
    """The failure of one node, unless it goes with the values for which the result is a convention."""
    plain = without_open_values(alone, result.kind)
    if plain is None:
        return alone, result
    again = judge(plain)
    return (plain, again) if again.outcome == "failed" else None


def _cut_down(judge: _Judge, case: Case, result: _Result) -> tuple[Case, _Result] | None:
    """A node that fails alone, or else the whole graph. None if conventions explain the failure."""
    if len(case.nodes()) == 1:
        return _beyond_conventions(judge, case, result)
    explained = result.kind == "value" and overflows_a_narrow_format(case)
    for alone in each_node_alone(case):
        if (again := judge(alone)).kind == result.kind:
            if failure := _beyond_conventions(judge, alone, again):
                return failure
            explained = True
    return None if explained else (case, result)


def _trial(judge: _Judge, seed: int, number: int) -> Campaign:
    case = generated(seed, number)
    result = judge(case)
    if result.outcome != "failed":
        return Campaign({result.outcome: 1}, [])
    failure = _cut_down(judge, case, result)
    if failure is None:
        return Campaign({"convention": 1}, [])
    smallest, result = failure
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
    backend: Any, seed: int, gradients: bool, profile: Any, seconds: float, stop: str, numbers: range
) -> Campaign:
    with Worker(backend, seconds, stop) as worker:
        judge = _Judge(worker, gradients, profile)
        return _merged(_trial(judge, seed, number) for number in numbers)


def _in_executor(
    executor: concurrent.futures.Executor,
    run: Callable[[range], Campaign],
    shards: list[range],
    stop: pathlib.Path,
) -> Campaign:
    futures: list[concurrent.futures.Future[Campaign]] = []
    try:
        futures.extend(executor.submit(run, shard) for shard in shards)
        return _merged(future.result() for future in futures)
    except BaseException:
        # No executor cancels a task that has started, and a file reaches both its threads and its processes.
        try:
            stop.touch()
            concurrent.futures.wait([future for future in futures if not future.cancel()], _SECONDS_TO_CANCEL)
        finally:
            stop.unlink(missing_ok=True)
        raise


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
    stop = pathlib.Path(tempfile.gettempdir(), f"halfulp-stop-{uuid.uuid4().hex}")
    run = functools.partial(_shard, backend, seed, gradients, profile, timeout, str(stop))
    numbers = range(first, first + cases)
    shards = [numbers[start : start + shard] for start in range(0, cases, shard)]
    return _merged(map(run, shards)) if executor is None else _in_executor(executor, run, shards, stop)
