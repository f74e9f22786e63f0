"""Peak memory, each figure from a fresh process. Linux only."""

import ctypes
import gc
import multiprocessing
from collections.abc import Callable
from pathlib import Path

import torch

from .models import MODELS, halfulp_plans, torch_call
from .rows import EXACT, TORCH_F32, TORCH_F64

ROWS = {
    f"{name}, {title}": (name, backward)
    for name in MODELS
    for title, backward in (("observed", False), ("training", True))
}
COLUMNS = ("f32 weights", "live set", EXACT, TORCH_F32, TORCH_F64)


def _status_bytes(field: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024


def _growth(call: Callable[[], object]) -> int:
    """How far two calls raise the resident set, without the pages of the libraries' own code."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, files = _status_bytes("VmRSS"), _status_bytes("RssFile")
    call()
    call()
    return _status_bytes("VmHWM") - before - (_status_bytes("RssFile") - files)


def _measure(name: str, backward: bool, contender: str, threads: int) -> tuple[int, int, int]:
    """The bytes of the weights, of the plan's live set, and of the growth in running."""
    model = MODELS[name]
    if contender == EXACT:
        plan_for, run = halfulp_plans(model, backward)
        plan = plan_for("exact")
        weights = sum(array.nbytes for array in plan.network.parameters().values())
        return weights, plan.peak_bytes, _growth(lambda: run("exact", threads=threads))
    torch.set_num_threads(threads)
    module = model.load_module().to(torch.float32 if contender == TORCH_F32 else torch.float64)
    weights = sum(parameter.nbytes for parameter in module.parameters())
    return weights, 0, _growth(torch_call(model, module, backward))


def figures(row: str, threads: int) -> list[str]:
    """In MB. A contender's figure is its weights and its growth together."""
    measured = []
    for contender in COLUMNS[2:]:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            measured.append(process.apply(_measure, (*ROWS[row], contender, threads)))
    sizes = [*measured[0][:2], *(weights + growth for weights, _, growth in measured)]
    return [f"{size / 1e6:,.1f}" for size in sizes]
