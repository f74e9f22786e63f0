"""What sets the fnuz floats apart. test_formats.py holds them to ml_dtypes, as it does every narrow float."""

import numpy as np
import onnx
import pytest

import halfulp as hu

pytestmark = pytest.mark.parametrize(
    ("dtype", "largest"), [(hu.f8e4m3fnuz, 240), (hu.f8e5m2fnuz, 57344)], ids=str
)


@pytest.mark.parametrize("numerics", ["exact", "ideal", "fast", "emulated"])
def test_no_negative_zero_turns_into_the_nan(dtype, largest, numerics):
    tape = hu.Tape()
    zero, least = (tape.constant(np.uint8([[bits]]).view(dtype)) for bits in (0, 1))
    zeros = [-zero, -least * least, -least @ least, hu.ceil(-least), hu.sum(-zero), hu.silu(zero - largest)]
    nans = [1 / zero, (zero - largest) * 2, (zero - largest) @ (zero + largest)]
    run = tape.seal().run(numerics=numerics)
    assert [run[each].tobytes() for each in zeros + nans] == [b"\x00"] * len(zeros) + [b"\x80"] * len(nans)


@pytest.mark.parametrize("opset", [21, 24])
def test_onnx_saturates_an_infinity_only_from_opset_24(dtype, largest, opset):
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g (float[3] x) => (float[3] y)'
        f"{{ narrow = Cast<to={code}>(x)  y = Cast<to=1>(narrow) }}"
    )
    y = hu.load(model).run({"x": np.float32([1e9, np.inf, -np.inf])})["y"]
    np.testing.assert_array_equal(
        y, [largest, largest, -largest] if opset == 24 else [largest, np.nan, np.nan]
    )
