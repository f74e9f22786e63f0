"""A network that is bound to what its source read from tensors.

What was read is a constant there, so the network is the source's function only where the same would be read.
A network for a judge also has constants for the rankings and comparisons behind each read, so that all of it
follows one routing. A network for a user computes what is read, and refuses inputs that give anything else.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ...errors import RangeError
from ...network import Tape
from ...value import Value
from ..call import along
from ..importing import Imported, import_recording
from ..names import path_of
from ..recording import record
from ..recording.isolation import isolated
from ..recording.source import Source
from ..recording.steps import Leaf, ModuleResult, Operation, Recording, Step
from ..storage import Slot
from ..tracing import Computation, Tracer
from .choices import GATHERING, Turn
from .flow import Flow, unordered_paths
from .reading import Reading, ReadingRecorder, is_grouped_product
from .shadow import Answers, Shadow, ranks_of, sorts_integers

#: It names the node that refuses, and so is all that the error of a saved model can say.
_REFUSAL = (
    "these inputs give another routing, branch or shape than those that the network is bound to; "
    "bind or save the model of from_torch with them"
)


class Binding(NamedTuple):
    #: Of each read that depends on an input or a parameter, the step that marks it, and the values.
    reads: Mapping[Operation, Tensor]
    #: The names of those inputs and parameters.
    names_read: set[str]
    #: The steps behind the reads that make indices or flags of floats, and the sorts of integers, with those
    #: results by their positions.
    frozen: Mapping[Operation, Mapping[int, Tensor]]
    #: The outcome of each of them that is a choice.
    choices: Mapping[Turn, Tensor]
    #: For a top-k that need not be sorted, the rank that the backend has at each place.
    ranks: Mapping[Operation, Tensor]
    #: The names of the supplied tensors that stand for the source's own.
    matched: set[str]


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
        tracer = functools.partial(_BoundTracer, binding, shadow.answers.numerics is not None, recording)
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


class _BoundTracer(Tracer):
    def __init__(
        self,
        binding: Binding,
        refuses: bool,
        recording: Recording,
        tape: Tape,
        leaf: Callable[[Tensor], Slot | None],
    ) -> None:
        super().__init__(tape, leaf)
        self._binding, self._refuses, self._outputs = binding, refuses, recording.outputs
        operations = (each for each in recording.steps if isinstance(each, Operation))
        self._routes = bool(binding.reads) or any(is_grouped_product(each.called) for each in operations)
        #: They get no names, since no other evaluation would have their rows in the same order.
        self._unordered = unordered_paths(recording) if self._routes and not binding.frozen else set()
        #: Whether each tensor that was read since the last guard has the values that were answered.
        self._agreements: list[Value] = []
        #: True, from a gather that is out of range unless all agree so far.
        self._guard: Value | None = None

    def run(self, steps: Sequence[Step]) -> None:
        super().run(steps)
        for tensor in self._outputs.values():
            self._put_behind_guard(self.slot(tensor))

    def _name(self, step: ModuleResult) -> None:
        if path_of(step.call) in self._unordered:
            return
        for tensor in step.tensors.values():
            if (slot := self._slots.get(id(tensor))) is not None:
                self._put_behind_guard(slot)
        super()._name(step)

    def _put_behind_guard(self, slot: Slot) -> None:
        """So that no run, however it is sliced, gives a result or a gradient past the guard."""
        if self._agreements:
            with self._tape.label(_REFUSAL):
                earlier = [] if self._guard is None else [self._guard]
                agrees = functools.reduce(lambda a, b: a & b, [*earlier, *self._agreements])
                self._guard = ops.gather(self._tape.constant([True]), ops.cast(~agrees, np.int64))
            self._agreements = []
        if self._guard is None:
            return
        value = slot.read()
        value = ops.where(self._guard, value, self._tape.constant(0, value.dtype))
        if slot.has_gradient:
            slot.reroute(value, of_base_too=False)
        else:
            slot.reshape(slot.layout, value)

    def _compute(self, step: Operation) -> tuple[list[Value], bool]:
        values, has_gradient = super()._compute(step)
        binding, constant = self._binding, self._tape.constant
        if self._refuses and step in binding.reads:
            found, bound = values[0], constant(binding.reads[step])
            differs = (found != bound) & ((found == found) | (bound == bound))
            self._agreements.append(ops.cast(differs, np.int64).sum() == 0)
        if step in binding.frozen:
            outcome = binding.frozen[step]
            values = [constant(outcome[at]) if at in outcome else each for at, each in enumerate(values)]
        elif step in binding.ranks:
            ranks = constant(binding.ranks[step])
            values = [values[0], ops.gather_elements(values[1], ranks, step.called.named()["dim"])]
        elif self._routes and sorts_integers(step) and not binding.frozen:
            named = step.called.named()
            x = self.computations[step].operands[id(named["self"])]
            values = [*values[:-1], _order_without_ties(x, named["dim"], named["descending"])]
        else:
            return values, has_gradient
        operands = self.computations[step].operands
        if step.called.name in GATHERING and (x := operands[id(step.called.arguments[0])]).ndim:
            with contextlib.nullcontext() if step.differentiable else self._tape.no_grad():
                values[0] = _gathered(x, values[1], step.called.named()["dim"])
        self.computations[step] = Computation(operands, values, is_frozen=True)
        return values, has_gradient


def _order_without_ties(x: Value, dim: int, descending: bool) -> Value:
    """The stable order. A judge would allow any order among one expert's tokens, and so excuse every row."""
    extent, keys = x.shape[dim], ops.cast(x, np.int64)
    places = along(ops.iota(keys, extent), dim, x.ndim)
    largest = 2**62 // extent
    fits = (ops.max(keys) < largest) & (ops.min(keys) > -largest)
    distinct = ops.clip(keys, -largest, largest) * extent + (-places if descending else places)
    return ops.argsort(ops.where(fits, distinct, keys), dim, descending)


def _gathered(x: Value, indices: Value, dim: int) -> Value:
    shape = list(x.shape)
    shape[dim] = indices.shape[dim] if indices.ndim == x.ndim else 1
    return ops.gather_elements(x, indices.reshape(shape), dim).reshape(indices.shape)
