"""MLIR's tensor attributes as arrays."""

import functools
import math
import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ...arrays import Array, array, is_floating
from .program import Unreadable, dtype_called

#: The bindings give the bytes of few dtypes, and of no resource. The rest are taken from MLIR's printer.
_RESOURCE = re.compile(r'^ *"?([^\n"]+?)"?: "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)
_NAMED = re.compile(r'dense_resource<"?(.*?)"?> :')


class Constants:
    def __init__(self, module: Any) -> None:
        self._module = module

    @functools.cached_property
    def _resources(self) -> dict[str, str]:
        """Each without the four bytes that give its alignment."""
        return dict(_RESOURCE.findall(self._module.operation.get_asm().partition("\n{-#")[2]))

    def read(self, attribute: Any) -> Array | Unreadable:
        """Of one that repeats a number, just that number."""
        dtype, shape = dtype_called(str(attribute.type.element_type)), attribute.type.shape
        if dtype is None:
            return Unreadable(f"the dtype {attribute.type.element_type}")
        if not isinstance(attribute, ir.DenseElementsAttr):
            if (named := _NAMED.match(str(attribute))) is None:
                return Unreadable("a sparse constant")
            name = named[1]
            digits = self._resources.get(name)
            if digits is None or len(digits) != 2 * math.prod(shape) * dtype.itemsize:
                return Unreadable(f"a constant whose data is not in the file, dense_resource<{name}>")
            return array(np.frombuffer(bytes.fromhex(digits), dtype).reshape(shape))
        if math.prod(shape) == 0:
            return np.zeros(shape, dtype)
        if dtype.isbuiltin == 1 and not attribute.is_splat:
            return array(np.asarray(memoryview(attribute)).reshape(shape))
        printed = str(attribute).removeprefix("dense<").partition(">")[0]
        if printed.startswith('"0x'):
            return array(np.frombuffer(bytes.fromhex(printed[3:-1]), dtype).reshape(shape))
        numbers = [_number(each.strip("[] "), dtype) for each in printed.split(",")]
        return np.stack(numbers).reshape(() if attribute.is_splat else shape)


def _number(printed: str, dtype: np.dtype[Any]) -> Array:
    """A float is printed with enough digits to tell it, or else as its bits."""
    if printed.startswith("0x"):
        return np.array(int(printed, 16), f"u{dtype.itemsize}").view(dtype)
    if dtype == np.bool_:
        return np.array(printed == "true")
    return np.array(float(printed)).astype(dtype) if is_floating(dtype) else np.array(int(printed), dtype)
