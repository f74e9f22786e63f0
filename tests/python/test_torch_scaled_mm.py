"""`torch._scaled_mm` and its second version. PyTorch's CPU kernel has only scales by tensor."""

import numpy as np
import pytest
import torch
from test_scaled_matmul import Product, nearest, product_of, rational
from torch.nn.functional import ScalingType, SwizzleType, scaled_mm
from torch.testing._internal.common_quantized import to_blocked

import halfulp as hu


def tensors_of(product):
    """The right factor is column-major, as the kernels want it."""
    others = {name: hu.to_torch(x) for name, x in product.arrays.items() if name != "b"}
    return others | {"b": hu.to_torch(product.arrays["b"].T).t()}


def assert_imports_as(function, tensors, product, dtype=hu.bf16):
    model = hu.from_torch(function, tensors)
    assert [node.operation for node in model.network.nodes].count("scaled_matmul") == 1
    got = model.run(tensors)["output"]
    assert got.dtype == dtype
    np.testing.assert_array_equal(np.float64(got), np.vectorize(nearest)(product.exactly(), dtype))


@pytest.mark.parametrize("dtype", [hu.f32, hu.bf16, hu.f8e4m3fn], ids=str)
def test_scales_by_tensor_are_pytorchs_product_rounded_once(dtype):
    product = product_of("by tensor", 16, 64, 32)
    product.arrays["addend"] = np.linspace(-1, 1, 32).astype(hu.f32 if dtype == hu.f32 else hu.bf16)

    def function(a, b, scale_a, scale_b, addend):
        return torch._scaled_mm(a, b, scale_a, scale_b, addend, out_dtype=getattr(torch, dtype.name))

    assert_imports_as(function, tensors_of(product), product, dtype)
    assert hu.check(function, tensors_of(product), against="torch").passed


def test_scale_result_divides_a_result_of_eight_bits_as_on_the_cpu():
    product = product_of("by tensor", 16, 64, 32)

    def function(a, b, scale_a, scale_b):
        return torch._scaled_mm(a, b, scale_a, scale_b, None, torch.tensor(0.3), torch.float8_e4m3fn)

    got = hu.from_torch(function, tensors_of(product)).run(tensors_of(product))["output"]
    exact = product.exactly() / rational(np.float64(np.float32(0.3)))
    np.testing.assert_array_equal(np.float64(got), np.vectorize(nearest)(exact, hu.f8e4m3fn))


class ExactInDoubles(Product):
    """Quicker than rationals, for scales with few bits."""

    def exactly(self):
        return rational(self.factor("a", np.float64) @ self.factor("b", np.float64))


def by_tiles(block_b):
    product, random = product_of("by tensor", 4, 256, 256), np.random.default_rng(1)
    shapes = {"scale_a": (4, 2), "scale_b": (2, 256 // block_b[1])}
    scales = {name: np.float32(random.integers(1, 16, shape) / 8) for name, shape in shapes.items()}
    return ExactInDoubles(product.arrays | scales, {"block_a": [1, 128], "block_b": block_b})


def first_version(a, b, scale_a, scale_b, addend=None):
    return torch._scaled_mm(a, b, scale_a, scale_b, addend, out_dtype=torch.bfloat16)


@pytest.mark.parametrize("scheme", ["by row", [128, 1], [128, 128]], ids=str)
def test_the_first_version_tells_rows_and_tiles_by_their_shapes(scheme):
    product = product_of(scheme, 16, 32, 16) if scheme == "by row" else by_tiles(scheme)
    assert_imports_as(first_version, tensors_of(product), product)


def swizzled(product):
    tensors = tensors_of(product)
    for name, scale in (("scale_a", tensors["scale_a"]), ("scale_b", tensors["scale_b"].t())):
        tensors[name] = to_blocked(scale.view(torch.uint8)).view(scale.dtype)
    return tensors


@pytest.mark.parametrize("scheme", ["mxfp8", "mxfp4", "nvfp4"])
def test_swizzled_scales_are_read_as_pytorchs_own_helper_writes_them(scheme):
    product = product_of(scheme, 130, 96, 2)
    if scheme == "nvfp4":
        product.arrays = {name: x for name, x in product.arrays.items() if not name.startswith("tensor")}
    assert_imports_as(first_version, swizzled(product), product)


def test_the_second_version_takes_two_scales_for_nvfp4():
    product = product_of("nvfp4", 3, 96, 35)
    kinds, swizzle = [ScalingType.BlockWise1x16, ScalingType.TensorWise], SwizzleType.SWIZZLE_32_4_4

    def function(a, b, scale_a, scale_b, tensor_scale_a, tensor_scale_b):
        return scaled_mm(
            a, b, [scale_a, tensor_scale_a], kinds, [scale_b, tensor_scale_b], kinds, swizzle, swizzle
        )

    assert_imports_as(function, swizzled(product), product)


def test_the_second_version_takes_tiles_with_k_first_and_padded():
    product = by_tiles([128, 128])
    tensors = tensors_of(product)
    tensors["scale_a"] = tensors["scale_a"].t().contiguous().t()
    tensors["scale_b"] = torch.nn.functional.pad(tensors["scale_b"].t(), (0, 2)).t()

    def function(a, b, scale_a, scale_b):
        return scaled_mm(a, b, scale_a, ScalingType.BlockWise1x128, scale_b, ScalingType.BlockWise128x128)

    assert_imports_as(function, tensors, product)


def test_a_module_may_hold_its_levels_and_scales_as_bytes():
    product = product_of("mxfp4", 2, 64, 16)
    tensors = swizzled(product)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("levels", tensors["b"].t().view(torch.uint8))
            self.register_buffer("scales", tensors["scale_b"].view(torch.uint8))

        def forward(self, a, scale_a):
            b, scale_b = self.levels.view(torch.float4_e2m1fn_x2).t(), self.scales.view(torch.float8_e8m0fnu)
            return first_version(a, b, scale_a, scale_b)

    assert_imports_as(Layer(), {name: tensors[name] for name in ("a", "scale_a")}, product)


def test_a_cast_to_e8m0_is_pytorchs_also_where_ml_dtypes_differs():
    def function(x):
        return x.to(torch.float8_e8m0fnu).float()

    x = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16).float()
    model = hu.from_torch(function, torch.ones_like(x))
    np.testing.assert_array_equal(model.run(x)["output"], function(x).numpy())


def test_a_layout_of_scales_that_is_not_known_is_refused():
    def function(a, b, scale_a, scale_b):
        return scaled_mm(a, b, scale_a, ScalingType.BlockWise1x32, scale_b, ScalingType.BlockWise1x32)

    with pytest.raises(hu.UnsupportedError, match="BlockWise1x32 with NO_SWIZZLE"):
        hu.from_torch(function, tensors_of(product_of("mxfp8", 16, 64, 16)))
