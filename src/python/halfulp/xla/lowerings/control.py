"""Loops and branches. A network has neither, so they are followed as the given inputs take them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ...errors import LimitError
from ...value import Value
from .known import Known

_Result = TypeVar("_Result")
#: A loop that goes on for longer is taken never to end. Its network would be too large to be of use.
_MOST_TURNS = 2**16


def while_loop(
    known: Known, condition: Callable[..., Sequence[Value]], body: Callable[..., Sequence[Value]],
    carried: Sequence[Value], decider: str = "while",
) -> list[Value]:  # fmt: skip
    for _ in range(_MOST_TURNS + 1):
        if not known.decide(condition(*carried)[0], decider):
            return list(carried)
        carried = body(*carried)
    raise LimitError(
        f"{decider}: it has not ended after {_MOST_TURNS:,} turns, and a network holds each turn"
    )


def branch(
    known: Known, index: Value, branches: Sequence[Callable[[], _Result]], decider: str = "cond"
) -> _Result:
    """An index out of range takes the last branch. False is 0."""
    chosen = int(known.decide(index, decider))
    return branches[chosen if 0 <= chosen < len(branches) else -1]()
