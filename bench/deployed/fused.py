"""Models in onnxruntime's own operators: from its optimisers, its quantisers and its model builder."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from . import decoder, minilm
from .case import Case, Fault, tensors_of, wrong_scale, wrong_zero_point


def operand(path: Path, op_type: str, position: int) -> str:
    """Of the middle one of the nodes of that type."""
    nodes = [node for node in onnx.load(path).graph.node if node.op_type == op_type]
    return str(nodes[len(nodes) // 2].input[position])


def level_faults(path: Path, op_type: str, scale: int, zero_point: int) -> dict[str, Fault]:
    return {
        "scale": wrong_scale(operand(path, op_type, scale)),
        "zero point": wrong_zero_point(operand(path, op_type, zero_point)),
    }


def in_blocks(model: onnx.ModelProto, path: Path, accuracy_level: int | None, *others: str) -> Path:
    """With the weights of MatMul, and of the `others`, in 4 bits."""
    quantiser = MatMulNBitsQuantizer(
        model, block_size=32, accuracy_level=accuracy_level, op_types_to_quantize=("MatMul", *others)
    )
    quantiser.process()
    onnx.save(quantiser.model.model, path)
    return path


def optimised(folder: Path) -> Iterator[Case]:
    from onnxruntime.transformers import optimizer

    path = folder / "optimised.onnx"
    optimizer.optimize_model(str(minilm.path()), "bert", opt_level=0).save_model_to_file(str(path))
    faults = {"weight": wrong_scale(operand(path, "Attention", 1))}
    faults["norm's weight"] = wrong_scale(operand(path, "SkipLayerNormalization", 2))
    yield Case("transformer optimiser", path, minilm.inputs(), faults)

    quantised = folder / "optimised_int8.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        path, quantised, weight_type=quantization.QuantType.QUInt8, extra_options=options
    )
    faults = level_faults(quantised, "QAttention", 4, 7)
    yield Case("transformer optimiser, int8", quantised, minilm.inputs(), faults)


def saved_by_a_session(folder: Path) -> Iterator[Case]:
    path, options = folder / "session.onnx", onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(minilm.path(), options)
    yield Case(
        "saved by a session", path, minilm.inputs(), {"bias": wrong_scale(operand(path, "BiasGelu", 1))}
    )


def four_bits(folder: Path) -> Iterator[Case]:
    for label, level in [("4 bits, MatMulNBits", None), ("4 bits, MatMulNBits, int8 activations", 4)]:
        path = in_blocks(onnx.load(minilm.path()), folder / "blocks.onnx", level)
        yield Case(label, path, minilm.inputs(), level_faults(path, "MatMulNBits", 2, 3))


def decoders(folder: Path) -> Iterator[Case]:
    floats = folder / "decoder.onnx"
    onnx.save(decoder.model(), floats)
    sines = Fault("sin_cache", lambda table: table * table.dtype.type(1.001))
    levels = in_blocks(decoder.model(), folder / "decoder_4_bits.onnx", 4, "Gather")
    for case in [
        Case("decoder", floats, decoder.prompt(), {"rotary table": sines}),
        Case("decoder, 4 bits", levels, decoder.prompt(16), level_faults(levels, "MatMulNBits", 2, 3)),
    ]:
        yield dataclasses.replace(case, label=f"{case.label}, prompt")
        step = decoder.next_step(case.inputs, tensors_of(case, case.path, intermediates=False))
        yield dataclasses.replace(case, label=f"{case.label}, next token", inputs=step)


def cases(folder: Path) -> Iterator[Case]:
    for kind in (optimised, saved_by_a_session, four_bits, decoders):
        yield from kind(folder)
