"""Which operations a program becomes, and what in it has no meaning here."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ...arrays import DTYPES
from ...errors import UnsupportedError
from .attention import recognised_attention
from .call import Rule
from .control import CONTROL
from .functions import Guess, recognised
from .keys import KEYS, is_threefry
from .matching import Matcher
from .primitives import PRIMITIVES
from .programs import Program, Step, Term

RULES: dict[str, Rule] = PRIMITIVES | KEYS | CONTROL
#: They run code that a jaxpr does not show, or not as a function of arrays.
KERNELS = ("pallas_call", "ffi_call", "pure_callback", "io_callback")


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """A step, or a function of JAX whose last step it is."""

    step: Step
    function: Guess | None = None

    @property
    def name(self) -> str:
        return str(self.function.function.__name__) if self.function else self.step.name

    @property
    def operands(self) -> Sequence[Term]:
        return (self.function or self.step).operands


def has_dtype(aval: Any) -> bool:
    dtype = getattr(aval, "dtype", None)
    return dtype is not None and (is_threefry(dtype) or dtype in DTYPES.values())


def _obstacle(operation: Operation) -> str | None:
    if operation.function is None and operation.name not in RULES:
        return operation.name
    foreign = (
        each.aval for each in (*operation.step.results, *operation.operands) if not has_dtype(each.aval)
    )
    return next((f"{operation.name} of {getattr(each, 'dtype', each)}" for each in foreign), None)


class Planner:
    def __init__(self) -> None:
        self._matcher = Matcher()
        self._plans: dict[Program, list[Operation]] = {}

    def plan(self, program: Program) -> list[Operation]:
        if program not in self._plans:
            needed, operations = set(program.outputs), []
            for step in reversed(program.steps):
                if needed.intersection(step.results):
                    operations.append(Operation(step, self._function(step)))
                    needed.update(operations[-1].operands)
            self._plans[program] = operations[::-1]
        return self._plans[program]

    def _function(self, step: Step) -> Guess | None:
        if len(step.results) != 1 or not has_dtype(step.results[0].aval):
            return None
        return recognised(step.results[0], self._matcher) or recognised_attention(step.results[0])

    def _obstacles(self, program: Program) -> Iterator[tuple[str, Step]]:
        for operation in self.plan(program):
            if obstacle := _obstacle(operation):
                yield obstacle, operation.step
            if operation.function is None and operation.name in RULES:
                for bodies in operation.step.bodies.values():
                    for body in bodies:
                        yield from self._obstacles(body)

    def require_supported(self, program: Program) -> None:
        found = dict(reversed(list(self._obstacles(program))))
        if not found:
            return
        listed = "; ".join(
            f"{name} at {step.place}" if step.place else name for name, step in sorted(found.items())
        )
        remedy = (
            "To judge a kernel, give it to assert_correct or as `against`, with a reference in plain JAX"
            if found.keys() & KERNELS
            else "Write those steps with other primitives"
        )
        raise UnsupportedError(f"halfulp has no meaning for these JAX primitives: {listed}. {remedy}")
