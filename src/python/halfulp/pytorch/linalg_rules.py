"""ATen's linear algebra: LAPACK's conventions, around the built-in factorisations and solvers."""

from typing import Any

import numpy as np

from .. import ops
from ..gradients import with_gradient_of
from ..value import Value
from .call import RULES, Call, rule
from .layout_rules import diagonal


def _identity(a: Value) -> Value:
    return ops.triu(ops.tril(ops.full_like(a, 1)))


def _order(lu: Value, pivots: Value) -> Value:
    """LAPACK counts rows from 1."""
    return ops.pivot_order(pivots - 1, lu.shape[-2])


def _rows_at(a: Value, order: Value) -> Value:
    return ops.gather_elements(a, ops.broadcast(order[..., None], a.shape), -2)


def _same_batch(a: Value, b: Value) -> tuple[Value, Value]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return ops.broadcast(a, (*batch, *a.shape[-2:])), ops.broadcast(b, (*batch, *b.shape[-2:]))


def _first(flags: Value) -> Value:
    """LAPACK's `info`: where the first is true, from 1, or else 0."""
    counts = ops.pad(ops.cast(flags, np.int32), [0] * (flags.ndim - 1) + [1], [0] * flags.ndim)
    return ops.cast(ops.argmax(counts, -1), np.int32)


@rule("linalg_solve_triangular")
def _solve_triangular(
    call: Call, a: Value, b: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    if not left:
        return _solve_triangular(call, a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    return ops.solve_triangular(*_same_batch(a, b), upper, unitriangular)


@rule("triangular_solve")
def _triangular_solve(
    call: Call, b: Value, a: Value, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Value, Value]:
    x = _solve_triangular(
        call, a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, _same_batch(a, b)[0]


@rule("linalg_lu_factor_ex")
def _lu_factor(call: Call, a: Value, *, pivot: bool = True, check_errors: bool = False) -> list[Value]:
    lu = ops.lu(a, pivot)
    return [lu, ops.cast(ops.lu_pivots(a, pivot) + 1, np.int32), _first(diagonal(call, lu, 0, -2, -1) == 0)]


@rule("lu_unpack")
def _lu_unpack(
    call: Call, lu: Value, pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    count, nothing = min(lu.shape[-2:]), call.constant(np.zeros(0))
    permutation = call.promoted(ops.iota(lu, lu.shape[-2])[:, None] == _order(lu, pivots)[..., None, :])
    lower = lu[..., :count]
    factors = ops.where(_identity(lower) == 1, 1, ops.tril(lower)), ops.triu(lu[..., :count, :])
    return permutation if unpack_pivots else nothing, *(factors if unpack_data else (nothing, nothing))


@rule("linalg_lu")
def _lu(call: Call, a: Value, *, pivot: bool = True) -> Any:
    lu, pivots, _ = _lu_factor(call, a, pivot=pivot)
    return _lu_unpack(call, lu, pivots, unpack_pivots=pivot)


@rule("linalg_lu_solve")
def _lu_solve(
    call: Call, lu: Value, pivots: Value, b: Value, *, left: bool = True, adjoint: bool = False
) -> Value:
    (lu, b), order = _same_batch(lu, b if left else b.mT), _order(lu, pivots)
    if adjoint == left:
        x = _rows_at(
            ops.solve_triangular(lu.mT, ops.solve_triangular(lu.mT, b), True, True), ops.argsort(order)
        )
    else:
        x = ops.solve_triangular(lu, ops.solve_triangular(lu, _rows_at(b, order), False, True), True)
    return x if left else x.mT


@rule("linalg_solve", "_linalg_solve_ex")
def _solve(call: Call, a: Value, b: Value, *, left: bool = True, check_errors: bool = False) -> Value:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return ops.solve(*_same_batch(a if left else a.mT, b[..., None]))
    return ops.solve(*_same_batch(a, b)) if left else ops.solve(*_same_batch(a.mT, b.mT)).mT


RULES["linalg_solve_ex"] = lambda call, a, b, left=True, check_errors=False: (
    _solve(call, a, b, left=left),
    _lu_factor(call, a)[2],
)
RULES["linalg_inv_ex"] = lambda call, a, check_errors=False: (
    ops.solve(a, _identity(a)),
    _lu_factor(call, a)[2],
)
RULES["_linalg_det"] = lambda call, a: ops.det(a)
RULES["_linalg_slogdet"] = lambda call, a: (ops.det_sign(a), ops.log_abs_det(a))


@rule("linalg_cholesky_ex")
def _cholesky(
    call: Call, a: Value, *, upper: bool = False, check_errors: bool = False
) -> tuple[Value, Value]:
    """It reads one triangle, but PyTorch's gradient is that of a symmetric matrix."""
    lower = ops.cholesky(with_gradient_of(a.mT if upper else a, (a + a.mT) / 2))
    return lower.mT if upper else lower, _first(~(diagonal(call, lower, 0, -2, -1) > 0))


RULES["cholesky"] = lambda call, a, upper=False: _cholesky(call, a, upper=upper)[0]


@rule("cholesky_solve")
def _cholesky_solve(call: Call, b: Value, factor: Value, upper: bool = False) -> Value:
    """It reads one triangle, but PyTorch's gradient is that of a full matrix."""
    lower, b = _same_batch(factor.mT if upper else factor, b)
    full = with_gradient_of(ops.tril(lower), lower)
    x = ops.solve_triangular(lower.mT, ops.solve_triangular(lower, b), True)
    return with_gradient_of(x, ops.solve(full.mT, ops.solve(full, b)))


RULES["cholesky_inverse"] = lambda call, factor, upper=False: _cholesky_solve(
    call, _identity(factor), factor, upper
)
