"""Calls of a kernel on inputs that are chosen to show faults. docs/frameworks.md describes each.

A probe must never fail an honest kernel. So its inputs are made from the given ones and stay in their domain,
and where that is not sure it is skipped.
"""

from collections.abc import Callable, Collection, Iterable

from ...errors import UsageError
from ..trial import Judged, Results
from .bench import Bench, Outcome
from .calls import repeat, uninitialised, writes
from .one_hot import one_hot
from .shapes import ragged, strided
from .unread import unread
from .whole_numbers import whole_numbers

#: In the order of their running. State that a call leaves behind is sought before it can upset another probe.
_PROBES: dict[str, Callable[[Bench], Iterable[Outcome]]] = {
    "repeat": repeat,
    "writes": writes,
    "uninitialised": uninitialised,
    "whole-numbers": whole_numbers,
    "one-hot": one_hot,
    "unread": unread,
    "strided": strided,
    "ragged": ragged,
}
PROBES = tuple(_PROBES)


def chosen_probes(probes: bool | str | Collection[str]) -> list[str]:
    if isinstance(probes, bool):
        return list(PROBES) if probes else []
    names = {probes} if isinstance(probes, str) else set(probes)
    if unknown := names - set(PROBES):
        raise UsageError(f"there is no probe {unknown.pop()!r}; give True, or some of {', '.join(PROBES)}")
    return [name for name in PROBES if name in names]


def run_probes(names: Iterable[str], judged: Judged, results: Results) -> list[Outcome]:
    """Raises `ProbeFailure` at the first fault."""
    __tracebackhide__ = True
    return [outcome for name in names for outcome in _PROBES[name](Bench(name, judged, results))]
