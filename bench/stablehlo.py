"""Runs the programs of StableHLO's `testdata`, each under its own check.

The checks are those of `stablehlo-translate --interpret`. A program that fails one is run again under
`ideal`, which shows whether halfulp's value or the expected one is further from the real number.
"""

import argparse
import collections
import dataclasses
import pathlib
import sys
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

import halfulp
from halfulp.arrays import Array, is_floating
from halfulp.xla.stablehlo.custom_calls import CHECKS
from halfulp.xla.stablehlo.importing import ProgramImporter
from halfulp.xla.stablehlo.parsing import parse
from halfulp.xla.stablehlo.program import Operation
from halfulp.xla.stablehlo.signature import plain_signature

PASSED, LESS_ACCURATE, REFUSED, FAILED = "passed", "the expected value is less accurate", "refused", "FAILED"
_MOST_ULPS, _TOLERANCE = 3, 1e-3


def programs(path: pathlib.Path) -> Iterator[tuple[str, bytes]]:
    """Of a folder, an archive or one file."""
    if path.is_dir():
        yield from ((each.name, each.read_bytes()) for each in sorted(path.rglob("*.mlir")))
    elif path.suffix == ".mlir":
        yield path.name, path.read_bytes()
    else:
        with tarfile.open(path) as archive:
            for member in archive:
                name = pathlib.PurePath(member.name)
                if name.suffix == ".mlir" and (file := archive.extractfile(member)) is not None:
                    yield name.name, file.read()


def _ulps(a: Array, b: Array) -> Array:
    """How many floats apart they are. Between an infinity or a NaN and anything else, it is infinite."""

    def rank(x: Array) -> Any:
        magnitude = np.abs(x).view(f"u{x.itemsize}").astype(object)
        return np.where(np.signbit(x), -magnitude, magnitude)

    same = (a == b) | (np.isnan(a) & np.isnan(b))
    apart = np.abs(rank(a) - rank(b)).astype(np.float64)
    return np.where(same, 0, np.where(np.isfinite(a) & np.isfinite(b), apart, np.inf))


def _misses(check: str, got: Array, expected: Array) -> Array:
    if not is_floating(got.dtype):
        return np.asarray(got != expected)
    if check != "check.expect_almost_eq":
        # The interpreter's expect_eq fails on any NaN, even where one is expected.
        return _ulps(got, expected) > (_MOST_ULPS if check == "check.expect_close" else 0)
    a, b = got.astype(np.float64), expected.astype(np.float64)
    return np.asarray(
        (_ulps(got, expected) > 0) & ~((np.abs(a - b) <= _TOLERANCE) & (np.signbit(a) == np.signbit(b)))
    )


def _blame(got: Array, expected: Array, real: Array, misses: Array) -> tuple[str, str]:
    """`real` is the program's value in real arithmetic, rounded once."""
    where = f"{misses.sum()} of {misses.size} elements differ"
    if not is_floating(got.dtype):
        return FAILED, where
    ours, theirs = _ulps(got[misses], real[misses]), _ulps(expected[misses], real[misses])
    text = (
        f"{where}; there it is up to {theirs.max():.3g} ULP from the real value, and halfulp {ours.max():.3g}"
    )
    # A wrong import would agree with its own real value too. So the expected value must keep half its digits.
    wide = real.astype(np.float64)
    scale = np.maximum(np.abs(wide[misses]), np.median(np.abs(wide[np.isfinite(wide)])))
    is_near = (
        np.abs(expected[misses].astype(np.float64) - wide[misses])
        <= scale * float(ml_dtypes.finfo(got.dtype).eps) ** 0.5
    )
    return LESS_ACCURATE if (ours < theirs).all() and is_near.all() else FAILED, text


def _checks(operations: Iterable[Operation]) -> list[Operation]:
    return [each for each in operations if each.attributes.get("call_target_name") in CHECKS]


def outcome(name: str, content: bytes) -> tuple[str, str]:
    """One of the four, and the reason."""
    try:
        program = parse(content, name)
        checks = _checks(program.main.operations)
        compared = tuple(operand for each in checks for operand in each.operands)
        main = dataclasses.replace(program.main, results=compared)
        program = dataclasses.replace(program, main=main, result_names=("",) * len(compared))
        network, _ = ProgramImporter(plain_signature(program)).network({}, {}, False)
    except (halfulp.UnsupportedError, halfulp.LimitError) as error:
        return REFUSED, " ".join(str(error).removeprefix(name).split())
    if not checks:
        return FAILED, "it has no check"
    if sum(len(_checks(each.walk())) for each in program.functions.values()) > len(checks):
        return REFUSED, "it has a check outside the body of its main function"
    run, names = network.plan().run(), network.output_names
    found = []
    for check, ours, theirs in zip(checks, names[::2], names[1::2], strict=True):
        if (run[ours].dtype, run[ours].shape) != (run[theirs].dtype, run[theirs].shape):
            return FAILED, "the expected value has another type"
        got, expected = run[ours].reshape(-1), run[theirs].reshape(-1)
        if (misses := _misses(check.attributes["call_target_name"], got, expected)).any():
            ideal = network.plan(ours, "ideal").run()
            enclosure = ideal.enclosure(ours)
            if enclosure is not None and enclosure.uncertified.reshape(-1)[misses].any():
                found.append((FAILED, f"{misses.sum()} elements differ, and `ideal` cannot settle them"))
            else:
                found.append(_blame(got, expected, ideal[ours].reshape(-1), misses))
    return next((each for each in found if each[0] == FAILED), found[0] if found else (PASSED, ""))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("./dev stablehlo", description=__doc__)
    parser.add_argument("path", type=pathlib.Path, help="an archive or a folder of .mlir files, or one file")
    parser.add_argument("--only", default="", metavar="TEXT", help="those with this in their names")
    options = parser.parse_args(arguments)
    counts: collections.Counter[str] = collections.Counter()
    try:
        for name, content in programs(options.path):
            if options.only not in name:
                continue
            try:
                with np.errstate(all="ignore"):
                    verdict, reason = outcome(name, content)
            # One program must not end the run.
            except Exception as error:
                verdict, reason = FAILED, f"{type(error).__name__}: {error}"
            counts[verdict] += 1
            if verdict != PASSED:
                print(f"{name}: {verdict}: {reason}", flush=True)
    except (OSError, tarfile.TarError) as error:
        parser.error(f"cannot read {options.path}: {error}")
    if not counts:
        parser.error(f"{options.path} has no such .mlir files")
    print(f"\n{counts.total()} programs")
    for verdict in (PASSED, LESS_ACCURATE, REFUSED, FAILED):
        print(f"{counts[verdict]:6} {counts[verdict] / counts.total():6.1%}  {verdict}")
    return int(counts[FAILED] > 0)


if __name__ == "__main__":
    sys.exit(main())
