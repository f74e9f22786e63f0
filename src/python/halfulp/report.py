"""What `check` found."""

import dataclasses
import enum
import functools
import html
import os
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

from . import _core
from .errors import SymbolError, UsageError
from .network import Path


class Verdict(enum.StrEnum):
    """From best to worst. Each equals its name as a string."""

    exact = "exact"
    ok = "ok"
    inconclusive = "inconclusive"
    imprecise = "imprecise"
    wrong = "wrong"

    @property
    def passed(self) -> bool:
        return self in (Verdict.exact, Verdict.ok)

    @property
    def is_fault(self) -> bool:
        return self in (Verdict.imprecise, Verdict.wrong)


class Element(NamedTuple):
    """The element that takes most of its budget. ULPs are those of the expected value."""

    position: tuple[int, ...]
    got: float
    expected: float
    error_ulps: float
    budget_ulps: float


@dataclasses.dataclass(frozen=True)
class Finding:
    """One tensor. Its region is what lies between it and the supplied tensors before it."""

    name: str
    #: The model's node that made it, and that node's operator.
    node: str
    operation: str
    verdict: Verdict
    reason: str
    #: Judged by the ensemble, which gives no worst case.
    statistical: bool
    #: The error over the most that would pass: above 1 is a fault.
    budget_used: float
    #: Norms over the norm of the expected tensor: made in the region, brought into it, and both together.
    local_error: float
    inherited_error: float
    total_error: float
    worst: Element | None
    #: Named causes under which the tensor would pass, with their descriptions. The best fit is first.
    explanations: Mapping[str, str]


class Report:
    """It prints as the command line's report. `report[name]` is the finding for one tensor."""

    def __init__(self, handle: _core.Report) -> None:
        self._handle = handle
        #: The worst of the findings, and no pass if what was asked for was not compared: see `warnings`.
        self.verdict = Verdict(handle.verdict)
        #: The first tensor at fault, in the order of computation.
        self.first_bad: str | None = handle.first_bad
        #: Outputs, intermediates and requested gradients that were not supplied.
        self.unchecked: list[str] = handle.unchecked
        #: Supplied names that the model lacks.
        self.unknown: list[str] = handle.unknown
        self.warnings: list[str] = handle.warnings

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """In the order of computation."""
        findings = []
        for fields in self._handle.findings():
            worst = fields["worst"]
            fields["worst"] = worst and Element(tuple(worst[0]), *worst[1:])
            fields["verdict"] = Verdict(fields["verdict"])
            findings.append(Finding(**fields))
        return tuple(findings)

    @functools.cached_property
    def _by_name(self) -> dict[str, Finding]:
        return {finding.name: finding for finding in self.findings}

    def __getitem__(self, name: str) -> Finding:
        if name not in self._by_name:
            raise SymbolError(f"no tensor named {name!r} was compared")
        return self._by_name[name]

    def __bool__(self) -> bool:
        """Whether it passed, so that `assert check(...)` means what it says."""
        return self.passed

    def text(self, every_tensor: bool = False) -> str:
        return self._handle.text(every_tensor)

    def json(self) -> str:
        return self._handle.json()

    def html(self, title: str = "") -> str:
        """One page that loads nothing."""
        return self._handle.html(title)

    def write_reproducer(self, folder: Path) -> None:
        """Writes the region of `first_bad` as a model, with its inputs and the right result."""
        self._handle.write_reproducer(os.fsencode(folder))

    def __repr__(self) -> str:
        return self.text().rstrip("\n")

    def _repr_html_(self) -> str:
        # In a frame, so that the page's style does not reach the notebook.
        return f'<iframe sandbox srcdoc="{html.escape(self.html())}" width="100%" height="480"></iframe>'

    def __reduce__(self) -> NoReturn:
        raise UsageError("a report does not pickle; send its findings, text() or json()")
