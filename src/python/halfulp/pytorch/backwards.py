"""A user's recorded backward as the rule of an operation, or else as a refusal of that gradient."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from ..arrays import is_floating
from ..errors import Error, UnsupportedError
from ..gradients import refusing, with_backward
from ..network import Network, Tape
from ..value import Value
from .recording.steps import Backward, Layout, Override, Step
from .storage import Slot

#: Puts steps on a tape, from slots by the `id` of their tensors. It gives the slot of any tensor after them.
Trace = Callable[[Tape, Mapping[int, Slot], Sequence[Step]], Callable[[Tensor], Slot]]


def _network(
    step: Override, backward: Backward, slots: Sequence[tuple[Tensor, Slot]], trace: Trace
) -> Network:
    """As `with_backward` takes it. `slots` are those of the outputs, the inputs and the context."""
    tape = Tape()
    layouts = [(each, Layout.of(each)) for each in backward.cotangents]
    layouts += [(tensor, slot.layout) for tensor, slot in slots]
    values = [tape.input(f"x{at}", layout.shape, layout.dtype) for at, (_, layout) in enumerate(layouts)]
    given: dict[int, Slot] = {}
    for (tensor, layout), value in zip(layouts, values, strict=True):
        # An output that is also an input is read as the input, unless it was changed in place.
        if id(tensor) not in given or not any(tensor is each for each in step.results):
            given[id(tensor)] = Slot.fresh(value, layout, layout.dtype.is_floating_point)
    slot_of = trace(tape, given, backward.steps)
    inputs = slots[len(step.outputs) :][: len(step.inputs)]
    for at, ((_, source), gradient) in enumerate(zip(inputs, backward.gradients, strict=True)):
        if gradient is None or not source.has_gradient:
            continue
        value = slot_of(gradient).read()
        if not backward.is_differentiable:
            floats = [each for each in values if is_floating(each.dtype)]
            (value,) = refusing(f"{step.description} is once_differentiable", [value], floats)
        tape.output(value, str(at))
    return tape.seal()


def redirected(step: Override, find: Callable[[Tensor], Slot | None], trace: Trace) -> list[Value]:
    """The values of the step's results."""

    def slots_of(tensors: Sequence[Tensor]) -> list[tuple[Tensor, Slot]]:
        found = [(tensor, slot) for tensor in tensors if (slot := find(tensor)) is not None]
        if len(found) < len(tensors):
            raise UnsupportedError("it reads a tensor that is computed later, such as another gradient")
        return found

    output_slots, input_slots = slots_of(step.outputs), slots_of(step.inputs)
    outputs, inputs = [slot.read(False) for _, slot in output_slots], [slot.read() for _, slot in input_slots]
    reason = step.backward
    if isinstance(step.backward, Backward):
        own = {id(each) for each in (*step.inputs, *step.outputs)}
        try:
            context = slots_of([each for each in step.backward.context if id(each) not in own])
            network = _network(step, step.backward, [*output_slots, *input_slots, *context], trace)
            return with_backward(network, outputs, inputs, [slot.read(False) for _, slot in context])
        except Error as error:
            reason = str(error)
    message = f"the gradient goes through {step.description}, which cannot be followed: {reason}"
    return refusing(message, outputs, inputs)
