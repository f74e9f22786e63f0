"""Single operations, on ordinary and on awkward data."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import ml_dtypes
import numpy as np
import onnx
import torch

import halfulp
from halfulp import ops

from .rows import (
    EXACT,
    F32_PEERS,
    JAX,
    ONNXRUNTIME,
    TORCH_F32,
    TORCH_F64,
    Call,
    Contenders,
    Goal,
    Row,
    Table,
    onnxruntime_call,
    variants,
)

Array = np.ndarray[Any, Any]
NORMAL_DATA = "normal data"
_RANDOM = np.random.default_rng(0)


@dataclasses.dataclass(frozen=True)
class Operation:
    """One function in the words of each library."""

    in_halfulp: Callable[..., halfulp.Value]
    in_torch: Callable[..., torch.Tensor]
    in_jax: Callable[..., Any]
    onnx_operator: str
    onnx_attributes: dict[str, Any] = dataclasses.field(default_factory=dict)


def normal(*shape: int, dtype: type = np.float32) -> Array:
    return _RANDOM.standard_normal(shape).astype(dtype)


MATMUL = Operation(ops.matmul, torch.matmul, jax.numpy.matmul, "MatMul")
CONV = Operation(
    lambda x, w: ops.conv(x, w, padding=1),
    lambda x, w: torch.nn.functional.conv2d(x, w, padding=1),
    lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"),
    "Conv",
    {"pads": [1, 1, 1, 1]},
)
FUNCTIONS = {
    "exp": Operation(ops.exp, torch.exp, jax.numpy.exp, "Exp"),
    "log": Operation(ops.log, torch.log, jax.numpy.log, "Log"),
    "tanh": Operation(ops.tanh, torch.tanh, jax.numpy.tanh, "Tanh"),
    "erf": Operation(ops.erf, torch.erf, jax.lax.erf, "Erf"),
    "sigmoid": Operation(ops.sigmoid, torch.sigmoid, jax.nn.sigmoid, "Sigmoid"),
    "sum": Operation(ops.sum, torch.sum, jax.numpy.sum, "ReduceSum"),
}


def halfulp_calls(
    function: Callable[..., halfulp.Value], operands: Sequence[Array], threads: int, fast: bool = True
) -> dict[str, Call]:
    tape = halfulp.Tape()
    tape.output(function(*(tape.input(f"x{i}", default=x) for i, x in enumerate(operands))), "y")
    network = tape.seal()
    plans = {"exact": network.plan(), "fast": network.plan(numerics="fast")}
    return variants(lambda numerics, **execution: plans[numerics].run(**execution), threads, fast)


def _torch_call(operation: Operation, operands: Sequence[Array], dtype: torch.dtype) -> Call:
    return functools.partial(operation.in_torch, *(torch.tensor(x, dtype=dtype) for x in operands))


def _onnx_call(operation: Operation, operands: Sequence[Array], threads: int) -> Call:
    feeds = {f"x{i}": x for i, x in enumerate(operands)}
    helper, float32 = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node(operation.onnx_operator, list(feeds), ["y"], **operation.onnx_attributes)],
        "operation",
        [helper.make_tensor_value_info(name, float32, x.shape) for name, x in feeds.items()],
        [helper.make_tensor_value_info("y", float32, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return onnxruntime_call(model.SerializeToString(), feeds, threads)


def _with_peers(operation: Operation, draw: Callable[[], Sequence[Array]], threads: int) -> Contenders:
    operands = draw()
    calls = halfulp_calls(operation.in_halfulp, operands, threads)
    calls[TORCH_F32] = _torch_call(operation, operands, torch.float32)
    calls[TORCH_F64] = _torch_call(operation, operands, torch.float64)
    calls[ONNXRUNTIME] = _onnx_call(operation, operands, threads)
    compiled, on_device = jax.jit(operation.in_jax), jax.device_put(operands)
    calls[JAX] = lambda: compiled(*on_device).block_until_ready()
    return calls


def _in_f64(operation: Operation, draw: Callable[[], Sequence[Array]], threads: int) -> Contenders:
    operands = draw()
    calls = halfulp_calls(operation.in_halfulp, operands, threads, fast=False)
    return {**calls, TORCH_F64: _torch_call(operation, operands, torch.float64)}


def _against_normal(operation: Operation, draw: Callable[[], Sequence[Array]], threads: int) -> Contenders:
    operands = draw()
    usual = halfulp_calls(
        operation.in_halfulp, [normal(*x.shape, dtype=x.dtype.type) for x in operands], threads
    )
    return {EXACT: halfulp_calls(operation.in_halfulp, operands, threads)[EXACT], NORMAL_DATA: usual[EXACT]}


def _drawing(*shapes: tuple[int, ...], dtype: type = np.float32) -> Callable[[], list[Array]]:
    return lambda: [normal(*shape, dtype=dtype) for shape in shapes]


def _function_operands(name: str, dtype: type = np.float32) -> Callable[[], list[Array]]:
    if name == "log":
        return lambda: [np.exp(normal(1024, 1024, dtype=dtype))]
    return _drawing((1024, 1024), dtype=dtype)


def _contractions() -> Table:
    shapes: dict[str, tuple[Operation, tuple[int, ...], tuple[int, ...]]] = {
        **{f"matmul {n}³": (MATMUL, (n, n), (n, n)) for n in (256, 512, 1024, 2048)},
        "matmul 128×768×3072": (MATMUL, (128, 768), (768, 3072)),
        "matmul 16×2048×2048": (MATMUL, (16, 2048), (2048, 2048)),
        "matmul 1×2048×2048": (MATMUL, (1, 2048), (2048, 2048)),
        "matmul 2048×2048×16": (MATMUL, (2048, 2048), (2048, 16)),
        "matmul 48 × 128×64×128": (MATMUL, (48, 128, 64), (48, 64, 128)),
        "conv 3×3, 64 channels, 56²": (CONV, (1, 64, 56, 56), (64, 64, 3, 3)),
        "conv 3×3, 256 channels, 8 × 14²": (CONV, (8, 256, 14, 14), (256, 256, 3, 3)),
    }
    rows = [
        Row(name, functools.partial(_with_peers, operation, _drawing(*operands)))
        for name, (operation, *operands) in shapes.items()
    ]
    return Table("Contractions", (Goal("÷ best f32 peer", F32_PEERS, 2.5),), rows)


def _one_hot(x: Array) -> Array:
    one_hot: Array = (x == x.max(axis=1, keepdims=True)).astype(np.float32)
    return one_hot


def _awkward_data() -> Table:
    def both(change: Callable[[Array], Array]) -> Callable[[Array, Array], list[Array]]:
        return lambda a, b: [change(a), change(b)]

    kinds: dict[str, Callable[[Array, Array], list[Array]]] = {
        "post-ReLU": both(lambda x: np.maximum(x, 0)),
        "post-ReLU, 95% zeros": both(lambda x: np.maximum(x - 1.645, 0)),
        "small integers": both(lambda x: np.round(2 * x)),
        "one-hot": lambda a, b: [_one_hot(a), b],
        "bf16 values": both(lambda x: x.astype(ml_dtypes.bfloat16).astype(np.float32)),
    }

    def row(name: str, operation: Operation, kind: str, *shapes: tuple[int, ...]) -> Row:
        def draw() -> list[Array]:
            return kinds[kind](*_drawing(*shapes)())

        return Row(f"{name}, {kind}", functools.partial(_against_normal, operation, draw))

    rows = [row("matmul 512³", MATMUL, kind, (512, 512), (512, 512)) for kind in kinds]
    rows += [row("conv 3×3", CONV, kind, (1, 64, 56, 56), (64, 64, 3, 3)) for kind in kinds]
    return Table("Awkward data", (Goal("÷ normal data", (NORMAL_DATA,), 2),), rows)


def _infinities() -> Table:
    def row(name: str, operation: Operation, spoiled: int, *shapes: tuple[int, ...]) -> Row:
        def draw() -> list[Array]:
            operands = _drawing(*shapes, dtype=np.float64)()
            operands[spoiled][..., 0] = np.inf
            return operands

        return Row(name, functools.partial(_against_normal, operation, draw))

    rows = [
        row("f64 matmul 512³, a column of the left", MATMUL, 0, (512, 512), (512, 512)),
        row("f64 matmul 512³, a column of the right", MATMUL, 1, (512, 512), (512, 512)),
        row("f64 conv 3×3, a column of each filter", CONV, 1, (1, 64, 56, 56), (64, 64, 3, 3)),
        row("f64 sum, a column", FUNCTIONS["sum"], 0, (1024, 1024)),
    ]
    return Table("Infinities", (Goal("÷ normal data", (NORMAL_DATA,), 3),), rows)


def _last_tier() -> Table:
    def broken_ties() -> list[Array]:
        """Dense terms that cancel in pairs, beside 1 + 2^-24 + 2^-140."""
        a, b = normal(512, 254), normal(254, 512)
        tie = np.broadcast_to(np.array([1, 2**-24, 2**-140, 0], np.float32), (512, 4))
        return [np.hstack([a, a, tie]), np.vstack([b, -b, np.ones((4, 512), np.float32)])]

    rows = [Row("matmul 512³, near-ties", functools.partial(_against_normal, MATMUL, broken_ties))]
    return Table("Last tier", (Goal("÷ normal data", (NORMAL_DATA,), 100),), rows)


def tables() -> list[Table]:
    functions = [
        Row(name, functools.partial(_with_peers, operation, _function_operands(name)))
        for name, operation in FUNCTIONS.items()
    ]
    square = _drawing((1024, 1024), (1024, 1024), dtype=np.float64)
    wide = [Row("f64 matmul 1024³", functools.partial(_in_f64, MATMUL, square))] + [
        Row(f"f64 {name}", functools.partial(_in_f64, FUNCTIONS[name], _function_operands(name, np.float64)))
        for name in ("exp", "log", "sum")
    ]
    over_f64 = "÷ torch f64", (TORCH_F64,)
    return [
        _contractions(),
        _awkward_data(),
        _infinities(),
        _last_tier(),
        Table(
            "Functions of 1024×1024 elements",
            (Goal(*over_f64, 1.5), Goal("÷ torch f32", (TORCH_F32,))),
            functions,
        ),
        Table("Float64", (Goal(*over_f64, 15),), wide),
    ]
