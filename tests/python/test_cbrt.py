"""The cube root, against mpmath."""

import math

import mpmath
import numpy as np
import pytest

import halfulp as hu

PRECISIONS = {"f64": 53, "f32": 24, "f16": 11, "bf16": 8, "f8e4m3fn": 4, "f8e5m2": 3}
PRECISIONS |= {"f8e4m3fnuz": 4, "f8e5m2fnuz": 3}


def network_of(x):
    tape = hu.Tape()
    tape.output(hu.cbrt(tape.input("x", default=x)), "y")
    return tape.seal()


def root(x):
    with mpmath.workprec(300):
        return mpmath.sign(x) * mpmath.cbrt(abs(mpmath.mpf(x)))


def nearest_roots(x, dtype):
    """No cube root overflows or is subnormal, so only the precision matters."""
    with mpmath.workprec(PRECISIONS[dtype]):
        return np.array([float(+root(v)) if math.isfinite(v) and v else v for v in x.astype("f8").tolist()])


def arguments(dtype):
    """Every value of a small dtype. Of the others: random bits, subnormals, cubes and their neighbours."""
    kind = hu.array([0], dtype).dtype
    bits = np.dtype(f"u{kind.itemsize}")
    if kind.itemsize <= 2:
        return np.arange(256**kind.itemsize).astype(bits).view(kind)
    generator = np.random.default_rng(0)
    patterns = [generator.integers(0, top, 1000, bits) for top in (np.iinfo(bits).max, 2**20)]
    cubes = (np.arange(1, 256.0) ** 3 * 2.0 ** (3 * generator.integers(-49, 33, 255))).astype(kind)
    ends = np.array([0, np.inf, np.nan, np.finfo(kind).smallest_subnormal, np.finfo(kind).max], kind)
    x = np.concatenate([*(p.view(kind) for p in patterns), cubes, np.nextafter(cubes, kind.type(0)), ends])
    return np.concatenate([x, -x])


def assert_same(got, right):
    got = got.astype("f8")
    np.testing.assert_array_equal(got, right)
    np.testing.assert_array_equal(np.signbit(got[right == 0]), np.signbit(right[right == 0]))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_it_is_correctly_rounded_under_every_numerics(dtype):
    x = arguments(dtype)
    network, right = network_of(x), nearest_roots(x, dtype)
    for numerics in ("exact", "ideal", "fast", "emulated"):
        assert_same(network.run(numerics=numerics)["y"], right)
    for kernels in ("scalar", "spec"):
        assert_same(network.run(kernels=kernels)["y"], right)


def test_its_slope_is_a_third_of_the_inverse_square():
    x = np.float32([-27, -1e-40, -0.0, 0, 0.3, 8, 1e38, np.inf])
    tape = hu.Tape()
    leaf = tape.parameter("x", x)
    y = hu.cbrt(leaf)
    slope = tape.seal().run().vjp(y, np.ones_like(x))[leaf]
    right = [float(1 / (3 * root(v) ** 2)) if v else np.inf for v in x[:-1].tolist()]
    assert slope.tolist() == np.float32([*right, 0]).tolist()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["f64", "f32", "f16"])
def test_its_onnx_export_is_accurate_and_imports_as_itself(dtype, tmp_path):
    import onnxruntime

    x, path = arguments(dtype), tmp_path / "cbrt.onnx"
    network_of(x).save(path)
    right = nearest_roots(x, dtype)
    [theirs] = onnxruntime.InferenceSession(path).run(["y"], {"x": x})
    np.testing.assert_allclose(theirs.astype("f8"), right, rtol=2.0 ** (2 - PRECISIONS[dtype]))
    assert_same(hu.load(path).run({"x": x})["y"], right)


@pytest.mark.parametrize("backend", ["torch", "jax", "onnxruntime"])
def test_check_accepts_a_framework_where_the_operand_cancels(backend):
    generator = np.random.default_rng(1)
    a, b = (generator.standard_normal(4000).astype("f4") for _ in range(2))
    tape = hu.Tape()
    near_product = tape.input("c", default=(a.astype("f8") * b * (1 + 1e-7 * b[::-1])).astype("f4"))
    tape.output(hu.cbrt(tape.input("a", default=a) * tape.input("b", default=b) - near_product), "y")
    assert hu.check(tape.seal(), against=backend)["y"].verdict != "wrong"


def test_check_refuses_a_root_that_is_slightly_off():
    x = np.linspace(-9, 9, 1000, dtype="f4")
    right = np.cbrt(x)
    assert hu.check(network_of(x), against={"y": right})["y"].verdict == "ok"
    assert hu.check(network_of(x), against={"y": right * np.float32(1.00001)})["y"].verdict == "wrong"


def test_the_torch_adapter_is_accurate_over_the_whole_range():
    x = np.geomspace(1e-300, 1e300, 500)
    assert hu.check(network_of(np.concatenate([x, -x, [0, np.inf]])), against="torch")["y"].verdict == "ok"
