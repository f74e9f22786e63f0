"""The names of values inside a function: those from `checkpoint_name`, and the results of named scopes."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from .programs import Program, Step, Term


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


def layers_of(program: Program) -> dict[str, Term]:
    """The second value of one name is name@1. Those inside loops and branches have none."""
    last_reader = {each: at for at, step in enumerate(program.steps) for each in step.operands}
    last_reader |= dict.fromkeys(program.outputs, len(program.steps))
    given = ((name, each) for step in program.steps for each in step.results for name in each.names)
    counts: collections.Counter[str] = collections.Counter()
    layers = {}
    for name, term in (*given, *_scope_results(program.steps, 0, last_reader, 0)):
        layers[f"{name}@{counts[name]}" if counts[name] else name] = term
        counts[name] += 1
    return layers
