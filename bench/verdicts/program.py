"""Runs the `halfulp` program on files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

from ..dumps import Arrays

PROGRAM = os.environ.get("HALFULP", str(Path(__file__).resolve().parents[2] / "build" / "halfulp"))


def write_arrays(arrays: Arrays, path: Path) -> None:
    save_file({name: np.array(x, order="C") for name, x in arrays.items()}, str(path))


def write_model(folder: Path, model: onnx.ModelProto, inputs: Arrays) -> list[str]:
    """The arguments that name the model and its inputs."""
    onnx.save(model, folder / "model.onnx")
    write_arrays(inputs, folder / "inputs.safetensors")
    return [str(folder / "model.onnx"), "--inputs", str(folder / "inputs.safetensors")]


def halfulp(*arguments: str) -> str:
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stderr)
    return done.stdout
