"""Whole models in onnxruntime's own operators pass, and a fault in one is placed."""

import numpy as np
import onnx
import onnxruntime
import pytest
from bench.deployed import case, fused
from onnx_cases import Builder
from onnxruntime_cases import CASES, built, matmul_n_bits

import halfulp as hu


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    return list(fused.decoders(tmp_path_factory.mktemp("decoders")))


@pytest.mark.parametrize("number", range(4))
def test_a_decoder_passes_and_its_faults_are_placed(decoders, number):
    decoder = decoders[number]
    for outcome in (case.honest(decoder), case.honest(decoder, intermediates=False)):
        assert outcome.as_expected, outcome.report
    for fault in decoder.faults.values():
        outcome = case.faulty(decoder, fault)
        assert outcome.as_expected, outcome.report


def test_what_a_session_makes_of_a_convolutional_network_passes(tmp_path):
    b = Builder()

    def weight(*shape):
        return b.initializer(f"w{len(b.initializers)}", b.random.normal(size=shape).astype(np.float32))

    x = b.Relu(b.Conv(b.normal(2, 3, 6, 6), weight(4, 3, 3, 3), weight(4)))
    b.Tanh(b.Gemm(b.Flatten(b.GlobalAveragePool(x)), weight(4, 5), weight(5), alpha=0.1))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(b.model().SerializeToString(), options)
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in onnx.load(path).graph.node}
    assert hu.check(path, b.feeds, against="onnxruntime").verdict in ("exact", "ok")


def test_the_cancellation_in_an_integer_kernel_is_honest():
    """Of activations with one sign, as after a ReLU."""
    node = built(matmul_n_bits, inner=2048, accuracy_level=4)
    assert hu.check(node.model(), {"x0": np.abs(node.feeds["x0"])}, against="onnxruntime").verdict == "ok"


def through_int8(x, levels=127):
    blocks = x.reshape(-1, 32).astype(np.float64)
    step = np.abs(blocks).max(-1, keepdims=True) / levels
    return (np.round(blocks / step) * step).reshape(x.shape).astype(np.float32)


def test_activations_may_be_int8_only_at_accuracy_level_4_and_no_coarser():
    allowed, strict = (CASES["matmul_n_bits bits=4 zeros=packed accuracy_level=4 bias=True"]() for _ in "ab")
    next(each for each in strict.nodes[0].attribute if each.name == "accuracy_level").i = 1
    x = allowed.feeds["x0"]

    def verdict(model, activations):
        y = hu.load(strict.model()).run({"x0": activations})["y0"]
        return hu.check(model.model(), {"x0": x}, against={"y0": y}).verdict

    assert verdict(allowed, x) == "exact"
    assert verdict(allowed, through_int8(x)) == "ok"
    assert verdict(allowed, through_int8(x, 126)) in ("imprecise", "wrong")
    assert verdict(strict, through_int8(x)) in ("imprecise", "wrong")
