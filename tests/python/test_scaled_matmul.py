"""The scaled product against exact rationals, through files, and as `check` sees kernels of it."""

import dataclasses
import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest

import halfulp as hu

SIDES = ("a", "b")


@dataclasses.dataclass
class Product:
    arrays: dict
    blocks: dict = dataclasses.field(default_factory=dict)

    def network(self, dtype="f32"):
        tape = hu.Tape()
        operands = {name: tape.input(name, x.shape, x.dtype) for name, x in self.arrays.items()}
        tape.output(hu.scaled_matmul(**operands, **self.blocks, dtype=dtype), "y")
        return tape.seal()

    def run(self, dtype="f32", **options):
        return self.network(dtype).run(self.arrays, **options)["y"]

    def spread(self, kind, side, absent):
        """A scale or a zero point for each element, in f64."""
        shape = self.arrays[side].shape
        given = np.float64(self.arrays.get(f"{kind}_{side}", absent))
        if given.size == 1:
            return np.full(shape, given.item())
        block = self.blocks.get(f"block_{side}", [1, 1])
        if isinstance(block, int):
            block = [1, block] if side == "a" else [block, 1]
        for axis in (-2, -1):
            if given.shape[axis] > 1:
                given = given.take(np.arange(shape[axis]) // block[axis], axis)
        return np.broadcast_to(given, shape)

    def factor(self, side, number):
        levels = number(np.float64(self.arrays[side])) - number(self.spread("zero", side, 0))
        return levels * number(self.spread("scale", side, 1))

    def finished(self, product, number):
        for side in SIDES:
            product = product * number(np.float64(self.arrays.get(f"tensor_scale_{side}", 1)))
        return product + number(np.float64(self.arrays.get("addend", 0)))

    def exactly(self):
        return self.finished(self.factor("a", rational) @ self.factor("b", rational), rational)


rational = np.vectorize(Fraction, [object])


def nearest(number, dtype):
    """A rational within the range of the dtype, rounded to nearest even."""
    if number == 0:
        return 0.0
    info, size = ml_dtypes.finfo(dtype), abs(number)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    return float(round(number / step) * step)


def product_of(scheme, m=5, k=75, n=6, seed=0):
    random = np.random.default_rng(seed)

    def floats(dtype, *shape):
        return (2 * random.normal(size=shape)).astype(dtype)

    def whole(dtype, *shape):
        info = ml_dtypes.iinfo(dtype)
        return random.integers(info.min, info.max + 1, shape).astype(dtype)

    def scales(dtype, *shape):
        return (2.0 ** random.uniform(-5, -2, shape)).astype(dtype)

    def blocks(size, extent=k):
        return -(-extent // size)

    def blocked(levels, scale, size, **more):
        arrays = {"a": floats(levels, m, k), "b": floats(levels, k, n)}
        arrays |= {"scale_a": scales(scale, m, blocks(size)), "scale_b": scales(scale, blocks(size), n)}
        return Product(arrays | more, {"block_a": size, "block_b": size})

    fp8 = {"a": floats(hu.f8e4m3fn, m, k), "b": floats(hu.f8e5m2, k, n)}
    match scheme:
        case "by tensor":
            return Product(fp8 | {"scale_a": scales(hu.f32), "scale_b": scales(hu.f32, 1)})
        case "by row":
            by_row = {"scale_a": scales(hu.f32, m, 1), "scale_b": scales(hu.f32, 1, n)}
            return Product(fp8 | by_row | {"addend": floats(hu.bf16, n)})
        case "by tile":
            by_tile = {
                "scale_a": scales(hu.f32, m, blocks(32)),
                "scale_b": scales(hu.f32, blocks(32), blocks(4, n)),
            }
            return Product(fp8 | by_tile, {"block_a": [1, 32], "block_b": [32, 4]})
        case "mxfp8":
            return blocked(hu.f8e4m3fn, hu.e8m0, 32)
        case "mxfp4":
            return blocked(hu.f4e2m1, hu.e8m0, 32)
        case "nvfp4":
            return blocked(
                hu.f4e2m1, hu.f8e4m3fn, 16, tensor_scale_a=scales(hu.f32), tensor_scale_b=scales(hu.f32)
            )
        case "int4":
            weights = {"b": whole(hu.i4, k, n), "scale_b": scales(hu.f32, blocks(16), n)}
            return Product({"a": floats(hu.bf16, m, k)} | weights, {"block_b": 16})
        case "uint4":
            weights = {"b": whole(hu.u4, k, n), "scale_b": scales(hu.f16, blocks(32), n)}
            weights["zero_b"] = whole(hu.u4, blocks(32), n)
            return Product({"a": floats(hu.f16, 2, m, k)} | weights, {"block_b": 32})
        case "int8":
            levels = {"a": whole(hu.u8, m, k), "b": whole(hu.i8, k, n), "zero_a": whole(hu.u8)}
            return Product(levels | {"scale_a": scales(hu.f32), "scale_b": scales(hu.f32, 1, n)})


SCHEMES = ["by tensor", "by row", "by tile", "mxfp8", "mxfp4", "nvfp4", "int4", "uint4", "int8"]


@pytest.mark.parametrize("dtype", [hu.f32, hu.bf16, hu.f16, hu.f8e5m2], ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_product_is_the_exact_rational_rounded_once(scheme, dtype):
    product = product_of(scheme)
    expected = np.vectorize(nearest)(product.exactly(), dtype)
    runs = [{"kernels": each} for each in hu.available_kernels()] + [{"numerics": "ideal"}]
    for options in runs:
        got = product.run(dtype, **options)
        assert got.dtype == dtype
        np.testing.assert_array_equal(np.float64(got), expected, str(options))


@pytest.mark.parametrize("kernels", hu.available_kernels())
def test_a_block_far_below_the_others_breaks_a_tie(kernels):
    """2^100 - 2^100 + 1 + 2^-8 + 2^-200 lies just above a tie of bf16, which f32 and f64 both lose."""
    one = {"a": np.ones((1, 5), hu.f4e2m1), "b": np.array([[1], [-1], [1], [1], [1]], hu.f4e2m1)}
    powers = (2.0 ** np.array([[50, 50, 0, -4, -100]])).astype(hu.e8m0)
    product = Product(one | {"scale_a": powers, "scale_b": powers.T})
    assert product.run("bf16", kernels=kernels).item() == 1 + 2**-7


@pytest.mark.parametrize("dtype", [hu.bf16, hu.f32], ids=str)
def test_scales_of_any_size_leave_the_product_exact(dtype):
    """The largest block often gives a tie, which blocks past the precision of f64 break."""
    product, random = product_of("mxfp4", 24, 96, 24), np.random.default_rng(2)
    for name in ("scale_a", "scale_b"):
        product.arrays[name] = (2.0 ** random.integers(-50, 50, product.arrays[name].shape)).astype(hu.e8m0)
    product.arrays["a"] = np.stack([product.arrays["a"], product.arrays["a"][::-1]])
    product.arrays["b"] = np.stack([product.arrays["b"], product.arrays["b"][::-1]])
    product.arrays["addend"] = np.float32(random.normal(size=24) * 2.0**-60)
    np.testing.assert_array_equal(
        np.float64(product.run(dtype)), np.vectorize(nearest)(product.exactly(), dtype)
    )


def test_a_scale_that_is_nan_spoils_only_its_own_row():
    product = product_of("mxfp4")
    product.arrays["scale_a"][2, 1] = np.nan
    assert np.isnan(product.run()).tolist() == [[row == 2] * 6 for row in range(5)]


def test_each_gradient_is_rounded_once_to_its_operands_dtype():
    product = product_of("int4")
    network = product.network("f16")
    assert network.differentiable_names == ["a", "scale_b"]
    cotangent = np.random.default_rng(1).normal(size=(5, 6)).astype(np.float16)
    gradients = network.forward(product.arrays).vjp("y", cotangent)
    g = rational(np.float64(cotangent))
    by_b = (product.factor("a", rational).T @ g) * rational(np.float64(product.arrays["b"]))
    expected = {"a": g @ product.factor("b", rational).T, "scale_b": np.add.reduceat(by_b, range(0, 75, 16))}
    for name, exact in expected.items():
        assert gradients[name].dtype == product.arrays[name].dtype
        np.testing.assert_array_equal(
            np.float64(gradients[name]), np.vectorize(nearest)(exact, gradients[name].dtype)
        )


def test_only_a_gradient_by_a_stored_format_is_refused():
    product = product_of("nvfp4")
    run = product.network().forward(product.arrays)
    ones = np.ones((5, 6), np.float32)
    scale = np.float64(product.arrays["tensor_scale_a"])
    np.testing.assert_allclose(run.vjp("y", ones)["tensor_scale_a"], np.float64(run["y"]).sum() / scale, 1e-5)
    with pytest.raises(hu.DTypeError, match="f4e2m1 .* gradient"):
        run.vjp("y", ones, ["b"])["b"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_files_keep_the_product_and_its_one_rounding(scheme, tmp_path):
    product = product_of(scheme)
    network, expected = product.network("bf16"), product.run("bf16")
    assert [node.operation for node in network.nodes if node.operands] == ["scaled_matmul"]
    network.save(tmp_path / "y.halfulp")
    network.save(tmp_path / "y.onnx")
    onnx.checker.check_model(tmp_path / "y.onnx", full_check=True)
    for model in (
        pickle.loads(pickle.dumps(network)),
        hu.load(tmp_path / "y.halfulp"),
        hu.load(tmp_path / "y.onnx"),
    ):
        got = model.run(product.arrays)["y"]
        assert (got.dtype, got.tobytes()) == (expected.dtype, expected.tobytes())
    (theirs,) = onnx.reference.ReferenceEvaluator(str(tmp_path / "y.onnx")).run(None, product.arrays)
    np.testing.assert_allclose(np.float64(theirs), np.float64(expected), 2**-7)


@pytest.mark.parametrize(
    ("change", "blocks", "message"),
    [
        (
            {"scale_a": (5, 2)},
            {},
            r"scale_a is \[5, 2\] for a matrix of \[5, 75\]: 75 columns in blocks of 32 need 3",
        ),
        ({"scale_b": (6, 3)}, {}, r"scale_b is \[6, 3\] for a matrix of \[75, 6\]"),
        ({"scale_b": (6,)}, {}, r"scale_b is \[6\] for a matrix of \[75, 6\]"),
        ({}, {"block_a": None}, r"scale_a is \[5, 3\] .* for blocks, give their extent"),
        ({"zero_a": (4, 3)}, {}, r"zero_a is \[4, 3\] .* 5 rows need 1 or 5"),
        ({"tensor_scale_b": (2,)}, {}, r"\[2\]: tensor_scale_b must be one element"),
        ({"b": (74, 6)}, {}, r"\[5, 75\] x \[74, 6\]"),
        ({"addend": (5,)}, {}, r"\[5\]: it does not broadcast to \[5, 6\]"),
    ],
)
def test_a_wrong_shape_is_refused_with_the_shapes(change, blocks, message):
    product = product_of("mxfp4")
    arrays = product.arrays | {name: np.ones(shape, np.float32) for name, shape in change.items()}
    with pytest.raises(hu.ShapeError, match=message):
        Product(arrays, product.blocks | blocks).network()


def test_a_block_or_a_result_that_cannot_be_is_refused():
    product = product_of("mxfp4")
    with pytest.raises(hu.RangeError, match="block_a is 0"):
        Product(product.arrays, {"block_a": 0}).network()
    for dtype in ("i32", "f4e2m1"):
        with pytest.raises(hu.DTypeError, match=f"the result cannot be {dtype}"):
            product.network(dtype)


def dequantising(product, held=np.float32):
    a, b = (np.float32(product.factor(side, np.float32).astype(held)) for side in SIDES)
    return product.finished(a @ b, np.float32)


def scaling_partial_sums(product):
    """Sums 16 products of levels at a time, and scales each such sum."""
    a, b = (np.float32(product.arrays[side]) - np.float32(product.spread("zero", side, 0)) for side in SIDES)
    of_a, of_b = (np.float32(product.spread("scale", side, 1)) for side in SIDES)
    total = np.float32(0)
    for at in range(0, len(b), 16):
        total = total + (a[..., at : at + 16] @ b[at : at + 16]) * (of_a[..., at, None] * of_b[at])
    return product.finished(total, np.float32)


def scaling_afterwards(product):
    a, b = (np.float32(product.arrays[side]) - np.float32(product.spread("zero", side, 0)) for side in SIDES)
    of_a, of_b = (np.float32(product.spread("scale", side, 1)) for side in SIDES)
    return product.finished((a @ b) * of_a[..., :1] * of_b[0], np.float32)


@pytest.mark.parametrize("dtype", [hu.f32, hu.bf16], ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_check_passes_honest_kernels_and_finds_one_wrong_scale(scheme, dtype):
    product = product_of(scheme, 16, 256, 24)
    network = product.network(dtype)

    def verdict(result, **options):
        return hu.check(network, product.arrays, against={"y": result.astype(dtype)}, **options)["y"].verdict

    honest = [dequantising(product), scaling_partial_sums(product)]
    if not product.blocks:
        honest.append(scaling_afterwards(product))
    if product.arrays["a"].itemsize == 2:
        honest.append(dequantising(product, product.arrays["a"].dtype))
    for result in honest:
        assert verdict(result) in (hu.Verdict.exact, hu.Verdict.ok)
        assert verdict(result, precision="fused") in (hu.Verdict.exact, hu.Verdict.ok)

    scales = product.arrays["scale_b"].copy()
    scales.flat[-1] = np.float32(scales.flat[-1]) * (2 if scales.dtype == hu.e8m0 else 1.25)
    faulty = Product(product.arrays | {"scale_b": scales}, product.blocks)
    assert verdict(scaling_partial_sums(faulty)) in (hu.Verdict.wrong, hu.Verdict.imprecise)


@pytest.mark.parametrize("scheme", ["by row", "mxfp4", "int8"])
def test_check_does_not_pass_a_result_in_f32_that_went_through_bf16(scheme):
    product = product_of(scheme, 16, 256, 24)
    lossy = np.float32(dequantising(product).astype(hu.bf16))
    assert not hu.check(product.network(), product.arrays, against={"y": lossy}).passed
