"""How often `halfulp check` flags honest and faulty results, beside the usual tolerances on the same cases.

The tolerances compare the same tensors with halfulp's exact results from the model's inputs.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import make_node
from safetensors.numpy import load_file, save_file

from . import dumps, verdict_networks
from .dumps import Arrays

PROGRAM = os.environ.get("HALFULP", str(Path(__file__).resolve().parents[1] / "build" / "halfulp"))
TOLERANCES = {"assert_close": (1.3e-6, 1e-5), "allclose 1e-3": (1e-3, 1e-3), "allclose 1e-2": (1e-2, 1e-2)}
Array = np.ndarray[Any, Any]


@dataclass
class Case:
    row: str
    label: str
    model: onnx.ModelProto
    inputs: Arrays
    dump: Arrays
    culprit: str | None = None  # the tensor to blame; None for an honest case
    flags: tuple[str, ...] = ()


def write_arrays(arrays: Arrays, path: Path) -> None:
    save_file({name: np.array(x, order="C") for name, x in arrays.items()}, str(path))


def write_model(folder: Path, model: onnx.ModelProto, inputs: Arrays) -> list[str]:
    """The arguments that name the model and its inputs."""
    onnx.save(model, folder / "model.onnx")
    write_arrays(inputs, folder / "inputs.safetensors")
    return [str(folder / "model.onnx"), "--inputs", str(folder / "inputs.safetensors")]


def halfulp(*arguments: str) -> str:
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stderr)
    return done.stdout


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


def onnxruntime_cases(label: str, model: onnx.ModelProto, inputs: Arrays) -> Iterator[Case]:
    for how, dump in {
        "outputs": dumps.outputs(model, inputs),
        "optimised outputs": dumps.outputs(model, inputs, optimise=True),
        "all": dumps.everything(model, inputs),
        "optimised all": dumps.everything_optimised(model, inputs),
    }.items():
        yield Case("honest network, onnxruntime", f"{label} {how}", model, inputs, dump)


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
    for kind in verdict_networks.KINDS:
        for seed, (scale, flat) in enumerate([(1, False), (0.02, False), (10, False), (1, True)] * 2):
            net, label = verdict_networks.build(kind, seed, scale, flat), f"{kind} seed={seed}"
            yield Case(
                "honest network, PyTorch gradients",
                label,
                net.model,
                net.inputs,
                net.gradients,
                None,
                of_loss,
            )
            if not flat:  # where onnxruntime's one-pass variance is a real fault
                yield from onnxruntime_cases(label, net.model, net.inputs)

        net = verdict_networks.build(kind, 0)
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


def print_table(cases: Iterator[Case], folder: Path) -> int:
    """Returns the number of honest cases that did not pass."""
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    write_arrays({"loss": np.array(2**-30, np.float32)}, folder / "tiny.safetensors")
    last: tuple[Case, Arrays] | None = None
    for case in cases:
        flags = [str(folder / flag) if flag.endswith(".safetensors") else flag for flag in case.flags]
        arguments = write_model(folder, case.model, case.inputs) + flags
        if (
            not last
            or last[0].model is not case.model
            or last[0].inputs is not case.inputs
            or last[0].flags != case.flags
        ):
            halfulp("run", *arguments, "--keep-all", "--out", str(folder / "exact.safetensors"))
            last = case, load_file(folder / "exact.safetensors")
        write_arrays(case.dump, folder / "dump.safetensors")
        report = json.loads(
            halfulp(
                "check", *arguments, "--against", str(folder / "dump.safetensors"), "--json", "--no-diagnosis"
            )
        )
        row, exact = rows[case.row], last[1]
        row["cases"] += 1
        row["check"] += report["first_bad"] is not None
        row["inconclusive"] += report["verdict"] == "inconclusive"
        row["misplaced"] += bool(case.culprit) and report["first_bad"] not in (None, case.culprit)
        for name, (rtol, atol) in TOLERANCES.items():
            pairs = [(x, exact[key]) for key, x in case.dump.items() if key in exact]
            row[name] += not all(np.allclose(x, y, rtol, atol, equal_nan=True) for x, y in pairs)
        if case.culprit is None:
            right = report["verdict"] in ("exact", "ok")
            row["not passed"] += not right
        else:
            right = report["first_bad"] is not None and case.culprit in ("", report["first_bad"])
        if not right:
            print(
                f"{case.row}: {case.label}: {report['verdict']} {report['first_bad'] or ''}", file=sys.stderr
            )

    columns = ["cases", "check", "misplaced", "inconclusive", *TOLERANCES]
    print(f"| flagged | {' | '.join(columns)} |\n|---{'|---:' * len(columns)}|")
    for name in sorted(rows, key=lambda name: not name.startswith("honest")):
        print(f"| {name} | {' | '.join(str(rows[name][column]) for column in columns)} |")
    return sum(row["not passed"] for row in rows.values())


def measured(arguments: list[str]) -> tuple[float, float]:
    """The seconds that a run of halfulp takes, and its peak resident megabytes."""
    # A child starts from its parent's peak, so a small process stands between.
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    seconds, megabytes = subprocess.check_output([sys.executable, "-c", script, PROGRAM, *arguments]).split()
    return float(seconds), float(megabytes)


def print_minilm(folder: Path) -> int:
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    arguments = write_model(folder, model, inputs)
    print("| MiniLM, 128 tokens | verdict | seconds | forward passes | peak MB |\n|---|---|---:|---:|---:|")
    repeats = 20
    once, many = (
        min(measured(["run", *arguments, "--repeat", str(n)]) for _ in range(3)) for n in (1, 1 + repeats)
    )
    forward = (many[0] - once[0]) / repeats
    print(f"| an exact forward pass, once loaded | | {forward:.3f} | 1 | |")
    print(f"| `halfulp run` | | {once[0]:.2f} | {once[0] / forward:.1f} | {once[1]:.0f} |")
    not_passed = 0
    for case in onnxruntime_cases("`halfulp check`,", model, inputs):
        write_arrays(case.dump, folder / "dump.safetensors")
        command = ["check", *arguments, "--against", str(folder / "dump.safetensors"), "--json"]
        verdict = json.loads(halfulp(*command))["verdict"]
        not_passed += verdict not in ("exact", "ok")
        seconds, megabytes = min(measured(command) for _ in range(3))
        print(f"| {case.label} | {verdict} | {seconds:.2f} | {seconds / forward:.1f} | {megabytes:.0f} |")
    return not_passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=12, help="of each kind, in each network")
    parser.add_argument(
        "--models", type=Path, help="use the folders here, each with model.onnx and inputs.safetensors"
    )
    parser.add_argument("--minilm", action="store_true", help="download MiniLM, and time its check instead")
    options = parser.parse_args()
    if options.models:
        cases = folder_cases(options.models, options.faults)
    else:
        cases = (
            case for part in (product_cases(), layer_cases(), network_cases(options.faults)) for case in part
        )
    with tempfile.TemporaryDirectory() as folder:
        not_passed = print_minilm(Path(folder)) if options.minilm else print_table(cases, Path(folder))
    return 1 if not_passed else 0


if __name__ == "__main__":
    sys.exit(main())
