"""Random graphs against your own operations and against other frameworks."""

from .campaign import BackendFinding, Campaign, fuzz_backend
from .custom.drawing import ArrayDraw
from .custom.replay import assert_rule, strided
from .reports import FuzzFailure, FuzzReport, RuleReport
from .rules import Draw, fuzz

__all__ = [
    "ArrayDraw", "BackendFinding", "Campaign", "Draw", "FuzzFailure", "FuzzReport", "RuleReport",
    "assert_rule", "fuzz", "fuzz_backend", "strided",
]  # fmt: skip
