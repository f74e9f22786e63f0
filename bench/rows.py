"""What a benchmark is made of."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import halfulp

#: One way of doing a row's work. Those of halfulp pass their keywords on as `halfulp.Execution`.
Call = Callable[..., object]
Contenders = Mapping[str, Call]

EXACT, AVX2, FAST = "exact", "exact AVX2", "fast"
TORCH_F32, TORCH_F64, ONNXRUNTIME, JAX = "torch f32", "torch f64", "onnxruntime", "JAX"
F32_PEERS = (TORCH_F32, ONNXRUNTIME, JAX)


@dataclasses.dataclass(frozen=True)
class Goal:
    """The time of `subject` over the least of `baselines` should be at most `limit`."""

    title: str
    baselines: tuple[str, ...]
    limit: float | None = None
    subject: str = EXACT


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    #: Given the number of threads.
    prepare: Callable[[int], Contenders]


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    goals: tuple[Goal, ...]
    rows: list[Row]


def variants(run: Callable[..., object], threads: int, fast: bool = True) -> dict[str, Call]:
    """The halfulp contenders, from `run(numerics, **execution)`."""

    def variant(numerics: str, **fixed: Any) -> Call:
        return lambda **execution: run(numerics, **{"threads": threads, **fixed, **execution})

    calls = {EXACT: variant("exact")}
    if "avx2" in halfulp.available_kernels()[1:]:
        calls[AVX2] = variant("exact", kernels="avx2")
    if fast:
        calls[FAST] = variant("fast")
    return calls


def onnxruntime_call(model: str | bytes, feeds: Mapping[str, Any], threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, dict(feeds))
