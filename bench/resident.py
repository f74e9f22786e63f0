"""The resident set of this process. Linux only."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path


def _status_bytes(field: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024


def growth(call: Callable[[], object]) -> int:
    """How far two calls raise the resident set, without the pages of the libraries' own code."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, files = _status_bytes("VmRSS"), _status_bytes("RssFile")
    call()
    call()
    return _status_bytes("VmHWM") - before - (_status_bytes("RssFile") - files)
