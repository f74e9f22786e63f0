"""What a call from Python costs: the whole time to run one addition, and the copies of an input.

usage: PYTHONPATH=build/python python bench/python_call.py
"""

import timeit
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

import halfulp
from halfulp import _core

SOURCES: dict[str, Callable[[Any], Any]] = {
    "NumPy": lambda data: data,
    "NumPy, transposed": lambda data: data.T,
    "torch": torch.from_numpy,
    "torch bf16": lambda data: torch.from_numpy(data).bfloat16(),
    "JAX": jnp.asarray,
    "halfulp.array": halfulp.array,
}


def network_for(x: Any, function: Callable[[halfulp.Value], halfulp.Value]) -> halfulp.Network:
    tape = halfulp.Tape()
    tape.output(function(tape.input("x", x.shape, x.dtype)), "y")
    return tape.seal()


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=200, repeat=15)) / 200 * 1e6


def times(x: Any) -> list[float]:
    network = network_for(x, lambda x: x + x)
    model, plan = halfulp.Model(network), network.plan()

    def call(runner: Any) -> object:
        return runner.run({"x": x})["y"]

    return [microseconds(partial(call, each)) for each in (model, network, plan)]


def copies(x: Any) -> float:
    """The peak of the engine's memory and NumPy's together, over the size of the input."""
    model = halfulp.Model(network_for(x, lambda x: x))
    before = _core.live_bytes()
    _core.reset_peak_bytes()
    tracemalloc.start()
    result = model.run({"x": x})["y"]
    in_python = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (_core.peak_bytes() - before + in_python) / result.nbytes


def main() -> None:
    print("| input | Model.run, µs | Network.run, µs | Plan.run, µs | copies of the input |")
    print("|---|---|---|---|---|")
    for name, make in SOURCES.items():
        small, large = (make(np.ones((extent, extent), np.float32)) for extent in (2, 2048))
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in times(small))} | {copies(large):.2f} |")


if __name__ == "__main__":
    main()
