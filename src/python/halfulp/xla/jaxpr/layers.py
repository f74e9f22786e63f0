"""The names of values inside a function. Those inside loops and branches have none."""

import itertools
from collections.abc import Iterator, Sequence

from ...names import counted
from .programs import CUSTOM_CALLS, Program, Step, Term

_LANDMARKS = ("dot_general", "conv_general_dilated", "reduce_window_max", "scan", *CUSTOM_CALLS)


def _scope_results(
    steps: Sequence[Step], depth: int, last_reader: dict[Term, int], start: int
) -> Iterator[tuple[str, Term]]:
    """Of each stretch of steps in one scope, if only one float of it is read later."""
    for scopes, group in itertools.groupby(steps, lambda step: step.scopes[: depth + 1]):
        inside = list(group)
        # `einsum` opens a scope that is named by its equation.
        if len(scopes) > depth and "," not in scopes[-1] and "->" not in scopes[-1]:
            made = (each for step in inside for each in step.results if each.is_floating)
            read = [each for each in made if last_reader.get(each, -1) >= start + len(inside)]
            if len(read) == 1:
                yield "/".join(scopes), read[0]
            yield from _scope_results(inside, depth + 1, last_reader, start)
        start += len(inside)


def named_by_user(program: Program) -> dict[str, Term]:
    """By `checkpoint_name`, and as the results of named scopes."""
    last_reader = {each: at for at, step in enumerate(program.steps) for each in step.operands}
    last_reader |= dict.fromkeys(program.outputs, len(program.steps))
    given = ((name, each) for step in program.steps for each in step.results for name in each.names)
    return counted([*given, *_scope_results(program.steps, 0, last_reader, 0)])


def layers_of(program: Program) -> dict[str, Term]:
    """The user's. Without any, products and the like have their own names, so that `check` can cut there."""
    return named_by_user(program) or counted(
        (
            step.params["call_jaxpr"].jaxpr.debug_info.func_name if step.name in CUSTOM_CALLS else step.name,
            each,
        )
        for step in program.steps
        if step.name in _LANDMARKS
        for each in step.results
        if each.is_floating
    )
