"""What the values of a recording's tensors come from, through views and writes."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from torch import Tensor

from ...names import path_of
from ..recording.steps import Alias, DataAssignment, Leaf, ModuleResult, Operation, Override, Recording, Step
from ..recording.writes import running_statistics
from .choices import RANKINGS
from .shadow import is_discretising, sorts_integers

Origins: TypeAlias = frozenset[Leaf | Operation]

_GATHERS = ("index", "index_select", "gather", "take_along_dim", "take")


class Flow:
    """Follows the leaves and the operations that are `marked`. It may name too many, and never too few."""

    def __init__(self, recording: Recording, marked: Callable[[Leaf | Operation], bool]) -> None:
        self._steps, self._marked = recording.steps, marked
        #: By the `id` of each tensor: that of its storage, its origins, and how many writes those include.
        self._tensors: dict[int, tuple[int, Origins, int]] = {}
        self._writes: dict[int, list[Origins]] = collections.defaultdict(list)
        for leaf in recording.leaves:
            self._set(leaf.tensor, id(leaf.layout.storage), self._own(leaf))

    def _own(self, origin: Leaf | Operation) -> Origins:
        return frozenset([origin] if self._marked(origin) else [])

    def _set(self, tensor: Tensor, storage: int, origins: Origins) -> None:
        self._tensors[id(tensor)] = storage, origins, len(self._writes[storage])

    def _storage(self, tensor: Tensor) -> int:
        return self._tensors[id(tensor)][0]

    def of(self, tensors: Iterable[Tensor]) -> Origins:
        """At the step that `walk` has reached."""
        parts: list[Origins] = []
        for storage, origins, seen in (self._tensors[id(each)] for each in tensors):
            parts += [origins, *self._writes[storage][seen:]]
        return frozenset().union(*parts)

    def walk(self, cuts: Mapping[Step, Sequence[Tensor]]) -> Iterator[Step]:
        """Gives each step before it has an effect. After it, its tensors in `cuts` come from nothing."""
        for step in self._steps:
            yield step
            if isinstance(step, Operation):
                self._operation(step)
            elif isinstance(step, Alias | DataAssignment):
                self._set(step.tensor, self._storage(step.source), self.of([step.source]))
            elif isinstance(step, Override):
                for output, result in zip(step.outputs, step.results, strict=True):
                    self._set(result, self._storage(output), self.of([output]))
            for tensor in cuts.get(step, ()):
                self._set(tensor, self._storage(tensor), frozenset())

    def _operation(self, step: Operation) -> None:
        origins = self.of(step.called.tensors) | self._own(step)
        for tensor in running_statistics(step.called):
            self._writes[self._storage(tensor)].append(origins)
        for tensor, layout in zip(step.results, step.layouts, strict=True):
            if step.writes:
                self._writes[id(layout.storage)].append(origins)
            self._set(tensor, id(layout.storage), origins)


def _called_on_picked_rows(recording: Recording, picks: Callable[[Leaf | Operation], bool]) -> set[str]:
    """The submodules that are called after their caller has gathered floats by such indices."""
    flow, callers, paths = Flow(recording, picks), set[str](), set[str]()
    for step in flow.walk({}):
        if isinstance(step, ModuleResult):
            callers.discard(path := path_of(step.call))
            if any(not each or path.startswith(f"{each}.") for each in callers):
                paths.add(path)
        elif isinstance(step, Operation) and step.called.name in _GATHERS:
            x, *indices = step.called.tensors
            if x.is_floating_point() and flow.of(indices):
                callers.add(step.module[0])
    return paths


def dispatched_paths(recording: Recording, found: Iterable[Tensor]) -> set[str]:
    """The submodules that get the rows that a routing picked. `found` has the constants that reads gave."""
    constants = set(map(id, found))

    def routes(origin: Leaf | Operation) -> bool:
        if isinstance(origin, Leaf):
            return id(origin.tensor) in constants
        is_choice = origin.called.name in RANKINGS or origin.layouts[0].dtype.itemsize == 1
        return sorts_integers(origin) or (is_choice and is_discretising(origin))

    return _called_on_picked_rows(recording, routes)


def unordered_paths(recording: Recording) -> set[str]:
    """The submodules whose rows are in the order of a sort that need not be stable."""

    def is_unstable(origin: Leaf | Operation) -> bool:
        return isinstance(origin, Operation) and not origin.called.named().get("stable")

    return _called_on_picked_rows(recording, lambda each: sorts_integers(each) and is_unstable(each))
