"""Python's numbers as arrays. NumPy alone would round large integers to f64, or not take them at all."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import RangeError

_BITS = sys.float_info.mant_dig


def _nearest(number: int | float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _rounded_to_odd(number: int | float) -> float:
    """A double that a narrower format rounds as it would the number: the last bit marks what was dropped."""
    if isinstance(number, float):
        return number
    excess = max(0, number.bit_length() - _BITS)
    kept, dropped = divmod(number, 1 << excess)
    return _nearest((kept | bool(dropped)) << excess)


def _shown(number: int | float) -> str:
    is_long = isinstance(number, int) and number.bit_length() > 256
    return f"an integer of {int(number).bit_length()} bits" if is_long else repr(number)


def _integers(numbers: list[int | float], dtype: np.dtype[Any]) -> NDArray[Any]:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for number in numbers:
        if not low <= number <= high or number != int(number):
            raise RangeError(f"{_shown(number)} does not fit {dtype}; use a dtype that holds it")
    return np.array([int(number) for number in numbers], dtype)


def _converted(numbers: list[int | float], dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if dtype is None and all(isinstance(number, int) for number in numbers):
        return _integers(
            numbers, np.dtype(np.int64 if min(numbers) < 0 or max(numbers) < 2**63 else np.uint64)
        )
    if dtype is None:
        for number in numbers:
            if isinstance(number, int) and _nearest(number) != number:
                raise RangeError(f"{_shown(number)} stands among floats, but is no f64; give a dtype")
    elif dtype.kind in "iub":
        return _integers(numbers, dtype)
    return np.array(list(map(_nearest if dtype == np.float64 else _rounded_to_odd, numbers)))


def from_numbers(data: Any, inferred: NDArray[Any], dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """`inferred` is NumPy's array of `data`. The result converts to `dtype` as the numbers would."""
    may_be_rounded = inferred.dtype == np.float64 and (np.abs(inferred) >= 2**_BITS).any()
    if not may_be_rounded and inferred.dtype != object:
        return inferred
    numbers = [each.item() if hasattr(each, "item") else each for each in np.array(data, object).flat]
    if not numbers or not all(isinstance(number, int | float) for number in numbers):
        return inferred
    return _converted(numbers, dtype).reshape(inferred.shape)
