"""Puts recorded steps on a tape: which value each tensor holds, and where its gradient goes."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .. import ops
from ..arrays import DTYPES
from ..errors import DTypeError, Error, UnsupportedError
from ..gradients import in_one_dtype
from ..names import path_of
from ..network import Tape
from ..value import Symbol, Value
from .backwards import redirected
from .operators import apply_operator
from .recording.steps import (
    Alias,
    DataAssignment,
    Invocation,
    Layout,
    ModuleResult,
    Operation,
    Override,
    Step,
)
from .recording.writes import running_statistics
from .storage import Slot

#: They address the storage, and not their operand's elements.
_STRIDED = ("as_strided", "as_strided_", "resize_", "resize_as_", "_reshape_alias")


@dataclasses.dataclass(frozen=True)
class Computation:
    """What an operation read, by the `id` of each tensor, and what its pure form gave."""

    operands: dict[int, Value]
    results: list[Value]
    #: Whether its indices or flags are constants, which need not be those that its operands give.
    is_frozen: bool = False


def compute(
    tape: Tape, call: Invocation, layouts: Sequence[Layout], operands: dict[int, Value]
) -> list[Value]:
    examples = [torch.empty(each.shape, dtype=each.dtype, device="meta") for each in layouts]
    arguments, keywords = call.replacing(lambda tensor: operands[id(tensor)])
    is_single = [str(each.type) for each in call.target._schema.returns] == ["Tensor"]
    result = apply_operator(tape, call.target, arguments, keywords, examples[0] if is_single else examples)
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Value)]


def _converted(value: Value, layout: Layout) -> Value:
    if value.shape != layout.shape:
        raise UnsupportedError(f"it writes {list(value.shape)} elements to {list(layout.shape)}")
    return value.astype(layout.dtype)


def _updated_statistic(call: Invocation, of_variance: bool, old: Value, x: Value) -> Value:
    """A running statistic, after a normalisation in training."""
    if 0 in x.shape:
        return old
    named, (x, wide) = call.named(), in_one_dtype([x, old])
    momentum = float(named["momentum" if "momentum" in named else "exponential_average_factor"])
    given = ops.stop_gradient(x), ops.stop_gradient(wide), momentum, True, call.name == "instance_norm"
    new = ops.running_variance(*given, correction=1) if of_variance else ops.running_mean(*given)
    return new.astype(old.dtype)


class Tracer:
    def __init__(self, tape: Tape, leaf: Callable[[Tensor], Slot | None]) -> None:
        """`leaf` gives the slot of a tensor that no step makes, when it is first needed."""
        self._tape = tape
        self._leaf = leaf
        self._slots: dict[int, Slot | None] = {}
        #: The `id` of the first tensor that held each value. Its gradient is the value's.
        self._first_holder: dict[Symbol, int] = {}
        self.computations: dict[Operation, Computation] = {}
        #: Submodules' results by name, and the names whose value has the gradient of that very tensor.
        self.module_results: dict[str, Value] = {}
        self.own_gradients: set[str] = set()
        #: The path of the first submodule that took or gave each value.
        self._givers: dict[Symbol, str] = {}
        #: Each operator that has no meaning, where and why. Zeros stand in for it, so that all are found.
        self._unsupported: dict[str, str] = {}

    def _find(self, tensor: Tensor) -> Slot | None:
        if id(tensor) not in self._slots:
            self._slots[id(tensor)] = self._leaf(tensor)
        return self._slots[id(tensor)]

    def slot(self, tensor: Tensor) -> Slot:
        slot = self._find(tensor)
        if slot is None:
            raise UnsupportedError("it reads a tensor that was never computed")
        return slot

    def give(self, tensor: Tensor, slot: Slot) -> None:
        self._slots[id(tensor)] = slot
        if slot.is_recorded:
            self._first_holder.setdefault(slot.read().symbol, id(tensor))

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Operation):
                self._try(step)
            elif isinstance(step, Override):
                with self._label(step.module, step.description, "custom gradient"):
                    self._override(step)
            elif isinstance(step, ModuleResult):
                self._name(step)
            elif isinstance(step, DataAssignment):
                self._take_storage(step.tensor, self.slot(step.source), self.slot(step.tensor))
            else:
                self._alias(step)
        if self._unsupported:
            listed = "; ".join(f"{operator}{why}" for operator, why in self._unsupported.items())
            # A reason that has a remedy gives it after a semicolon.
            has_remedies = all(";" in why for why in self._unsupported.values())
            remedy = "" if has_remedies else ". Write those steps with other operators"
            raise UnsupportedError(f"halfulp has no meaning for these ATen operators: {listed}{remedy}")

    def _label(
        self, module: tuple[str, str], name: str, kind: str
    ) -> contextlib.AbstractContextManager[None]:
        return self._tape.label(*module) if module[0] else self._tape.label(name, kind)

    def _name(self, step: ModuleResult) -> None:
        for name, tensor in step.tensors.items():
            if (slot := self._slots.get(id(tensor))) is not None:
                if step.input_of:
                    self._set_apart(tensor, slot, step.input_of)
                value = self.module_results[name] = slot.read()
                self._givers.setdefault(value.symbol, path_of(name))
                if self._first_holder.get(value.symbol) == id(tensor):
                    self.own_gradients.add(name)

    def _set_apart(self, tensor: Tensor, slot: Slot, path: str) -> None:
        """Gives it a node of its own, whose gradient comes only from the readers of this alias."""
        value = slot.read()
        # A reshape to the same shape would record nothing. The first of these two makes the gradient by the
        # value itself. If only that is wrong, the fault is at the end of the module that gave the value.
        with self._tape.label(self._givers.get(value.symbol, path), "result"):
            longer = value.reshape((*value.shape, 1))
        with self._tape.label(path, "input"):
            slot.reshape(slot.layout, longer.reshape(value.shape))
        self.give(tensor, slot)

    def _alias(self, step: Alias) -> None:
        source = self.slot(step.source)
        self.give(step.tensor, (source.view if step.differentiable else source.detached)(step.layout))

    def _take_storage(self, tensor: Tensor, source: Slot, carrier: Slot) -> None:
        """The tensor becomes an alias of `source`, and its gradient goes where that of `carrier` does."""
        if not carrier.has_gradient:
            self.give(tensor, source.detached(source.layout))
            return
        if (source.layout.dtype, source.layout.shape) != (carrier.layout.dtype, carrier.layout.shape):
            raise UnsupportedError("a tensor that has a gradient is given data of another shape or dtype")
        self.give(tensor, source.carrying(carrier.read(), is_equal=source is carrier))

    def _try(self, step: Operation) -> None:
        target = step.called.target
        try:
            if step.obstacle:
                raise UnsupportedError(step.obstacle)
            with self._label(step.module, step.called.name, str(target).removesuffix(".default")):
                self._operation(step)
        except Error as error:
            is_refusal = isinstance(error, UnsupportedError | DTypeError)
            if is_refusal:
                place = f" in {step.module[0]!r}" if step.module[0] else ""
                self._unsupported.setdefault(target.__name__, place + (f" ({error})" if str(error) else ""))
            # The zeros that stand in for an unsupported operator need not fit what follows.
            elif not self._unsupported:
                raise
            for tensor, layout in zip(step.results, step.layouts, strict=True):
                zero = self._tape.constant(0, layout.dtype if _has_dtype(layout) else torch.float32)
                self.give(tensor, Slot.fresh(ops.broadcast(zero, layout.shape), layout, False))

    def _operation(self, step: Operation) -> None:
        tensors = step.called.tensors
        if step.called.name == "set_":
            if len(tensors) != 2 or len(step.called.arguments) != 2:
                raise UnsupportedError("only its form with one tensor is followed")
            source = self.slot(tensors[1])
            self._take_storage(tensors[0], source, source if step.differentiable else self.slot(tensors[0]))
        elif step.writes:
            self._write(step)
        elif all(self._parent(step, at) for at in range(len(step.results))):
            self._views(step)
        else:
            values, has_gradient = self._compute(step)
            for at, (tensor, layout) in enumerate(zip(step.results, step.layouts, strict=True)):
                if self._parent(step, at):
                    self._view(step, at, values[at])
                elif at < len(values):
                    floats = layout.dtype.is_floating_point
                    self.give(tensor, Slot.fresh(values[at], layout, has_gradient and floats))
            self._update_statistics(step.called)

    def _compute(self, step: Operation) -> tuple[list[Value], bool]:
        """The results of its pure form, and whether a gradient goes back from them."""
        differentiable = step.differentiable
        slots = {id(tensor): self.slot(tensor) for tensor in step.pure.tensors}
        if step.pure.name.startswith("as_strided"):
            layout = next(iter(slots.values())).layout
            if not np.array_equal(layout.places(), np.arange(layout.size)):
                raise UnsupportedError("its operand is not contiguous from the start of its storage")
        operands = {key: slot.read(differentiable) for key, slot in slots.items()}
        with contextlib.nullcontext() if differentiable else self._tape.no_grad():
            values = compute(self._tape, step.pure, step.computed, operands)
        if not differentiable:
            # An operator such as clone records nothing, and gives its operand back.
            given = {each.symbol for each in operands.values()}
            values = [ops.stop_gradient(each) if each.symbol in given else each for each in values]
        self.computations[step] = Computation(operands, values)
        return values, differentiable and any(slot.has_gradient for slot in slots.values())

    def _write(self, step: Operation) -> None:
        values, has_gradient = self._compute(step)
        if len(values) != len(step.results) or (step.pure is step.called and not _writes_first(step)):
            raise UnsupportedError("it writes to its arguments")
        for tensor, layout, value in zip(step.results, step.layouts, values, strict=True):
            slot, value = self.slot(tensor), _converted(value, layout)
            carries = has_gradient and layout.dtype.is_floating_point
            if slot.layout.size == 0:
                # PyTorch gives an empty `out` the shape that it needs.
                self.give(tensor, Slot.fresh(value, layout, carries))
                continue
            may_overlap = not layout.is_dense and step.called.name not in ("fill_", "zero_")
            if may_overlap and np.unique(layout.places()).size < layout.size:
                raise UnsupportedError("elements that it writes share their memory; clone the tensor first")
            if layout != slot.layout:
                slot.reshape(layout)
            slot.write(value, step.differentiable, carries)
            self.give(tensor, slot)

    def _update_statistics(self, call: Invocation) -> None:
        for tensor in running_statistics(call):
            slot, x = self.slot(tensor), self.slot(call.arguments[0])
            of_variance = tensor is call.named()["running_var"]
            slot.write(_updated_statistic(call, of_variance, slot.read(False), x.read(False)), False, False)

    def _parent(self, step: Operation, at: int) -> Slot | None:
        """The operand whose storage that result has."""
        operands, result = step.called.tensors, step.results[at]
        if any(result is each for each in operands):
            return self.slot(result)
        # `broadcast_tensors` and its like give a view of each operand in turn.
        slots = map(self.slot, [*operands[at : at + 1], *operands] if len(step.results) > 1 else operands)
        return next((slot for slot in slots if slot.layout.storage is step.layouts[at].storage), None)

    def _views(self, step: Operation) -> None:
        """Unless their operand is on the tape, they wait to be read: most views of it are only written."""
        operands = step.called.tensors
        slots = [self.slot(each) for each in operands]
        values: Sequence[Value | None] = [None] * len(step.results)
        is_same = all(
            any(tensor is each for each in operands) and self.slot(tensor).layout == layout
            for tensor, layout in zip(step.results, step.layouts, strict=True)
        )
        if step.called.name == "detach_" or not is_same:
            is_retyped = step.layouts[0].dtype != slots[0].layout.dtype
            if is_retyped or (step.called.name not in _STRIDED and all(each.is_recorded for each in slots)):
                values, _ = self._compute(step)
            for at, value in enumerate(values):
                self._view(step, at, self._strided(step) if step.called.name in _STRIDED else value)

    def _strided(self, step: Operation) -> Value:
        operand, layout = self.slot(step.called.arguments[0]), step.layouts[0]
        value = (operand.view if step.differentiable else operand.detached)(layout).read()
        # PyTorch gives no gradient to the elements that it reaches outside its operand.
        is_inside = np.isin(layout.places(), operand.layout.places()).reshape(layout.shape)
        if is_inside.all() or not operand.has_gradient:
            return value
        return ops.where(self._tape.constant(is_inside), value, ops.stop_gradient(value))

    def _view(self, step: Operation, at: int, value: Value | None) -> None:
        parent, tensor, layout = self._parent(step, at), step.results[at], step.layouts[at]
        assert parent is not None
        is_cut = step.called.name in ("detach", "detach_")
        # An operand that comes back is the same object, which no mode of autograd changes.
        if not is_cut and self._slots.get(id(tensor)) is parent:
            if layout != parent.layout:
                if not step.differentiable and parent.has_gradient:
                    raise UnsupportedError("it reshapes a tensor that has a gradient, unseen by autograd")
                parent.reshape(layout, value)
        elif step.differentiable and not is_cut:
            self.give(tensor, parent.view(layout, value))
        else:
            self.give(tensor, parent.detached(layout, value))

    def _override(self, step: Override) -> None:
        slots = [self.slot(each) for each in step.outputs]
        if step.backward is None or not any(self.slot(each).has_gradient for each in step.inputs):
            for output, result, slot in zip(step.outputs, step.results, slots, strict=True):
                if result is not output:
                    self._slots[id(result)] = slot.view(slot.layout, slot.read())
                    # Nothing else can read an output that is no input.
                    if slot.is_recorded and not any(output is each for each in step.inputs):
                        symbol = slot.read().symbol
                        if self._first_holder.get(symbol) == id(output):
                            self._first_holder[symbol] = id(result)
            return
        values = redirected(step, self._find, _traced)
        for output, result, slot, value in zip(step.outputs, step.results, slots, values, strict=True):
            if result is output:
                slot.reroute(value, of_base_too=not step.is_tensor_hook)
            self.give(result, slot if result is output else slot.carrying(value, is_equal=True))


def _traced(tape: Tape, slots: Mapping[int, Slot], steps: Sequence[Step]) -> Callable[[Tensor], Slot]:
    tracer = Tracer(tape, lambda tensor: slots.get(id(tensor)))
    tracer.run(steps)
    return tracer.slot


def _writes_first(step: Operation) -> bool:
    return len(step.results) == 1 and step.results[0] is step.called.arguments[0]


def _has_dtype(layout: Layout) -> bool:
    return str(layout.dtype).removeprefix("torch.") in {each.name for each in DTYPES.values()}
