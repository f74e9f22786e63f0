"""The Fashion-MNIST programs, on a small made-up data set in the same format."""

import gzip
import os
import signal
import struct
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

BUILD = Path(os.environ.get("HALFULP", Path(__file__).resolve().parents[2] / "build" / "halfulp")).parent


@pytest.fixture
def data(tmp_path):
    """Noise, with a bright row whose place gives the class."""
    random = np.random.default_rng(1)
    for part in ["train", "t10k"]:
        labels = random.integers(0, 10, 100, np.uint8)
        images = random.integers(0, 100, (100, 28, 28), np.uint8)
        images[np.arange(100), 4 + 2 * labels] = 255
        for kind, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{part}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return tmp_path


def test_training_learns_and_ends_alike_after_being_killed(data):
    command = [BUILD / "fashion_mnist", "--data", data, "--epochs", "20"]
    whole = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(whole.split()[2].rstrip("%")) > 90

    checkpoint = data / "checkpoint.safetensors"
    with subprocess.Popen([*command, "--checkpoint", checkpoint]) as first:
        while not checkpoint.exists() and first.poll() is None:
            time.sleep(0.002)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    resumed = subprocess.run(
        [*command, "--checkpoint", checkpoint], capture_output=True, text=True, check=True
    )
    assert "resuming after step" in resumed.stderr
    assert resumed.stdout == whole


def test_each_summation_order_draws_a_curve_of_its_own(data):
    plot = data / "drift.svg"
    subprocess.run([BUILD / "summation_drift", "--data", data, "--steps", "2", "--out", plot], check=True)
    assert len({line.get("points") for line in ElementTree.parse(plot).findall("{*}polyline")}) == 4
