"""Random graphs against your own operations and against other frameworks."""

from .campaign import BackendFinding, Campaign, fuzz_backend
from .rules import Draw, FuzzFailure, FuzzReport, fuzz

__all__ = ["BackendFinding", "Campaign", "Draw", "FuzzFailure", "FuzzReport", "fuzz", "fuzz_backend"]
