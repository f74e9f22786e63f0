"""Probes that call the kernel again on the same values."""

from collections.abc import Iterator

from ..calling import is_torch, nan_in_new_memory
from ..trial import Results, Trial, same_bits
from .bench import Bench, Outcome
from .domains import ignored


def as_before(bench: Bench, trial: Trial, results: Results, given: str) -> Outcome:
    """Other bits are no fault, since atomic additions come in any order. But they must be right too."""
    if same_bits(results.tensors, bench.results.tensors):
        return bench.outcome("passed", given)
    outcome = bench.judge(trial, results, given)
    return outcome._replace(detail=f"{given}; the bits differ from the first call's")


def repeat(bench: Bench) -> Iterator[Outcome]:
    yield as_before(bench, bench.trial, bench.trial.run(), "the same inputs a second time")


def uninitialised(bench: Bench) -> Iterator[Outcome]:
    trial, given = bench.trial, "NaN in the memory that torch.empty gives"
    if not is_torch(trial.candidate, trial.arguments):
        yield bench.outcome("skipped", "it is for torch")
        return
    yield bench.tried(
        trial, given, lambda results: as_before(bench, trial, results, given), scope=nan_in_new_memory
    )


def written_by_the_reference(trial: Trial) -> set[str]:
    imported = trial.reference.subject.imported
    if imported is None:
        return set()
    recording = imported.recording
    names = {
        name
        for leaf in recording.leaves
        if id(leaf.layout.storage) in recording.written
        for name in leaf.names
    }
    return {name for name, own in trial.names.items() if own in names}


def writes(bench: Bench) -> Iterator[Outcome]:
    trial = bench.trial
    allowed = written_by_the_reference(trial) | set(ignored(trial))
    if written := [name for name in trial.run(finds_writes=True).written if name not in allowed]:
        raise bench.failure(
            trial,
            "the given inputs",
            f"The kernel writes to {' and '.join(written)}, and the reference does not. If it is meant to, "
            'leave "writes" out of the probes.',
        )
    yield bench.outcome("passed", "the inputs after the call")
