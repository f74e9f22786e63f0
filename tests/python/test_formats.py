"""Each narrow float of the table against ml_dtypes, and one arithmetic through `emulated` and `check`."""

import itertools
import pickle

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
import safetensors.torch
import torch

import halfulp as hu
from halfulp.arrays import DTYPES, is_floating, is_storage_only

FLOATS = {name: dtype for name, dtype in DTYPES.items() if is_floating(dtype) and not is_storage_only(dtype)}
NARROW = [name for name, dtype in FLOATS.items() if dtype.itemsize < 4]
BYTES = [name for name in NARROW if DTYPES[name].itemsize == 1]
KERNELS = hu.available_kernels()

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def network_of(function, *arrays):
    tape = hu.Tape()
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    tape.output(function(*(tape.input(name, x.shape, x.dtype) for name, x in inputs.items())), "y")
    return tape.seal(), inputs


def value_of(function, *arrays, **options):
    network, inputs = network_of(function, *arrays)
    return network.run(inputs, **options)["y"]


def every_pattern(name):
    size = DTYPES[name].itemsize
    return np.arange(256**size).astype(f"u{size}").view(DTYPES[name])


def around_every_tie(name):
    """In f32, since ml_dtypes rounds an f64 twice."""
    numbers = every_pattern(name).astype(np.float64)
    numbers = np.unique(numbers[np.isfinite(numbers) & (numbers >= 0)])
    ties = np.float32((numbers + np.append(numbers[1:], 2 * numbers[-1] - numbers[-2])) / 2)
    sizes = [numbers, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e-44, 3e38, np.inf, np.nan]]
    return np.concatenate([sign * np.float32(each) for each in sizes for sign in (1, -1)])


def assert_same(got, expected):
    """The same bits, but that any NaN is as good as another."""
    assert got.dtype == expected.dtype
    got, expected = (np.where(np.isnan(x), np.nan, x) for x in (np.float64(got), np.float64(expected)))
    np.testing.assert_array_equal(got.view(np.uint64), expected.view(np.uint64))


def test_each_dtype_is_exported_under_its_own_name():
    for name, dtype in DTYPES.items():
        assert getattr(hu, "boolean" if name == "bool" else name) == dtype


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("name", NARROW)
def test_patterns_and_roundings_are_those_of_ml_dtypes(name, kernels):
    patterns, x, dtype = every_pattern(name), around_every_tie(name), DTYPES[name]
    assert_same(value_of(lambda a: a.astype("f32"), patterns, kernels=kernels), patterns.astype(np.float32))
    assert_same(value_of(lambda a: a.astype(name), x, kernels=kernels), x.astype(dtype))
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    saturated = value_of(lambda a: hu.cast(a, name, saturate=True), x, kernels=kernels)
    assert_same(saturated, np.clip(x, -largest, largest).astype(dtype))


@pytest.mark.parametrize("name", BYTES)
def test_casts_are_those_of_pytorch_and_of_real_arithmetic(name):
    x, dtype = around_every_tie(name), DTYPES[name]
    assert_same(value_of(lambda a: a.astype(name), x, numerics="ideal"), x.astype(dtype))
    x = x[np.abs(x) <= ml_dtypes.finfo(dtype).max]
    theirs = torch.from_numpy(x).to(getattr(torch, dtype.name))
    assert_same(value_of(lambda a: a.astype(name), x), hu.array(theirs))


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("name", BYTES)
def test_every_pair_is_added_and_multiplied_with_one_rounding(name, kernels):
    a, b = np.meshgrid(every_pattern(name), every_pattern(name))
    # f32 holds a product, and has more than twice the precision, so it rounds a sum harmlessly.
    total, product = ((f(np.float32(a), np.float32(b))).astype(a.dtype) for f in (np.add, np.multiply))
    assert_same(value_of(hu.add, a, b, kernels=kernels), total)
    assert_same(value_of(lambda x: hu.sum(x, 0), np.stack([a, b]), kernels=kernels), total)
    assert_same(value_of(hu.mul, a, b, kernels=kernels), product)
    assert_same(value_of(hu.matmul, b[:, :1], a[:1], kernels=kernels), product)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("name", BYTES)
def test_an_emulated_loop_is_the_loop_in_ml_dtypes(name, kernels):
    random, dtype = np.random.default_rng(1), DTYPES[name]
    a = np.float32(random.normal(size=(12, 5)) * 2.0 ** np.arange(-22, 14, 3)[:, None])
    b = np.float32(random.normal(size=(5, 70)))
    total = np.zeros((12, 70), dtype)
    for k in range(5):
        product = np.float32(a[:, k : k + 1].astype(dtype)) * np.float32(b[k].astype(dtype))
        total = (np.float32(total) + np.float32(product.astype(dtype))).astype(dtype)
    arithmetic = hu.Emulated(operands=name, accumulator=name, fma=False)
    assert_same(value_of(hu.matmul, a, b, numerics=arithmetic, kernels=kernels), np.float32(total))


@pytest.mark.parametrize("name", NARROW)
def test_patterns_cross_files_and_frameworks_unchanged(name, tmp_path):
    x = every_pattern(name)
    tensor = hu.to_torch(x)
    assert str(tensor.dtype) == f"torch.{x.dtype.name}"
    hu.save_tensors(tmp_path / "ours.safetensors", {"x": x})
    safetensors.torch.save_file({"x": tensor}, tmp_path / "theirs.safetensors")
    tape = hu.Tape()
    tape.output(tape.parameter("x", x), "y")
    network = tape.seal()
    network.save(tmp_path / "x.halfulp")
    network.save(tmp_path / "x.onnx")
    for copy in [
        hu.array(tensor),
        hu.array(jnp.asarray(x)),
        hu.array(safetensors.torch.load_file(tmp_path / "ours.safetensors")["x"]),
        hu.load_tensors(tmp_path / "theirs.safetensors")["x"],
        pickle.loads(pickle.dumps(network)).run()["y"],
        hu.load(tmp_path / "x.halfulp").run({})["y"],
        hu.load(tmp_path / "x.onnx").run({})["y"],
        onnx.numpy_helper.to_array(onnx.load(tmp_path / "x.onnx").graph.initializer[0]),
    ]:
        assert (copy.dtype, copy.tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize("name", BYTES)
def test_a_saturating_cast_is_exported_with_its_infinities(name, tmp_path):
    x = around_every_tie(name)
    network, inputs = network_of(lambda a: hu.cast(a, name, saturate=True), x)
    network.save(tmp_path / "cast.onnx")
    expected = network.run(inputs)["y"]
    assert_same(hu.load(tmp_path / "cast.onnx").run(inputs)["y"], expected)
    assert_same(onnx.reference.ReferenceEvaluator(str(tmp_path / "cast.onnx")).run(None, inputs)[0], expected)


@pytest.mark.parametrize("name", BYTES)
def test_check_tells_an_honest_product_from_a_wrong_one(name):
    random = np.random.default_rng(2)
    a, b = (random.normal(size=shape).astype(DTYPES[name]) for shape in [(20, 40), (40, 30)])
    network, inputs = network_of(hu.matmul, a, b)
    honest = np.float32(a) @ np.float32(b)
    assert hu.check(network, inputs, against={"y": honest.astype(a.dtype)}).passed
    assert not hu.check(network, inputs, against={"y": (2 * honest).astype(a.dtype)}).passed


def test_storage_rounds_each_operand_and_result():
    x = np.float32(np.random.default_rng(3).normal(size=100))
    half = x.astype(np.float16)
    got = value_of(lambda a: a * a + a, x, numerics=hu.Emulated(storage="f16"))
    assert_same(got, np.float32(half * half + half))


@pytest.mark.parametrize(
    "settings",
    [
        {"storage": "f16"},
        {"storage": "bf16", "order": "lanes", "ways": 4},
        {"operands": "tf32", "fma": False},
        {"accumulator": "f16", "order": "pairwise"},
        {"rounding": "truncate"},
    ],
    ids=str,
)
def test_a_profile_allows_the_arithmetic_that_its_settings_emulate(settings):
    random = np.random.default_rng(4)
    a, b = (np.float32(random.uniform(0, 1, shape)) for shape in [(16, 400), (400, 16)])
    network, inputs = network_of(hu.matmul, a, b)
    theirs = {"y": network.run(inputs, numerics=hu.Emulated(**settings))["y"]}
    assert hu.check(network, inputs, against=theirs, profile=settings).passed
    assert not hu.check(network, inputs, against=theirs).passed


@pytest.mark.parametrize(("groups", "filters"), [(1, 70), (1, 1), (2, 6), (4, 4), (4, 8)])
def test_each_element_of_an_emulated_convolution_is_its_own_loop(groups, filters):
    random = np.random.default_rng(5)
    x, w = (np.float32(random.normal(size=shape)) for shape in [(2, 4, 5), (filters, 4 // groups, 2)])
    expected = np.zeros((2, filters, 10), np.float32)
    padded = np.pad(x, [(0, 0), (0, 0), (3, 3)])
    for o, c, t in itertools.product(*map(range, w.shape)):
        expected[:, o] += w[o, c, t] * padded[:, o // (filters // groups) * w.shape[1] + c, t : t + 10]
    convolve = lambda a, b: hu.conv(a, b, padding=3, groups=groups)  # noqa: E731
    assert_same(value_of(convolve, x, w, numerics=hu.Emulated(fma=False)), expected)
