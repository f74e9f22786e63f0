"""How arrays cross into the engine and back."""

import array
import gc

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import halfulp as hu
from halfulp import _core

DTYPES = [hu.f64, hu.f32, hu.f16, hu.bf16, hu.f8e4m3fn, hu.f8e5m2, hu.boolean]
DTYPES += [hu.i8, hu.i16, hu.i32, hu.i64, hu.u8, hu.u16, hu.u32, hu.u64]


def through(data):
    """What a run holds of an input."""
    tape = hu.Tape()
    tape.input("x", data.shape, data.dtype)
    return tape.seal().run({"x": data})["x"]


def same_bits(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bits_from_numpy_and_torch(dtype):
    top = 2 if dtype == hu.boolean else 256
    data = np.random.default_rng(0).integers(0, top, 24 * dtype.itemsize, np.uint8).view(dtype).reshape(4, 6)
    assert same_bits(through(data), data)
    tensor = hu.to_torch(data)
    assert str(tensor.dtype) == f"torch.{dtype.name}"
    assert same_bits(through(tensor.T), data.T)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float8_e5m2, jnp.int32, jnp.bool_])
def test_jax_arrays_cross(dtype):
    data = np.arange(6).reshape(2, 3).astype(dtype)
    assert same_bits(through(jnp.asarray(data)), data)


def test_arrays_of_any_layout_cross():
    block = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    records = np.zeros(5, [("flag", "u1"), ("value", "<f8")])
    records["value"] = np.arange(5) / 3
    views = [block.T, block[::-1, 1:, ::-2], np.broadcast_to(block[0, 0], (7, 5)), block[:0], block[1, 1, 1]]
    for view in [*views, np.asfortranarray(block), records["value"]]:
        assert same_bits(through(view), np.array(view, order="C"))
    assert same_bits(hu.array(block.astype(">f4")), block)


def test_dlpack_and_the_buffer_protocol_alone_are_enough():
    class OnlyDLPack:
        data = torch.arange(3.0)
        __dlpack__, __dlpack_device__ = data.__dlpack__, data.__dlpack_device__

    assert hu.array(OnlyDLPack()).tolist() == [0, 1, 2]
    assert same_bits(hu.array(array.array("h", [1, -2])), np.array([1, -2], np.int16))
    assert torch.from_dlpack(hu.array([1.5])).tolist() == [1.5]


def test_a_torch_tensor_crosses_with_its_gradient_flag_and_its_lazy_sign():
    assert hu.array(torch.ones(2, requires_grad=True) * 2).tolist() == [2, 2]
    assert hu.array(torch.ones(2, dtype=torch.bfloat16, requires_grad=True) * 2).tolist() == [2, 2]
    assert hu.array(torch._neg_view(torch.ones(2, dtype=torch.bfloat16))).tolist() == [-1, -1]


def test_a_bool_byte_above_one_is_true():
    flags = np.array([0, 2, 255, 1], np.uint8).view(np.bool_)
    assert hu.array(flags).view(np.uint8).tolist() == [0, 1, 1, 1]
    assert hu.array(flags[::2]).view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, lambda data: np.broadcast_to(data, (3,))])
def test_a_run_does_not_change_when_the_caller_writes_to_its_arrays(wrap):
    weight, data = np.ones(3, np.float32), np.full(3, 2, np.float32)
    tape = hu.Tape()
    tape.output((tape.parameter("w", wrap(weight)) * tape.input("x", (3,))).sum(), "loss")
    run = tape.seal().run({"x": wrap(data)})
    weight[:] = data[:] = -1
    assert (run["loss"], run["x"].tolist(), run.backward("loss")["w"].tolist()) == (6, [2] * 3, [2] * 3)


def test_a_result_cannot_be_written_and_outlives_its_run():
    result = through(np.arange(1000.0))
    gc.collect()
    through(np.zeros(1000))
    assert result.tolist() == list(range(1000))
    with pytest.raises(ValueError):
        result[0] = 1
    with pytest.raises(ValueError):
        result.flags.writeable = True


@pytest.mark.parametrize(
    "make", [np.asarray, np.transpose, torch.from_numpy, lambda data: torch.tensor(data).T.bfloat16()]
)
def test_an_input_is_copied_once_and_a_result_never(make):
    data = make(np.zeros((512, 512), np.float32))
    before = _core.live_bytes()
    _core.reset_peak_bytes()
    first = through(data)
    assert np.shares_memory(through(first), first)
    assert _core.peak_bytes() - before == first.nbytes


def test_a_part_of_a_result_is_not_taken_for_the_whole():
    whole = hu.array(np.arange(16.0).reshape(4, 4))
    for part in (whole.T, whole[:2], whole[::-1], whole.view(np.int64), whole.reshape(16)):
        assert same_bits(hu.array(part), np.array(part, order="C"))


def test_a_conversion_rounds_once():
    # Through f32 this would become the tie, and round down.
    assert hu.array(1 + 2.0**-8 + 2.0**-40, ml_dtypes.bfloat16) == 1 + 2.0**-7
    assert hu.array([2**63 + 1], "u64").tolist() == [2**63 + 1]


@pytest.mark.parametrize(
    ("data", "dtype", "error"),
    [
        (np.ones(2, np.complex64), None, TypeError),
        (torch.ones(2, dtype=torch.complex64), None, TypeError),
        (torch.ones(2, device="meta"), None, TypeError),
        (torch.ones(2).to_sparse(), None, TypeError),
        (np.ma.array([1.0], mask=[True]), None, TypeError),
        ("text", None, TypeError),
        (None, None, TypeError),
        ([[1], [2, 3]], None, ValueError),
        ([1.5], "i32", ValueError),
        ([300], "u8", ValueError),
        ([1], "float128", TypeError),
    ],
)
def test_what_is_no_array_of_ours_is_refused(data, dtype, error):
    with pytest.raises(error) as caught:
        hu.array(data, dtype)
    assert isinstance(caught.value, hu.Error)
