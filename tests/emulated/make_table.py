"""Writes tests/data/narrow_sums.txt with NumPy and ml_dtypes: `settings result a... b...` on each line."""

from pathlib import Path

import ml_dtypes
import numpy as np

FORMATS = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
}


def dot(a, b, operands, accumulator):
    """An unfused loop in the libraries' own scalar types. The products of the operands are exact in f32."""
    products = a.astype(operands).astype(np.float32) * b.astype(operands).astype(np.float32)
    total = accumulator(0)
    for product in products.astype(accumulator):
        total = total + product
    return float(total)


def lines(rng):
    for operands in list(FORMATS)[1:]:
        for accumulator in FORMATS:
            for scale in (1, 2.0**-6, 30):
                a, b = (np.round(rng.normal(size=(2, 7)) * 4096) / 4096 * scale).astype(np.float32)
                numbers = [dot(a, b, FORMATS[operands], FORMATS[accumulator]), *a.tolist(), *b.tolist()]
                yield f"operands={operands},accumulator={accumulator},fma=off " + " ".join(map(repr, numbers))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        text = "\n".join(lines(np.random.default_rng(1)))
    (Path(__file__).parents[1] / "data/narrow_sums.txt").write_text(text + "\n")
