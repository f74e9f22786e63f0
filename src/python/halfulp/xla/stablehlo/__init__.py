"""Reads StableHLO."""

from ...errors import UnsupportedError
from ...lending import Importer


def read(content: bytes, name: str) -> Importer:
    raise UnsupportedError(f"{name} looks like StableHLO, which is not read yet")
