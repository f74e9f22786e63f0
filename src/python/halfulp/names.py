"""The names of what goes into and comes out of a submodule, as text.

A call is its module's path, with @1 for the second. After a colon comes a part of that call.
"""

from collections.abc import Container

from .network import Tape

#: The part that is a call's first argument. The gradient by it is made by that call's backward alone.
INPUT = ":input"
#: Before the name of an output or a gradient: as a compiled module gives it when no layer is watched.
COMPILED = "compiled/"


def call_of(name: str) -> str:
    return name.partition(":")[0]


def path_of(name: str) -> str:
    return call_of(name).partition("@")[0]


def unused(name: str, taken: Container[str] | Tape) -> str:
    while name in taken:
        name += "_"
    return name
