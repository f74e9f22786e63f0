"""ATen's scaled matrix products: what each scale means, and how scales and 4-bit pairs are laid out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import ScalingType, SwizzleType

from .. import ops
from ..arrays import DTYPES, dtype_name
from ..errors import UnsupportedError
from ..recipe import Recipe
from ..value import Value
from .call import Call, Ints, Optional, rule, size

#: The operands of `scaled_matmul` and the extents of its blocks, for one factor, without their _a or _b.
_Scaling = dict[str, Any]

_BLOCKS_ALONG_K = {ScalingType.BlockWise1x16: 16, ScalingType.BlockWise1x32: 32}
_WIDE_BLOCK = 128


def _blocks(extent: int, block: int) -> int:
    return -(-extent // block)


def _as_numbers(x: Value, codes: Value, dtype: np.dtype[Any], count: int) -> Value:
    """The values of `dtype` whose bit patterns are `codes`, of which there are `count`."""
    return ops.gather(x.constant(np.arange(count, dtype=np.uint8).view(dtype)), ops.cast(codes, np.int64))


@rule("view.dtype")
def _view_as(call: Call, x: Value, dtype: torch.dtype) -> Any:
    """Checkpoints hold levels and scales as bytes."""
    if x.dtype == call.dtype:
        return x
    if x.dtype != np.uint8 or call.dtype.itemsize != 1 or call.dtype == np.bool_:
        return NotImplemented
    return _as_numbers(x, x, call.dtype, 256)


def _rows(matrix: Value) -> Value:
    """[rows, k], of an operand whose last axis is k. Bytes stand for float4_e2m1fn_x2."""
    if matrix.dtype != np.uint8:
        return matrix
    codes = ops.stack([matrix & 15, matrix >> 4], -1).reshape(matrix.shape[0], 2 * matrix.shape[1])
    return _as_numbers(matrix, codes, DTYPES["f4e2m1"], 16)


def _unswizzled(scale: Value, rows: int, columns: int) -> Value:
    """cuBLAS pads the scales to tiles of 128 by 4, and stores a tile's rows r, r + 32, ... side by side."""
    down, across = _blocks(rows, 128), _blocks(columns, 4)
    if size(scale) != down * across * 512:
        raise UnsupportedError(
            f"{rows} by {columns} swizzled scales take {down * across * 512} elements, not {size(scale)}"
        )
    tiles = ops.permute(scale.reshape(down, across, 32, 4, 4), [0, 3, 2, 1, 4])
    return tiles.reshape(down * 128, across * 4)[:rows, :columns]


def _scaling(matrix: Value, kind: ScalingType, scale: Value, swizzle: SwizzleType) -> _Scaling:
    """Of a factor as [rows, k], with its scale as the second version of the operator takes it."""
    rows, k = matrix.shape
    if kind in _BLOCKS_ALONG_K and swizzle == SwizzleType.SWIZZLE_32_4_4:
        block = _BLOCKS_ALONG_K[kind]
        return {"scale": _unswizzled(scale, rows, _blocks(k, block)), "block": [1, block]}
    if kind in _BLOCKS_ALONG_K or swizzle != SwizzleType.NO_SWIZZLE:
        raise UnsupportedError(f"halfulp does not know the layout of {kind.name} with {swizzle.name}")
    if kind == ScalingType.TensorWise:
        return {"scale": scale.reshape(())}
    if kind == ScalingType.RowWise:
        return {"scale": scale.reshape(rows, 1)}
    if kind == ScalingType.BlockWise1x128:
        return {"scale": scale, "block": [1, _WIDE_BLOCK]}
    # These come with k first, padded to a multiple of four blocks.
    return {"scale": scale[: _blocks(k, _WIDE_BLOCK)].mT, "block": [_WIDE_BLOCK, _WIDE_BLOCK]}


def _arguments(a: Value, b: Value, of_a: _Scaling, of_b: _Scaling, bias: Optional) -> dict[str, Any]:
    """Both factors come as [rows, k]."""
    if "block" in of_b:
        of_b = of_b | {"block": of_b["block"][::-1]}
    if of_b["scale"].ndim:
        of_b = of_b | {"scale": of_b["scale"].mT}
    given = {f"{name}_{side}": each for side, of in (("a", of_a), ("b", of_b)) for name, each in of.items()}
    return given | {"a": a, "b": b.mT, "addend": None if bias is None else bias.reshape(size(bias))}


def _inferred(matrix: Value, scale: Value) -> _Scaling:
    """The first version tells the kind of a scale by its dtype and its shape, here with k last."""
    rows, k = matrix.shape
    if scale.dtype.itemsize == 1:
        kind = ScalingType.BlockWise1x32 if scale.dtype == DTYPES["e8m0"] else ScalingType.BlockWise1x16
        swizzle = SwizzleType.NO_SWIZZLE if torch.version.hip else SwizzleType.SWIZZLE_32_4_4
        return _scaling(matrix, kind, scale, swizzle)
    if size(scale) == 1 or scale.shape == (rows, 1):
        return {"scale": scale.reshape(()) if size(scale) == 1 else scale}
    return {"scale": scale, "block": [1 if scale.shape[0] == rows else _WIDE_BLOCK, _WIDE_BLOCK]}


def _divided(given: Mapping[str, Any], divisor: Value, dtype: np.dtype[Any]) -> Value:
    """The product over `divisor`, rounded once."""
    operands = {name: each for name, each in given.items() if isinstance(each, Value)}
    rest = {name: each for name, each in given.items() if name not in operands}

    def quotient(*values: Value, result_dtype: str) -> Value:
        named: dict[str, Any] = dict(zip(operands, values, strict=False))
        return ops.scaled_matmul(**named, **rest, dtype="f64") / values[-1].reshape(())

    return Recipe("scaled_matmul_div", quotient)(*operands.values(), divisor, result_dtype=dtype_name(dtype))


@rule("_scaled_mm.default")
def _scaled_mm(
    call: Call, a: Value, b: Value, scale_a: Value, scale_b: Value, bias: Optional = None,
    scale_result: Optional = None, out_dtype: Any = None, use_fast_accum: bool = False,
) -> Value:  # fmt: skip
    a, b = _rows(a), _rows(b.mT)
    # Swizzled scales are read in the order of memory.
    scale_b = scale_b.mT if scale_b.ndim == 2 and scale_b.dtype.itemsize > 1 else scale_b
    given = _arguments(a, b, _inferred(a, scale_a), _inferred(b, scale_b), bias)
    if scale_result is None or call.result.dtype.itemsize > 1:
        return ops.scaled_matmul(**given, dtype=call.dtype)
    if size(scale_a) > 1 or size(scale_b) > 1:
        raise UnsupportedError(
            "only the CPU's scale_result is known, which goes with one scale for each tensor"
        )
    return _divided(given, scale_result, call.dtype)


def _declared(matrix: Value, scales: Sequence[Value], kinds: Ints, swizzles: Ints) -> _Scaling:
    first, *others = map(ScalingType, kinds)
    if others not in ([], [ScalingType.TensorWise]) or len(scales) != len(kinds):
        raise UnsupportedError("only a scale for the whole tensor may follow the first")
    scaling = _scaling(matrix, first, scales[0], SwizzleType(swizzles[0] if swizzles else 0))
    return scaling | ({"tensor_scale": scales[1]} if others else {})


@rule("_scaled_mm_v2.default")
def _scaled_mm_v2(
    call: Call, a: Value, b: Value, scale_a: Sequence[Value], recipe_a: Ints, swizzle_a: Ints,
    scale_b: Sequence[Value], recipe_b: Ints, swizzle_b: Ints, bias: Optional, out_dtype: Any,
    contraction_dim: Ints = (), use_fast_accum: bool = False,
) -> Value:  # fmt: skip
    if [each % 2 for each in contraction_dim] not in ([], [1, 0]):
        raise UnsupportedError(f"contraction_dim is {list(contraction_dim)}; transpose the operands instead")
    a, b = _rows(a), _rows(b.mT)
    of_a, of_b = _declared(a, scale_a, recipe_a, swizzle_a), _declared(b, scale_b, recipe_b, swizzle_b)
    return ops.scaled_matmul(**_arguments(a, b, of_a, of_b, bias), dtype=call.dtype)
