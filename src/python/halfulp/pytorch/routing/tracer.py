"""A network that is bound to what its source read from tensors.

What was read is a constant there, so the network is the source's function only where the same would be read.
A network for a judge also has constants for the rankings and comparisons behind each read, so that all of it
follows one routing. A network for a user computes what is read, and refuses inputs that give anything else.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ... import ops
from ...names import path_of
from ...network import Tape
from ...value import Value
from ..call import along
from ..recording.steps import ModuleResult, Operation, Recording, Step
from ..storage import Slot
from ..tracing import Computation, Tracer
from .choices import GATHERING, Turn
from .flow import unordered_paths
from .reading import is_grouped_product
from .shadow import sorts_integers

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
    #: The names of the supplied tensors that stand for the source's own, each with its `Match.order`.
    matched: Mapping[str, Tensor | None]


class BoundTracer(Tracer):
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
        orders: dict[Slot, Tensor] = {}
        for name, tensor in step.tensors.items():
            if (slot := self._slots.get(id(tensor))) is not None:
                self._put_behind_guard(slot)
                if (order := self._binding.matched.get(name)) is not None:
                    orders[slot] = order
        # A name is that of the rows in the backend's order. Its readers get them back in the source's.
        for slot, order in orders.items():
            with self._tape.label(path_of(step.call), "result"):
                slot.reshape(slot.layout, _rows(slot.read(), order))
        super()._name(step)
        for slot, order in orders.items():
            _replace(slot, _rows(slot.read(), order.argsort()))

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
        _replace(slot, ops.where(self._guard, value, self._tape.constant(0, value.dtype)))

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


def _replace(slot: Slot, value: Value) -> None:
    """Its later readers get `value`, which has the same elements."""
    if slot.has_gradient:
        slot.reroute(value, of_base_too=False)
    else:
        slot.reshape(slot.layout, value)


def _rows(x: Value, order: Tensor) -> Value:
    return ops.gather(x.reshape(len(order), -1), x.constant(order, np.int64)).reshape(x.shape)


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
