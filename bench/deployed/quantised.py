"""What onnxruntime's quantisers make of a transformer in f32."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from ..dumps import Arrays
from . import minilm
from .case import Case, Fault, wrong_scale, wrong_zero_point

#: Inputs by seed
Inputs = Callable[[int], Arrays]
UNFUSED = {"session.disable_quant_qdq": "1"}
F32_PRODUCTS = {"session.qdq_matmulnbits_accuracy_level": "1"}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: Inputs) -> None:
        self.batches = map(inputs, range(1, 5))

    def get_next(self) -> Arrays | None:
        return next(self.batches, None)


def weight_faults(source: Path, quantised: Path) -> dict[str, Fault]:
    """In the scale and the zero point of the weight of a product half way through the model."""
    graph = onnx.load(source).graph
    given = {each.name for each in graph.initializer}
    weights = [node.input[1] for node in graph.node if node.op_type == "MatMul" and node.input[1] in given]
    weight = weights[len(weights) // 2]
    names: list[str] = [each.name for each in onnx.load(quantised).graph.initializer]

    def named(part: str) -> str:
        return next(name for name in names if name.startswith(weight + "_") and part in name)

    return {"scale": wrong_scale(named("scale")), "zero point": wrong_zero_point(named("zero_point"))}


def dynamic(source: Path, inputs: Inputs, folder: Path) -> Iterator[Case]:
    path = folder / "dynamic.onnx"
    quantization.quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    yield Case("int8, dynamic", path, inputs(0), weight_faults(source, path))


def static(source: Path, inputs: Inputs, path: Path, **options: object) -> Path:
    unsigned = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantization.quantize_static(source, path, Calibration(inputs), **(unsigned | options))
    return path


def qdq(source: Path, inputs: Inputs, folder: Path) -> Iterator[Case]:
    path = static(source, inputs, folder / "products.onnx", op_types_to_quantize=["MatMul"])
    yield Case("int8, QDQ of products", path, inputs(0), weight_faults(source, path))
    path = static(source, inputs, folder / "qdq.onnx")
    yield Case("int8, QDQ of all", path, inputs(0), known_cause="scaled-step")
    yield Case("int8, QDQ of all, unfused", path, inputs(0), weight_faults(source, path), UNFUSED)


def qoperator(source: Path, inputs: Inputs, folder: Path) -> Iterator[Case]:
    path = static(source, inputs, folder / "qoperator.onnx", quant_format=QuantFormat.QOperator)
    yield Case("int8, QOperator", path, inputs(0), weight_faults(source, path))


def four_bits(source: Path, inputs: Inputs, folder: Path) -> Iterator[Case]:
    path = folder / "four_bits.onnx"
    # The quantiser raises the opset to that of int4, and converts no operator.
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, quant_format=QuantFormat.QDQ)
    quantiser.process()
    onnx.save(quantiser.model.model, path)
    yield Case("4 bits, QDQ", path, inputs(0), known_cause="int8-operands")
    yield Case("4 bits, QDQ, in f32", path, inputs(0), weight_faults(source, path), F32_PRODUCTS)


KINDS = (dynamic, qdq, qoperator, four_bits)


def cases(folder: Path) -> Iterator[Case]:
    for kind in KINDS:
        yield from kind(minilm.path(), minilm.inputs, folder)
