"""ATen's linear algebra that ends in a fixed number of steps: LU, Cholesky and what is solved by them.

Where PyTorch raises an error, for a matrix that is singular or not positive definite, the result holds
infinities or NaNs.
"""

from typing import Any

import numpy as np

from .. import ops
from ..recipe import Recipe
from ..value import Value
from .call import RULES, Call, broadcast, rule


def _eye(like: Value, rows: int, columns: int) -> Value:
    return ops.iota(like, rows)[:, None] == ops.iota(like, columns)


def _identity(a: Value) -> Value:
    return broadcast(ops.cast(_eye(a, *a.shape[-2:]), a.dtype), a.shape)


def _diagonal(a: Value) -> Value:
    count = min(a.shape[-2:])
    return ops.gather(
        a.reshape(*a.shape[:-2], a.shape[-2] * a.shape[-1]), np.arange(count) * (a.shape[-1] + 1), -1
    )


def _triangle(a: Value, upper: bool, unit: bool = False) -> Value:
    half = ops.triu(a) if upper else ops.tril(a)
    return ops.where(_eye(a, *a.shape[-2:]), 1, half) if unit else half


def _rows_at(a: Value, order: Value) -> Value:
    return ops.gather_elements(a, broadcast(order[..., None], a.shape), -2)


def _exchanged(order: Value, first: int, other: Value) -> Value:
    """The last axis, with its places `first` and `other` swapped."""
    places = ops.iota(order, order.shape[-1])
    return ops.gather_elements(
        order, ops.where(places == first, other, ops.where(places == other, first, places)), -1
    )


def _unpermuted(a: Value, count: int) -> Value:
    return broadcast(ops.iota(a, count), (*a.shape[:-2], count))


def _nonzero(pivot: Value) -> Value:
    """Below a pivot of zero there are only zeros."""
    return ops.where(pivot == 0, 1, pivot)


def _solver(name: str, forward: Any, transposed: Any) -> Recipe:
    """For the x of a x = b. Its rules treat `a` as a full matrix, and are solutions themselves."""

    def by_b(g: Value, a: Value, b: Value) -> Value:
        return transposed()(a.mT, g)  # type: ignore[no-any-return]

    recipe = Recipe(
        name, forward, [lambda g, a, b: -ops.matmul(by_b(g, a, b), recipe(a, b), False, True), by_b]
    )
    return recipe


def _substituted(a: Value, b: Value) -> Value:
    solved = b[..., :0, :]
    for k in range(a.shape[-1]):
        row = a[..., k : k + 1, :]
        rest = ops.matmul_add(-row[..., :k], solved, b[..., k : k + 1, :])
        solved = ops.concat([solved, rest / row[..., k : k + 1]], -2)
    return solved


def _substituted_backwards(a: Value, b: Value) -> Value:
    return ops.flip(_substituted(ops.flip(a, (-2, -1)), ops.flip(b, -2)), -2)


def _factored(a: Value, pivot: bool = True) -> tuple[Value, Value]:
    """As LAPACK has them: L and U in one matrix, and the row that each row was exchanged with, from 0."""
    rows, exchanges = a.shape[-2], [_unpermuted(a, 0)]
    for k in range(min(a.shape[-2:])):
        chosen = ops.argmax(abs(a[..., k : rows if pivot else k + 1, k]), -1, True) + k
        a = _rows_at(a, _exchanged(_unpermuted(a, rows), k, chosen))
        below = a[..., k + 1 :, :]
        factors = below[..., k : k + 1] / _nonzero(a[..., k : k + 1, k : k + 1])
        rest = below[..., k + 1 :] - factors * a[..., k : k + 1, k + 1 :]
        a = ops.concat([a[..., : k + 1, :], ops.concat([below[..., :k], factors, rest], -1)], -2)
        exchanges.append(chosen)
    return a, ops.concat(exchanges, -1)


def _order(a: Value, exchanges: Value) -> Value:
    """The row of the matrix that each row of its factors stands for."""
    order = broadcast(ops.iota(a, a.shape[-2]), (*exchanges.shape[:-1], a.shape[-2]))
    for k in range(exchanges.shape[-1]):
        order = _exchanged(order, k, exchanges[..., k : k + 1])
    return order


def _solved_by_factors(lu: Value, exchanges: Value, b: Value, transposed: bool = False) -> Value:
    lu, b = _same_batch(lu, b)
    lower, upper, order = _triangle(lu, False, True), _triangle(lu, True), _order(lu, exchanges)
    if transposed:
        return _rows_at(_UPPER(lower.mT, _LOWER(upper.mT, b)), ops.argsort(order))
    return _UPPER(upper, _LOWER(lower, _rows_at(b, order)))


_LOWER: Recipe = _solver("linalg.solve_lower", _substituted, lambda: _UPPER)
_UPPER: Recipe = _solver("linalg.solve_upper", _substituted_backwards, lambda: _LOWER)
_GENERAL: Recipe = _solver(
    "linalg.solve", lambda a, b: _solved_by_factors(*_factored(a), b), lambda: _GENERAL
)


def _same_batch(a: Value, b: Value) -> tuple[Value, Value]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return broadcast(a, (*batch, *a.shape[-2:])), broadcast(b, (*batch, *b.shape[-2:]))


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
    return (_UPPER if upper else _LOWER)(*_same_batch(_triangle(a, upper, unitriangular), b))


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
    lu, exchanges = _factored(a, pivot)
    return [lu, ops.cast(exchanges + 1, np.int32), _first(_diagonal(lu) == 0)]


@rule("lu_unpack")
def _lu_unpack(
    call: Call, lu: Value, pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> Any:
    count, nothing = min(lu.shape[-2:]), call.constant(np.zeros(0))
    order = _order(lu, ops.cast(pivots, np.int64) - 1)
    permutation = call.promoted(ops.iota(lu, lu.shape[-2])[:, None] == order[..., None, :])
    factors = _triangle(lu[..., :count], False, True), _triangle(lu[..., :count, :], True)
    return permutation if unpack_pivots else nothing, *(factors if unpack_data else (nothing, nothing))


@rule("linalg_lu")
def _lu(call: Call, a: Value, *, pivot: bool = True) -> Any:
    lu, pivots, _ = _lu_factor(call, a, pivot=pivot)
    return _lu_unpack(call, lu, pivots, unpack_pivots=pivot)


@rule("linalg_lu_solve")
def _lu_solve(
    call: Call, lu: Value, pivots: Value, b: Value, *, left: bool = True, adjoint: bool = False
) -> Value:
    x = _solved_by_factors(lu, ops.cast(pivots, np.int64) - 1, b if left else b.mT, adjoint == left)
    return x if left else x.mT


@rule("linalg_solve", "_linalg_solve_ex")
def _solve(call: Call, a: Value, b: Value, *, left: bool = True, check_errors: bool = False) -> Value:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return _GENERAL(*_same_batch(a if left else a.mT, b[..., None]))
    return _GENERAL(*_same_batch(a, b)) if left else _GENERAL(*_same_batch(a.mT, b.mT)).mT


RULES["linalg_solve_ex"] = lambda call, a, b, left=True, check_errors=False: (
    _solve(call, a, b, left=left),
    _lu_factor(call, a)[2],
)
RULES["linalg_inv_ex"] = lambda call, a, check_errors=False: (
    _GENERAL(a, _identity(a)),
    _lu_factor(call, a)[2],
)


def _determinant_factors(a: Value) -> Value:
    """Signed pivots. Each is the largest that is left, so a zero comes last, and their product has the
    determinant's derivative at a singular matrix too.
    """
    factors = [ops.cast(_unpermuted(a, 0), a.dtype)]
    for extent in range(a.shape[-1], 0, -1):
        chosen = ops.argmax(abs(a).reshape(*a.shape[:-2], extent * extent), -1, True)
        row, column = chosen / extent, chosen % extent
        for place in (row, column):
            a = _rows_at(a, _exchanged(_unpermuted(a, extent), 0, place)).mT
        factors.append(ops.where((row == 0) == (column == 0), a[..., 0, :1], -a[..., 0, :1]))
        a = a[..., 1:, 1:] - a[..., 1:, :1] / _nonzero(a[..., :1, :1]) * a[..., :1, 1:]
    return ops.concat(factors, -1)


_LOG_DETERMINANT = Recipe(
    "linalg.log_abs_det",
    lambda a: ops.log(abs(_determinant_factors(a))).sum(-1),
    [lambda g, a: g[..., None, None] * _GENERAL(a, _identity(a)).mT],
)
RULES["_linalg_det"] = lambda call, a: ops.prod(_determinant_factors(a), -1)
RULES["_linalg_slogdet"] = lambda call, a: (
    ops.prod(ops.sign(_determinant_factors(a)), -1),
    _LOG_DETERMINANT(a),
)

#: Cholesky's method reads one triangle, but PyTorch's gradient is that of a symmetric matrix.
_AS_SYMMETRIC = Recipe("linalg.as_symmetric", lambda a: a, [lambda g, a: (g + g.mT) / 2])


@rule("linalg_cholesky_ex")
def _cholesky(
    call: Call, a: Value, *, upper: bool = False, check_errors: bool = False
) -> tuple[Value, Value]:
    a = _AS_SYMMETRIC(a.mT if upper else a)
    lower = a[..., :0]
    for k in range(a.shape[-1]):
        column = ops.matmul_add(
            -lower[..., k:, :], lower[..., k : k + 1, :], a[..., k:, k : k + 1], False, True
        )
        root = ops.sqrt(column[..., :1, :])
        above = ops.zeros_like(a[..., :k, :1])
        lower = ops.concat([lower, ops.concat([above, root, column[..., 1:, :] / root], -2)], -1)
    return lower.mT if upper else lower, _first(~(_diagonal(lower) > 0))


RULES["cholesky"] = lambda call, a, upper=False: _cholesky(call, a, upper=upper)[0]


@rule("cholesky_solve")
def _cholesky_solve(call: Call, b: Value, factor: Value, upper: bool = False) -> Value:
    """It reads one triangle, but PyTorch's gradient is that of a full matrix."""
    lower, b = _same_batch(factor.mT if upper else factor, b)
    return _UPPER(lower.mT, _LOWER(lower, b))


RULES["cholesky_inverse"] = lambda call, factor, upper=False: _cholesky_solve(
    call, _identity(factor), factor, upper
)
