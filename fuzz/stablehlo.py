"""libFuzzer's entry for the StableHLO importer, which is in Python. Its first argument is the corpus.

Any bytes must give a model or a `halfulp.Error`, and what loads is then run.
"""

import contextlib
import io
import random
import re
import sys
from pathlib import Path

import atheris
import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax

with atheris.instrument_imports(include=["halfulp.xla"]):
    import halfulp
    import halfulp.xla.stablehlo.exported
    import halfulp.xla.stablehlo.importing

MOST_ELEMENTS = 1 << 13
#: Between them they have constants, calls, regions, dimension numbers and an operation of CHLO.
FUNCTIONS = [
    lambda x: jax.nn.softmax(x @ x.T) * np.array([1.5, -2], jnp.bfloat16),
    lambda x: lax.scan(lambda total, row: (total + row, jnp.tanh(total)), x[0], x)[1],
    lambda x: x.at[np.array([1, 0, 1])].add(x[np.array([0, 0, 1]), ::-1]),
    lambda x: lax.conv(x[None], x[None, :, :2], (1,), "SAME"),
    lambda x: lax.reduce_window(lax.erf(x), -np.inf, lax.max, (1, 2), (1, 2), "SAME"),
    lambda x: lax.cond(x[0, 0] > 0, jnp.sort, lambda x: jnp.pad(x[:, 1:], ((0, 0), (1, 0))), x),
]
#: What to look for, and what to put there. The last finds nothing, and so leaves the choice to libFuzzer.
WORDS = [
    (rb"(?<![%#\da-wyz])\d+", "0 1 2 3 5 -1 -3 64 2147483648 9223372036854775807"),
    (
        rb"(?:bf|f|ui|i)(?:16|32|64)\b",
        "f16 bf16 f32 f64 f8E4M3FN f4E2M1FN i1 i4 i8 ui8 i32 ui64 complex<f32>",
    ),
    (
        rb"\b(?:add|subtract|multiply|divide|maximum)\b",
        "add divide minimum power remainder atan2 and shift_left",
    ),
    (rb"\b(?:tanh|exponential|convert)\b", "tanh sqrt sign not popcnt round_nearest_afz bitcast_convert"),
    (rb"(?!)", ""),
]


def write_seeds(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    x = np.ones((2, 3), np.float32)
    for number, function in enumerate(map(jax.jit, FUNCTIONS)):
        lowered, exported, bytecode = function.lower(x), export.export(function)(x), io.BytesIO()
        lowered.compiler_ir().operation.write_bytecode(bytecode)
        forms = {
            "text": lowered.as_text().encode(),
            "bytecode": bytecode.getvalue(),
            "portable": exported.mlir_module_serialized,
            "export": exported.serialize(vjp_order=1),
        }
        for form, content in forms.items():
            (corpus / f"seed-{number}.{form}").write_bytes(content)


def mutated(content: bytes, most: int, seed: int) -> bytes:
    """Text seldom gets past MLIR's verifier unless a word is changed for one of its kind, and everywhere."""
    draw = random.Random(seed)
    pattern, words = draw.choice(WORDS)
    if not content.startswith(b"module") or not (found := re.findall(pattern, content)):
        return bytes(atheris.Mutate(content, most))
    old, new, share = draw.choice(found), draw.choice(words.split()).encode(), draw.choice([0.3, 1, 1])
    return re.sub(
        pattern, lambda each: new if each[0] == old and draw.random() < share else each[0], content
    )[:most]


def use(content: bytes) -> None:
    with contextlib.suppress(halfulp.Error):
        model = halfulp.load(content)
        shapes = {
            each: [2 if isinstance(extent, str) else extent for extent in each.shape] for each in model.inputs
        }
        if all(np.prod(shape, dtype=float) <= MOST_ELEMENTS for shape in shapes.values()):
            model.run({each.name: np.ones(shape, each.dtype) for each, shape in shapes.items()})


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
    # Small limits keep each input quick, and put the refusals within reach.
    halfulp.limits(elements=MOST_ELEMENTS, nodes=1 << 12, memory_bytes=1 << 26)
    atheris.Setup(sys.argv, use, custom_mutator=mutated)
    atheris.Fuzz()
