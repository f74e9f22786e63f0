"""Writes docs/findings.md, at the path that is given: each known finding, run again in each framework."""

import importlib.metadata
import itertools
import math
import platform
import sys
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

import halfulp as hu

from .campaign.known import KNOWN, Known

#: With the package that gives its version.
BACKENDS = {"torch": "torch", "jax": "jax", "onnxruntime": "onnxruntime", "iree": "iree-base-compiler"}

INTRODUCTION = """# Findings in other frameworks

`./dev findings` writes this page, by running each case in each framework. The cases are cut down from what
[campaigns](fuzz-python.md#campaigns) found.

Each row compares the first element of a result. With ′ it compares that element's gradient by `x[0]`.
"Right" is mpmath's value, rounded to the result's dtype, and the tests show that halfulp has it.

| cell | meaning |
|---|---|
| = | The right value |
| A number | Another value, which `check` does not call a fault |
| **A bold number** | A fault, by `check` with `precision="fused"` and the default profile |
| – | The framework declines the case. onnxruntime has no gradients. |
| **error** | It raises an error on a case that it should take |

IREE is given JAX's program. A fault that only IREE has is its own; one that both have is most likely in
JAX's formula. Frameworks choose their kernels by the processor, so a row may show no fault on this one."""


def shortest(x: float, dtype: np.dtype[np.generic]) -> str:
    """The fewest digits that name this value of the dtype, but whole numbers in full up to 100,000."""
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else "-∞" if x < 0 else "∞"
    if x.is_integer() and abs(x) < 1e5:
        return f"{x:.0f}"
    # In a narrow format the fewest digits may be far from the value.
    texts = (f"{x:.{digits}g}" for digits in range(3 if ml_dtypes.finfo(dtype).bits < 32 else 1, 18))
    text = next(each for each in texts if float(hu.array(float(each), dtype)) == x)
    return text.replace("e+", "e").replace("e0", "e").replace("e-0", "e-")


def operand(known: Known) -> str:
    x = hu.array(known.x, known.dtype)
    runs = [(text, len([*run])) for text, run in itertools.groupby(shortest(float(a), x.dtype) for a in x)]
    parts = (f"{count} of {text}" if count > 3 else ", ".join([text] * count) for text, count in runs)
    return f"{known.dtype} {', '.join(parts)}"


def right(known: Known) -> str:
    dtype = known.halfulps().dtype
    return shortest(float(hu.array(known.right(), dtype)), dtype)


def got(known: Known, backend: str) -> str:
    try:
        value, report = known.on(backend)
    except hu.UnsupportedError:
        return "–"
    except hu.BackendError:
        return "**error**"
    text = shortest(float(value), value.dtype)
    return "=" if text == right(known) else f"**{text}**" if report.verdict.is_fault else text


def tables(cell: Callable[[Known, str], str]) -> list[str]:
    lines = []
    for cause, rows in KNOWN.items():
        lines += ["", f"## {cause}", "", f"| case | x | right | {' | '.join(BACKENDS)} |"]
        lines.append("|---" * (3 + len(BACKENDS)) + "|")
        for known in rows:
            cells = [f"`{known.expression}`{'′' * known.gradient}", operand(known), right(known)]
            lines.append(f"| {' | '.join([*cells, *(cell(known, backend) for backend in BACKENDS)])} |")
    return lines


def setting() -> str:
    import torch

    versions = ", ".join(f"{each} {importlib.metadata.version(each)}" for each in BACKENDS.values())
    return f"These are {versions}, on {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}."


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join([INTRODUCTION, "", setting(), *tables(got), ""]), "utf-8")
