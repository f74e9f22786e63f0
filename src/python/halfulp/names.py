"""The names of what goes into and comes out of a submodule, as text.

A call is its module's path, with @1 for the second. After a colon comes a part of that call.
"""

import collections
from collections.abc import Container, Iterable
from typing import TypeVar

from .network import Tape

_Named = TypeVar("_Named")
#: The part that is a call's first argument. The gradient by it is made by that call's backward alone.
INPUT = ":input"
#: Before the name of an output or a gradient: as a compiled module gives it when no layer is watched.
COMPILED = "compiled/"


def call_of(name: str) -> str:
    return name.partition(":")[0]


def path_of(name: str) -> str:
    return call_of(name).partition("@")[0]


def counted(named: Iterable[tuple[str, _Named]]) -> dict[str, _Named]:
    """The second of one name is name@1."""
    counts: collections.Counter[str] = collections.Counter()
    distinct = {}
    for name, each in named:
        distinct[f"{name}@{counts[name]}" if counts[name] else name] = each
        counts[name] += 1
    return distinct


def unused(name: str, taken: Container[str] | Tape) -> str:
    while name in taken:
        name += "_"
    return name
