"""The table of dumps in f32. The tolerances compare the same tensors with halfulp's exact results."""

import itertools
import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from ..dumps import Arrays
from .dump_cases import Case, folder_cases, layer_cases, network_cases, product_cases
from .program import halfulp, write_arrays, write_model
from .tables import print_table

TOLERANCES = {"assert_close": (1.3e-6, 1e-5), "allclose 1e-3": (1e-3, 1e-3), "allclose 1e-2": (1e-2, 1e-2)}


def print_cases(cases: Iterator[Case], folder: Path) -> int:
    """Returns the number of honest cases that did not pass."""
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    write_arrays({"loss": np.array(2**-30, np.float32)}, folder / "tiny.safetensors")
    last: tuple[Case, Arrays] | None = None
    for case in cases:
        flags = [str(folder / flag) if flag.endswith(".safetensors") else flag for flag in case.flags]
        arguments = write_model(folder, case.model, case.inputs) + flags
        if (
            not last
            or last[0].model is not case.model
            or last[0].inputs is not case.inputs
            or last[0].flags != case.flags
        ):
            halfulp("run", *arguments, "--keep-all", "--out", str(folder / "exact.safetensors"))
            last = case, load_file(folder / "exact.safetensors")
        write_arrays(case.dump, folder / "dump.safetensors")
        report = json.loads(
            halfulp(
                "check", *arguments, "--against", str(folder / "dump.safetensors"), "--json", "--no-diagnosis"
            )
        )
        row, exact = rows[case.row], last[1]
        row["cases"] += 1
        row["check"] += report["first_bad"] is not None
        row["inconclusive"] += report["verdict"] == "inconclusive"
        row["misplaced"] += bool(case.culprit) and report["first_bad"] not in (None, case.culprit)
        for name, (rtol, atol) in TOLERANCES.items():
            pairs = [(x, exact[key]) for key, x in case.dump.items() if key in exact]
            row[name] += not all(np.allclose(x, y, rtol, atol, equal_nan=True) for x, y in pairs)
        if case.culprit is None:
            right = report["verdict"] in ("exact", "ok")
            row["not passed"] += not right
        else:
            right = report["first_bad"] is not None and case.culprit in ("", report["first_bad"])
        if not right:
            print(
                f"{case.row}: {case.label}: {report['verdict']} {report['first_bad'] or ''}", file=sys.stderr
            )

    columns = ["cases", "check", "misplaced", "inconclusive", *TOLERANCES]
    names = sorted(rows, key=lambda name: not name.startswith("honest"))
    print_table(
        ["flagged", *columns], ([name, *(rows[name][column] for column in columns)] for name in names)
    )
    return sum(row["not passed"] for row in rows.values())


def print_dumps(models: Path | None, faults: int) -> int:
    """Of the built-in cases, or of the models in that folder."""
    cases = (
        folder_cases(models, faults)
        if models
        else itertools.chain(product_cases(), layer_cases(), network_cases(faults))
    )
    with tempfile.TemporaryDirectory() as folder:
        return print_cases(cases, Path(folder))
