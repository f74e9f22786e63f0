"""Imports a source for some answers to its reads, and works out what those bind."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import RangeError
from ..importing import Imported, import_recording
from ..recording import record
from ..recording.isolation import isolated
from ..recording.source import Source
from ..recording.steps import Leaf, Operation, Recording, Step
from .flow import Flow
from .reading import Reading, ReadingRecorder
from .shadow import Answers, Shadow, ranks_of, sorts_integers
from .tracer import Binding, BoundTracer


@dataclasses.dataclass(frozen=True)
class Importer:
    """All that it takes to import a source again."""

    source: Source
    output_names: Sequence[str] | None
    honours_backwards: bool
    #: Whether the ends of a grouped product's groups are read, as those of a large one always are.
    reads_groups: bool
    #: While it lasts, the source is in the state that is to be imported.
    setting: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def run(self, answers: Answers) -> "Routed":
        with isolated(), self.setting():
            recorder = ReadingRecorder(answers, self.reads_groups)
            recording = record(self.source, recorder, self.honours_backwards)
            shadow = Shadow.of(recording, answers) if recorder.shadow.is_stale else recorder.shadow
            return self.bound(recording, recorder.reading, shadow)

    def bound(self, recording: Recording, reading: Reading, shadow: Shadow) -> "Routed":
        binding = _binding(recording, reading.values, shadow)
        tracer = functools.partial(BoundTracer, binding, shadow.answers.numerics is not None, recording)
        imported = import_recording(self.source, recording, self.output_names, tracer)
        return Routed(**vars(imported), importer=self, reading=reading, binding=binding)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Routed(Imported):
    importer: Importer
    reading: Reading
    binding: Binding

    def answering(self, answers: Answers) -> "Routed":
        """The same source and inputs. It is traced again only if it would read something else."""
        recording, reads = self.recording, self.reading.values
        shadow = Shadow.of(recording, answers)
        # A result that is named after a read may have been computed before it.
        end = None if answers.supplied.tensors or not reads else recording.steps.index([*reads][-1]) + 1
        with isolated(), self.importer.setting():
            # The steps that follow a different read need not fit their operands.
            with contextlib.suppress(RuntimeError, IndexError, RangeError):
                shadow.catch_up(recording.steps[:end])
                if all(torch.equal(shadow.real(step.results[0]), each) for step, each in reads.items()):
                    return self.importer.bound(recording, self.reading, shadow)
            del shadow
        return self.importer.run(answers)


def is_unsorted(step: Step) -> bool:
    return isinstance(step, Operation) and step.called.name == "topk" and not step.called.named()["sorted"]


def _ranks(step: Operation, shadow: Shadow) -> Tensor:
    named = step.called.named()
    return ranks_of(shadow.real(named["self"]), shadow.real(step.results[1]), named["dim"], named["largest"])


def _binding(recording: Recording, reads: Mapping[Operation, Tensor], shadow: Shadow) -> Binding:
    answers, ranks = shadow.answers, {}
    sorts = list(filter(sorts_integers, recording.steps)) if reads and answers.numerics is None else []
    if answers.supplied.tensors or sorts:
        shadow.catch_up(recording.steps)
    if answers.supplied.tensors:
        ranks = {each: _ranks(each, shadow) for each in filter(is_unsorted, shadow.outcomes)}
    if not reads:
        return Binding({}, set(), {}, {}, ranks, shadow.matched)

    def varies(origin: Leaf | Operation) -> bool:
        return isinstance(origin, Leaf) and origin.role in ("input", "parameter")

    def behind(ends: Container[Step], marked: Callable[[Any], bool], cuts: Any) -> dict[Any, Any]:
        flow = Flow(recording, marked)
        reached = (each for each in flow.walk(cuts) if isinstance(each, Operation) and each in ends)
        return {each: origins for each in reached if (origins := flow.of(each.called.tensors))}

    leaves, steps = behind(reads, varies, {}), set[Step]()
    if leaves:
        # What the backend supplied stays in the network, where it is judged.
        steps = {each for each in sorts if each not in shadow.cuts}
        steps.update(*behind({*leaves, *steps}, shadow.outcomes.__contains__, shadow.cuts).values())
    return Binding(
        {each: reads[each] for each in leaves},
        {name for origins in leaves.values() for leaf in origins for name in leaf.names},
        {step: outcome for step, outcome in shadow.outcomes.items() if step in steps},
        {turn: shadow.choices.made[turn].outcome for step, turn in shadow.turns.items() if step in steps},
        ranks,
        shadow.matched,
    )
