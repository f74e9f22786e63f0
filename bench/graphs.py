"""The cost of a node, and how time follows threads and size."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import halfulp
from halfulp import ops

from .operations import CONV, MATMUL, Array, halfulp_calls, normal
from .rows import EXACT, TORCH_F32, Call, Contenders, Goal, Row, Table

ONE_THREAD, TENTH = "one thread", "a tenth"


def _scalar_chain(x: Any, y: Any, tanh: Callable[[Any], Any], nodes: int) -> Any:
    for _ in range(nodes // 3):
        x = tanh(x * y) + x
    return x


def _forward_and_backward(tape: halfulp.Tape, threads: int) -> Call:
    network = tape.seal()
    return lambda **execution: network.forward(threads=threads, **execution).backward("loss", **execution)


def _scalars_in_halfulp(nodes: int, threads: int) -> Call:
    tape = halfulp.Tape()
    x, y = tape.parameter("x", np.float32(0.5)), tape.parameter("y", np.float32(-0.001))
    tape.output(_scalar_chain(x, y, ops.tanh, nodes), "loss")
    return _forward_and_backward(tape, threads)


def _scalars(threads: int) -> Contenders:
    nodes = 3000

    def in_torch() -> None:
        x, y = torch.tensor(0.5, requires_grad=True), torch.tensor(-0.001, requires_grad=True)
        _scalar_chain(x, y, torch.tanh, nodes).backward()

    return {EXACT: _scalars_in_halfulp(nodes, threads), TORCH_F32: in_torch}


def _perceptron(batch: int, width: int) -> tuple[halfulp.Tape, halfulp.Value]:
    tape = halfulp.Tape()
    x = tape.input("x", default=normal(batch, width))
    for layer in range(4):
        x = ops.relu(x @ tape.parameter(f"w{layer}", normal(width, width) / width**0.5))
    return tape, x


def _training(batch: int, threads: int) -> Call:
    tape, y = _perceptron(batch, 512)
    tape.output(ops.mean(y * y), "loss")
    return _forward_and_backward(tape, threads)


def _concurrent_backward(batch: int, width: int, count: int, threads: int) -> Call:
    tape, y = _perceptron(batch, width)
    targets = [
        tape.output(ops.sum(y * tape.constant(normal(batch, width))), f"loss{i}") for i in range(count)
    ]
    run = tape.seal().forward()
    return lambda **execution: run.backward_each(targets, **{"threads": threads, **execution})


def _operation(function: Callable[..., halfulp.Value], *shapes: tuple[int, ...]) -> Callable[[int], Call]:
    def prepare(threads: int) -> Call:
        operands: list[Array] = [normal(*shape) for shape in shapes]
        return halfulp_calls(function, operands, threads)[EXACT]

    return prepare


def _against_one_thread(prepare: Callable[[int], Call], threads: int) -> Contenders:
    call = prepare(threads)
    return {EXACT: call, ONE_THREAD: functools.partial(call, threads=1)}


def _against_a_tenth(prepare: Callable[[int, int], Call], size: int, threads: int) -> Contenders:
    return {EXACT: prepare(size, threads), TENTH: prepare(size // 10, threads)}


def tables() -> list[Table]:
    parallel: dict[str, Callable[[int], Call]] = {
        "matmul 1024³": _operation(MATMUL.in_halfulp, (1024, 1024), (1024, 1024)),
        "conv 3×3, 256 channels, 8 × 14²": _operation(CONV.in_halfulp, (8, 256, 14, 14), (256, 256, 3, 3)),
        "softmax 1024×1024": _operation(ops.softmax, (1024, 1024)),
        "16 backward scans, layers of 64×256": functools.partial(_concurrent_backward, 64, 256, 16),
        "64 backward scans, layers of 16×48": functools.partial(_concurrent_backward, 16, 48, 64),
    }
    return [
        Table(
            "Scalars",
            (Goal("÷ torch eager", (TORCH_F32,), 0.2),),
            [Row("3,000 scalar nodes, forward and backward", _scalars)],
        ),
        Table(
            "Threads",
            (Goal("÷ one thread", (ONE_THREAD,), 1 / 1.7),),
            [
                Row(name, functools.partial(_against_one_thread, prepare))
                for name, prepare in parallel.items()
            ],
        ),
        Table(
            "Ten times the work",
            (Goal("÷ a tenth", (TENTH,)),),
            [
                Row("perceptron, batch 2,560", functools.partial(_against_a_tenth, _training, 2560)),
                Row(
                    "300,000 scalar nodes", functools.partial(_against_a_tenth, _scalars_in_halfulp, 300_000)
                ),
            ],
        ),
    ]
