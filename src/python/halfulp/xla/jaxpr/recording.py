"""Puts a program on a tape, with the gradients that JAX gives it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from ... import ops
from ...arrays import Array
from ...errors import Error, LimitError, UnsupportedError, UsageError, first_line
from ...gradients import refusing, with_backward
from ...network import Network, Tape
from ...value import Value
from ..lowerings import Known
from . import custom_rules, keys
from .call import Call, Recorder
from .planning import RULES, Operation, Planner
from .programs import CUSTOM_CALLS, Program, Step, Term, backward_of, traced

#: Their derivatives in JAX are not those of the steps that compute them here.
_WITH_RULES = (*CUSTOM_CALLS, "custom_linear_solve", "cholesky")
#: A rule usually calls its own function, whose rule is needed for the next derivative, and so on.
_HIGHEST_ORDER = 2


def held_type(term: Term) -> tuple[tuple[int, ...], Any]:
    return term.shape, "u64" if keys.is_key(term.dtype) else term.dtype


@dataclasses.dataclass
class Translation:
    """What the tapes of one import share. With it, recording again calls no code of the user's."""

    #: If so, the rules that users wrote are left out, and the gradients are those of the forward pass.
    is_judged: bool = False
    planner: Planner = dataclasses.field(default_factory=Planner)
    expansions: dict[Step, Program] = dataclasses.field(default_factory=dict)
    #: For a step and an order, its backward or why it has none.
    backwards: dict[tuple[Step, int], Network | str] = dataclasses.field(default_factory=dict)


class TapeRecorder(Recorder):
    def __init__(
        self, translation: Translation, given: Mapping[str, Array] | None = None, order: int = 0
    ) -> None:
        """`order` is that of the derivative which the tape holds."""
        self.tape = Tape(kinks="jax")
        self.known = Known(self.tape, given)
        self._translation, self._order = translation, order
        #: Each operation that was recorded, with its operands.
        self.log: list[tuple[Operation, list[Value]]] = []

    def values(self, program: Program, inputs: Sequence[Value]) -> dict[Term, Value]:
        """Of the outputs, and of the operands and results of its operations."""
        values = dict(zip(program.inputs, inputs, strict=True))

        def value(term: Term) -> Value:
            if term not in values:
                values[term] = self._constant(term)
            return values[term]

        for operation in self._translation.planner.plan(program):
            operands = list(map(value, operation.operands))
            values.update(zip(operation.step.results, self._record(operation, operands), strict=True))
            self.log.append((operation, operands))
        return values | {each: value(each) for each in program.outputs}

    def run(self, program: Program, inputs: Sequence[Value]) -> list[Value]:
        values = self.values(program, inputs)
        return [values[each] for each in program.outputs]

    def run_body(self, program: Program, *inputs: Value) -> list[Value]:
        values = dict(zip(program.inputs, inputs, strict=True))

        def value(term: Term) -> Value:
            return values[term] if term in values else inputs[0].constant(term.value)

        for step in program.steps:
            if step.bodies or any(each.shape for each in step.results):
                raise UnsupportedError(f"its body has {step.name}, but must be elementwise")
            values.update(
                zip(step.results, self._by_rule(step, list(map(value, step.operands))), strict=True)
            )
        return list(map(value, program.outputs))

    def expansion(self, step: Step, function: Callable[..., Any], types: Sequence[Any]) -> Program:
        expansions = self._translation.expansions
        if step not in expansions:
            expansions[step] = traced(function, *types)
        return expansions[step]

    def _constant(self, term: Term) -> Value:
        if keys.is_key(term.dtype):
            return keys.packed(self.tape.constant(jax.random.key_data(term.value)))
        return ops.broadcast(self.tape.constant(term.value), term.shape)

    def _by_rule(self, step: Step, operands: Sequence[Value]) -> list[Value]:
        results = RULES[step.name](Call(self, step), *operands, **step.params)
        return [results] if isinstance(results, Value) else list(results)

    def _record(self, operation: Operation, operands: Sequence[Value]) -> list[Value]:
        step = operation.step
        with self.tape.label("/".join(step.scopes) or step.place or operation.name, operation.name):
            try:
                if operation.function is not None:
                    return [operation.function.record(*operands)]
                results = self._by_rule(step, operands)
            except Error as error:
                if step.bodies or isinstance(error, LimitError):
                    raise
                raise UnsupportedError(
                    f"{operation.name} at {step.place} cannot be imported: {error}"
                ) from None
            is_believed = not (self._translation.is_judged and custom_rules.is_users(step))
            return (
                self._with_rule(step, operands, results)
                if step.name in _WITH_RULES and is_believed
                else results
            )

    def _with_rule(self, step: Step, operands: Sequence[Value], results: list[Value]) -> list[Value]:
        varying = [at for at, each in enumerate(step.operands) if each.is_floating and each.value is None]
        floats = [at for at, each in enumerate(step.results) if each.is_floating]
        if not varying or not floats:
            return results
        # What the function closes over comes first, and its rule knows nothing of it.
        count = step.params.get("num_consts", 0)
        closed, wrt = [at for at in varying if at < count], [at for at in varying if at >= count]
        outputs, inputs = [ops.stop_gradient(results[at]) for at in floats], [operands[at] for at in wrt]
        about = f"the gradient goes through {custom_rules.description(step)}, which"
        if isinstance(backward := self._backward(step, wrt), Network):
            context = [each for at, each in enumerate(operands) if at not in wrt]
            outputs = with_backward(backward, outputs, inputs, context)
        else:
            outputs = refusing(f"{about} cannot be followed: {backward}", outputs, inputs)
        if closed:
            reason = f"{about} closes over a value that has a gradient; pass that as an argument"
            carriers = refusing(
                reason, [ops.zeros_like(each) for each in outputs], [operands[at] for at in closed]
            )
            outputs = [each - carrier for each, carrier in zip(outputs, carriers, strict=True)]
        return list((dict(enumerate(results)) | dict(zip(floats, outputs, strict=True))).values())

    def _backward(self, step: Step, wrt: Sequence[int]) -> Network | str:
        key, backwards = (step, self._order), self._translation.backwards
        if self._order >= _HIGHEST_ORDER:
            return f"rules are followed to order {_HIGHEST_ORDER}"
        if key not in backwards:
            try:
                backwards[key] = self._network_of(step, wrt)
            # The tape of a backward has no values for its inputs.
            except UsageError:
                backwards[key] = "it has a loop that depends on values"
            except Error as error:
                backwards[key] = str(error)
            # The rule is the user's code.
            except Exception as error:
                backwards[key] = first_line(error)
        return backwards[key]

    def _network_of(self, step: Step, wrt: Sequence[int]) -> Network:
        """As `with_backward` takes it."""
        program, recorder = backward_of(step, wrt), TapeRecorder(self._translation, order=self._order + 1)
        self._translation.planner.require_supported(program)
        floats = [each for each in step.results if each.is_floating]
        places = [*wrt, *(at for at in range(len(step.operands)) if at not in wrt)]
        terms = [*floats, *floats, *(step.operands[at] for at in places)]
        inputs = [recorder.tape.input(f"x{at}", *held_type(each)) for at, each in enumerate(terms)]
        operands = [inputs[2 * len(floats) + places.index(at)] for at in range(len(places))]
        for at, gradient in enumerate(recorder.run(program, [*inputs[: len(floats)], *operands])):
            recorder.tape.output(gradient, str(at))
        return recorder.tape.seal()
