"""onnxruntime's own operators mean what its kernels compute."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import disagreements, run_onnxruntime
from onnxruntime_cases import CASES, Case, built, group_query_attention, i32, matmul_n_bits, rotary_tables

import halfulp as hu


def run(case):
    return hu.load(case.model()).run(case.feeds)


def tolerance_of(name, case):
    """With accuracy_level 4, onnxruntime rounds the activations to int8, and halfulp does not."""
    return 2e-2 if "accuracy_level" in name else 3e-3 if case.dtype == np.float16 else 2e-6


@pytest.mark.parametrize("name", CASES)
def test_a_node_has_onnxruntimes_values_also_when_saved_and_exported(name, tmp_path):
    case = CASES[name]()
    model = hu.load(case.model())
    ours, theirs = model.run(case.feeds), run_onnxruntime(case.model(), case.feeds)
    assert {key: ours[key].dtype for key in theirs} == {key: x.dtype for key, x in theirs.items()}
    if "sliding_window_cache" in name:
        # onnxruntime leaves the rows after the last token as it found them.
        theirs |= {key: np.where(ours[key] == 0, 0, theirs[key]) for key in ("y1", "y2")}
    assert not disagreements(ours, theirs, tolerance_of(name, case))
    network, feeds = model.bind(case.feeds)
    network.save(tmp_path / "saved.halfulp")
    assert not disagreements(hu.load(tmp_path / "saved.halfulp").run(feeds), {k: ours[k] for k in theirs}, 0)
    network.save(tmp_path / "exported.onnx")
    export = onnx.load(tmp_path / "exported.onnx")
    if "float4" in name:
        # onnxruntime cannot cast it on the CPU.
        exported = {"y0": ReferenceEvaluator(export).run(["y0"], case.feeds)[0]}
    else:
        exported = run_onnxruntime(export, case.feeds)
    assert not disagreements(ours, exported, tolerance_of("", case))


@pytest.mark.parametrize("name", CASES)
def test_check_passes_onnxruntime_and_finds_one_wrong_number(name):
    case = CASES[name]()
    report = hu.check(case.model(), case.feeds, against="onnxruntime")
    assert report.verdict in ("exact", "ok"), report
    report = hu.check(case.model(), case.feeds, against=run_onnxruntime(*case.with_fault()), diagnose=False)
    assert report.verdict in ("wrong", "imprecise"), report


def test_packed_inputs_of_attention_are_the_separate_ones():
    """onnxruntime has no CPU kernel for them."""
    packed = Case().floats(2, 4, 2, 3, 8)
    q, k, v = (packed[:, :, :, i].reshape(2, 4, 16) for i in range(3))
    results = []
    for inputs in [[q, k, v], [packed], [q, packed[:, :, :, 1:]]]:
        case = Case()
        case.node("MultiHeadAttention", *map(case.input, inputs), num_heads=2)
        results.append(run(case)["y0"])
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


def test_group_query_attention_normalises_queries_and_keys_before_it_rotates_them():
    """onnxruntime has no CPU kernel for it either."""
    fused, plain = Case(), Case()
    q, k, v, weights = fused.floats(1, 3, 2, 16), fused.floats(1, 3, 1, 16), fused.floats(1, 3, 16), [
        fused.floats(16) for _ in range(2)
    ]  # fmt: skip
    rest = [v, "", "", i32(2), np.int32(3), *rotary_tables(fused, 8)]
    options = {"outputs": 3, "num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    flat = [x.reshape(1, 3, -1) for x in (q, k)]
    epsilons = {"qk_norm_epsilon": 0.25, "k_norm_epsilon": 0.5}
    fused.node("GroupQueryAttention", *flat, *rest, *[""] * 5, *weights, **options, **epsilons)
    normalised = [
        (x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight).reshape(1, 3, -1)
        for x, weight, eps in zip((q, k), weights, epsilons.values(), strict=True)
    ]
    plain.node("GroupQueryAttention", *map(plain.input, normalised), *rest, **options)
    assert not disagreements(run(fused), run_onnxruntime(plain.model(), plain.feeds), 2e-6)


def test_rows_of_a_cache_that_were_never_written_are_not_read():
    case = built(group_query_attention, new=1, ends=[3, 5], stored=8)
    clean = run(case)
    for name in ("x3", "x4"):
        case.feeds[name][0, :, 2:] = case.feeds[name][1, :, 4:] = np.nan
    assert not disagreements(run(case), {name: clean[name] for name in ("y0", "y1", "y2")}, 0)


def test_check_lets_anything_follow_the_last_token_of_a_cache_and_nothing_else():
    case = built(group_query_attention, new=1, ends=[3, 5], stored=8)
    dump = run_onnxruntime(case.model(), case.feeds)
    dump["y1"][0, :, 3:] = dump["y2"][1, :, 5:] = np.nan
    assert hu.check(case.model(), case.feeds, against=dump).verdict == "ok"
    dump["y2"][1, 0, 4, 0] = 0
    assert hu.check(case.model(), case.feeds, against=dump).first_bad == "y2"


def test_packed_zero_points_count_beside_g_idx():
    """onnxruntime 1.32 takes them all as 8 there, but reads the same numbers as floats."""
    packed, floats = (built(matmul_n_bits, zeros=kind, groups=True) for kind in ("packed", "floats"))
    stored = {each.name: numpy_helper.to_array(each) for each in packed.initializers}
    zero_points = np.stack([stored["w0"] & 15, stored["w0"] >> 4], -1).reshape(10, 4)[:, :3]
    floats.initializers = [each for each in packed.initializers if each.name != "w0"]
    floats.initializer("w0", zero_points.astype(np.float32))
    floats.nodes = packed.nodes
    assert not disagreements(run(packed), run_onnxruntime(floats.model(), packed.feeds), 2e-6)


def test_one_network_takes_every_step_on_a_shared_buffer_and_no_length_outside_it():
    case = built(group_query_attention, new=1, ends=[3, 8], stored=8, pairs=8)
    network = hu.load(case.model()).bind(case.feeds).network
    feeds = case.feeds | {"x5": i32(6, 0)}
    given = {name: x for name, x in feeds.items() if name != "x6"}
    assert not disagreements(network.run(given), run_onnxruntime(case.model(), feeds), 2e-6)
    for lengths in (i32(8, 1), i32(1, -1)):
        with pytest.raises(hu.Error, match="node"):
            network.run(given | {"x5": lengths})


def test_a_fused_operator_rounds_once():
    case = Case(np.float16)
    x, skip = np.array([[[2048, 2048]]], np.float16), np.array([[[1, 0.5]]], np.float16)
    case.node("SkipLayerNormalization", case.input(x), case.input(skip), np.ones(2, np.float16))
    assert run(case)["y0"].ravel().tolist() == [1, -1]


def test_packed_levels_give_the_bits_of_the_scaled_product():
    case = built(matmul_n_bits)
    packed, scales = (
        numpy_helper.to_array(each) for each in sorted(case.initializers, key=lambda x: len(x.dims))[::-1]
    )
    levels = np.stack([packed & 15, packed >> 4], -1).reshape(10, 96)
    tape = hu.Tape()
    x, b, scale = (tape.constant(each) for each in (case.feeds["x0"], levels.T, scales.T))
    tape.output(hu.scaled_matmul(x, b, scale_b=scale, zero_b=8, block_b=32), "y")
    assert np.array_equal(tape.seal().run({})["y"], run(case)["y0"])


def test_packed_weights_stay_packed_and_their_scales_are_not_trained():
    case = CASES["matmul_n_bits zeros=floats bias=True"]()
    network = hu.load(case.model()).bind(case.feeds).network
    assert max(np.prod(node.shape) for node in network.nodes if node.dtype == np.float32) < 10 * 96
    assert [x.shape for x in network.parameters().values()] == [(10,)]


REFUSED = [
    ("attention", {"do_rotary": 1}, "do_rotary"),
    ("attention", {"past_present_share_buffer": 1}, "past_present_share_buffer"),
    ("fused_gemm activation=Relu", {"activation": "ScaledTanh"}, "ScaledTanh"),
    ("matmul_n_bits bits=4 zeros=None", {"bits": 3}, "bits = 3"),
    ("matmul_n_bits bits=4 zeros=None", {"weight_prepacked": 1}, "weight_prepacked"),
    ("matmul_n_bits bits=4 zeros=None", {"block_size": 16}, r"scales must be \[10, 6\]"),
    ("multi_head_attention mask=ends keys=6", {"unidirectional": 1}, "unidirectional"),
    ("rotary_embedding shape=(2, 3, 32)", {"scale": 2.0}, "scale"),
    ("rotary_embedding shape=(2, 3, 32)", {"is_packed_batching": 1}, "is_packed_batching"),
    ("group_query_attention new=5 ends=[3, 5]", {"k_quant_type": "PER_TENSOR"}, "quantised cache"),
    ("group_query_attention new=5 ends=[3, 5]", {"kv_num_heads": 3}, "no multiple"),
    ("group_query_attention new=5 ends=[3, 5]", {"novelty": 1}, "the attribute novelty"),
]


@pytest.mark.parametrize(("name", "attributes", "message"), REFUSED)
def test_what_is_not_supported_is_refused_by_name(name, attributes, message):
    case = CASES[name]()
    node = case.nodes[0]
    kept = [each for each in node.attribute if each.name not in attributes]
    node.ClearField("attribute")
    node.attribute.extend(kept + [helper.make_attribute(*item) for item in attributes.items()])
    with pytest.raises(hu.Error, match=message):
        run(case)


def test_a_layout_for_one_processor_is_refused_with_the_remedy():
    case = Case()
    case.node("ReorderInput", case.x(1, 8, 2, 2))
    case.nodes[0].domain = "com.microsoft.nchwc"
    with pytest.raises(hu.UnsupportedError, match="(?s)ORT_ENABLE_EXTENDED.*nchwc.ReorderInput"):
        run(case)
