"""Whether ten times the steps or layers cost ten times as much. Each size runs in a fresh process."""

import dataclasses
import functools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import halfulp
from halfulp import ops

from .resident import growth
from .timing import has_enough

Work = Callable[[], object]
Array = np.ndarray[Any, Any]

#: Of both the time and the memory, for ten times the size.
LIMIT = 15
COLUMNS = ("size", "CPU ms", "a tenth", f"÷ (≤ {LIMIT})", "MB", "a tenth", f"÷ (≤ {LIMIT})")
BATCH, WIDTH = 4, 64


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 8


def _scanned(network: halfulp.Network, inputs: dict[str, Array]) -> object:
    """By every value."""
    return network.forward(inputs, threads=1).backward("loss")


def _planned(network: halfulp.Network, inputs: dict[str, Array]) -> object:
    wrt = [*network.parameters(), *inputs]
    return network.plan(["loss"], backward=True, wrt=wrt).run(inputs, threads=1).backward("loss")


def _recorded(network: halfulp.Network, inputs: dict[str, Array]) -> object:
    tape = network.reopen()
    gradients = list(tape.differentiate("loss", [*network.parameters(), *inputs]))
    return tape.seal().plan(gradients).run(inputs, threads=1)


Route = Callable[[halfulp.Network, dict[str, Array]], object]


def _from_onnx(body: str, weights: dict[str, Array], route: Route, steps: int) -> Work:
    """Times the import too. `body` computes y from x."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        steps (float[{steps}, {BATCH}, {WIDTH}] x) => (float loss) {{
            {body}
            loss = ReduceSum <keepdims = 0> (y)
        }}""")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    inputs = {"x": _normal(steps, BATCH, WIDTH)}

    def work() -> object:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder) / "model.onnx")
            return route(halfulp.load(Path(folder) / "model.onnx").network, inputs)

    return work


def _lstm(route: Route, steps: int) -> Work:
    weights = {"w": _normal(1, 4 * WIDTH, WIDTH), "r": _normal(1, 4 * WIDTH, WIDTH) / 2}
    return _from_onnx(f"y = LSTM <hidden_size = {WIDTH}> (x, w, r)", weights, route, steps)


def _loop(route: Route, steps: int) -> Work:
    body = """
        last, y = Loop (steps, , start) <body = step (int64 i, bool going, float[] h)
                                                => (bool on, float[] next, float[] shown) {
            on = Identity (going)
            row = Gather (x, i)
            mixed = Gemm (h, w, row)
            next = Tanh (mixed)
            shown = Identity (next)
        }>"""
    weights = {"steps": np.array(steps), "start": _normal(BATCH, WIDTH), "w": _normal(WIDTH, WIDTH)}
    return _from_onnx(body, weights, route, steps)


def _torch_lstm(steps: int) -> Work:
    """Without PyTorch's tracing."""
    import torch

    class Summed(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm = torch.nn.LSTM(WIDTH, WIDTH, batch_first=True)

        def forward(self, x: torch.Tensor) -> Any:
            return self.lstm(x)[0].sum()

    torch.manual_seed(0)
    x = _normal(BATCH, steps, WIDTH)
    network = halfulp.from_torch(Summed(), torch.from_numpy(x), output_names=["loss"]).network
    return lambda: _planned(network, {"x": x})


def _reads(read: Callable[[halfulp.Value, int], halfulp.Value], route: Route, steps: int) -> Work:
    """Times the recording too."""
    inputs = {"x": _normal(steps, BATCH, WIDTH)}

    def work() -> object:
        tape = halfulp.Tape()
        x = tape.input("x", inputs["x"].shape)
        h = read(x, 0)
        for i in range(1, steps):
            h = ops.tanh(h + read(x, i))
        tape.output(ops.sum(h), "loss")
        return route(tape.seal(), inputs)

    return work


def _check_gradients(layers: int) -> Work:
    """Every layer's value and gradient is supplied."""
    tape = halfulp.Tape()
    h = tape.input("x", default=_normal(BATCH, 16))
    for layer in range(layers):
        h = h + ops.tanh(h @ tape.parameter(f"w{layer}", _normal(16, 16) / layers))
        tape.name(h, f"h{layer}")
    tape.output(ops.sum(h), "loss")
    network = tape.seal()
    run = network.forward(numerics="fast")
    dump = {name: run[name] for name in run if name == "loss" or name.startswith("h")}
    dump |= {f"grad/{name}": array for name, array in run.backward("loss").items() if name != "loss"}
    return lambda: halfulp.check(network, against=dump, grad="loss", threads=1)


def _product_of_infinities(rows: int) -> Work:
    a, b = _normal(rows, 512).astype(np.float64), _normal(512, 512).astype(np.float64)
    a[:, 7] = np.inf
    tape = halfulp.Tape()
    tape.output(tape.constant(a) @ tape.constant(b), "y")
    return functools.partial(tape.seal().forward, threads=1)


@dataclasses.dataclass(frozen=True)
class Case:
    prepare: Callable[[int], Work]
    size: int


def _by_routes(name: str, prepare: Callable[[Route, int], Work]) -> dict[str, Case]:
    routes = {"backward": _scanned, "training plan": _planned, "differentiate": _recorded}
    return {f"{name}, {how}": Case(functools.partial(prepare, route), 2000) for how, route in routes.items()}


def _computed_read(x: halfulp.Value, i: int) -> halfulp.Value:
    return ops.gather(x, ops.argmax(x[i, 0], 0))


ROWS = {
    **_by_routes("ONNX LSTM", _lstm),
    "PyTorch LSTM, training plan": Case(_torch_lstm, 600),
    **_by_routes("ONNX Loop", _loop),
    **_by_routes("x[i]", functools.partial(_reads, lambda x, i: x[i])),
    **_by_routes("x.reshape(…)[i]", functools.partial(_reads, lambda x, i: x.reshape(-1, BATCH * WIDTH)[i])),
    **_by_routes("x[computed index]", functools.partial(_reads, _computed_read)),
    "check --grad, layers": Case(_check_gradients, 1500),
    "f64 product, a column of infinities, rows": Case(_product_of_infinities, 2560),
}


def _measure(row: str, size: int, rounds: int) -> tuple[float, float]:
    """The least CPU milliseconds, which a busy machine disturbs least, and the MB of growth."""
    work = ROWS[row].prepare(size)
    grown = growth(work)
    seconds: list[float] = []
    while not has_enough(seconds, rounds):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds) * 1e3, grown / 1e6


def figures(row: str, rounds: int) -> list[str]:
    size = ROWS[row].size
    measured = []
    for each in (size, size // 10):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            measured.append(process.apply(_measure, (row, each, rounds)))
    cells = [f"{size:,}"]
    for whole, tenth in zip(*measured, strict=True):
        ratio = whole / tenth
        cells += [
            f"{whole:,.1f}",
            f"{tenth:,.1f}",
            f"**{ratio:.1f}** (miss)" if ratio > LIMIT else f"{ratio:.1f}",
        ]
    return cells
