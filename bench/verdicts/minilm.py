"""Times whole commands on a pretrained model."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from .dump_cases import onnxruntime_cases
from .program import PROGRAM, halfulp, write_arrays, write_model


def measured(arguments: list[str]) -> tuple[float, float]:
    """The seconds that a run of halfulp takes, and its peak resident megabytes."""
    # A child starts from its parent's peak, so a small process stands between.
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    seconds, megabytes = subprocess.check_output([sys.executable, "-c", script, PROGRAM, *arguments]).split()
    return float(seconds), float(megabytes)


def print_minilm(folder: Path) -> int:
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    arguments = write_model(folder, model, inputs)
    print("| MiniLM, 128 tokens | verdict | forward passes | peak MB |\n|---|---|---:|---:|")
    repeats = 20
    once, many = (
        min(measured(["run", *arguments, "--repeat", str(n)]) for _ in range(3)) for n in (1, 1 + repeats)
    )
    forward = (many[0] - once[0]) / repeats
    print(f"| `halfulp run` | | {once[0] / forward:.1f} | {once[1]:.0f} |")
    not_passed = 0
    for case in onnxruntime_cases("`halfulp check`,", model, inputs):
        write_arrays(case.dump, folder / "dump.safetensors")
        command = ["check", *arguments, "--against", str(folder / "dump.safetensors"), "--json"]
        verdict = json.loads(halfulp(*command))["verdict"]
        not_passed += verdict not in ("exact", "ok")
        seconds, megabytes = min(measured(command) for _ in range(3))
        print(f"| {case.label} | {verdict} | {seconds / forward:.1f} | {megabytes:.0f} |")
    return not_passed


def print_times() -> int:
    """Returns the number of honest dumps that did not pass."""
    with tempfile.TemporaryDirectory() as folder:
        return print_minilm(Path(folder))
