"""What `invariance` found, as plain data. docs/invariance.md describes the fields."""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

from ..display import Row, Tabular, counted
from ..errors import SymbolError

Kind: TypeAlias = Literal["repeat", "batch", "position", "neighbours", "decoding"]
Verdict: TypeAlias = Literal["invariant", "inconclusive", "varies"]

#: A relative change above this is more than the rounding of one operation.
LARGE = 0.1
_MOST_NAMED = 3


@dataclasses.dataclass(frozen=True)
class Change:
    """How the compared elements of one tensor differ between two runs. A NaN equals any other."""

    name: str
    dtype: str
    elements: int
    different: int
    #: The largest distance, in ULPs or for integers in units. Between +0 and -0 it is 0.
    max_ulps: int
    #: In the Euclidean norm. Infinite if an element is NaN or infinite in one run only.
    relative: float
    lone_nans: int = 0

    def _cells(self) -> list[str]:
        ulps = "NaN" if self.lone_nans else f"{self.max_ulps:,}" if self.relative else "+0/-0"
        return [self.name, f"{self.different:,} of {self.elements:,}", ulps, f"{self.relative:.2g}"]


@dataclasses.dataclass(frozen=True, repr=False)
class Variation(Tabular):
    """One other way to run the same rows. It prints each tensor that changes."""

    name: str
    kind: Kind
    #: By name, in the order of computation.
    changes: Mapping[str, Change] = dataclasses.field(default_factory=dict)
    #: The names of the tensors that were compared, in that order.
    compared: tuple[str, ...] = ()
    #: Why each other tensor was not.
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)
    changed_outputs: tuple[str, ...] = ()
    #: Why a lack of changes would prove nothing: the run failed, or an output could not be compared.
    doubt: str | None = None

    @property
    def verdict(self) -> Verdict:
        return "varies" if self.changes else "inconclusive" if self.doubt else "invariant"

    @property
    def first(self) -> Change | None:
        return next(iter(self.changes.values()), None)

    def __bool__(self) -> bool:
        return self.verdict == "invariant"

    def _cells(self) -> list[str]:
        if not self.compared:
            return [self.name, "not compared"]
        outputs = "change" if self.changed_outputs else "unknown" if self.doubt else "same"
        first = self.first._cells() if self.first else []
        return [self.name, outputs, f"{len(self.changes):,} of {len(self.compared):,}", *first]

    def _table(self) -> tuple[str, Iterable[Row]]:
        count = f"{len(self.changes):,} of {counted(len(self.compared), 'tensor')} change"
        heading = f"{self.name}: {count if self.compared else 'not compared'}"
        rows = [each._cells() for each in self.changes.values()]
        return heading, [["tensor", "elements", "ULPs", "relative"], *rows] if rows else []

    def _notes(self) -> list[str]:
        return _omissions([self])


def _omissions(variations: Iterable[Variation]) -> list[str]:
    doubts: dict[str, list[str]] = {}
    tensors: dict[str, dict[str, None]] = {}
    for variation in variations:
        if variation.doubt:
            doubts.setdefault(variation.doubt, []).append(variation.name)
        for name, reason in variation.left_out.items():
            tensors.setdefault(reason, {})[name] = None
    notes = [f"{', '.join(names)}: {doubt}." for doubt, names in doubts.items()]
    for reason, named in tensors.items():
        more = f" and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
        listed = ", ".join(f'"{name}"' for name in list(named)[:_MOST_NAMED])
        notes.append(f"Left out, as {reason}: {listed}{more}.")
    return notes


@dataclasses.dataclass(frozen=True, repr=False)
class Invariance(Tabular):
    """It prints as a table, is true only if invariant, and pickles. It iterates over its variations."""

    backend: str
    #: That of the given inputs, and the axis of each input that has one.
    batch_size: int
    batch_axes: Mapping[str, int]
    variations: tuple[Variation, ...]
    #: The earliest tensor that any variation changes.
    first: Change | None
    #: What was not tried, and what may explain a change.
    warnings: tuple[str, ...]

    _most_rows = None

    @property
    def verdict(self) -> Verdict:
        return _worst(self.variations).verdict

    def __bool__(self) -> bool:
        """So that `assert invariance(...)` means what it says."""
        return self.verdict == "invariant"

    def __iter__(self) -> Iterator[Variation]:
        return iter(self.variations)

    def __contains__(self, name: object) -> bool:
        return any(name in (each.name, each.kind) for each in self.variations)

    def __getitem__(self, name: str) -> Variation:
        """By its name, such as "batch of 4". A kind gives the first of those with the worst verdict."""
        if name not in self:
            names = ", ".join(each.name for each in self.variations)
            raise SymbolError(f"no variation is named {name!r}; there are {names}")
        return _worst(each for each in self.variations if name in (each.name, each.kind))

    def text(self) -> str:
        return f"{self!r}\n"

    def json(self) -> str:
        variations = [
            dataclasses.asdict(each)
            | {"verdict": each.verdict, "first": each.first, "changes": list(each.changes.values())}
            for each in self.variations
        ]
        fields = {"verdict": self.verdict} | vars(self) | {"variations": variations}
        return json.dumps(fields, indent=2, default=_json_of) + "\n"

    def _table(self) -> tuple[str, Iterable[Row]]:
        if self.first:
            finding = f'the first tensor whose bits change is "{self.first.name}"'
        elif self:
            finding = "no tensor that was compared changes a bit"
        else:
            finding = "no change was found, but not all could be compared"
        headings = ["variation", "outputs", "tensors changed", "first", "elements", "ULPs", "relative"]
        rows = [headings if self.first else headings[:3], *(each._cells() for each in self.variations)]
        return f"{self.verdict}: {finding} ({self.backend}, from a batch of {self.batch_size})", rows

    def _notes(self) -> list[str]:
        return [*self.warnings, *_omissions(self.variations)]


def _worst(variations: Iterable[Variation]) -> Variation:
    return max(variations, key=lambda each: (bool(each.changes), bool(each.doubt)))


def _json_of(change: Change) -> dict[str, Any]:
    return vars(change) | ({} if math.isfinite(change.relative) else {"relative": "inf"})
