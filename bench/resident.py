"""The resident set of this process. Linux only."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path


def status_bytes(field: str, process: int | None = None) -> int:
    """Of this process by default. One that has ended has none."""
    lines = Path(f"/proc/{process or 'self'}/status").read_text().splitlines()
    return int(dict(line.split(":", 1) for line in lines).get(field, "0").split()[0]) * 1024


def growth(call: Callable[[], object]) -> int:
    """How far two calls raise the resident set, without the pages of the libraries' own code."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, files = status_bytes("VmRSS"), status_bytes("RssFile")
    call()
    call()
    return status_bytes("VmHWM") - before - (status_bytes("RssFile") - files)
