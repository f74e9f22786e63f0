"""The formats that are only stored, against ml_dtypes, ONNX, safetensors, PyTorch and JAX."""

import pickle

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from onnx import helper, numpy_helper
from test_formats import assert_same, network_of, value_of

import halfulp as hu
from halfulp.arrays import DTYPES

FLOATS = ["f4e2m1", "e8m0"]
INTEGERS = ["i4", "u4", "i2", "u2"]
STORED = FLOATS + INTEGERS
WAYS = [{"kernels": each} for each in hu.available_kernels()] + [
    {"numerics": "ideal"},
    {"numerics": hu.Emulated()},
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    info = (ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo)(DTYPES[name])
    return np.arange(2**info.bits, dtype=np.uint8).view(DTYPES[name])


def samples(name):
    """Every f16 and bf16, which include all the ties, and the neighbours of those in f32."""
    patterns = np.arange(2**16, dtype=np.uint16)
    numbers = np.unique(np.float32(every_value(name)))
    ties = np.concatenate([numbers, numbers[1:] / 2 + numbers[:-1] / 2, numbers * np.float32(1.5)])
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([np.float32(patterns.view(hu.f16)), np.float32(patterns.view(hu.bf16)), ties, *near])
    # The sign of a NaN means nothing here.
    return np.where(np.isnan(x), np.float32(np.nan), x)


def assert_identical(got, expected):
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("name", STORED)
def test_every_value_converts_to_every_dtype_as_in_ml_dtypes(name, way):
    x = every_value(name)
    for target, dtype in DTYPES.items():
        wide = np.float64(x) if name in FLOATS else np.int64(x)
        if name in FLOATS and not hu.arrays.is_floating(dtype) and target != "bool":
            info = ml_dtypes.iinfo(dtype)
            expected = np.array([min(max(int(a), info.min), info.max) for a in np.nan_to_num(wide)], object)
            assert value_of(lambda a, to=target: a.astype(to), x, **way).tolist() == expected.tolist()
        else:
            assert_same(value_of(lambda a, to=target: a.astype(to), x, **way), wide.astype(dtype))


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_as_in_ml_dtypes(name, way):
    x = samples(name)
    assert_identical(value_of(lambda a: a.astype(name), x, **way), x.astype(DTYPES[name]))
    largest = np.float32(ml_dtypes.finfo(DTYPES[name]).max)
    saturated = value_of(lambda a: hu.cast(a, name, saturate=True), x, **way)
    assert_identical(saturated, np.minimum(x, largest).astype(DTYPES[name]))


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_and_floats_truncate_and_saturate(name, way):
    dtype, whole = DTYPES[name], np.arange(-300, 300, dtype=np.int32)
    assert_identical(value_of(lambda a: a.astype(name), whole, **way), whole.astype(dtype))
    x, info = np.float32([*np.arange(-20, 20, 0.25), np.inf, -np.inf, np.nan]), ml_dtypes.iinfo(dtype)
    expected = np.clip(np.nan_to_num(x), info.min, info.max).astype(dtype)
    assert_identical(value_of(lambda a: a.astype(name), x, **way), expected)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("name", STORED)
def test_moves_keep_the_bits(name, way):
    x = every_value(name).reshape(2, -1)
    order, mask = np.array([1, 0, 1]), np.arange(x.shape[1] + 1) % 2 == 0

    def moved(a):
        rows = hu.pad(hu.gather(a, a.constant(order)), [0, 1], [0, 0], 1)
        return hu.concat([hu.where(a.constant(mask), rows, hu.flip(rows, 0)), rows]).mT

    rows = np.concatenate([np.ones((3, 1), x.dtype), x[order]], 1)
    assert_identical(value_of(moved, x, **way), np.concatenate([np.where(mask, rows, rows[::-1]), rows]).T)


@pytest.mark.parametrize("name", STORED)
@pytest.mark.parametrize(
    "function", [lambda a: a + a, lambda a: a < a, hu.neg, hu.sum, lambda a: a @ a, hu.max]
)
def test_arithmetic_is_refused_by_name(name, function):
    with pytest.raises(hu.DTypeError, match=f"{name} is only stored"):
        network_of(function, np.ones((2, 2), DTYPES[name]))


@pytest.mark.parametrize("name", FLOATS)
def test_composites_parameters_and_gradients_are_refused_by_name(name):
    x = np.ones(3, DTYPES[name])
    with pytest.raises(hu.DTypeError, match=f"softmax: {name} is only stored"):
        network_of(hu.softmax, x)
    with pytest.raises(hu.DTypeError, match=f"{name}, which has no gradient"):
        hu.Tape().parameter("x", x)
    network, inputs = network_of(lambda a: hu.sum(a.astype(name).astype("f32")), np.float32(x))
    with pytest.raises(hu.DTypeError, match=f"{name} .* cannot hold a gradient"):
        network.forward(inputs).backward("y")["x0"]
    network, inputs = network_of(lambda a, b: hu.sum(a.astype("f32") * b), x, np.float32([1, 2, 3]))
    assert network.forward(inputs).backward("y")["x1"].tolist() == [1, 1, 1]


def test_a_fill_that_the_format_lacks_is_refused():
    for function in (
        lambda a: hu.pad(a, [1], [1]),
        hu.zeros_like,
        lambda a: hu.where(a.constant(True), a, -1),
    ):
        with pytest.raises(hu.RangeError, match=r"e8m0 has no (0|-1)"):
            network_of(function, np.ones(2, hu.e8m0))
    with pytest.raises(hu.RangeError, match="f4e2m1 has no nan"):
        network_of(lambda a: hu.pad(a, [1], [1], np.nan), np.ones(2, hu.f4e2m1))


def test_python_takes_numbers_that_fit_and_bytes_with_spare_bits():
    assert hu.array([-8, 7], "int4").tolist() == [-8, 7]
    assert hu.array(np.array([3], hu.u4), "i4").dtype == hu.i4
    for numbers, dtype in (([8], "i4"), ([-1], "uint4"), ([0.5], "i2"), (np.array([9], hu.u4), "i4")):
        with pytest.raises(hu.RangeError):
            hu.array(numbers, dtype)
    extended = np.int8([-1, -8, 3, 0]).view(hu.i4)
    assert hu.array(extended).tobytes() == bytes([15, 8, 3, 0])
    assert hu.array(extended[::2]).tobytes() == bytes([15, 3])


@pytest.mark.parametrize("shape", [(2, 6), (3, 5), (), (0, 3)], ids=str)
@pytest.mark.parametrize("name", STORED)
def test_values_cross_files_unchanged(name, shape, tmp_path):
    x = np.resize(every_value(name)[::-1], shape)
    hu.save_tensors(tmp_path / "x.safetensors", {"x": x, "other": np.ones(3)})
    tape = hu.Tape()
    tape.output(tape.constant(x), "y")
    network = tape.seal()
    network.save(tmp_path / "x.halfulp")
    network.save(tmp_path / "x.onnx")
    onnx.checker.check_model(tmp_path / "x.onnx", full_check=True)
    onnx.save_tensor(numpy_helper.from_array(x, "x"), tmp_path / "raw.pb")
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    onnx.save_tensor(helper.make_tensor("x", code, shape, x.ravel()), tmp_path / "field.pb")
    for copy in [
        hu.array(jnp.asarray(x)),
        *(hu.load_tensors(tmp_path / file)["x"] for file in ("x.safetensors", "raw.pb", "field.pb")),
        pickle.loads(pickle.dumps(network)).run()["y"],
        *(hu.load(tmp_path / file).run({})["y"] for file in ("x.halfulp", "x.onnx")),
        onnx.reference.ReferenceEvaluator(str(tmp_path / "x.onnx")).run(None, {})[0],
    ]:
        assert_identical(np.asarray(copy), x)
    with pytest.raises(hu.UnsupportedError, match=f"npz cannot hold {name}"):
        hu.save_tensors(tmp_path / "x.npz", {"x": x})


def test_the_safetensors_library_and_torch_agree_on_the_floats(tmp_path):
    pairs = torch.tensor([[0x21, 0xF7], [0x08, 0x5A]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    theirs = {"levels": pairs, "scales": torch.arange(256, dtype=torch.uint8).view(torch.float8_e8m0fnu)}
    ours = {"levels": np.array([[0.5, 1, 6, -6], [-0.0, 0, -1, 3]], hu.f4e2m1), "scales": every_value("e8m0")}
    safetensors.torch.save_file(theirs, tmp_path / "theirs.safetensors")
    torch.save(theirs, tmp_path / "theirs.pt")
    hu.save_tensors(tmp_path / "ours.safetensors", ours)
    for name, tensor in theirs.items():
        assert_identical(hu.array(tensor), ours[name])
        for file in ("theirs.safetensors", "theirs.pt"):
            assert_identical(hu.load_tensors(tmp_path / file)[name], ours[name])
        for copy in (
            hu.to_torch(ours[name]),
            safetensors.torch.load_file(tmp_path / "ours.safetensors")[name],
        ):
            assert copy.dtype == tensor.dtype
            assert torch.equal(copy.view(torch.uint8), tensor.view(torch.uint8))
    assert_identical(hu.array(pairs.t()), ours["levels"].T)
    with pytest.raises(hu.ShapeError, match="in pairs"):
        hu.to_torch(ours["levels"][:, :3])
    with pytest.raises(hu.DTypeError, match="i4"):
        hu.to_torch(every_value("i4"))


@pytest.mark.parametrize("name", INTEGERS)
def test_other_readers_of_safetensors_get_the_values_as_bytes(name, tmp_path):
    hu.save_tensors(tmp_path / "x.safetensors", {"x": every_value(name)})
    assert safetensors.numpy.load_file(tmp_path / "x.safetensors")["x"].tolist() == every_value(name).tolist()


def model_of(node, inputs, initializers=(), opset=25):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    held = [numpy_helper.from_array(x, name) for name, x in dict(initializers).items()]
    graph = helper.make_graph([node], "graph", declared, [onnx.ValueInfoProto(name="y")], held)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def loaded(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return hu.load(folder / "model.onnx")


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_onnx_rounds_to_e8m0_by_its_attributes(mode, saturate, tmp_path):
    x = samples("e8m0")
    inside = x[(x >= 2.0**-127) & (x <= 2.0**127)]
    outside = np.float32([0, 2.0**-130, 1.25 * 2.0**127, np.inf, np.nan])
    # By the table in the operator's specification.
    beyond = [2.0**-127] * 2 + [2.0**127] * 2 + [np.nan] if saturate else [np.nan] * 5
    inputs = {"x": np.concatenate([inside, outside])}
    node = helper.make_node(
        "Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate
    )
    expected = np.concatenate([numpy_helper.to_float8e8m0(inside, True, mode), np.array(beyond, hu.e8m0)])
    assert_identical(loaded(model_of(node, inputs), tmp_path).run(inputs)["y"], expected)


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("name", STORED)
def test_an_exported_cast_means_the_same(name, saturate, tmp_path):
    network, inputs = network_of(lambda a: hu.flip(hu.cast(a, name, saturate=saturate), 0), samples(name))
    network.save(tmp_path / "cast.onnx")
    onnx.checker.check_model(tmp_path / "cast.onnx", full_check=True)
    expected = network.run(inputs)["y"]
    assert_identical(hu.load(tmp_path / "cast.onnx").run(inputs)["y"], expected)
    assert_identical(
        onnx.reference.ReferenceEvaluator(str(tmp_path / "cast.onnx")).run(None, inputs)[0], expected
    )


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    ("levels", "scale"), [("i4", "f32"), ("u4", "f16"), ("f4e2m1", "e8m0"), ("i2", "f32")]
)
def test_onnx_dequantises_ragged_blocks_of_an_odd_count(levels, scale, external, tmp_path):
    x = np.resize(every_value(levels), (3, 7))
    scales = np.float32([[0.5, 2], [4, 0.25], [1, 8]]).astype(DTYPES[scale])
    node = helper.make_node(
        "DequantizeLinear", ["x", "s"], ["y"], axis=1, block_size=4, output_dtype=onnx.TensorProto.FLOAT
    )
    model = loaded(
        model_of(node, {}, {"x": x, "s": scales}), tmp_path, save_as_external_data=external, size_threshold=0
    )
    expected = np.float32(x) * np.float32(scales).repeat(4, 1)[:, :7]
    assert_identical(model.run({})["y"], expected)
    assert_identical(pickle.loads(pickle.dumps(model)).run({})["y"], expected)
    with pytest.raises(hu.ShapeError, match=r"is \[3, 3\], but a tensor of \[3, 7\] needs \[3, 2\]"):
        loaded(model_of(node, {}, {"x": x, "s": np.resize(scales, (3, 3))}), tmp_path).run({})


@pytest.mark.parametrize("name", STORED)
def test_check_takes_a_quantiser_and_finds_one_wrong_level(name):
    random = np.random.default_rng(0)
    x, scale = np.float32(random.uniform(0.1, 1.9, (8, 32))), np.float32(random.uniform(1, 1.5, (8, 1)))
    network, inputs = network_of(lambda a, b: (a / b).astype(name), x, scale)
    honest = (x * (1 / scale)).astype(DTYPES[name])
    assert hu.check(network, inputs, against={"y": honest}).passed
    honest.view(np.uint8)[3, 4] ^= 1
    assert not hu.check(network, inputs, against={"y": honest}).passed


@pytest.mark.parametrize("name", ["i4", "u4"])
def test_packed_levels_go_into_onnxruntime_and_come_out(name, tmp_path):
    levels, scale = {"x": np.resize(every_value(name), (3, 5))}, {"s": np.array(0.3, np.float32)}
    reals = {"x": np.linspace(-5, 5, 15, dtype=np.float32)}
    code = helper.np_dtype_to_tensor_dtype(DTYPES[name])
    for node, inputs in [
        (helper.make_node("DequantizeLinear", ["x", "s"], ["y"]), levels),
        (helper.make_node("QuantizeLinear", ["x", "s"], ["y"], output_dtype=code), reals),
    ]:
        model = model_of(node, inputs, scale, 21)
        model.ir_version = 10
        assert hu.check(loaded(model, tmp_path), inputs, against="onnxruntime").passed


def with_complex_numbers(folder, kind, arrays, name="z"):
    arrays = arrays | {name: np.ones(3, np.complex64)}
    path = folder / f"tensors.{kind}"
    if kind == "folder":
        path.mkdir(exist_ok=True)
        for key, each in arrays.items():
            np.save(path / key, each)
    elif kind == "npz":
        np.savez(path, **arrays)
    elif kind == "pt":
        torch.save({key: torch.from_numpy(each) for key, each in arrays.items()}, path)
    else:
        safetensors.numpy.save_file(arrays, path)
    return path


@pytest.mark.parametrize("kind", ["safetensors", "npz", "pt", "folder"])
def test_a_dtype_that_halfulp_lacks_is_refused_only_when_it_is_read(kind, tmp_path):
    x = np.float32([1, 2, 3])
    network, inputs = network_of(hu.neg, x)
    path = with_complex_numbers(tmp_path, kind, inputs)
    tensors = hu.load_tensors(path)
    assert list(tensors) == ["x0"]
    assert hu.Model(network).run(path)["y"].tolist() == [-1, -2, -3]
    for read in (lambda: tensors["z"], lambda: hu.save_tensors(tmp_path / "copy.safetensors", tensors)):
        with pytest.raises(hu.UnsupportedError, match=r"z.*(C64|c8|complex64).* not supported"):
            read()
    assert hu.check(network, inputs, against=with_complex_numbers(tmp_path, kind, {"y": -x})).passed
    with pytest.raises(hu.UnsupportedError, match="not supported"):
        hu.check(network, inputs, against=with_complex_numbers(tmp_path, kind, {}, "y"))
    with pytest.raises(hu.UnsupportedError, match="not supported"):
        hu.Model(network).run(with_complex_numbers(tmp_path, kind, {}, "x0"))


def test_an_initializer_that_nothing_reads_may_have_any_type(tmp_path):
    inputs, held = (
        {"x": np.float32([1, 2])},
        {"z": np.ones(2, np.complex64), "words": np.array(["a"], object)},
    )
    assert loaded(model_of(helper.make_node("Neg", ["x"], ["y"]), inputs, held), tmp_path).run(inputs)[
        "y"
    ].tolist() == [-1, -2]
    with pytest.raises(hu.UnsupportedError, match="complex64"):
        loaded(model_of(helper.make_node("Identity", ["z"], ["y"]), inputs, held), tmp_path)
