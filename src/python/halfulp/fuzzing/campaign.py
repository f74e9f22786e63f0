"""The library's backend fuzzer for Python's backends, in shards that an executor may share."""

import collections
import concurrent.futures
import dataclasses
import functools
import os
import pathlib
import tempfile
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _core, backends
from ..arrays import to_tensors
from ..display import counted
from ..errors import RangeError, UnsupportedError, expect, position_of
from ..judging import to_profile
from ..network import Network, Path
from .cases import Case
from .worker import Failure, Worker

_SHARD = 500
_SECONDS_TO_CANCEL = 10


@dataclasses.dataclass(frozen=True)
class BackendFinding:
    #: "value", "gradient", "error" for an exception, "crash", "hang" or "no results".
    kind: str
    #: Those of the shrunk case: one, if it fails alone.
    operations: tuple[str, ...]
    #: The hypothesis of `check` that explains it, or else the symptom.
    cause: str
    #: Of the first case that showed it.
    message: str
    number: int
    occurrences: int
    smallest: Case = dataclasses.field(compare=False, repr=False)

    def text(self) -> str:
        heading = f"{', '.join(self.operations)}: {self.kind}, {self.cause}"
        lines = [f"{heading} ({counted(self.occurrences, 'case')}, first {self.number})"]
        lines += [f"  {line}" for line in (self.message, *self.smallest.listing().splitlines())]
        return "\n".join(map(_core.printable, lines))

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
        tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items()))
        total = f"{tally}; {counted(len(self.findings), 'distinct finding')}"
        return "\n".join([*(each.text() for each in self.findings), total])


def merged(campaigns: Iterable[Campaign]) -> Campaign:
    """Those of consecutive cases, as one."""
    outcomes: collections.Counter[str] = collections.Counter()
    distinct: dict[tuple[object, ...], BackendFinding] = {}
    for campaign in campaigns:
        outcomes.update(campaign.outcomes)
        for finding in campaign.findings:
            key = finding.kind, finding.operations, finding.cause
            first = distinct.setdefault(key, dataclasses.replace(finding, occurrences=0))
            distinct[key] = dataclasses.replace(first, occurrences=first.occurrences + finding.occurrences)
    return Campaign(dict(outcomes), list(distinct.values()))


def _answer(
    worker: Worker, handles: "_core._Case", grad: str | None
) -> dict[str, _core.Tensor] | tuple[str, str] | None:
    case = Case.of(handles)
    try:
        return to_tensors(worker.run(case.network, case.inputs, grad, case.cotangent if grad else None))
    except UnsupportedError:
        return None
    except Failure as failure:
        return failure.kind, failure.message.partition("\n")[0].encode(errors="backslashreplace").decode()


def _shard(
    start: Callable[[], Worker],
    seed: int,
    gradients: bool,
    profile: Any,
    network: Network | None,
    numbers: range,
) -> Campaign:
    allowed = to_profile(profile)
    handle = None if network is None else expect(network, Network)._handle
    with start() as worker:
        run = functools.partial(_answer, worker)
        report, smallest = _core.fuzz_backend(
            run, seed, numbers.start, len(numbers), gradients, allowed, handle
        )
    findings = []
    for each, case in zip(report.failures, smallest, strict=True):
        group = each.property.removeprefix("backend "), tuple(each.operations), each.cause
        findings.append(BackendFinding(*group, each.message, each.number, each.occurrences, Case.of(case)))
    outcomes = {
        "failed": sum(each.occurrences for each in findings),
        "unsupported": report.unsupported,
        "inconclusive": report.inconclusive,
        "convention": report.conventions,
    }
    outcomes["passed"] = len(numbers) - sum(outcomes.values())
    return Campaign({outcome: count for outcome, count in outcomes.items() if count}, findings)


def _in_executor(
    executor: concurrent.futures.Executor,
    run: Callable[[range], Campaign],
    shards: list[range],
    stop: pathlib.Path,
) -> Campaign:
    futures: list[concurrent.futures.Future[Campaign]] = []
    try:
        futures.extend(executor.submit(run, shard) for shard in shards)
        return merged(future.result() for future in futures)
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
    network: Network | None = None,
) -> Campaign:
    """Runs random graphs on a backend, in a process of its own, and judges them with `check`.

    `backend` is a name, or a function of a `backends.Job` that another process can import. A case that takes
    more than `timeout` seconds is a hang. Each `shard` cases get a new process, which frees what the backend
    has cached, and are one task of the `executor`. A case depends only on the seed and its number, so the
    findings are the same. A `network` takes the place of the random graphs: its inputs have defaults, and its
    output "y" is floating-point.
    """
    if isinstance(backend, str):
        position_of(backend, tuple(backends.BACKENDS), "backend")
    if min(cases, shard) < 1 or min(first, seed) < 0 or not timeout > 0:
        raise RangeError("cases, shard and timeout must be positive, and first and seed at least 0")
    gradients = backend != "onnxruntime" if gradients is None else gradients
    stop = pathlib.Path(tempfile.gettempdir(), f"halfulp-stop-{uuid.uuid4().hex}")
    worker = functools.partial(Worker, backend, timeout, str(stop))
    run = functools.partial(_shard, worker, seed, gradients, profile, network)
    numbers = range(first, first + cases)
    shards = [numbers[start : start + shard] for start in range(0, cases, shard)]
    return merged(map(run, shards)) if executor is None else _in_executor(executor, run, shards, stop)
