"""How arrays and dtypes cross into the engine and back. Nothing here computes."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _core
from .errors import DTypeError, RangeError, ShapeError, require
from .literals import from_numbers

#: A NumPy, torch or JAX array, anything else with DLPack or the buffer protocol, or nested lists of numbers.
ArrayLike: TypeAlias = Any
#: "f32", "float32", or a dtype of NumPy, ml_dtypes, torch or JAX.
DTypeLike: TypeAlias = Any
#: Every result is a read-only NumPy array on the engine's own memory.
Array: TypeAlias = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(ml_dtypes, numpy, numpy)) for name, numpy in _core.numpy_names.items()
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_SPELLINGS = {spelling: name for name, dtype in DTYPES.items() for spelling in (name, dtype.name)}
# PyTorch has f4e2m1 only in pairs, and does not say how its narrow integers lie in their bytes.
_SPELLINGS |= {
    f"torch.{dtype.name}": name
    for name, dtype in DTYPES.items()
    if name not in _core.storage_only or name == "e8m0"
}
_PAIRS = "torch.float4_e2m1fn_x2"
# Neither the buffer protocol nor torch's bridge to NumPy knows ml_dtypes' formats. They cross as integers.
_CARRIERS = {
    name: f"int{8 * dtype.itemsize}" for name, dtype in DTYPES.items() if hasattr(ml_dtypes, dtype.name)
}
_LITERALS = (bool, int, float, list, tuple)


def dtype_name(dtype: DTypeLike) -> str:
    """The engine's name for a dtype."""
    name = _SPELLINGS.get(str(dtype))
    if name is None and dtype is not None and not isinstance(dtype, str):
        try:
            name = _NAMES.get(np.dtype(dtype))
        except TypeError:
            name = None
    if name is None:
        raise DTypeError(f"halfulp has no dtype {dtype!s}; use one of {', '.join(DTYPES)}")
    return name


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("float", "bfloat"))


def is_storage_only(dtype: np.dtype[Any]) -> bool:
    """Whether it is cast and moved, but has no arithmetic and no gradient."""
    return _NAMES.get(dtype) in _core.storage_only


def is_sub_byte(dtype: np.dtype[Any]) -> bool:
    """Whether files and frameworks pack several in a byte. NumPy and halfulp give each a byte."""
    return is_storage_only(dtype) and dtype != DTYPES["e8m0"]


def type_text(dtype: np.dtype[Any], shape: tuple[int | str, ...]) -> str:
    """Such as f32[32, 784]."""
    return f"{_NAMES[dtype]}[{', '.join(map(str, shape))}]"


def is_literal(data: ArrayLike) -> bool:
    """Python's own numbers and lists have no dtype, and take the one that is asked for."""
    return type(data) in _LITERALS


_torch_dtype_name = functools.cache(dtype_name)


def holds_pairs(tensor: Any) -> bool:
    """Whether each element of a torch tensor is two numbers of four bits, the first in the low ones."""
    return str(getattr(tensor, "dtype", "")) == _PAIRS


def pairs_as_bytes(arrays: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    """As a model from PyTorch takes them, whose values have the shapes of its tensors."""
    return {
        name: each.view(sys.modules["torch"].uint8) if holds_pairs(each) else each
        for name, each in arrays.items()
    }


def is_torch_dtype_known(dtype: Any) -> bool:
    return str(dtype) in _SPELLINGS or str(dtype) == _PAIRS


def _unpaired(tensor: Any) -> Array:
    """The pairs lie along the axis that is dense in memory: in a transposed matrix, down the columns."""
    pairs = _from_torch(tensor.view(sys.modules["torch"].uint8))
    dense = [at for at, step in enumerate(tensor.stride()) if step == 1]
    axis = max(dense, key=lambda at: (pairs.shape[at] > 1, at), default=max(pairs.ndim - 1, 0))
    pairs = np.atleast_1d(pairs)
    shape = [extent * (2 if at == axis else 1) for at, extent in enumerate(pairs.shape)]
    return np.stack([pairs & 15, pairs >> 4], axis + 1).reshape(shape).view(DTYPES["f4e2m1"])


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if holds_pairs(tensor):
        return _unpaired(tensor)
    name = _torch_dtype_name(tensor.dtype)
    if tensor.is_meta or tensor.layout is not torch.strided or hasattr(tensor, "fake_mode"):
        raise DTypeError("this torch tensor has no dense values; give an ordinary tensor")
    if name in _CARRIERS:
        tensor = tensor.resolve_neg().view(getattr(torch, _CARRIERS[name]))
    array: Array = tensor.numpy(force=True)
    return array.view(DTYPES[name]) if name in _CARRIERS else array


def as_numpy(data: ArrayLike, dtype: DTypeLike = None) -> Array:
    """On the same memory, if that is the host's. Python's numbers come ready to be converted to `dtype`."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return _from_torch(data)
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    if isinstance(data, np.ma.MaskedArray):
        raise DTypeError("a masked array has no values under its mask; give array.filled(...)")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"this {type(data).__name__} is not an array: {error}") from error
    if isinstance(data, int | Sequence) and not isinstance(data, memoryview):
        return from_numbers(data, array, None if dtype is None else DTYPES[dtype_name(dtype)])
    return array


def to_tensor(data: ArrayLike, dtype: DTypeLike = None) -> _core.Tensor:
    """A copy, unless the array is one of the engine's. With `dtype`, floats are rounded once to it."""
    array = data if type(data) is np.ndarray else as_numpy(data, dtype)
    name = _NAMES.get(array.dtype)
    if name is None:
        if array.dtype.kind in "OUS":
            raise DTypeError(f"expected an array of numbers, but got {type(data).__name__} of {array.dtype}")
        array = array.astype(DTYPES[dtype_name(array.dtype.newbyteorder("="))])
        name = _NAMES[array.dtype]
    owner: Any = array.base
    if type(owner) is np.ndarray:
        owner = owner.base
    source = owner.obj if type(owner) is memoryview and type(owner.obj) is _core.Tensor else None
    tensor = _core.tensor(array, name, source)
    return tensor if dtype is None else _converted(tensor, dtype_name(dtype))


def _converted(tensor: _core.Tensor, name: str) -> _core.Tensor:
    converted = tensor.rounded(name)
    if is_floating(DTYPES[name]) or name == tensor.dtype:
        return converted
    # NumPy would compare an integer with a float as two doubles, and take 2**63 - 1 for 2**63.
    given = to_array(tensor)
    if is_floating(given.dtype):
        given = to_array(tensor.rounded("f64")).astype(np.longdouble)
    if is_storage_only(given.dtype):
        given = to_array(tensor.rounded("i8"))
    if not np.array_equal(
        to_array(converted.rounded("i8") if is_storage_only(DTYPES[name]) else converted), given
    ):
        raise RangeError(f"{tensor!r} does not fit {name}; use a dtype that holds its values")
    return converted


def to_tensors(arrays: Mapping[str, ArrayLike]) -> dict[str, _core.Tensor]:
    return {name: to_tensor(array) for name, array in arrays.items()}


def to_array(tensor: _core.Tensor) -> Array:
    array = np.asarray(tensor)
    name = tensor.dtype
    return array.view(DTYPES[name]) if name in _CARRIERS else array


def to_arrays(tensors: Mapping[str, _core.Tensor]) -> dict[str, Array]:
    return {name: to_array(tensor) for name, tensor in tensors.items()}


def array(data: ArrayLike, dtype: DTypeLike = None) -> Array:
    """A read-only copy that later calls take without copying again. Floats are rounded once to `dtype`."""
    return to_array(to_tensor(data, dtype))


def borrowed(data: ArrayLike) -> Array:
    """As `array`, but on the same memory where that is the host's and contiguous. Nothing may write to it."""
    given = as_numpy(data)
    # What is read-only may be the engine's already, and keep the guard of a mapped file.
    if given.dtype not in _NAMES or not (given.flags.c_contiguous and given.flags.writeable):
        return array(given)
    return to_array(_core.borrowed(given, _NAMES[given.dtype]))


def to_torch(data: ArrayLike) -> Any:
    """A torch tensor with a copy of the same bits, for bf16 and fp8 too."""
    torch = require("torch")
    copy = np.array(as_numpy(data), order="C")
    name = dtype_name(copy.dtype)
    if name not in _CARRIERS:
        return torch.from_numpy(copy)
    if name == "f4e2m1":
        if copy.ndim == 0 or copy.shape[-1] % 2:
            raise ShapeError(
                f"torch holds f4e2m1 in pairs, but the shape is {list(copy.shape)}; pad the last axis"
            )
        codes = copy.view(np.uint8)
        return torch.from_numpy(codes[..., ::2] & 15 | codes[..., 1::2] << 4).view(torch.float4_e2m1fn_x2)
    if f"torch.{copy.dtype.name}" not in _SPELLINGS:
        raise DTypeError(f"torch has no tensors of {name} with values; cast it to i8 first")
    return torch.from_numpy(copy.view(_CARRIERS[name])).view(getattr(torch, copy.dtype.name))
