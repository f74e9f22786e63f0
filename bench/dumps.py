"""Dumps from onnxruntime for `halfulp check`, honest or with a planted fault."""

import copy
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

Arrays = dict[str, np.ndarray[Any, Any]]
Fault = Callable[[onnx.ModelProto, int], None]


def _session(model: onnx.ModelProto, optimise: bool, save_to: Path | None = None) -> ort.InferenceSession:
    levels = ort.GraphOptimizationLevel
    options = ort.SessionOptions()
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if save_to:
        options.optimized_model_filepath = str(save_to)
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def outputs(model: onnx.ModelProto, inputs: Mapping[str, Any], optimise: bool = False) -> Arrays:
    names = [value.name for value in model.graph.output]
    results = _session(model, optimise).run(names, dict(inputs))
    return {name: x for name, x in zip(names, results, strict=True) if isinstance(x, np.ndarray)}


def tensor_names(model: onnx.ModelProto) -> list[str]:
    return [name for node in model.graph.node for name in node.output if name]


def everything(model: onnx.ModelProto, inputs: Mapping[str, Any], names: list[str] | None = None) -> Arrays:
    """Every value that a node computes, or those of `names` that the model has. Nothing is fused."""
    marked = copy.deepcopy(model)
    wanted = set(tensor_names(model) if names is None else names) - {v.name for v in model.graph.output}
    marked.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in tensor_names(model) if name in wanted
    )
    return outputs(marked, inputs)


def everything_optimised(model: onnx.ModelProto, inputs: Mapping[str, Any]) -> Arrays:
    """The values whose names survive the optimiser. Marking them first would turn its fusions off."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "optimised.onnx"
        _session(model, optimise=True, save_to=path)
        return everything(onnx.load(path), inputs, tensor_names(model))


def _insert(model: onnx.ModelProto, position: int, nodes: list[onnx.NodeProto]) -> None:
    for offset, node in enumerate(nodes):
        model.graph.node.insert(position + offset, node)


def narrow_operand(operand: int = 0, to: int = TensorProto.FLOAT16) -> Fault:
    def plant(model: onnx.ModelProto, position: int) -> None:
        node = model.graph.node[position]
        casts = [
            helper.make_node("Cast", [node.input[operand]], ["fault/narrow"], to=to),
            helper.make_node("Cast", ["fault/narrow"], ["fault/wide"], to=TensorProto.FLOAT),
        ]
        node.input[operand] = "fault/wide"
        _insert(model, position, casts)

    return plant


def scale_result(factor: float = 1 + 2e-4) -> Fault:
    def plant(model: onnx.ModelProto, position: int) -> None:
        node = model.graph.node[position]
        scaling = helper.make_node("Mul", ["fault/result", "fault/factor"], [node.output[0]])
        node.output[0] = "fault/result"
        model.graph.initializer.append(numpy_helper.from_array(np.array(factor, np.float32), "fault/factor"))
        _insert(model, position + 1, [scaling])

    return plant


def planted(model: onnx.ModelProto, position: int, fault: Fault) -> onnx.ModelProto:
    """A copy with `fault` in the node at `position`. Later nodes read the faulty value."""
    faulty = copy.deepcopy(model)
    fault(faulty, position)
    return faulty


def model_of(
    nodes: list[onnx.NodeProto], inputs: Arrays, result: str = "y", opset: int = 20
) -> onnx.ModelProto:
    """A model of a few nodes. Its result has the first input's dtype, unless it ends in a cast."""
    values = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    last = nodes[-1]
    dtype = last.attribute[0].i if last.op_type == "Cast" else values[0].type.tensor_type.elem_type
    graph = helper.make_graph(nodes, "case", values, [helper.make_tensor_value_info(result, dtype, None)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
