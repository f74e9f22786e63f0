"""Rules for the custom calls that JAX writes. StableHLO gives them no meaning, so theirs is XLA's."""

from typing import Any

import numpy as np

from ... import ops
from ...errors import ShapeError, UnsupportedError
from ...value import Value
from .. import lowerings as xla
from .call import Call, Rule
from .operations import RULES, top_k
from .program import Operation


def _shape_assertion(call: Call, holds: Value, *numbers: Value) -> list[Value]:
    if not call.integers(holds):
        message = call["error_message"]
        for at, number in enumerate(numbers):
            message = message.replace(f"{{{at}}}", str(call.integers(number)))
        raise ShapeError(message.partition(" Please see ")[0])
    return []


def _dynamic_reduce_window(call: Call, *operands: Value) -> list[Value]:
    count = len(call.operation.results)
    size, strides, base_dilation, dilation, padding = map(call.integers, operands[2 * count : 2 * count + 5])
    window = xla.Window(size, strides, padding, base_dilation, dilation)
    body = call.recorder.body(call["called_computations"][0])
    return xla.reduce_window(call.known, operands[:count], operands[count : 2 * count], window, body)


def _approximate_top_k(call: Call, *operands: Value) -> list[Value]:
    """The exact one, which is what XLA computes everywhere but on a TPU."""
    settings, count = call["mhlo.backend_config"], len(call.operation.results)
    if not settings["aggregate_to_topk"]:
        raise UnsupportedError(f"{call.title}: ApproxTopK without aggregate_to_topk has no defined result")
    axis = settings["reduction_dim"]
    ordered = xla.sort(operands[:count], axis, call.recorder.body(call["called_computations"][0]))
    return [ops.slice(each, axis, 0, settings["top_k"]) for each in ordered]


def _letter(call: Call, setting: str) -> str:
    return chr(call["mhlo.backend_config"][setting])


def _potrf(call: Call, a: Value, *_shapes: Value) -> list[Value]:
    """LAPACK leaves the other triangle as it was, and reports a matrix that is not positive definite."""
    is_lower = _letter(call, "uplo") == "L"
    factor = xla.cholesky(a, is_lower)
    is_written = np.tri(a.shape[-1], dtype=bool)
    fails = ops.max(~(ops.einsum("...ii->...i", factor) > 0), -1)
    return [ops.where(a.constant(is_written if is_lower else is_written.T), factor, a), fails.astype("i32")]


def _trsm(call: Call, a: Value, b: Value, *_shapes: Value) -> Value:
    side, triangle, transpose, diagonal = (
        _letter(call, each) for each in ("side", "uplo", "trans_x", "diag")
    )
    return xla.triangular_solve(a, b, side == "L", triangle == "L", transpose != "N", diagonal == "U")


def _getrf(call: Call, a: Value, *_shapes: Value) -> list[Value]:
    """Its pivots count from 1, as does the first zero on the diagonal of U, which is its report."""
    factors, size = ops.lu(a), min(a.shape[-2:])
    is_zero = (ops.einsum("...ii->...i", factors[..., :size, :size]) == 0).astype("i32")
    report = (ops.argmax(is_zero, -1).astype("i32") + 1) * ops.max(is_zero, -1)
    return [factors, ops.lu_pivots(a).astype("i32") + 1, report]


def _unchanged(_: Call, *operands: Any) -> list[Any]:
    return list(operands)


_ANNOTATIONS = (
    "Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding",
    "xla.sdy.PropagationBarrier",
)  # fmt: skip
#: StableHLO's own tests compare values with these. They give no result.
CHECKS = ("check.expect_eq", "check.expect_close", "check.expect_almost_eq")

_TARGETS: dict[str, Rule] = {
    **dict.fromkeys(_ANNOTATIONS, _unchanged),
    **dict.fromkeys((*CHECKS, "xla.sdy.ShardingGroup"), lambda *_: []),
    "shape_assertion": _shape_assertion,
    "mhlo.erf": lambda _, x: ops.erf(x),
    "mhlo.tan": lambda _, x: ops.tan(x),
    "mhlo.topk": lambda call, x: top_k(call, x, call["mhlo.attributes"]["k"]),
    "stablehlo.dynamic_top_k": lambda call, x, k: top_k(call, x, call.integers(k)),
    "stablehlo.dynamic_reduce_window": _dynamic_reduce_window,
    "stablehlo.dynamic_rng_bit_generator": lambda call, state, shape: xla.rng_bit_generator(
        state, call["rng_algorithm"], call.dtype(1), call.integers(shape)
    ),
    "ApproxTopK": _approximate_top_k,
    "cu_threefry2x32_ffi": lambda _, *operands: xla.threefry2x32(*operands[:4]),
    **{
        f"lapack_{precision}{routine}_ffi": rule
        for routine, rule in (("potrf", _potrf), ("trsm", _trsm), ("getrf", _getrf))
        for precision in "sd"
    },
}


def rule_of(operation: Operation) -> Rule | None:
    """Of any operation but a call of a function."""
    if operation.name == "stablehlo.custom_call":
        return _TARGETS.get(operation.attributes["call_target_name"])
    return RULES.get(operation.name)
