"""Dumps in f32 from NumPy, PyTorch and onnxruntime, honest or with a planted fault."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node
from safetensors.numpy import load_file

from .. import dumps
from ..dumps import Arrays
from . import networks

Array = np.ndarray[Any, Any]
ONNXRUNTIME = "honest network, onnxruntime"


@dataclass
class Case:
    row: str
    label: str
    model: onnx.ModelProto
    inputs: Arrays
    dump: Arrays
    culprit: str | None = None  # the tensor to blame; None for an honest case
    flags: tuple[str, ...] = ()


def narrowed(x: Array, bits: int, truncate: bool = False) -> Array:
    dropped = 24 - bits
    return ((x.view(np.uint32) + (0 if truncate else 1 << dropped - 1)) >> dropped << dropped).view(
        np.float32
    )


def factors(random: np.random.Generator) -> Iterator[tuple[str, Arrays]]:
    for depth, scale in itertools.product((8, 64, 512, 4096), (1e-3, 1, 100)):
        a, b = scale * random.normal(size=(16, depth)), random.normal(size=(depth, 24))
        kinds = {
            "normal": (a, b),
            "positive": (abs(a), abs(b)),
            "heavy-tailed": (a * random.lognormal(0, 2, a.shape), b),
            "sign-sorted": (np.sort(a), abs(b)),
            "constant": (np.full_like(a, 0.7 * scale), np.full_like(b, 0.1)),
        }
        for kind, (left, right) in kinds.items():
            yield (
                f"{kind} k={depth} scale={scale}",
                {"a": left.astype(np.float32), "b": right.astype(np.float32)},
            )


def product_cases() -> Iterator[Case]:
    for label, inputs in factors(np.random.default_rng(0)):
        a, b = inputs["a"], inputs["b"]
        model = dumps.model_of([make_node("MatMul", ["a", "b"], ["y"])], inputs)
        terms = a[:, :, None] * b
        honest = {
            "numpy": a @ b,
            "torch": (torch.from_numpy(a) @ torch.from_numpy(b)).numpy(),
            "onnxruntime": dumps.outputs(model, inputs)["y"],
            "loop": terms.cumsum(1)[:, -1],
        }
        for backend, y in honest.items():
            yield Case("honest matmul", f"{backend} {label}", model, inputs, {"y": y})
        bumped = a @ b
        bumped[3, 5] *= 1 + 1e-4
        with np.errstate(over="ignore", invalid="ignore"):
            faulty = {
                "TF32 operands": narrowed(a, 11) @ narrowed(b, 11),
                "f16 accumulation": terms.astype(np.float16).cumsum(1)[:, -1].astype(np.float32),
                "one element off by 1e-4": bumped,
            }
        for row, y in faulty.items():
            yield Case(row, label, model, inputs, {"y": y}, "y")


def layer_cases() -> Iterator[Case]:
    random = np.random.default_rng(1)
    functional = torch.nn.functional
    for width, scale in itertools.product((32, 768), (0.02, 0.3, 1, 10)):
        label, x = f"width={width} scale={scale}", (scale * random.normal(size=(8, width))).astype(np.float32)
        t, ones = torch.from_numpy(x), np.ones(width, np.float32)
        gelu = dumps.model_of([make_node("Gelu", ["x"], ["y"])], {"x": x})
        softmax = dumps.model_of([make_node("Softmax", ["x"], ["y"])], {"x": x})
        norm_inputs = {"x": x, "w": ones}
        norm = dumps.model_of([make_node("LayerNormalization", ["x", "w"], ["y"])], norm_inputs)
        for model, inputs, y in [
            (gelu, {"x": x}, functional.gelu(t)),
            (softmax, {"x": x}, t.softmax(-1)),
            (norm, norm_inputs, functional.layer_norm(t, (width,))),
        ]:
            yield Case("honest layer", f"torch {label}", model, inputs, {"y": y.numpy()})
            yield Case("honest layer", f"onnxruntime {label}", model, inputs, dumps.outputs(model, inputs))

        tanh_form = functional.gelu(t, approximate="tanh").numpy()
        yield Case("tanh GELU for erf GELU", label, gelu, {"x": x}, {"y": tanh_form}, "y")
        unbiased = (t - t.mean(-1, keepdim=True)) * torch.rsqrt(t.var(-1, keepdim=True) + 1e-5)
        yield Case("n - 1 variance", label, norm, norm_inputs, {"y": unbiased.numpy()}, "y")
        other_eps = functional.layer_norm(t, (width,), eps=1e-6).numpy()
        yield Case("eps 1e-6 for 1e-5", label, norm, norm_inputs, {"y": other_eps}, "y")
        far = x + np.float32(100 * scale)
        mean = far.mean(-1, keepdims=True)
        one_pass = (far - mean) / np.sqrt(
            (far * far).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5)
        )
        yield Case("one-pass variance at 100 sigma", label, norm, {"x": far, "w": ones}, {"y": one_pass}, "y")
        cast = dumps.model_of([make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT16)], {"x": x})
        chopped = narrowed(x, 11, truncate=True).astype(np.float16)
        yield Case("truncating cast", label, cast, {"x": x}, {"y": chopped}, "y")


def onnxruntime_cases(
    label: str, model: onnx.ModelProto, inputs: Arrays, row: str = ONNXRUNTIME
) -> Iterator[Case]:
    for how, dump in {
        "outputs": dumps.outputs(model, inputs),
        "optimised outputs": dumps.outputs(model, inputs, optimise=True),
        "all": dumps.everything(model, inputs),
        "optimised all": dumps.everything_optimised(model, inputs),
    }.items():
        yield Case(row, f"{label} {how}", model, inputs, dump)


def planted_cases(label: str, model: onnx.ModelProto, inputs: Arrays, count: int) -> Iterator[Case]:
    """Faults in `count` nodes chosen at random, of those where the fault changes the node's result."""
    honest = dumps.everything(model, inputs)
    known = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer} | inputs | honest
    for name, fault in {
        "operand in f16": dumps.narrow_operand(),
        "result x (1 + 2e-4)": dumps.scale_result(),
    }.items():
        done = 0
        for position in np.random.default_rng(2).permutation(len(model.graph.node)):
            node = model.graph.node[position]
            ends = [*node.input[:1], node.output[0]]
            if (
                done == count
                or len(ends) < 2
                or any(end not in known or known[end].dtype != np.float32 for end in ends)
            ):
                continue
            faulty = dumps.planted(model, int(position), fault)
            dump = dumps.everything(faulty, inputs, list(honest))
            if np.array_equal(dump[node.output[0]], honest[node.output[0]]):
                continue
            done += 1
            where = f"{label} {node.op_type} {node.output[0]}"
            yield Case(f"{name}, all tensors", where, model, inputs, dump, node.output[0])
            results = {value.name: dump[value.name] for value in model.graph.output}
            if not all(np.array_equal(x, honest[key]) for key, x in results.items()):
                yield Case(f"{name}, outputs only", where, model, inputs, results, "")


def network_cases(count: int) -> Iterator[Case]:
    of_loss = ("--grad", "loss")
    for kind in networks.KINDS:
        for seed, (scale, flat) in enumerate([(1, False), (0.02, False), (10, False), (1, True)] * 2):
            net, label = networks.build(kind, seed, scale, flat), f"{kind} seed={seed}"
            yield Case(
                "honest network, PyTorch gradients",
                label,
                net.model,
                net.inputs,
                net.gradients,
                None,
                of_loss,
            )
            # A constant input leaves little variance, which is where a normalisation cancels most.
            row = ONNXRUNTIME + (", flat inputs" if flat else "")
            yield from onnxruntime_cases(label, net.model, net.inputs, row)

        net = networks.build(kind, 0)
        yield from planted_cases(kind, net.model, net.inputs, count)
        tiny = {name: x * np.float32(2**-30) for name, x in net.gradients.items() if name.startswith("grad/")}
        for name in [name for name in tiny if not name.endswith("key.bias")][:count]:  # that one is zero
            scaled = net.gradients | {name: net.gradients[name] * np.float32(1 + 2e-4)}
            yield Case("gradient x (1 + 2e-4)", name, net.model, net.inputs, scaled, name, of_loss)
            zeroed = tiny | {name: np.zeros_like(tiny[name])}
            flags = (*of_loss, "--cotangent", "tiny.safetensors")
            yield Case("zero gradient at scale 1e-9", name, net.model, net.inputs, zeroed, name, flags)


def folder_cases(folder: Path, count: int) -> Iterator[Case]:
    for path in sorted(folder.glob("*/model.onnx")):
        model, inputs = onnx.load(path), load_file(path.with_name("inputs.safetensors"))
        yield from onnxruntime_cases(path.parent.name, model, inputs)
        yield from planted_cases(path.parent.name, model, inputs, count)
