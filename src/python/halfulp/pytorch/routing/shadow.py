"""The values of fake tensors, from running the steps that are recorded so far on real ones."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from ...arrays import to_torch
from ...network import Tape
from ...numerics import Numerics
from ..comparing.replay import RealTensors
from ..recording.isolation import copied
from ..recording.steps import Leaf, ModuleResult, Operation, Recording, Step, results_of, tensors_in
from ..tracing import compute
from .choices import Choices, Turn
from .supplied import Supplied, overwrite

#: They copy elements, so PyTorch's results are halfulp's.
MOVES = {*"clone _unsafe_view index index_select gather cat stack repeat flip roll embedding".split()}


@dataclasses.dataclass(frozen=True)
class Answers:
    """Whose values the code gets when it reads a tensor. By default they are PyTorch's."""

    #: Outcomes for some of its choices.
    forced: Mapping[Turn, Tensor] = dataclasses.field(default_factory=dict)
    supplied: Supplied = dataclasses.field(default_factory=Supplied)
    #: Where given, they are the values that the network computes under these.
    numerics: Numerics | None = None


def is_discretising(step: Operation) -> bool:
    """Whether it makes indices or flags of floats, so that rounding may decide them."""
    has_floats = any(each.is_floating_point() for each in step.called.tensors)
    return has_floats and not step.writes and not all(each.dtype.is_floating_point for each in step.layouts)


def sorts_integers(step: Step | Leaf) -> bool:
    if not isinstance(step, Operation) or step.called.name not in ("sort", "argsort") or step.writes:
        return False
    x = step.called.arguments[0]
    return bool(x.ndim and x.numel() and not x.is_floating_point() and x.dtype != torch.uint64)


def _is_view(step: Operation) -> bool:
    storage = step.layouts[0].storage
    return not step.writes and any(storage is each.untyped_storage() for each in step.called.tensors)


class Shadow(RealTensors):
    def __init__(self, leaves: Mapping[int, Leaf], written: Collection[int], answers: Answers) -> None:
        """`leaves` are by the `id` of their fake tensors. They and `written` grow with the recording."""
        super().__init__()
        self._leaves, self._written, self.answers = leaves, written, answers
        self._done: set[Step] = set()
        #: The leaves whose real tensors are the user's own memory.
        self._shared: list[Leaf] = []
        self.choices = Choices(answers.forced)
        self.turns: dict[Operation, Turn] = {}
        #: For each discretising step and each sort, its results that are no floats, by their positions.
        self.outcomes: dict[Operation, dict[int, Tensor]] = {}
        #: The tensors that took the backend's values after each step.
        self.cuts: dict[Step, list[Tensor]] = collections.defaultdict(list)
        #: The names of those, each with its `Match.order`.
        self.matched: dict[str, Tensor | None] = {}

    @classmethod
    def of(cls, recording: Recording, answers: Answers) -> "Shadow":
        return cls({id(each.tensor): each for each in recording.leaves}, recording.written, answers)

    @property
    def is_stale(self) -> bool:
        """Whether a later step writes to memory that it shares with the user."""
        return any(id(each.layout.storage) in self._written for each in self._shared)

    def real(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._tensors:
            leaf = self._leaves[id(tensor)]
            # Some kernels refuse the weights of a mapped file, which need not be aligned.
            is_shared = leaf.role == "parameter" and leaf.originals[0].data_ptr() % 16 == 0
            is_shared &= id(leaf.layout.storage) not in self._written
            self._shared += [leaf] if is_shared else []
            self._tensors[id(tensor)] = leaf.originals[0].detach() if is_shared else copied(leaf.originals[0])
        return super().real(tensor)

    def catch_up(self, steps: Sequence[Step]) -> None:
        # By identity, since a hook's step is put in before steps that have run.
        new = [each for each in steps if each not in self._done]
        self._done.update(new)
        due = self._supplied_after(new)
        for step in new:
            self._run([step], self._execute)
            for name, tensor in due.get(step, ()):
                self._take(step, name, tensor)

    def _supplied_after(self, steps: Sequence[Step]) -> dict[Step, list[tuple[str, Tensor]]]:
        """A result is the backend's from its last change on, as a router's logits are before its top-k."""
        due = collections.defaultdict(list)
        last: dict[int, int] = {}
        for at, step in enumerate(steps):
            last.update(dict.fromkeys(map(id, results_of(step)), at))
            if isinstance(step, Operation) and step.writes:
                last.update({id(each.storage): at for each in step.layouts})
            for name, tensor in step.tensors.items() if isinstance(step, ModuleResult) else ():
                changes = [last[key] for key in (id(tensor), id(tensor.untyped_storage())) if key in last]
                if id(tensor) in last or id(tensor) in self._tensors:
                    due[steps[max(changes, default=at)]].append((name, tensor))
        return due

    def _take(self, step: Step, name: str, tensor: Tensor) -> None:
        theirs = self.answers.supplied.like(name, self.real(tensor))
        if theirs is None:
            return
        weights = {each.originals[0].untyped_storage().data_ptr() for each in self._shared}
        if not overwrite(self.real(tensor), theirs.values, weights):
            self._tensors[id(tensor)] = theirs.values
        self.cuts[step].append(tensor)
        self.matched[name] = theirs.order

    def _execute(self, step: Operation) -> list[Tensor]:
        has_floats = any(each.is_floating_point() for each in (*step.called.tensors, *step.results))
        if self.answers.numerics is not None:
            # Even among integers, halfulp may break a tie another way.
            differs = (has_floats and step.called.name not in MOVES) or len(step.results) > 1
            return (
                self._by_halfulp(step, self.answers.numerics)
                if differs or "sort" in step.called.name
                else self.execute(step)
            )
        results = self.execute(step)
        if is_discretising(step) or sorts_integers(step):
            before, packed = len(self.choices.made), results[0] if len(results) == 1 else tuple(results)
            results = tensors_in(
                self.choices.applied(step.called.name, *step.called.replacing(self.real), packed)
            )
            if len(self.choices.made) > before:
                self.turns[step] = next(reversed(self.choices.made))
            self.outcomes[step] = {
                at: each.clone() for at, each in enumerate(results) if not each.is_floating_point()
            }
        return results

    def _by_halfulp(self, step: Operation, numerics: Numerics) -> list[Tensor]:
        """PyTorch lays the results out, and halfulp gives their values."""
        if _is_view(step) or step.reshapes or step.called.name in ("set_", "detach_"):
            return self.execute(step)
        tape = Tape()
        operands = {id(each): tape.constant(self.real(each)) for each in step.pure.tensors}
        values = compute(tape, step.pure, step.computed, operands)
        values = [each.astype(layout.dtype) for each, layout in zip(values, step.layouts, strict=False)]
        run, results = tape.seal().forward(None, numerics), self.execute(step)
        for result, value in zip(results, values, strict=False):
            overwrite(result, to_torch(run[value]), ())
        return results


def ranks_of(scores: Tensor, indices: Tensor, dim: int, largest: bool) -> Tensor:
    """The place that each of a top-k's indices would have if they were sorted."""
    ascending, by_index = indices.sort(dim)
    order = scores.gather(dim, ascending).argsort(dim=dim, descending=largest, stable=True)
    return torch.argsort(by_index.gather(dim, order), dim)
