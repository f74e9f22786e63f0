"""Holds the matrix units to products recorded on GPUs, and judges each set under its unit's profile."""

import argparse
import sys
import zipfile
from pathlib import Path
from typing import Any, cast

import numpy as np

import halfulp
from halfulp.numerics import Unit

Array = np.ndarray[Any, Any]
LAYOUT = """PATH is vectors.npz or its folder. UNIT/OPERANDS/a and b are [products, k], and
UNIT/OPERANDS/ACCUMULATOR/c and d are [products], where d is the unit's a . b + c."""


def network_of(inputs: dict[str, Array]) -> halfulp.Network:
    tape = halfulp.Tape()
    a, b, c = (tape.input(name, each.shape, each.dtype) for name, each in inputs.items())
    tape.output(halfulp.matmul_add(a, b, c), "d")
    return tape.seal()


def judge(recordings: Any, key: str) -> tuple[int, int, str]:
    """The number of products, how many of them every kernel reproduces, and the verdict."""
    unit, operands, accumulator, _ = key.split("/")
    dtype = getattr(halfulp, accumulator)
    inputs = {
        "a": recordings[f"{unit}/{operands}/a"][:, None, :].astype(dtype),
        "b": recordings[f"{unit}/{operands}/b"][:, :, None].astype(dtype),
        "c": recordings[f"{unit}/{operands}/{accumulator}/c"][:, None, None].astype(dtype),
    }
    recorded = recordings[key][:, None, None].astype(dtype)
    network = network_of(inputs)
    arithmetic = halfulp.Emulated(
        unit=cast(Unit, unit), operands=operands, accumulator=accumulator, addend="first"
    )
    same = np.ones(recorded.shape, bool)
    for kernels in halfulp.available_kernels():
        ours = np.asarray(network.run(inputs, numerics=arithmetic, kernels=cast(Any, kernels))["d"])
        bits = f"u{ours.itemsize}"
        same &= (ours.view(bits) == recorded.view(bits)) | (np.isnan(ours) & np.isnan(recorded))
    report = halfulp.check(network, inputs, against={"d": recorded}, profile=unit)
    return recorded.size, int(same.sum()), "passed" if report.passed else f"FAILED: {report['d'].verdict}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev units", description=__doc__, epilog=LAYOUT)
    parser.add_argument("path", type=Path, metavar="PATH")
    path = parser.parse_args().path
    if path.is_dir():
        path /= "vectors.npz"
    try:
        recordings = np.lib.npyio.NpzFile(path)
        keys = [key for key in recordings.files if key.endswith("/d") and key.count("/") == 3]
    except (OSError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read {path} as an .npz: {error}")
    if not keys:
        parser.error(f"{path} has no recordings. {LAYOUT}")

    print(f"{'unit':10} {'operands':11} {'accumulator':12} {'to the bit':>14}  check")
    products = reproduced = passed = 0
    for key in keys:
        try:
            count, same, verdict = judge(recordings, key)
        except (KeyError, halfulp.Error) as error:
            parser.error(f"{key}: {error}")
        unit, operands, accumulator, _ = key.split("/")
        print(f"{unit:10} {operands:11} {accumulator:12} {f'{same:,} of {count:,}':>14}  {verdict}")
        products, reproduced, passed = products + count, reproduced + same, passed + (verdict == "passed")
    print(
        f"{reproduced:,} of {products:,} products are reproduced, and {passed} of {len(keys)} sets pass check"
    )
    return 0 if (reproduced, passed) == (products, len(keys)) else 1


if __name__ == "__main__":
    sys.exit(main())
