"""What `fuzz` found."""

import dataclasses
from types import SimpleNamespace


class FuzzFailure(SimpleNamespace):
    """Its fields are those of the same structure in halfulp/fuzz.hpp.

    That of a PyTorch or JAX rule has `property`, `message`, `number`, `occurrences`, `listing` and
    `advice`, the `inputs` and `cotangents` of the shrunk case, and the source of a `test`.
    """


@dataclasses.dataclass(frozen=True, repr=False)
class FuzzReport:
    #: Fewer than asked for if failures ended the campaign.
    cases: int
    failures: list[FuzzFailure]
    #: The number of cases that reached each operation.
    coverage: dict[str, int]
    text: str

    def __bool__(self) -> bool:
        """Whether nothing failed."""
        return not self.failures

    def __repr__(self) -> str:
        return self.text.rstrip("\n")


@dataclasses.dataclass(frozen=True, repr=False)
class RuleReport(FuzzReport):
    """Of a PyTorch or JAX rule. Its `coverage` counts the cases that passed, by what they had."""

    #: What textbook formulas get wrong too. They fail only a `strict` campaign.
    weaknesses: list[FuzzFailure]
    #: The cases in which first derivatives were compared and passed, and second ones.
    compared: int
    compared_twice: int

    def __bool__(self) -> bool:
        """Whether nothing failed, and something was compared."""
        return not self.failures and self.compared > 0
