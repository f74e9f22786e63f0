"""Whether a value is computed by the very steps of a given function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .programs import CUSTOM_CALLS, Program, Step, Term, backward_of, traced

#: A rule usually calls its own function, so rules are compared to this order only.
_ORDERS = 2


def _same_rule(step: Step, model: Step, orders: int) -> bool:
    wrt = [at for at, each in enumerate(model.operands) if each.is_floating]
    if step.name not in CUSTOM_CALLS or not orders or not wrt:
        return True
    return _same_program(backward_of(step, wrt), backward_of(model, wrt), orders - 1)


def _same_step(step: Step, model: Step, orders: int) -> bool:
    if step.equation is model.equation:
        return True
    params, bodies = step.params, step.bodies
    if (step.name, len(step.operands), bodies.keys()) != (
        model.name,
        len(model.operands),
        model.bodies.keys(),
    ):
        return False
    for key, expected in model.params.items():
        if key in bodies:
            pairs = zip(bodies[key], model.bodies[key], strict=True)
            if not all(_same_program(*pair, orders) for pair in pairs):
                return False
        elif step.name not in CUSTOM_CALLS and key != "weak_type" and params[key] != expected:
            return False
    return _same_rule(step, model, orders)


def _same_term(term: Term, model: Term, pairs: dict[Term, Term], orders: int) -> bool:
    """`pairs` has the term for each input of the model's program, and grows by those that were matched."""
    if model.value is not None:
        return term.value is not None and term.dtype == model.dtype and _same_bits(term.value, model.value)
    if model in pairs:
        return pairs[model] is term or (
            term.number is not None and _same_term(term, pairs[model], {}, orders)
        )
    if term.step is None or model.step is None or (term.shape, term.dtype) != (model.shape, model.dtype):
        return False
    pairs[model] = term
    operands = zip(term.step.operands, model.step.operands, strict=False)
    return (
        (term.step.name, term.step.results.index(term)) == (model.step.name, model.step.results.index(model))
        and all(_same_term(*each, pairs, orders) for each in operands)
        and _same_step(term.step, model.step, orders)
    )


def _same_bits(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and a.shape == b.shape and a.tobytes() == b.tobytes()


def _same_program(program: Program, model: Program, orders: int) -> bool:
    pairs = dict(zip(model.inputs, program.inputs, strict=True))
    return all(_same_term(*each, pairs, orders) for each in zip(program.outputs, model.outputs, strict=True))


class Matcher:
    """It keeps what it has traced, so it serves one import, under one configuration of JAX."""

    def __init__(self) -> None:
        self._models: dict[Any, Program] = {}

    def is_result(
        self,
        term: Term,
        function: Callable[..., Any],
        operands: Sequence[Term],
        /,
        *numbers: Any,
        **options: Any,
    ) -> bool:
        """Whether `term` is `function(*operands, *numbers, **options)`, step for step and rule for rule."""
        types = tuple(each.type for each in operands)
        key = function, types, repr((numbers, options))
        try:
            if key not in self._models:
                self._models[key] = traced(lambda *given: function(*given, *numbers, **options), *types)
            model = self._models[key]
            return _same_term(term, model.outputs[0], dict(zip(model.inputs, operands, strict=True)), _ORDERS)
        # The arguments are a guess, and a rule that is compared may be a user's.
        except Exception:
            return False


def same_program(program: Program, other: Program) -> bool:
    """By their constants and the names of their steps, which is what differs if a function is impure."""

    def outline(program: Program) -> list[Any]:
        steps = list(program.all_steps())
        terms = (*program.outputs, *(each for step in steps for each in step.operands))
        constants = (each.value for each in terms if isinstance(each.value, np.ndarray))
        return [*(step.name for step in steps), *(hash(each.tobytes()) for each in constants)]

    return outline(program) == outline(other)
