"""Writes the example for `halfulp check`: a small transformer, its inputs, and a dump with one planted fault.

The dump holds onnxruntime's tensors, with the first operand of one matrix product rounded to f16.
From the root of the repository: .venv/bin/python -m examples.check.make
"""

from pathlib import Path

import onnx
from bench import dumps
from bench.verdicts import networks
from safetensors.numpy import save_file

HERE = Path(__file__).parent
VICTIM = "/net/net.1/mlp/mlp.1/MatMul"

network = networks.build("transformer", seed=0)
model = network.model
position = [node.name for node in model.graph.node].index(VICTIM)
faulty = dumps.planted(model, position, dumps.narrow_operand())
names = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]
onnx.save(model, HERE / "model.onnx")
save_file(network.inputs, HERE / "inputs.safetensors")
save_file(dumps.everything(faulty, network.inputs, names), HERE / "dump.safetensors")
