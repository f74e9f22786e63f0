"""Writes the files of this folder, with the release of contract 1. It is kept as a record."""

import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import onnx
import torch

import halfulp as hu

assert hu.contract_version == 1
random = np.random.default_rng(0)


def normal(*shape, dtype="f32"):
    return hu.array(random.standard_normal(shape), dtype)


def command(line):
    subprocess.run([os.environ["HALFULP"], *line.split()], check=True, stdout=subprocess.DEVNULL)


def dump(name, value):
    Path(f"{name}.pickle").write_bytes(pickle.dumps(value))


def save_results(name, model, inputs, target):
    run = model.run(inputs)
    gradients = {f"grad/{key}": each for key, each in run.vjp(target, np.ones_like(run[target])).items()}
    results = run.outputs | {key: gradients[key] for key in gradients if key[5:] in inputs or "." in key}
    hu.save_tensors(f"{name}-inputs.safetensors", inputs)
    hu.save_tensors(f"{name}-results.safetensors", results)


def built_in():
    tape = hu.Tape()
    x, labels = tape.input("x", (1, 2, 3, 4)), tape.input("labels", (6,), "i64")
    weight, bias = tape.parameter("norm.weight", normal(4)), tape.parameter("norm.bias", normal(4))
    with tape.label("block", "Block"):
        q = hu.rope(hu.layer_norm(x, weight, bias))
        mixed = tape.output(hu.attention(q, hu.rms_norm(x, weight), hu.gelu(x), causal=True), "attention")
    tape.output(hu.attention(*[x.astype("f16") * 4] * 3), "narrow")
    tape.output(hu.layer_norm(x.astype("f64")) + hu.rms_norm(x.astype("f64")), "wide")
    rows = (hu.group_norm(mixed, 2) + hu.batch_norm(hu.softplus(mixed))).reshape(6, 4)
    logits = hu.einsum("ij,jk->ik", hu.silu(rows), tape.parameter("head.weight", normal(4, 3)))
    binary = hu.binary_cross_entropy_with_logits(logits, hu.sigmoid(hu.stop_gradient(logits) + 1))
    tape.output(hu.cross_entropy(logits, labels) + binary + hu.variance(logits) + hu.norm(logits), "loss")
    return tape.seal(), {"x": normal(1, 2, 3, 4), "labels": np.arange(6) % 3}


def softmax():
    tape = hu.Tape()
    tape.output(hu.softmax(tape.input("x", (12, 48), "f32")), "y")
    tape.seal().save("softmax.halfulp")


def own():
    # Neither rule is its recipe's derivative, so a file that lost one would show it.
    rounding = hu.Recipe("straight_through", hu.round, [lambda g, x: g])
    scaled = hu.Recipe(
        "scaled", lambda x, y, by: by * hu.tanh(rounding(x) * y), [lambda g, x, y, by: g * x * x * by, False]
    )
    tape = hu.Tape(kinks="jax", zero_annihilates=True)
    x, w = tape.input("x", (5,), "bf16"), tape.parameter("own.w", normal(5, dtype="bf16"))
    gain = tape.input("gain", default=normal(5, dtype="bf16"))
    with tape.no_grad():
        frozen = hu.exp(w)
    y = tape.output(scaled(rounding(4 * x) * w, gain, by=0.3) * frozen + abs(x), "y")
    tape.output(y.sum(), "loss")
    return tape.seal(), {"x": hu.array([0, 0.3, -1.2, 2, 0.7], "bf16")}


for name, (network, inputs) in {"built-in": built_in(), "own": own()}.items():
    network.save(f"{name}.halfulp")
    save_results(name, network, inputs, "loss")
dump("own", network)
tape = network.reopen()
slope = tape.differentiate("loss", "x")["x"]
tape.output(tape.differentiate(slope.sum(), "own.w")["own.w"], "second")
hu.save_tensors("own-second.npz", {"second": tape.seal().run(inputs)["second"]})


def onnx_model(name, opset, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}'), name)


onnx_model(
    "dense.onnx",
    17,
    """dense (float[batch, 2] x) => (float[batch, 2] y, float loss)
    <float[2, 2] w = {0.1, 0.7, -0.3, 0.9}, float[2] gain = {1.5, 0.5}, float[2] mean = {0.1, -0.2}> {
        product = MatMul(x, w)
        normal = BatchNormalization(product, gain, gain, mean, gain)
        y = Tanh(normal)
        loss = ReduceSum<keepdims = 0>(y)
    }""",
)
dense = hu.load("dense.onnx", round_inputs=True)
save_results("dense", dense, {"x": normal(3, 2)}, "loss")
# From bytes, so that the pickle holds no path of the machine that made it.
folder = os.getcwd()
content = Path("dense.onnx").read_bytes()
os.chdir("/")
dense = hu.load(content, round_inputs=True)
os.chdir(folder)
dump("dense", dense)
command("run dense.onnx --inputs dense-inputs.safetensors --grad loss --keep-all --manifest dense.json")
command("run built-in.halfulp --inputs built-in-inputs.safetensors --grad loss --manifest built-in.json")

onnx_model(
    "attention.onnx",
    23,
    "attention (float16[1, 1, 4, 8] x) => (float16[1, 1, 4, 8] y) { y = Attention(x, x, x) }",
)
hu.save_tensors("attention-inputs.npz", {"x": normal(1, 1, 4, 8, dtype="f16")})
command("run attention.onnx --inputs attention-inputs.npz --manifest attention.json")

torch.manual_seed(0)
module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ELU(), torch.nn.LayerNorm(4))
traced = hu.from_torch(module, (torch.ones(2, 3),))
save_results("torch", traced, {traced.input_names[0]: normal(2, 3)}, "output")
dump("torch", traced)

profile = {"name": "narrow", "operands": "bf16", "accumulator": "f32"}
Path("profile.json").write_text(json.dumps(profile) + "\n")
narrow = hu.Emulated(operands="bf16", accumulator="f32")
dumped = {"product": dense.run("dense-inputs.safetensors", narrow)["product"]}
hu.save_tensors("dense-narrow.safetensors", dumped)
report = hu.check(dense, "dense-inputs.safetensors", dumped)
assert not report and hu.check(dense, "dense-inputs.safetensors", dumped, profile="profile.json")

case = hu.fuzzing.cases.generated(0, 0)
found = hu.fuzzing.campaign.BackendFinding("value", ("neg",), "out of budget", "y is wrong", 0, 2, case)
records = {
    "numerics": [hu.Ideal(256), narrow],
    "inputs": dense.inputs,
    "finding": report.findings[0],
    "campaign": hu.fuzzing.campaign.Campaign({"failed": 2, "passed": 1}, [found]),
    "fuzz": hu.fuzz(cases=1),
    "error": hu.ShapeError("the extents differ"),
}
dump("records", records)
softmax()
