"""What `check` found. The fields are those of the same structures in halfulp/check.hpp, and of the JSON."""

import enum
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import NoReturn, Self

from . import _core
from .display import framed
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


class Element(SimpleNamespace):
    """The element that takes most of its budget. ULPs are those of the expected value."""

    def __new__(cls, *pickled: object, **_: object) -> Self:
        """The pickles of contract 1 hold an element as a tuple."""
        element = super().__new__(cls)
        vars(element).update(
            zip(("index", "got", "expected", "error_ulps", "budget_ulps"), pickled, strict=False)
        )
        return element


class Finding(SimpleNamespace):
    """One tensor. Its region is what lies between it and the supplied tensors before it."""


class Report(SimpleNamespace):
    """It prints as the command line's report. `report[name]` is the finding for one tensor."""

    verdict: Verdict
    _handle: _core.Report
    _by_name: dict[str, Finding]

    def __init__(self, handle: _core.Report) -> None:
        record = handle.record({kind.__name__: kind for kind in (Verdict, Element, Finding)})
        by_name = {finding.name: finding for finding in record.findings}
        super().__init__(**vars(record), _handle=handle, _by_name=by_name)

    @property
    def passed(self) -> bool:
        return Verdict(self.verdict).passed

    def _warn(self, warning: str, rules_out_pass: bool = False) -> None:
        self._handle.warn(warning, rules_out_pass)
        self.warnings.insert(0, warning)
        if rules_out_pass and self.passed:
            self.verdict = Verdict.inconclusive

    def _alias(self, aliases: Mapping[str, str]) -> None:
        """So that a finding is also found under the further names of its tensor."""
        for alias, name in aliases.items():
            for prefix in ("", "grad/"):
                if prefix + name in self._by_name:
                    self._by_name.setdefault(prefix + alias, self._by_name[prefix + name])

    def __getitem__(self, name: str) -> Finding:
        if name not in self._by_name:
            raise SymbolError(f"no tensor named {name!r} was compared")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        """Whether a tensor of this name was compared."""
        return name in self._by_name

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
        return framed(self.html(), 480)

    def __reduce__(self) -> NoReturn:
        raise UsageError("a report does not pickle; send its findings, text() or json()")


def worst(*reports: Report) -> Report:
    """The first that has a fault, or else the first that did not pass, or else the first."""
    return max(reports, key=lambda each: (each.verdict.is_fault, not each.passed))
